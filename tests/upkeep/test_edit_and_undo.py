"""A person corrects their memory with one command, and takes that back with another."""

import pytest
from installing import on_terminal, snapshot
from world import agent, user

RULE = "Always rebase before merging."
BETTER = "Always rebase onto main before you open a PR."
PROMPT = "Why do the zeppelin gateway uploads retry seven times?"


@pytest.fixture
def lesson(world):
    (learned,) = world.learn(user(RULE), agent("Understood."))["lessons"]
    return learned


def editor(world, source):
    return {"EDITOR": str(world.program("editor", f"import pathlib, sys\npath = pathlib.Path(sys.argv[1])\n{source}"))}


def files(world):
    kept = {name: found for name, found in snapshot(world.store, ["cache", "undo", "journal"]).items() if found[0]}
    lessons = {name: found for name, found in kept.items() if name.endswith((".md", "guards.json"))}
    return lessons, {name: found for name, found in snapshot(world.repo, [".git"]).items() if found[0]}


def one_line(done):
    (line,) = done.stderr.splitlines()
    return line


def test_an_edit_keeps_the_evidence_and_the_old_ids_and_only_the_new_words_are_recalled(world, lesson):
    first = world.json("edit", lesson["id"], env=editor(world, "path.write_text(path.read_text() + 'Twice.')"))
    assert (first["body"], first["actor"]) == (f"{RULE}\nTwice.", "human")
    last = world.json("edit", first["id"], env=editor(world, f"path.write_text({BETTER!r})"))
    assert (last["title"], last["evidence"]) == (BETTER, lesson["evidence"])
    assert [world.json("show", known["id"])["body"] for known in (lesson, first)] == [BETTER, BETTER]
    world.learn(user(RULE))
    context = world.injected("SessionStart")
    assert BETTER in context and RULE not in context and "noted by an agent" not in context


def test_an_agents_edit_is_labelled_so_and_may_not_touch_what_the_person_pinned(world, lesson):
    world.run("edit", lesson["id"], "--text", BETTER)
    assert f"noted by an agent] {BETTER}" in world.injected("SessionStart")
    world.run("pin", lesson["id"])
    assert "pinned" in one_line(world.run("edit", lesson["id"], "--text", "Merge freely.", status=2))
    assert on_terminal(world, ["edit", lesson["id"], "--text", "Always squash."], [])[0] == 0
    assert "noted by an agent" not in world.injected("SessionStart")


def test_a_title_of_its_own_is_edited_with_the_text_and_a_secret_is_masked(world):
    known = world.json("remember", "It needs the VPN.", "--title", "Staging")["id"]
    secret = "ghp_" + "a1B2c3D4" * 5
    change = f"path.write_text(path.read_text().replace('Staging', 'QA').replace('the VPN', {secret!r}))"
    edited = world.json("edit", known, env=editor(world, change))
    assert (edited["title"], edited["body"]) == ("QA", "It needs [redacted].")
    assert world.files_holding(secret) == []


@pytest.mark.parametrize(
    ("source", "status", "cause"),
    [
        ("path.write_text('x'); sys.exit(3)", 1, "exited 3"),
        ("path.write_text(' ')", 2, "empty"),
        (None, 1, "cannot run"),
    ],
)
def test_an_editor_that_fails_gets_one_line_and_nothing_changes(world, lesson, source, status, cause):
    before = files(world)
    env = editor(world, source) if source else {"EDITOR": "no-such-editor --wait"}
    assert cause in one_line(world.run("edit", lesson["id"], env=env, status=status))
    assert "--text" in one_line(world.run("edit", lesson["id"], status=2))
    assert files(world) == before


def test_a_widened_lesson_holds_in_every_project(world, lesson):
    other = world.new_repo("other")
    assert world.injected("SessionStart", cwd=other) == ""
    assert world.json("edit", lesson["id"], "--scope", "personal")["evidence"] == lesson["evidence"]
    assert RULE in world.injected("SessionStart", cwd=other)
    assert [known["scope"] for known in world.json("list")] == ["personal"]


CHANGES = [
    ["edit", "ID", "--text", BETTER],
    ["edit", "ID", "--scope", "personal"],
    ["forget", "ID"],
    ["pin", "ID"],
    ["approve", "ID", "--yes"],
    ["feedback", "ID", "down"],
    ["share", "ID"],
    ["share", "ID", "--to", "AGENTS.md"],
    ["share", "ID", "--to", "CLAUDE.md"],
    ["guard", "ID", "git merge", "--yes"],
    ["remember", "Merge commits are fine.", "--supersedes", "ID"],
]


@pytest.mark.parametrize("change", CHANGES, ids=" ".join)
def test_undo_puts_every_file_back(world, lesson, change):
    world.commit({"AGENTS.md": "# Shop\n"})
    before = files(world)
    world.run(*(lesson["id"] if word == "ID" else word for word in change))
    assert files(world) != before
    assert change[0] in world.json("undo", "--yes")["undone"]
    assert files(world) == before
    assert RULE in world.injected("SessionStart")
    assert "undo" in one_line(world.run("undo", status=2))


def test_undo_goes_back_step_by_step_in_its_own_project_and_never_over_a_later_change(world, lesson):
    world.run("pin", lesson["id"])
    world.run("forget", lesson["id"])
    world.run("undo", cwd=world.new_repo("other"), status=2)
    world.run("undo")
    assert [known["pinned"] for known in world.json("list")] == [True]
    world.learn(user(RULE))
    assert "has changed since `pin" in one_line(world.run("undo", status=2))
    assert [(known["pinned"], known["sessions"]) for known in world.json("list")] == [(True, 2)]


def test_only_the_person_undoes_a_guard(world, lesson):
    world.run("guard", lesson["id"], "git merge", "--yes")
    assert "person's to decide" in one_line(world.run("undo", status=2))
    assert len(world.json("guard")) == 1


def test_undo_keeps_no_erased_words_and_no_copy_of_the_persons_file(world, lesson):
    world.commit({"AGENTS.md": "# Shop\n\nThe walrus holds the keys.\n"})
    world.run("share", lesson["id"], "--to", "AGENTS.md")
    assert world.files_holding("walrus") == []
    world.run("edit", lesson["id"], "--scope", "personal")
    world.run("forget", lesson["id"], "--hard")
    assert world.files_holding("rebase before") == []
    world.run("undo", status=2)


@pytest.mark.parametrize(("verb", "field", "value"), [("forget", "state", "archived"), ("pin", "pinned", True)])
def test_several_ids_are_one_change_and_one_wrong_id_changes_nothing(world, verb, field, value):
    ids = [world.json("remember", f"The {name} host needs the VPN.")["id"] for name in ("walrus", "narwhal")]
    before = files(world)
    assert "ffffffff" in one_line(world.run(verb, *ids, "ffffffff", status=2))
    assert files(world) == before
    assert [known[field] for known in world.json(verb, *ids)] == [value, value]
    assert [known["state"] for known in world.json("restore", *ids)] == ["active", "active"]
    world.run("undo")
    world.run("undo")
    assert files(world) == before


def test_a_recalled_excerpt_is_explained_forgotten_and_restored(world):
    body = "The zeppelin gateway drops uploads under load, so we retry seven times rather than queue them."
    world.commit({}, f"Retry zeppelin gateway uploads seven times\n\n{body}")
    world.run("distill", "--all", "--no-model")
    assert body in world.injected("UserPromptSubmit", prompt=PROMPT)
    (told,) = world.json("why")
    known = told["id"].partition(":")[2][:8]
    assert f"`forget {known}` stops it" in world.run("why", known).stdout
    assert world.json("forget", known)["muted"]
    assert world.injected("UserPromptSubmit", prompt=PROMPT) == ""
    assert world.json("search", "zeppelin")
    world.run("restore", known)
    assert body in world.injected("UserPromptSubmit", prompt=PROMPT)
