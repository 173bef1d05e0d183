"""Does a person have to say a thing twice, or an agent hit an error twice, when real sessions are replayed in order?

The scorer comes with the histories and their answer key, so that every version is judged by the same code.
"""

import json
import os
import subprocess
import sys


def score(data, script, *flags):
    """The figures over all projects. Each project's go to stderr as it finishes."""
    argv = [sys.executable, data / "score/history.py", script, "--data", data / "history", *flags]
    return json.loads(subprocess.run(argv, env={"PATH": os.defpath}, stdout=subprocess.PIPE, check=True).stdout)
