"""The modules behind sync.py. Importing them puts the pool's within reach, for `memory_pool.git` and `.home`.

Those two stay with the pool because a pool's CI runs a copy of that skill alone.
"""

import sys
from pathlib import Path

import memory

_POOL = Path(__file__).resolve().parents[3] / "memory-pool" / "scripts"

if not (_POOL / "memory_pool").is_dir():
    raise memory.Failure("`sync` needs the folder skills/memory-pool beside memory.py; copy it from the pack")
sys.path.insert(1, str(_POOL))
