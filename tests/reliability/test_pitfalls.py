import re
from collections import Counter

from world import ROOT


def test_every_known_pitfall_has_a_test_that_names_its_kind(data):
    rows = re.findall(r"(?m)^\| ([^|(]+?)(?: \(.*?\))? \|", (data / "PITFALLS.md").read_text(encoding="utf-8"))[1:]
    sources = "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    assert len(rows) > 30 and not Counter(rows) - Counter(re.findall(r"(?m)^# Pitfall: (.+?)(?: \(.*\))?$", sources))
