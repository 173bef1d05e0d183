"""Whatever has become of memory.py, a real host's turn and its tool calls go on."""

import shutil

import pytest
from rig import HOSTS

pytestmark = pytest.mark.hosts

TROUBLES = {
    "broken": lambda store: (store / "pack/memory.py").write_text("print('<half an answer')\nraise SystemExit(2)\n"),
    "slow": lambda store: (store / "pack/memory.py").write_text("import time\ntime.sleep(600)\n"),
    "deleted": shutil.rmtree,
}


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_turn_and_its_command_go_on(world, rig, host, trouble):
    world.program("build", "open('built', 'w')\nprint('all built')")
    rig.install(host)
    TROUBLES[trouble](world.store)

    run = rig.session(host, "Build it.", {"shell": "build now"}, {"text": "That went well."})

    assert "all built" in run.turns[1]
    assert "That went well." in run.output
