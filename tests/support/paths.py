"""The one place that sets sys.path: for memory.py, the tests' helpers and the skills' packages.

pytest gets it through `world`. A script that runs on its own starts with `runpy.run_path` on this file.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = (ROOT, ROOT / "tests", ROOT / "tests/support", *sorted(ROOT.glob("skills/*/scripts")))

sys.path[:0] = [str(folder) for folder in FOLDERS if str(folder) not in sys.path]
