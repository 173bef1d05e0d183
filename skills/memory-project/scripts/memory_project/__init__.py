"""The modules behind project.py. Importing them puts the history skill's within reach, for what past sessions ran."""

import sys
from pathlib import Path

_HISTORY = Path(__file__).resolve().parents[3] / "memory-history" / "scripts"

HAS_HISTORY = (_HISTORY / "memory_history").is_dir()
sys.path.insert(1, str(_HISTORY))
