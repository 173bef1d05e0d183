"""A short run of the simulated year in tests/bench/year.py."""

import json
import sys

import pytest
from world import ROOT


@pytest.mark.parametrize("options", [["--wordings", "tuned"], ["--model"]], ids=["rules alone", "with a stand-in"])
def test_a_simulated_year_ends_small_and_right(world, options):
    script = [sys.executable, ROOT / "tests/bench/year.py", "--sessions", "200", "--json", *options]
    figures = json.loads(world.execute(script, timeout=600).stdout)
    assert figures["recalled"] == figures["current_rules"] > 25
    assert figures["reversals"] and figures["files_renamed"]
    assert figures["reversed_injected"] == figures["wrong_project"] == figures["file_notes_wrong"] == 0
    assert figures["fix_lessons"] == figures["errors_met"] > 0
    assert figures["lessons_per_rule"] <= 1.2
