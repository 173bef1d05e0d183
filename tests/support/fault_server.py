"""Runs commands in forks of one loaded process, each with the faults that its request names.

A request is a line of JSON on stdin: a list of calls to run at the same time. The reply lists how each ended.
"""

import json
import os
import resource
import signal
import sqlite3
import sys
import tempfile
import time
import traceback

sys.path.insert(0, sys.argv[1])
import memory

for name in "argparse dataclasses glob hashlib pathlib runpy shlex shutil subprocess typing unicodedata zlib".split():
    __import__(name)


def before_each_write(act):
    """Call `act` before every rename, removal, link, append and commit of the index, whichever module makes it."""

    def audit(event, details):
        appends = event == "open" and details[1] == "a" and "lock" not in os.path.basename(os.path.dirname(details[0]))
        changes = event in ("os.rename", "os.remove", "os.symlink") and "__pycache__" not in str(details[0])
        if appends or changes:
            act()

    def connect(*values, connect=sqlite3.connect, **named):
        db = connect(*values, **named)
        db.set_trace_callback(lambda statement: statement == "COMMIT" and act())
        return db

    sys.addaudithook(audit)
    sqlite3.connect = connect


def arrange(call, steps):
    def step():
        if steps.tell() == call.get("kill_at_step"):
            os.kill(os.getpid(), signal.SIGKILL)
        steps.write(b".")

    before_each_write(step)
    if "clock" in call:
        time.time = lambda: call["clock"]
    if call.get("impatient"):  # half a minute's wait for a lock passes in a tenth of a second
        time.monotonic, memory.LOCK_SECONDS = lambda real=time.monotonic: 300 * real(), 0.1
    if not call.get("wakes_worker"):
        os.posix_spawn = lambda *values, **named: 0
    if "megabytes" in call:
        resource.setrlimit(resource.RLIMIT_AS, (call["megabytes"] << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    os.sync = lambda: None  # the page cache outlives a process, and a flush of every disk would set the tests' pace
    signal.setitimer(signal.ITIMER_REAL, call.get("kill_after", 300))  # with no handler it ends us as SIGKILL does


def child(call, given, out, err, steps):
    status = 70
    try:
        for number, file in enumerate((given, out, err)):
            os.dup2(file.fileno(), number)
        sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
        os.environ.clear()
        os.environ.update(call["env"])
        os.chdir(call["cwd"])
        tempfile.tempdir = None
        arrange(call, steps)
        status = memory.main(call["argv"])
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def start(call):
    files = [tempfile.TemporaryFile(buffering=0) for _ in range(4)]  # noqa: SIM115
    files[0].write(call["stdin"].encode())
    files[0].seek(0)
    began = time.monotonic()
    return os.fork() or child(call, *files), began, files


def finish(pid, began, files):
    _, status, usage = os.wait4(pid, 0)
    seconds, texts = time.monotonic() - began, []
    for file in files:
        with file:
            file.seek(0)
            texts.append(file.read().decode(errors="replace"))
    ending = {"returncode": os.waitstatus_to_exitcode(status), "stdout": texts[1], "stderr": texts[2]}
    return {**ending, "steps": len(texts[3]), "seconds": seconds, "cpu": usage.ru_utime + usage.ru_stime}


for line in sys.stdin:
    running = [start(call) for call in json.loads(line)]
    print(json.dumps([finish(*each) for each in running]), flush=True)
