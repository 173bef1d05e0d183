"""Browse past sessions, and review what was learned from them. Each verb is a plain `memory` command."""

import sys
from importlib import import_module

from memory_history.table import verbs

NAMES = ("sessions", "resume", "blame", "how", "repeats", "review", "view", "completion")  # each is a module too

wanted = [name for name in sys.argv[1:2] if name in NAMES and __name__ == "__main__"]
for name in wanted or NAMES:  # start-up is most of what one command costs
    import_module(f"memory_history.{name}")

if __name__ == "__main__":
    verbs.main()
