"""Which project a folder or a turn belongs to, and whether that is on."""

import json
import os
import shutil

import pytest
from world import user

ADDRESS = "https://git.example.com/acme/shop.git"


def knows(world, folder, word="VPN"):
    return word in world.run("recall", cwd=folder).stdout


@pytest.mark.parametrize(
    "config",
    [
        '[remote "origin"]\nurl = work:acme/shop.git',
        f'[remote "origin"]\nurl = {ADDRESS} ; moved in May',
        f'[Remote "origin"]\nURL = "{ADDRESS}"',
        "[include]\npath = ../../remotes",
    ],
)
def test_a_remote_is_read_as_git_reads_it(world, config):
    world.git("remote", "add", "origin", ADDRESS)
    world.git("config", "--global", "url.https://git.example.com/.insteadOf", "work:")
    (world.root / "remotes").write_text(f'[remote "origin"]\nurl = {ADDRESS}\n')
    world.run("remember", "Deploys need the VPN.")
    other = world.new_repo("other")
    with (other / ".git/config").open("a") as file:
        print(config, file=file)
    assert knows(world, other)


def test_with_no_template_a_repository_keeps_its_memory_and_one_with_its_inode_gets_none(world):
    (world.repo / ".git/description").unlink()
    world.commit({"a.py": ""}, "Start")
    world.run("remember", "Deploys need the VPN.")
    world.git("config", "user.name", "Test")
    assert knows(world, world.repo)
    for path in (world.repo / ".git").iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    world.git("init", "-q", "--template=")
    world.commit({"b.py": ""}, "Start again")
    assert not knows(world, world.repo)


def test_git_is_asked_for_a_branch_that_a_reftable_holds(world):
    (world.repo / ".git/HEAD").write_text("ref: refs/heads/.invalid\n")
    (world.bin / "git").unlink()
    world.program("git", "print('refs/heads/fix/rounding')")
    probe = "import memory; print(memory.find_project().branch())"
    assert world.execute(["python3", "-c", probe], env={"PYTHONPATH": str(world.pack)}).stdout == "fix/rounding\n"


def test_a_partial_clone_is_never_fetched_into(world):
    text = "".join(f"RATE_{number} = {number}\n" for number in range(50))
    world.commit({"app.py": text})
    (world.repo / "app.py").unlink()
    world.commit({"rates.py": f"{text}EXTRA = 1\n"})
    world.git("config", "uploadpack.allowFilter", "true")
    world.git("clone", "-q", "--filter=blob:none", world.repo.as_uri(), thin := world.root / "thin")
    world.run("remember", "Rates are in basis points.", "--file", "rates.py", cwd=thin)
    packs = sorted(thin.glob(".git/objects/pack/*"))
    world.git("mv", "rates.py", "duty.py", cwd=thin)
    assert knows(world, thin, "duty.py") and sorted(thin.glob(".git/objects/pack/*")) == packs


def test_off_covers_what_lies_below_down_to_the_next_on(world):
    (client := world.root / "client").mkdir()
    (client / "notes").mkdir()
    world.run("off", cwd=client)
    nested, public = world.new_repo("client/app"), world.new_repo("client/public")
    world.commit({}, cwd=nested)
    world.git("worktree", "add", "-q", tree := world.root / "app-fix", cwd=nested)
    world.run("on", cwd=public)
    for folder in (client / "notes", client / "gone", nested, tree):
        world.transcript(user("The takeover is called Bluefinch."), cwd=folder)
    world.transcript(user("The blog is called Goldlark."), cwd=public)
    world.run("distill", "--all", "--no-model")
    assert world.files_holding("Goldlark") and not world.files_holding("Bluefinch")
    assert world.json("status", cwd=tree)["enabled"] is False


@pytest.mark.parametrize("switch", ["on", "off"])
def test_a_worktree_that_is_removed_before_its_turn_ends_stays_with_its_project(world, switch):
    world.commit({})
    world.run(switch)
    world.git("worktree", "add", "-q", tree := world.root / "shop-fix")
    path = world.transcript(user("Always call the client Zebrafish."), cwd=tree)
    world.hook("UserPromptSubmit", cwd=tree, prompt="Go on.")
    world.git("worktree", "remove", tree)
    world.run("distill", "--no-model", path)
    assert len(world.json("status")["projects"]) == 1
    assert bool(world.files_holding("Zebrafish")) == (switch == "on")


def test_a_project_below_an_off_folder_stays_off_when_it_was_last_seen_in_a_worktree_elsewhere(world):
    (clients := world.root / "clients").mkdir()
    acme = world.new_repo("clients/acme")
    world.commit({}, cwd=acme)
    world.run("remember", "The vault is in Oslo.", cwd=acme)
    world.run("off", cwd=clients)
    world.git("worktree", "add", "-q", tree := world.root / "acme-fix", cwd=acme)
    world.transcript(user("Always call the client Zebrafish."), cwd=tree)
    world.hook("UserPromptSubmit", cwd=tree, prompt="Go on.")
    world.git("worktree", "remove", tree, cwd=acme)
    world.run("distill", "--all", "--no-model")
    assert not world.files_holding("Zebrafish")
    world.git("init", "-q", "--bare", remote := world.root / "private.git")
    assert world.json("sync", "join", remote, "--yes")["sent"] == 0


@pytest.mark.parametrize("how", ["worktree", "rename"])
def test_a_repository_within_one_that_is_off_is_off_wherever_that_is_checked_out(world, how):
    world.commit({})
    world.run("off")
    (lib := world.root / "lib").mkdir()
    world.git("init", "-q", cwd=lib)
    if how == "worktree":
        world.git("worktree", "add", "-q", world.root / "moved")
    else:
        world.repo.rename(world.root / "moved")
    assert world.json("status", cwd=lib.rename(world.root / "moved/lib"))["enabled"] is False


def test_what_was_said_while_off_is_not_read_later_though_no_hook_told_of_it(world):
    os.utime(world.transcript(user("The blog is called Goldlark.")), (1e9, 1e9))
    world.run("off")
    world.transcript(user("The takeover is called Bluefinch."))
    world.run("on")
    world.run("distill", "--all", "--no-model")
    assert world.files_holding("Goldlark") and not world.files_holding("Bluefinch")


@pytest.mark.parametrize(("second", "is_shared"), [("client-b", False), ("client-a", True)])
def test_two_clones_of_a_starter_part_when_they_get_different_remotes(world, second, is_shared):
    clones = one, two = world.new_repo("one"), world.new_repo("two")
    for clone in clones:
        world.git("remote", "add", "origin", ADDRESS, cwd=clone)
        world.run("on", cwd=clone)
    for owner, clone in zip(("client-a", second), clones):
        world.git("remote", "set-url", "origin", ADDRESS.replace("acme", owner), cwd=clone)
    world.run("remember", "Deploys need the VPN.", cwd=one)
    world.run("remember", "The vault is in Oslo.", cwd=two)
    assert [knows(world, one), knows(world, two, "Oslo")] == [True, True]
    assert [knows(world, two), knows(world, one, "Oslo")] == [is_shared, is_shared]


def test_a_folder_that_is_gone_belongs_to_the_repository_round_it_at_the_first_import(world):
    world.transcript(user("Never push to main."), cwd=world.repo / ".claude/worktrees/otter")
    world.run("distill", "--all", "--no-model", cwd=world.home)
    assert knows(world, world.repo, "push to main")


def test_each_turn_of_a_session_that_moves_is_filed_and_read_where_it_was_said(world):
    prompts = world.model({"lessons": []})
    blog, client = world.new_repo("blog"), world.new_repo("client")
    world.run("off", cwd=client)
    said = [
        (world.repo, "Never push to main."), (blog, "Always write tests first."), (client, "It is called Bluefinch."),
        (world.tmp, "Always date the changelog."),
    ]  # fmt: skip
    path = world.transcript(*(user(text) for _, text in said))
    lines = zip(map(json.loads, path.read_text().splitlines()), said)
    path.write_text("".join(json.dumps({**line, "cwd": str(folder)}) + "\n" for line, (folder, _) in lines))
    world.hook("SessionEnd", transcript_path=path)
    world.settle()

    words = ("to main", "tests first", "changelog")
    assert [knows(world, world.repo, word) for word in words] == [True, False, True]
    assert [knows(world, blog, word) for word in words] == [False, True, False]
    assert sorted(("to main" in prompt, "tests first" in prompt) for prompt in prompts()) == [
        (False, True),
        (True, False),
    ]
    assert not world.files_holding("Bluefinch")
    world.run("forget", "--session", path.stem)
    assert not world.files_holding("tests first")


def test_search_and_short_ids_keep_to_this_project(world):
    known = world.json("remember", "Acme gets a discount on zeppelin freight.", "--kind", "decision")["id"][7:]
    world.run("wiki", "init")
    blog = world.new_repo("blog")
    assert world.json("search", "zeppelin", "--in", "wiki")
    assert world.json("search", "zeppelin", cwd=blog) == []
    assert world.json("search", "zeppelin", "--in", "wiki", "--all-projects", cwd=blog)
    world.run("show", known[:2], cwd=blog, status=2)
    world.run("remember", "No discounts.", "--supersedes", known, cwd=blog, status=2)
    assert "zeppelin" in world.run("show", known[:8], cwd=blog).stdout
