import json
import shutil
from pathlib import Path

import pytest
from installing import from_pack, release
from memory_pool import git as pool_git
from memory_sync import exchange as sync_exchange
from memory_sync import merge as sync_merge
from memory_sync import wiki as sync_wiki
from poolkit import Machine, Remote, write
from world import World, user

import memory

RULE = "Deploys go through the canary ring before anything else."
PAGE = "---\ntitle: Deploys\ntags: [ops]\n---\nFirst line.\n\nMiddle line.\n\nLast line.\n"


@pytest.fixture
def pair(tmp_path, pack):
    """Two machines with a clone each of one repository, which have not synced yet, and their empty remote."""
    laptop, desktop = Machine(tmp_path / "laptop", pack), Machine(tmp_path / "desktop", pack)
    laptop.commit({"README.md": "shop"})
    desktop.git("pull", "-q", laptop.repo, "main")
    return laptop, desktop, Remote(laptop)


def join(remote, *machines, options=()):
    for machine in machines:
        machine.run("sync", "join", remote, "--yes", *options)


def sync(*machines):
    return [machine.json("sync") for machine in machines]


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def only_lesson(machine):
    (lesson,) = machine.json("list")
    return lesson


def test_a_lesson_learned_on_one_machine_is_recalled_on_the_other(tmp_path, pack):
    laptop, desktop = World(tmp_path / "laptop", pack), World(tmp_path / "desktop", pack)
    laptop.run("remember", RULE, "--scope", "personal")
    join(Remote(laptop), laptop, desktop)
    assert RULE in desktop.run("recall", "do deploys go through the canary ring?").stdout


def test_joining_is_the_persons_decision_and_needs_a_repository_of_its_own(pair):
    laptop, _, remote = pair
    assert "sync join URL" in laptop.run("sync", status=2).stderr
    laptop.run("sync", "join", remote, status=2)
    assert "holds other things" in laptop.run("sync", "join", remote.put({"app.py": ""}), "--yes", status=2).stderr
    assert laptop.json("sync", "status") == {"url": None}
    join(remote.put({"app.py": None, "README.md": "Mine\n"}), laptop)
    assert remote.names() == ["README.md", "memory-sync.json"]
    laptop.run("sync", "leave")
    assert not (laptop.store / "state/sync").exists()


def test_only_lessons_and_pages_travel_and_the_journal_by_choice(pair):
    laptop, desktop, remote = pair
    laptop.learn(user("From now on, always run the linter before a commit."), user("A remark about otters."))
    local = ("wiki/daily/2026-01-01.md", "wiki/.obsidian/a.md", "wiki/wiki-export/a.md", "state/pool/contributor.key")
    write(laptop.store, {**dict.fromkeys(local, "otters\n"), "wiki/concepts/größe 文.md": PAGE})
    laptop.run("config", "distill.model", "otters")
    join(remote, laptop, desktop)
    assert len(remote.names()) == 3 and (desktop.store / "wiki/concepts/größe 文.md").read_text() == PAGE
    assert not any(private in remote.everything() for private in ("otters", "clone:", "path:", str(laptop.root)))
    join(remote, laptop, options=["--journal"])
    sync(desktop)
    assert len(remote.names()) == 5 and not desktop.files_holding("otters")
    join(remote, desktop, options=["--journal"])
    assert desktop.json("search", "otters", "--in", "journal") and len(remote.names()) == 5


def test_one_repository_under_two_keys_shares_one_memory(pair):
    laptop, desktop, remote = pair
    laptop.run("remember", "Said on the laptop.")
    desktop.run("remember", "Said on the desktop.")
    assert laptop.json("status")["project"] != desktop.json("status")["project"]
    join(remote, laptop, desktop)
    sync(laptop)
    assert laptop.bodies() == desktop.bodies() == ["Said on the desktop.", "Said on the laptop."]
    assert desktop.bodies(cwd=desktop.new_repo("elsewhere/shop")) == []
    assert [(result["sent"], result["received"]) for result in sync(laptop, desktop)] == [(0, 0), (0, 0)]


def test_a_project_that_is_cloned_later_finds_its_lessons(pair):
    laptop, desktop, remote = pair
    laptop.git("remote", "add", "origin", "git@git.example.invalid:acme/shop.git")
    laptop.run("remember", RULE)
    join(remote, laptop)
    desktop.run("sync", "join", remote, "--yes", cwd=desktop.home)
    clone = desktop.new_repo("work/renamed")
    desktop.git("remote", "add", "origin", "https://git.example.invalid/acme/shop", cwd=clone)
    desktop.run("remember", "Said in the clone.", cwd=clone)
    sync(desktop, laptop)
    assert laptop.bodies() == desktop.bodies(cwd=clone) == [RULE, "Said in the clone."]


def test_changes_to_different_parts_of_a_file_are_both_kept(pair):
    laptop, desktop, remote = pair
    known = laptop.json("remember", RULE)["id"]
    write(laptop.store, {"wiki/deploys.md": PAGE, "wiki/log.md": "- start\n"})
    join(remote, laptop, desktop)
    laptop.run("pin", known)
    desktop.run("remember", RULE, "--command", "make deploy")
    for machine, word in ((laptop, "First"), (desktop, "Last")):
        machine.run("feedback", known, "up")
        edit(machine.store / "wiki/deploys.md", f"{word} line", f"{word} change")
        edit(machine.store / "wiki/deploys.md", "[ops]", f"[ops, {word}]")
        edit(machine.store / "wiki/log.md", "start\n", f"start\n- {word}\n")
    assert not any(result["conflicts"] for result in sync(laptop, desktop, laptop))
    for machine in (laptop, desktop):
        lesson = only_lesson(machine)
        assert (lesson["pinned"], lesson["commands"], lesson["helped"]) == (True, ["make deploy"], 2)
        fields, body = memory.parse_front_matter((machine.store / "wiki/deploys.md").read_text())
        assert (sorted(fields["tags"]), body.count("change")) == (["First", "Last", "ops"], 2)
        assert (machine.store / "wiki/log.md").read_text() == "- start\n- Last\n- First\n"


def test_changes_to_the_same_words_leave_both_versions(pair):
    laptop, desktop, remote = pair
    laptop.run("remember", RULE, "--title", "Deploys")
    join(remote, laptop, desktop)
    edit(only_lesson(laptop)["path"], "anything else", "the weekend")
    edit(only_lesson(desktop)["path"], "anything else", "the release")
    assert [len(result["conflicts"]) for result in sync(laptop, desktop, laptop)] == [0, 1, 0]
    expected = [RULE.replace("anything else", words) for words in ("the release", "the weekend")]
    assert laptop.bodies() == desktop.bodies() == expected


def test_a_deletion_travels_but_gives_way_to_an_edit(pair):
    laptop, desktop, remote = pair
    write(laptop.store, {"wiki/edited.md": PAGE, "wiki/untouched.md": PAGE})
    join(remote, laptop, desktop)
    for page in (laptop.store / "wiki").iterdir():
        page.unlink()
    edit(desktop.store / "wiki/edited.md", "First", "Newest")
    sync(laptop, desktop, laptop)
    for machine in (laptop, desktop):
        assert [page.name for page in (machine.store / "wiki").iterdir()] == ["edited.md"]


def test_the_later_of_two_contradicting_rules_wins_on_both_machines(pair):
    laptop, desktop, remote = pair
    for machine, text, day in ((laptop, "Use npm here.", "01"), (desktop, "Use pnpm here.", "02")):
        line = json.dumps({"title": text, "body": text, "kind": "preference", "created": f"2026-01-{day}"})
        machine.run("import", write(machine.tmp, {"rule.jsonl": line}) / "rule.jsonl")
    join(remote, laptop, desktop)
    sync(laptop)
    assert laptop.bodies() == desktop.bodies() == ["Use pnpm here."]


def test_an_archived_lesson_stays_archived_though_the_other_machine_has_used_it(pair):
    laptop, desktop, remote = pair
    known = laptop.json("remember", RULE)["id"]
    join(remote, laptop, desktop)
    laptop.run("forget", known)
    desktop.run("feedback", known, "up")
    sync(laptop, desktop, laptop)
    assert laptop.bodies() == desktop.bodies() == []


@pytest.mark.parametrize("first", ["the forgetting", "the edit"])
def test_an_erased_lesson_stays_erased_though_the_other_machine_has_edited_it(pair, first):
    laptop, desktop, remote = pair
    known = laptop.json("remember", RULE)["id"]
    write(desktop.store, {"wiki/daily/2026-01-01.md": f"Said today: {RULE}\n"})
    join(remote, laptop, desktop)
    edit(only_lesson(desktop)["path"], "\n---\nDeploys", "\n---\nAll Deploys")
    if first == "the edit":
        sync(desktop)
    laptop.run("forget", known, "--hard")  # which syncs at once
    sync(desktop, laptop)
    assert laptop.bodies() == desktop.bodies() == []
    assert [name.partition("/")[0] for name in remote.names() if "/" in name] in (["forgotten"], ["forgotten"] * 2)
    assert [path.name for path in desktop.files_holding("all deploys")] == []


def test_an_erased_lesson_is_erased_from_a_latecomers_notes_until_it_is_said_again(pair):
    laptop, desktop, remote = pair
    known = laptop.json("remember", RULE)["id"]
    desktop.run("remember", RULE)
    write(desktop.store, {"wiki/daily/2026-01-01.md": f"Said today: {RULE}\n"})
    laptop.run("forget", known, "--hard")
    join(remote, laptop, desktop)
    assert not desktop.files_holding("canary") and "canary" not in remote.everything()
    desktop.run("remember", RULE)
    sync(desktop, laptop, desktop)
    assert laptop.bodies() == desktop.bodies() == [RULE]


def test_a_lost_folder_a_moved_vault_or_a_wiped_remote_deletes_nothing(pair):
    laptop, desktop, remote = pair
    laptop.run("remember", RULE, "--scope", "personal")
    write(laptop.store, {"wiki/deploys.md": PAGE})
    join(remote, laptop, desktop)
    names = remote.names()
    shutil.rmtree(desktop.store / "lessons")
    shutil.rmtree(desktop.store / "cache")
    desktop.run("config", "wiki.path", desktop.tmp)
    assert sync(desktop)[0]["received"] == 2 and remote.names() == names
    remote.git("update-ref", "-d", "refs/heads/main")
    sync(desktop, laptop)
    assert remote.names() == names and laptop.bodies() == desktop.bodies() == [RULE]


def test_a_file_with_a_secret_is_neither_sent_nor_replaced(pair):
    laptop, desktop, remote = pair
    laptop.run("remember", 'Log in with password="' + 'hunter2hunter2", quotes and all.')
    write(laptop.store, {"wiki/deploys.md": PAGE})
    join(remote, laptop, desktop)
    assert "[redacted]" in only_lesson(desktop)["body"]
    edit(desktop.store / "wiki/deploys.md", "First line", "ghp_" + "a1B2" * 9)
    edit(laptop.store / "wiki/deploys.md", "Last", "Final")
    assert list(sync(laptop, desktop)[1]["held_back"]) == [str(desktop.store / "wiki/deploys.md")]
    assert "a1B2" not in remote.everything() and "wiki/deploys.md" in remote.names()
    edit(desktop.store / "wiki/deploys.md", "ghp_" + "a1B2" * 9, "No key")
    sync(desktop, laptop)
    merged = PAGE.replace("First line", "No key").replace("Last", "Final")
    assert (laptop.store / "wiki/deploys.md").read_text() == merged


def test_a_remote_cannot_write_anything_but_lessons_and_pages(pair):
    laptop, _, remote = pair
    join(remote, laptop)
    write(laptop.store, {"wiki/file.md": PAGE})
    (laptop.store / "wiki/link").symlink_to(laptop.tmp)
    manifest = {"format": 1, "projects": {"../..": {"name": "x", "marks": []}}}
    names = ["config.json", "guards.json", "bin/memory", "lessons/run.sh", "wiki/.obsidian/a.md", "wiki/link/a.md"]
    names += ["wiki/../escape.md", "wiki/file.md/a.md", "projects/../../lessons/a.md", "pool/lessons/a.md"]
    remote.put({**dict.fromkeys(names, "planted"), "memory-sync.json": json.dumps(manifest)})
    assert len(sync(laptop)[0]["held_back"]) == 2
    assert laptop.files_holding("planted", laptop.home) == laptop.files_holding("planted", laptop.tmp) == []
    remote.put({"memory-sync.json": '{"format": 2}'})
    assert "upgrade" in laptop.run("sync", status=2).stderr


def test_a_page_saved_on_windows_arrives_as_text_and_is_left_as_it_is(pair):
    laptop, desktop, remote = pair
    saved = (PAGE + "Größe\n").replace("\n", "\r\n").encode("utf-16")
    write(laptop.store, {"wiki/deploys.MD": saved})
    join(remote, laptop, desktop)
    sync(laptop)
    assert (desktop.store / "wiki/deploys.MD").read_bytes() == (PAGE + "Größe\n").encode()
    assert (laptop.store / "wiki/deploys.MD").read_bytes() == saved


@pytest.mark.parametrize(
    "saved",
    [PAGE.rstrip(), PAGE + "\n\n", PAGE + "  \n", PAGE.replace(".\n", ". \n"), PAGE.replace("First", "Top").rstrip()],
    ids=["no last line end", "blank lines", "a line of spaces", "trailing spaces", "an edit and no last line end"],
)
def test_blanks_that_an_editor_has_added_or_stripped_are_no_conflict(pair, saved):
    laptop, _, remote = pair
    write(laptop.store, {"wiki/deploys.md": PAGE})
    join(remote, laptop)
    write(laptop.store, {"wiki/deploys.md": saved})
    remote.put({"wiki/deploys.md": PAGE.replace("Last", "Final")})
    assert sync(laptop)[0]["conflicts"] == []
    assert (laptop.store / "wiki/deploys.md").read_text().split() == saved.replace("Last", "Final").split()


def test_a_page_committed_by_hand_in_another_encoding_is_left_alone(pair):
    laptop, _, remote = pair
    join(remote, laptop)
    clone = laptop.root / "clone"
    laptop.git("clone", "-q", remote, clone)
    laptop.commit({}, cwd=write(clone, {"wiki/size.md": "Größe\n".encode("cp1252")}))
    laptop.git("push", "-q", cwd=clone)
    (result,) = sync(laptop)
    assert (result["sent"], list(result["held_back"].values())) == (0, ["the remote's version is not saved as UTF-8"])


def test_a_push_that_is_overtaken_merges_and_tries_again(pair, monkeypatch):
    laptop, _, remote = pair
    join(remote, laptop)
    write(laptop.store, {"wiki/mine.md": PAGE})
    push = pool_git.Mirror.push

    def overtaken(*arguments):
        monkeypatch.setattr(pool_git.Mirror, "push", push)
        remote.put({"wiki/theirs.md": PAGE})
        push(*arguments)

    monkeypatch.setattr(pool_git.Mirror, "push", overtaken)
    assert [(result["sent"], result["received"]) for result in sync(laptop)] == [(1, 1)]


@pytest.mark.parametrize(
    "last_step", [(sync_exchange.Exchange, "_write"), (pool_git.Mirror, "push")], ids=["merge", "push"]
)
def test_a_sync_that_is_cut_short_counts_nothing_twice_though_the_remote_moves_on(pair, monkeypatch, last_step):
    laptop, desktop, remote = pair
    known = laptop.json("remember", RULE)["id"]
    join(remote, laptop, desktop)
    for machine in (laptop, laptop, desktop):
        machine.run("feedback", known, "up")
    sync(laptop)
    step = getattr(*last_step)

    def dying(*arguments):
        step(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(*last_step, dying)
        desktop.run("sync", status=130)
    sync(laptop)
    laptop.run("feedback", known, "up")
    sync(laptop, desktop, laptop)
    assert only_lesson(laptop)["helped"] == only_lesson(desktop)["helped"] == 4


@pytest.mark.parametrize("damage", ["", "[1]", '{"format": 1}', '{"format": 1, "commit": "", "files": {"a": 1}}'])
def test_a_damaged_base_deletes_nothing(pair, damage):
    laptop, _, remote = pair
    laptop.run("remember", RULE)
    join(remote, laptop)
    (laptop.store / "state/sync/base").write_text(damage)
    assert [(result["sent"], result["received"]) for result in sync(laptop)] == [(0, 0)]


def test_the_worker_syncs_unless_that_is_turned_off(pair):
    laptop, _, remote = pair
    join(remote, laptop)
    laptop.run("remember", RULE)
    assert laptop.json("sync", "maintain", env={"MEMORY_SYNC_AUTO": "off"}) == {"synced": False}
    assert RULE not in remote.everything()
    laptop.run("sync", "maintain")
    assert RULE in remote.everything()


def test_one_lesson_learned_on_both_machines_keeps_both_quotes():
    def learned(day, **fields):
        quote = {"quote": f"said on day {day}", "by": "person", "at": f"2026-01-0{day}"}
        return memory.render_lesson(
            memory.lesson_from({"body": RULE, "created": quote["at"], "evidence": [quote], **fields})
        )

    merged = sync_merge.merge("lessons/a.md", "", learned(2, helped=1), learned(1, helped=1, confidence=0.5))
    fields, body = memory.parse_front_matter(merged)
    assert [quote["quote"] for quote in fields["evidence"]] == ["said on day 1", "said on day 2"]
    assert (fields["created"][:10], fields["updated"][:10], fields["helped"]) == ("2026-01-01", "2026-01-02", 1)
    assert (body, fields["confidence"]) == (RULE + "\n", 0.7)


def test_sync_reads_the_stamp_and_the_book_that_the_wiki_writes(tmp_path, pack):
    machine = Machine(tmp_path, pack)  # whose home is also this process's
    machine.run("remember", RULE)
    machine.run("wiki", "init")
    machine.run("wiki", "compile")
    page = machine.files_holding(RULE, machine.store / "wiki/projects")[0].read_text()
    assert sync_wiki.is_compiled_here() and sync_wiki.is_untouched(page)
    assert sync_wiki.stamped(sync_wiki.unstamped(page), sync_wiki.stamp_of(page)) == page
    edited = page + "A line of my own.\n"
    assert sync_wiki.own_lines([page, edited]) == {pool_git.blob_id(edited): [memory.sha256("A line of my own.")[:8]]}


@pytest.mark.parametrize(("compilers", "padding"), [(1, 0), (2, 0), (2, 17_000_000)])
def test_a_compiled_wiki_settles_and_carries_the_persons_edits(pair, compilers, padding):
    laptop, desktop, remote = pair
    for machine, errand in ((laptop, "otters"), (desktop, "herons")):
        machine.learn(user(f"Please count the {errand} in src/count.py for me."))
    laptop.run("remember", RULE)

    def settle():
        for machine in (laptop, desktop)[:compilers]:
            machine.run("wiki", "compile")
            book = machine.store / "wiki/.memory-wiki.json"
            book.write_text(book.read_text().ljust(padding))  # as long as a very large vault's
        return sync(laptop, desktop, laptop)

    join(remote, laptop, desktop)
    settle()
    page = next(path for path in desktop.files_holding(RULE, desktop.store / "wiki/projects") if path.suffix == ".md")
    page.write_text(page.read_text() + "\nA line of my own.\n")
    for machine, need in ((laptop, "a green build"), (desktop, "a second reviewer")):
        machine.run("remember", f"Deploys through the canary ring need {need}.")
    for _ in range(2):
        settle()
    assert [(result["sent"], result["received"]) for result in settle()] == [(0, 0)] * 3
    for machine in (laptop, desktop):
        lines = (machine.store / page.relative_to(desktop.store)).read_text().split("\n")
        assert "A line of my own." in lines
        assert [line for line in lines if len(line) > 15 and lines.count(line) > 1] == []
        assert not list(machine.store.rglob("*conflict*.md")) and not list(machine.store.rglob("*-memory.md"))


def test_without_the_pools_folder_one_line_says_what_is_missing(world):
    pack = release(world, "no-pool")
    shutil.rmtree(pack / "skills/memory-pool")
    (line,) = world.execute([*from_pack(pack), "sync", "status"], status=1).stderr.splitlines()
    assert "`sync` needs the folder skills/memory-pool" in line
