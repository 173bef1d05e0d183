"""The shell examples in the manuals of the project, coach and import skills run as they are written."""

import re
import shlex

import pytest
from world import ROOT


@pytest.mark.parametrize(
    ("pages", "last_words"),
    [
        (["docs/project.md", "skills/memory-project/references/filling.md"], "The pack is in order"),
        (["docs/coach.md", "skills/memory-coach/references/questions.md"], "Added 1 question"),
        (["docs/migrating.md"], "Prices are kept in cents"),
    ],
    ids=["project", "coach", "import"],
)
def test_the_examples_run(world, pages, last_words):
    text = "".join((ROOT / page).read_text(encoding="utf-8") for page in pages)
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", text)).replace("--actor ME", "--actor codex/model")
    done = world.execute(["sh", "-ec", f'memory() {{ {shlex.join(world.memory)} "$@"; }}\n{script}'])
    assert last_words in done.stdout.splitlines()[-1]
