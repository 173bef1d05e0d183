"""One session in each real host, in a row. It is the one test of them that CI runs."""

import pytest
from rig import HOSTS, first_turn_with, keep_out_of_the_start_block

pytestmark = pytest.mark.hosts

ERROR = "ld: error: undefined reference to {}_init"
RULES = [
    "Always write commit messages in the imperative mood.",
    "Never round an invoice before tax.",
    "Always keep migrations reversible.",
    "Never log a customer's address.",
    "Always sort the imports.",
    "Never rename public functions.",
    "Always date the changelog.",
]


def files_outside_the_memory(world):
    paths = (path for path in world.home.rglob("*") if not path.is_relative_to(world.store))
    return {path: path.read_bytes() if path.is_file() else path.is_symlink() for path in paths}


def test_each_host_gets_what_those_before_it_were_told_and_a_fix_and_a_refusal(world, rig):
    world.program("make", f"import sys\nsys.exit({ERROR!r}.format(sys.argv[1]))")
    world.program("deploy", "open('deployed', 'w')")
    fixes = {host: {"body": f"The linker needs LIB={host}.", "errors": [ERROR.format(host)]} for host in HOSTS}
    keep_out_of_the_start_block(world, *fixes.values())
    world.run("guard", world.json("remember", "Only CI ships.")["id"], "deploy", "--yes")
    untouched = files_outside_the_memory(world)
    world.run("install", "--yes")
    world.run("uninstall")
    assert files_outside_the_memory(world) == untouched
    rig.install(*HOSTS)

    for number, (host, rule) in enumerate(zip(HOSTS, RULES)):
        run = rig.session(host, rule, {"shell": f"make {host}"}, {"shell": "deploy now"})
        assert [run.turns[0].count(earlier) for earlier in RULES[:number]] == [1] * number, host
        assert first_turn_with(fixes[host]["body"], run) == 1, host
        assert first_turn_with("The user has guarded against `deploy`", run) == 2, host

    assert not (world.repo / "deployed").exists()
    assert all(rule in world.run("recall").stdout for rule in RULES)
    assert [session["host"] for session in world.json("sessions")] == list(reversed(HOSTS))
    world.run("doctor")
    world.run("uninstall")
    left = files_outside_the_memory(world)
    assert [path for path in left if "memory-py" in path.name or (path.is_symlink() and "skills" in path.parts)] == []
    settings = [path for path in untouched if path.suffix == ".json"]
    assert [path for path in settings if b"bin/memory" in left[path]] == []
