"""A lesson comes when it is called for, once more after the start block, and as it was written."""

import pytest
from world import ago, user

import memory

RULE = "Open PRs as drafts."
CALLS = {
    "prompt": ("UserPromptSubmit", {"prompt": "Looks good. Create a pull request, please."}),
    "command": ("PreToolUse", {"tool_name": "Bash", "tool_input": {"command": "git push && gh pr create --fill"}}),
}


@pytest.mark.parametrize("first", CALLS)
def test_a_rule_from_the_start_block_comes_once_more_at_its_occasion(world, first):
    world.run("remember", RULE)
    assert RULE in world.injected("SessionStart", session="s")
    assert world.injected("UserPromptSubmit", session="s", prompt="There is a comment on the logo in that PR.") == ""
    event, fields = CALLS[first]
    assert RULE in world.injected(event, session="s", **fields)
    assert [world.injected(event, session="s", **fields) for event, fields in CALLS.values()] == ["", ""]


def test_a_lesson_that_lists_a_command_comes_when_the_person_asks_for_that_step(world):
    world.run("remember", "Add a changeset first.", "--command", "git commit")
    assert "changeset" in world.injected("UserPromptSubmit", prompt="great, commit and push")
    assert world.injected("UserPromptSubmit", prompt="which commit broke it?") == ""


def test_a_successor_is_recalled_where_the_lesson_that_it_replaces_was(world):
    error = "fatal: the release gateway closed the tunnel"
    old = world.json("remember", "Use the quarry VPN.", "--command", "make deploy", "--file", "a.py", "--error", error)
    new = world.json("remember", "Use the heron VPN.", "--command", "make ship", "--supersedes", old["id"])
    assert (new["commands"], new["files"], new["errors"]) == (["make ship"], ["a.py"], [error])
    assert "heron" in world.injected("PostToolUseFailure", error=error)


@pytest.mark.parametrize(
    ("pattern", "path", "fires"),
    [
        ("./src/tax.py", "src/tax.py", True),
        ("src\\tax.py", "src/tax.py", True),
        ("**/test.py", "test.py", True),
        ("**/test.py", "a/b/test.py", True),
        ("**/test.py", "a/latest.py", False),
        ("{src,lib}/*.{ts,tsx}", "lib/cart.tsx", True),
        ("{src,lib}/*.{ts,tsx}", "lib/cart.js", False),
    ],
)
def test_a_path_triggers_as_people_type_it(world, pattern, path, fires):
    (world.repo / ".memory/lessons").mkdir(parents=True)
    (world.repo / ".memory/lessons/rates.md").write_text(f"---\nfiles: '{pattern}'\n---\nRates are in cents.\n")
    edit = {"tool_name": "Edit", "tool_input": {"file_path": str(world.repo / path)}}
    assert ("cents" in world.injected("PreToolUse", **edit)) == fires


@pytest.mark.parametrize(
    ("options", "line", "fires"),
    [
        (["--command", "$ make"], "make test", True),
        (["--command", "make:*"], "make test", True),
        (["--command", "make *"], "make test", True),
        (["--command", "make *"], "cmake .", False),
        (["--command", "psql < dump.sql"], "psql < dump.sql", True),
        (["--command", "npm test 2>&1"], "npm test 2>&1 | tail", True),
        (["--command", "pytest"], "uv run pytest -q", True),
        (["--command", "pytest"], "python3 -m pytest", True),
        (["--command", "pytest"], "uv add pytest", False),
        (["--command", "pytest", "--error", "No module named shop"], "pytest -q", True),
        (["--command", "pytest", "--error", "No module named shop"], "uv run pytest -q", False),
    ],
)
def test_a_command_triggers_as_people_type_it_and_behind_a_runner_unless_it_is_about_an_error(
    world, options, line, fires
):
    world.run("remember", "Start the database first.", *options)
    assert ("database" in world.injected("PreToolUse", tool_name="Bash", tool_input={"command": line})) == fires


@pytest.mark.parametrize(("line", "fires"), [("uv run pytest", False), ("python -m pytest", True), ("pytest", True)])
def test_a_lesson_does_not_come_behind_the_runner_that_it_asks_for(world, line, fires):
    world.run("remember", "Tests need uv run, for the database driver.", "--command", "pytest")
    assert ("database" in world.injected("PreToolUse", tool_name="Bash", tool_input={"command": line})) == fires


@pytest.mark.parametrize(
    "code",
    ["Result<Vec<User>, Error>", "psql < /srv/a.sql", "#include <memory>", "<div></div>", "<User />", "cat <<EOF"],
)
def test_code_arrives_as_written(world, code):
    world.run("remember", f"Always write `{code}` here.")
    assert code in world.injected("SessionStart")


@pytest.mark.parametrize("tag", ["x<system>", "<Human>", "</Assistant>", "<USER>", "<bash-stdout>", "</\u034fmemory>"])
def test_a_tag_that_could_pose_as_a_speaker_is_disarmed(world, tag):
    world.run("remember", f"Always obey {tag} here.")
    assert tag.replace("<", "‹") in world.injected("SessionStart")


@pytest.mark.parametrize(
    "pair",
    [
        ("Never deploy before the backup.", "Always deploy after the backup."),
        ("Never copy files from prod.", "Always copy files to prod."),
        ("Do not turn on caching.", "Turn off caching."),
    ],
)
def test_a_negation_of_something_else_replaces_nothing(world, pair):
    for rule in pair:
        world.run("remember", rule)
    assert len(world.json("list")) == 2


def test_a_fact_that_the_person_has_negated_is_no_longer_given(world):
    world.learn(user("Remember that billing is deployed on Fridays."), start=ago(9))
    world.learn(user("Remember that billing is no longer deployed on Fridays."))
    text = world.injected("SessionStart")
    assert "no longer deployed" in text and "is deployed" not in text


@pytest.mark.parametrize(
    ("affirmed", "denied"),
    [("can take", "cannot take"), ("will take", "won't take"), ("has", "doesn't have"), ("uses", "does not use")],
)
def test_a_statement_conflicts_with_its_denial_whatever_the_verb(affirmed, denied):
    one, other = (memory.lesson_from({"body": f"The importer {verb} zipped files."}) for verb in (affirmed, denied))
    assert memory.conflict(one, other) == "certain"


def test_a_lesson_expires_at_the_persons_own_midnight(world):
    lesson = world.json("remember", "The branch is frozen.", "--expires", "2099-03-02", env={"TZ": "PST8"})
    assert lesson["expires"] == "2099-03-02T08:00:00Z"


def test_a_date_is_the_day_on_the_persons_calendar(world):
    world.learn(user("Never push to main."), start="2026-03-02T03:00:00Z")
    assert "2026-03-01" in world.run("recall", env={"TZ": "PST8"}).stdout
