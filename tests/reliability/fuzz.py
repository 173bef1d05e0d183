"""Fuzz our parsers with atheris: `python tests/reliability/fuzz.py [SECONDS_EACH]`. An input that fails is printed."""

import importlib.util
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

runpy.run_path(str(Path(__file__).resolve().parents[1] / "support/paths.py"))


def fuzz(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["memory", "memory_pool.format"]):
        import parsers
    parser, corpus = getattr(parsers, name), Path("corpus")
    corpus.mkdir()
    for number, seed in enumerate(parsers.SEEDS[parser]):
        (corpus / str(number)).write_text(seed, encoding="utf-8")
    options = [f"-max_total_time={seconds}", "-timeout=10", "-max_len=20000", "-seed=1"]
    atheris.Setup([name, str(corpus), *options], lambda data: parsers.survives(parser, data.decode("utf-8", "replace")))
    atheris.Fuzz()


def main(seconds="30"):
    if not importlib.util.find_spec("atheris"):
        print("Nothing was fuzzed: this Python has no atheris.")
        return 0
    import parsers

    failed = False
    for name in (parser.__name__ for parser in parsers.SEEDS):
        with tempfile.TemporaryDirectory() as home:
            argv = [sys.executable, "-B", os.path.abspath(__file__), name, seconds]
            done = subprocess.run(argv, cwd=home, env={"HOME": home}, capture_output=True, text=True, errors="replace")
            finds = [repr(path.read_bytes()[:2000]) for path in Path(home).glob("*-" + "?" * 40)]
        report = [done.stdout[-2000:], *finds] if done.returncode else done.stderr.splitlines()[-1:]
        print(f"{name}:", *report, flush=True)
        failed = failed or bool(done.returncode)
    return int(failed)


if __name__ == "__main__":
    sys.exit(fuzz(*sys.argv[1:]) if len(sys.argv) == 3 else main(*sys.argv[1:]))
