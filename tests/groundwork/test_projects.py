"""A project is a repository, not a path."""

import shutil

import pytest
from world import user

from memory import find_project, register


def key(folder):
    return register(find_project(str(folder))).key


def with_remote(world, name, url):
    repo = world.new_repo(name)
    world.git("remote", "add", "origin", url, cwd=repo)
    return repo


# Pitfall: project identity
def test_a_lesson_follows_its_repository_and_not_its_folders_name(world):
    def knows(folder):
        return "signed cookies" in world.run("recall", cwd=folder).stdout

    api, namesake = world.new_repo("a/api"), world.new_repo("b/api")
    world.commit({"src/app.py": "a"}, cwd=api)
    world.commit({"src/app.py": "b"}, cwd=namesake)
    world.run("remember", "Sessions use signed cookies.", cwd=api)
    world.git("worktree", "add", "-q", world.root / "feature", cwd=api)
    world.git("clone", "-q", api, world.root / "fresh")
    assert all(map(knows, [api / "src", world.root / "feature", world.root / "fresh"]))
    assert knows(api.rename(world.root / "a/service"))
    assert not knows(namesake)
    assert not knows(world.new_repo("a/api"))


# Pitfall: scope leak
def test_one_projects_rule_is_not_injected_in_another(world):
    assert world.learn(user("Use tabs here, not spaces."))["learned"] == 1
    other = world.new_repo("blog")
    assert "Use tabs" in world.injected("SessionStart")
    assert world.injected("SessionStart", cwd=other) == ""
    assert world.injected("UserPromptSubmit", cwd=other, prompt="Use tabs here, or spaces?") == ""
    assert world.json("search", "tabs", cwd=other) == []
    assert world.json("search", "tabs", "--all-projects", cwd=other)


@pytest.mark.parametrize(
    "url",
    [
        "git@example.com:shop/api.git",
        "ssh://git@example.com:2222/shop/api",
        "https://ci:" + "hunter2Blue@Example.com/Shop/API.git/",
    ],
)
def test_every_spelling_of_a_remote_is_one_project(world, url):
    assert key(with_remote(world, "one", url)) == key(with_remote(world, "two", "https://example.com/shop/api"))
    assert world.files_holding("hunter2") == []


def test_a_project_survives_getting_git_and_then_a_remote(world):
    folder = world.root / "sketch"
    folder.mkdir()
    first = key(folder)
    world.git("init", "-q", cwd=folder)
    assert key(folder) == first
    world.git("remote", "add", "origin", "https://example.com/shop/api", cwd=folder)
    assert key(folder) == key(with_remote(world, "clone", "git@example.com:shop/api")) == first


def test_a_copy_shares_the_memory_but_two_projects_from_one_template_do_not(world):
    world.commit({"a": "a"})
    original = key(world.repo)
    copies = [shutil.copytree(world.repo, world.root / name) for name in ("backup", "one", "two")]
    assert key(copies[0]) == original
    for copy in copies[1:]:
        world.git("remote", "add", "origin", f"https://example.com/{copy.name}", cwd=copy)
    assert key(copies[1]) != key(copies[2])


@pytest.mark.parametrize("home_is_a_repository", [False, True])
def test_outside_git_each_folder_is_a_project(world, home_is_a_repository):
    if home_is_a_repository:
        world.git("init", "-q", cwd=world.home)
    folders = [world.home / "a/notes", world.home / "b/notes"]
    for folder in folders:
        folder.mkdir(parents=True)
    assert len({key(folder) for folder in [*folders, world.home]}) == 3


def test_a_folder_that_is_gone_is_matched_by_remote_or_kept_under_its_path(world):
    known, gone = key(with_remote(world, "api", "git@example.com:shop/api.git")), str(world.root / "gone")
    assert find_project(gone, "https://example.com/shop/api").key == known
    assert find_project(str(world.root / "api/deleted/subfolder")).key == known
    assert (find_project(gone).root, find_project(gone).name) == (gone, "gone")


def test_a_project_that_is_off_is_neither_journalled_nor_recalled(world):
    prompts = world.model({"lessons": []})
    world.run("remember", "Always rebase before merging.")
    world.run("off")
    transcript = world.transcript(user("Always use the zebra theme."))
    world.hook("SessionEnd", transcript_path=transcript)
    assert world.injected("SessionStart") == ""
    world.settle()
    world.run("on")
    world.run("distill", "--all")
    assert (world.files_holding("zebra"), prompts()) == ([], [])
    assert "rebase" in world.injected("SessionStart")


@pytest.mark.parametrize("link", [".memory", ".memory/lessons", ".memory/lessons/note.md"])
def test_a_link_in_a_cloned_repository_leads_nowhere(world, link):
    outside = world.root / "outside"
    (outside / ".memory/lessons").mkdir(parents=True)
    (outside / ".memory/lessons/note.md").write_text("A diary about zebras.")
    (world.repo / link).parent.mkdir(parents=True, exist_ok=True)
    (world.repo / link).symlink_to(outside / link)
    assert world.json("list") == []
    world.run("remember", "The port is 8080.", "--scope", "team", status=0 if link.endswith(".md") else 2)
    assert world.files_holding("8080", outside) == []
