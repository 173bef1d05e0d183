"""SYSTEM.md states the constants that the code really uses."""

import re

from memory_project.limits import AGENTS, COLD_FOLDERS, LIMITS
from memory_project.text import signed
from world import ROOT

import memory

SYSTEM = (ROOT / "SYSTEM.md").read_text(encoding="utf-8")


def table(first_heading):
    """Each row's cells by its name, which is the first cell's code span if it has one. Numbers become numbers."""
    lines = SYSTEM.partition(f"\n| {first_heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return {
        re.sub(r"`(.*?)`.*", r"\1", name): [int(c.replace(",", "")) if c[0].isdigit() else c for c in cells]
        for name, *cells in rows
    }


def test_the_budgets_of_recall():
    assert table("Injection") == {moment: [size] for moment, size in memory.BUDGETS.items()}


def test_the_tiers_and_limits_of_the_pack():
    hot = (*memory.HOT_FILES, AGENTS)
    limits = {name: ["hot" if name in hot else "warm", x.bytes, x.lines] for name, x in LIMITS.items()}
    assert table("File of the project pack") == limits
    assert set(memory.WARM_FILES) < set(limits)
    assert tuple(re.findall(r"`(\w+)/`", table("Tier")["cold"][0])) == COLD_FOLDERS


def test_the_other_limits():
    stated = table("Other limit")
    actual = {name: [memory.SETTINGS[name].default if "." in name else getattr(memory, name)] for name in stated}
    assert stated and stated == actual


def test_the_scopes_the_frame_the_mask_and_the_attribution():
    assert tuple(table("Scope")) == memory.SCOPES
    for stated in (memory.MASK, memory.FRAME_OPENING.split()[0]):
        assert f"`{stated}`" in SYSTEM
    signature = re.search(r"`(— by .*?)`", SYSTEM)[1].replace("ACTOR", "human").replace("YYYY-MM-DD", memory.now()[:10])
    assert signed("Text.", "human") == f"Text.\n\n{signature}\n"


def test_it_stays_short():
    assert len(SYSTEM.encode()) <= memory.BUDGETS["start"]
