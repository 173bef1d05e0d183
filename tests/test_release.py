"""What a release promised stays: its commands, flags, JSON keys, settings and Python API.

`PYTHONPATH=.:tests python tests/test_release.py` prints today's promises, for a new release's file in fixtures/.
"""

import json
import tempfile
from pathlib import Path

import pytest
from reference import all_commands, api_entries
from world import ROOT, World, copy_pack, shell, user

import memory

RELEASES = sorted((ROOT / "tests/fixtures").glob("release-*.txt"))
REPORTING = """
    status | list | search pnpm | recall | show ID | why ID | pin ID | feedback ID up | guard ID npm --yes | curate
    forget ID | restore ID | share ID | record --done Parsed --next Ship | record --flush-degraded | reindex | config
    off | on | install --host claude --yes | doctor | uninstall | project init | project check | wiki init
    wiki compile | wiki status | wiki lint | wiki query pnpm | coach init-bank | coach dashboard | measure
    measure replay | import --from markdown notes.md | forget ID --hard
    """


def keys_in(value, path):
    """The way to every key of a JSON value, through objects whose keys are names and not data."""
    for item in value if isinstance(value, list) else ():
        yield from keys_in(item, f"{path}[]")
    for key, item in value.items() if isinstance(value, dict) else ():
        if key.isidentifier():
            yield f"{path}.{key}"
            yield from keys_in(item, f"{path}.{key}")


def json_promises(world):
    world.commit({"notes.md": "- Prices are kept in cents.\n"})
    turns = (shell("make", "error: SDL.h is missing", 2), shell("OSD=sdl make"), user("Always use pnpm, not npm."))
    learned = world.learn(*turns)
    yield from keys_in(learned, "distill: ")
    yield from keys_in(world.json("remember", "The port is 8080."), "remember: ")
    yield from keys_in(world.json("import", "-", stdin='{"body": "Deploy on Tuesdays."}'), "import: ")
    for line in filter(None, map(str.strip, REPORTING.replace("\n", "|").split("|"))):
        done = world.run(*line.replace("ID", learned["lessons"][-1]["id"]).split(), "--json", status=None)
        yield from keys_in(json.loads(done.stdout), f"{line}: ")


def promises(world):
    found = {f"setting {key}" for key in memory.known_settings()}
    for name, command in all_commands().items():
        found.add(f"command {name}")
        for option in command.options:
            found.update(f"command {name} {option.name} {x}".strip() for x in ("", *option.details.get("choices", ())))
    for name, taken, _ in (entry for exported in memory.__all__ for entry in api_entries(exported)):
        found.add(f"python {name}")
        found.update(f"python {name} {place} {part.partition('=')[0]}" for place, part in enumerate(taken or (), 1))
    return found | {f"json {key}" for key in json_promises(world)}


def test_this_version_has_its_promises_on_file():
    assert ROOT / f"tests/fixtures/release-{memory.__version__}.txt" in RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_that_a_release_promised_is_gone(world, release):
    assert set(release.read_text(encoding="utf-8").splitlines()) - promises(world) == set()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*sorted(promises(World(Path(scratch), copy_pack(Path(scratch, "pack"))))), sep="\n")
