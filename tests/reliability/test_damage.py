"""Files in the home as hand edits, syncing tools and power cuts leave them, and as editors save them again."""

import json
import shutil

import pytest
from faults import ANSWER, TALK
from world import agent, ago, user

import memory

RULE = "use pnpm, not npm"
BOOKKEEPING = (
    "receipts/*.json", "queue/model/*.json", "queue/capture/*.json", "notices/*.json", "projects/*/prompted.json",
    "model/*.json", "cache/progress/*/read.json", "install.json", "cursors/rules/*/*.json",
    f"projects/*/places/progress/{memory.checksum('main')}.json",
)  # fmt: skip


def damaged(saved):
    """A JSON object emptied, cut short, with other keys, and with every value of the wrong type."""
    yield from ("", json.dumps(saved)[:-5], '{"a": 1}')
    yield from (json.dumps(dict.fromkeys(saved, odd)) for odd in (None, [5]))


def start(world):
    return json.loads(world.play(world.event("SessionStart", session=ago(), source="clear")).stdout or "{}")


def journal(world):
    (path,) = world.store.glob("projects/*/journal/*-talk.md")
    return path


@pytest.mark.parametrize("pattern", BOOKKEEPING)
def test_damaged_bookkeeping_costs_neither_recall_nor_the_next_session(forked, pattern):
    forked.model("not an answer")
    (forked.store / "notices").mkdir(parents=True)
    (forked.store / "notices/old.json").write_text('{"message": "Hello."}')
    (forked.store / "install.json").write_text('{"hosts": {}, "files": {}, "originals": {}, "folders": []}')
    transcript = forked.transcript(*TALK, session="talk")
    forked.run("distill", transcript, status=1)
    forked.run("distill", "--prompt")
    forked.run("record", "--done", "Rounded once", "--next", "Release it")
    forked.run("record", "--done", "Rounded again", "--next", "Release it")
    forked.play(forked.event("UserPromptSubmit", transcript_path=transcript))
    forked.model(ANSWER)
    (path,) = forked.store.glob(pattern)
    for number, text in enumerate(damaged(json.loads(path.read_text()))):
        path.write_text(text)
        recalled = json.dumps(start(forked))
        assert RULE in recalled and "Release it" in recalled, text
        forked.run("status")
        forked.run("doctor", status=None)
        later = forked.transcript(user(f"Always run check{number} before you commit."), session="talk")
        assert forked.json("distill", later)["prompts"] == 1, text


@pytest.mark.parametrize("name", ["guards.json", "projects.json", "format.json", "config.json"])
def test_a_damaged_file_that_holds_the_persons_choices_is_named_to_them(forked, name):
    forked.run("guard", forked.json("remember", "No.")["id"], "git push", "--yes")
    for text in ('{"a": 1,}', '{"guards": [{}], "format": null, "store": {"repository": 7}}'):
        (forked.store / name).write_text(text)
        assert name in start(forked)["systemMessage"]
        done = forked.run("doctor", status=None)
        assert done.returncode and name in done.stdout + done.stderr


def test_a_misspelt_opt_out_sends_nothing_to_a_model_and_can_be_unset(forked):
    prompts = forked.model(ANSWER)
    forked.run("remember", "The port is 8080.")
    (forked.store / "config.json").write_text('{"distill": {"enable": false}}')
    assert "distill.enable," in forked.run("distill", forked.transcript(*TALK)).stderr
    assert "distill.enable," in start(forked)["systemMessage"] and not prompts()
    forked.run("config", "distill.enable", "--unset")
    assert not forked.run("distill").stderr and len(prompts()) == 1


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_a_journal_that_an_editor_saved_again_is_searched_continued_and_erased_from(forked, encoding):
    lesson = forked.learn(*TALK, session="talk")["lessons"][-1]["id"]
    saved = journal(forked).read_text().replace("\n", "\r\n").encode(encoding)
    journal(forked).write_bytes(saved)
    assert forked.json("search", "quokka", "--in", "journal")
    forked.learn(user("What about the narwhal?"), session="talk")
    assert all(forked.json("search", word, "--in", "journal") for word in ("quokka", "narwhal"))
    journal(forked).write_bytes(saved)
    forked.run("forget", lesson, "--hard")
    assert not forked.json("search", "pnpm")


def test_a_journal_with_a_stray_line_and_an_impossible_date_still_reads(forked):
    forked.learn(*TALK, session="talk", start="2025-03-14T09:00:00Z")
    before, _, after = journal(forked).read_text().replace("host:", "oops\nhost:").rpartition("2025-03")
    journal(forked).write_text(f"{before}2025-13{after}")
    assert forked.json("search", "quokka")[0]["ref"] == "talk"
    forked.run("forget", "--session", "talk")
    assert not forked.files_holding("quokka")


def test_what_follows_a_cut_in_a_journal_reaches_the_model(forked):
    prompts = forked.model(ANSWER)
    forked.run("distill", forked.transcript(*TALK, agent("A long aside. " * 100), session="talk"))
    journal(forked).write_text(journal(forked).read_text().replace("A long aside. ", ""))
    forked.run("distill", forked.transcript(user("What about the narwhal?"), session="talk"))
    assert "narwhal" in prompts()[-1]


def test_lines_of_a_transcript_that_cannot_be_read_are_counted_once(forked):
    path = forked.transcript(*TALK)
    path.write_text(path.read_text().replace("\n", '\n\n{"cut": \n', 2))
    assert "Skipped 2 lines" in forked.run("distill", "--no-model", path).stdout
    forked.transcript(user("And the narwhal?"), session=path.stem)
    assert forked.json("distill", "--no-model", path)["skipped_lines"] == 0
    assert f"2 lines, such as in {path}" in forked.run("doctor", status=None).stdout


def test_a_plain_line_with_an_unknown_role_is_counted(forked):
    rows = ({"role": role, "content": "Hello there."} for role in ("user", "system", "customer"))
    (path := forked.tmp / "chat.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = forked.json("distill", "--no-model", path)
    assert (report["prompts"], report["skipped_lines"]) == (1, 1)


@pytest.mark.parametrize("scope", ["project", "team"])
def test_forget_reaches_the_copy_that_a_syncing_tool_has_left(forked, scope):
    lesson = forked.json("remember", "Staging is the host called walrus.", "--scope", scope)
    shutil.copy(lesson["path"], lesson["path"].replace(".md", " (conflicted\xa0copy).md"))
    assert len(forked.lessons()) == 2
    forked.run("forget", lesson["id"])
    assert forked.json("recall", "Which host is staging?") == []


@pytest.mark.parametrize("lost", ["format.json", "install.json"])
def test_a_purge_leaves_nothing_although_a_record_of_ours_is_lost(forked, lost):
    forked.run("install", "--host", "claude", "--yes")
    forked.run("remember", "The port is 8080.")
    (forked.store / "Thumbs.db").touch()
    (forked.store / lost).unlink()
    forked.run("uninstall")
    assert not list(forked.store.rglob("memory.py"))
    forked.run("uninstall", "--purge", "--yes")
    assert [path.name for path in forked.store.iterdir()] == ["Thumbs.db"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("commands: pytest, make test", {"commands": ["pytest", "make test"]}),
        ("---\ncommands: [make]", {"commands": ["make"]}),
        ("Command: make", {"commands": ["make"]}),
        ("hosts: [Claude Code, gemini-cli]", {"hosts": ["claude", "gemini"]}),
        ("errors: [error: SDL.h is missing]", "needs quotes"),
        ("errors:\n  - error: SDL.h is missing", "in quotes"),
        ("commands:\n  * make", "needs `- `"),
        ("expires: 2027-02-30", "expires: '2027-02-30' is no day"),
    ],
)
def test_a_field_as_people_type_it_is_read_or_named(forked, written, read):
    (forked.store / "lessons").mkdir(parents=True)
    (forked.store / "lessons/mine.md").write_text(f"---\n{written}\n---\n## Builds\n\nThey need a flag.\n")
    done = forked.run("list", "--json")
    if isinstance(read, str):
        assert read in done.stderr
    else:
        assert json.loads(done.stdout)[0].items() >= {**read, "title": "Builds"}.items()


def test_a_lesson_may_name_what_it_replaces_by_the_short_id(forked):
    older = forked.json("remember", "Staging is the host called walrus.", "--scope", "personal")["id"]
    (forked.store / "lessons/new.md").write_text(f"---\nsupersedes: {older[7:15]}\n---\nStaging is the host narwhal.")
    assert [hit["text"] for hit in forked.json("recall", "Which host is staging?")] == ["Staging is the host narwhal."]


@pytest.mark.parametrize(("text", "encoding"), [("テストを先に実行する", "shift_jis"), ("Сначала тесты", "cp1251")])
def test_a_lesson_in_an_encoding_that_we_would_garble_is_named_and_left_alone(forked, text, encoding):
    (forked.store / "lessons").mkdir(parents=True)
    (forked.store / "lessons/mine.md").write_bytes(text.encode(encoding))
    done = forked.run("list", "--json")
    assert json.loads(done.stdout) == [] and "save it as UTF-8" in done.stderr


def test_settings_that_a_host_cannot_read_for_their_encoding_are_named_and_mended(forked):
    forked.run("install", "--host", "codex", "--yes")
    path = forked.home / ".codex/hooks.json"
    clean = path.read_bytes()
    path.write_bytes(clean.decode().encode("utf-16"))
    assert "Codex cannot read it" in forked.run("doctor", status=1).stdout
    forked.run("install", "--yes")
    assert path.read_bytes() == clean


def test_an_agent_whose_every_proposal_was_dropped_can_answer_again(forked):
    forked.run("distill", "--prompt", forked.transcript(*TALK))
    wrong = json.dumps({"lessons": [{**ANSWER["lessons"][0], "kind": "lesson"}]})
    assert "still waits" in forked.run("distill", "--answer", "-", stdin=wrong).stderr
    wordy = f'I will not say {{"lessons": []}}, but {json.dumps(ANSWER)}'
    assert forked.json("distill", "--answer", "-", stdin=wordy)["learned"] == 1
    assert forked.json("distill", "--prompt") == {"prompt": None}
