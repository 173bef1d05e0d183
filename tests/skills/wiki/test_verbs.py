import json
import os
import re

import pytest
from wiki_kit import ERP, ERP_PAGE, LESSONS, RETRIES, echo_model, page, problems, talk, teach, traces, write_pages
from world import ROOT

GUIDE = "# Deploy guide\n\nWe ship from the café on Tuesdays.\n\n## Rollback\n\nRun:\n\n```sh\n# undo\nmake back\n```\n"
CHANGES = "projects/shop/concepts/changes-in-shop"
ASKED, TOLD = "Which port do we use?", "Port 8443, because of the proxy."
CHATGPT = {
    "title": "Ports",
    "current_node": "c",
    "mapping": {
        "a": {"message": {"author": {"role": "user"}, "content": {"parts": [ASKED]}, "create_time": 1.77e9}},
        "b": {"parent": "a", "message": {"author": {"role": "assistant"}, "content": {"parts": ["ABANDONED"]}}},
        "c": {"parent": "a", "message": {"author": {"role": "assistant"}, "content": {"parts": [TOLD]}}},
    },
}
HOW_TO = {"kind": "procedure"}  # which has a page to itself
CHATS = {
    "chatgpt.json": json.dumps([CHATGPT]),
    "claude.json": json.dumps([{"name": "Ports", "chat_messages": [{"sender": "assistant", "text": TOLD}]}]),
    "slack.json": json.dumps([{"user": "U1", "text": TOLD, "ts": "1770000000.000100"}]),
    "plain.jsonl": json.dumps({"role": "assistant", "content": [{"type": "text", "text": TOLD}]}) + "\n\n",
    "lines.json": json.dumps({"role": "user", "content": ASKED}) + "\n" + json.dumps({"role": "ai", "content": TOLD}),
    "array.jsonl": json.dumps([{"role": "assistant", "content": TOLD}], indent=1),
}


def test_with_no_model_a_query_gives_passages_and_admits_gaps(world):
    teach(world, *LESSONS)
    talk(world)
    world.run("wiki", "compile")
    answer = world.json("wiki", "query", "Do ERP exports keep leading zeros on Kubernetes?")
    assert answer["claims"][0] == {"text": ERP, "sources": [ERP_PAGE], "provenance": "extracted"}
    assert "Kubernetes" in answer["gaps"][0]
    assert "rounded twice" in world.run("wiki", "query", "quokka discount").stdout
    prompts = echo_model(world)
    nothing = world.json("wiki", "query", "What colour is the bikeshed?", "--file-back")
    assert (nothing["claims"], nothing["filed"], prompts()) == ([], None, []) and nothing["gaps"]


def test_an_answer_cites_only_pages_that_were_read_and_can_be_filed(world):
    teach(world, *LESSONS, *({"title": f"Zeros {n}", "body": f"{ERP} Case {n}.", **HOW_TO} for n in range(20)))
    world.run("wiki", "compile")
    claim = {"text": "The limiter trips at an eighth.", "quote": "an eighth trips", "provenance": "extracted"}
    claims = [{**claim, "sources": [RETRIES]}, {**claim, "sources": ["concepts/invented"]}]
    prompts = world.model({"claims": claims, "gaps": ["Who measured it?"]})
    answer = world.json("wiki", "query", "When does the limiter trip?", "--file-back")
    assert [one["sources"] for one in answer["claims"]] == [[RETRIES]] and answer["gaps"] == ["Who measured it?"]
    filed = (world.store / "wiki/qa/when-does-the-limiter-trip.md").read_text()
    assert f"The limiter trips at an eighth. [[{RETRIES}]]" in filed and problems(world) == []
    unfounded = world.json("wiki", "query", "leading zeros")
    assert len(unfounded["consulted"]) == 6 and prompts()[1].count("warehouse") == 6 and not unfounded["by_model"]


def test_a_section_that_is_found_by_its_heading_is_given_whole(world):
    write_pages(world.repo, {"guide.md": "# Guide\n\n## Rollback\n\n- Stop the queue.\n- Tell support.\n"})
    world.run("wiki", "ingest", "guide.md")
    answer = world.json("wiki", "query", "rollback")
    assert (answer["claims"][0]["text"], answer["gaps"]) == ("Rollback: Stop the queue. Tell support.", [])


def test_a_filed_answer_is_replaced_only_by_the_same_question_and_follows_a_page_that_moves(world):
    teach(world, *LESSONS)
    world.run("wiki", "compile")
    vault = world.store / "wiki"
    questions = ["Does the limiter trip in C#?", "Does the limiter trip in C++?", "does the limiter trip in C++"]
    first, second, again = (world.json("wiki", "query", question, "--file-back")["filed"] for question in questions)
    assert first != second == again and "C#" in (vault / f"{first}.md").read_text()
    (vault / f"{RETRIES}.md").rename(vault / "concepts/moved.md")
    assert world.json("wiki", "compile")["removed"] == []
    assert "[[concepts/moved]]" in (vault / f"{first}.md").read_text()


@pytest.mark.parametrize(("said", "kept"), [(" Extracted.", "extracted"), ("certain", "inferred"), ([], "inferred")])
def test_a_models_provenance_counts_however_it_is_spelled(world, said, kept):
    teach(world, *LESSONS)
    world.run("wiki", "compile")
    claim = {"text": "The limiter trips.", "sources": [RETRIES], "quote": "an eighth trips", "provenance": said}
    world.model({"claims": [claim], "gaps": []})
    answer = world.json("wiki", "query", "When does the limiter trip?")
    assert answer["by_model"] and answer["claims"][0]["provenance"] == kept


def test_update_takes_the_readme_and_only_the_new_commits_that_give_a_reason(world):
    world.commit({"README.md": GUIDE}, f"fix: keep leading zeros\n\n{ERP}")
    first = world.json("wiki", "update")
    assert {CHANGES, "projects/shop/references/deploy-guide"} <= set(first["created"])
    world.commit({}, "Bump")
    world.commit({}, "Pin the parser because 2.0 drops comments")
    second = world.json("wiki", "update")
    assert (second["since"], second["commits"]) == (first["head"], 1)
    manifest = json.loads((world.store / "wiki/.manifest.json").read_text())
    assert manifest["projects"]["memory:shop"]["last_commit_synced"] == world.git("rev-parse", "HEAD")
    assert world.git("status", "--porcelain") == ""
    (commits,) = (name for name in world.json("wiki", "status")["sources"] if name.startswith("git:"))
    assert CHANGES in world.json("wiki", "ingest", "--remove", commits)["removed"]
    assert world.json("wiki", "compile")["created"] == [] and CHANGES in world.json("wiki", "update")["created"]


def test_a_document_reads_alike_however_it_was_saved_and_follows_its_file(world):
    secret, drafts, vault = "ghp_" + "a1B2" * 9, world.home / "drafts", world.store / "wiki"
    text = f"{GUIDE}\nThe token is {secret}\n".replace("\n", "\r\n")
    write_pages(drafts, {f"{name}.md": text.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")})
    made = [name for name in world.json("wiki", "ingest", drafts)["created"] if name.startswith("references/")]
    assert len(made) == 3 and not world.files_holding(secret)
    for name in made:
        body = re.sub(r"\[\^[\w-]+\]", "", (vault / f"{name}.md").read_text())
        assert GUIDE.replace("```sh", "```") in body
    write_pages(drafts, {"utf-16.md": "Wombats.", "empty.md": ""})
    os.utime(drafts / "cp1252.md", (0, 0))
    assert sorted(world.json("wiki", "status")["sources"].values()) == ["modified", "touched", "unchanged"]
    assert [one["check"] for one in problems(world)] == ["stale_article"]
    again = world.json("wiki", "ingest", drafts)
    assert [len(again[what]) for what in ("ingested", "unchanged", "skipped")] == [1, 2, 1]
    world.run("wiki", "rebuild")
    world.run("wiki", "ingest", "--remove", drafts / "utf-16.md")
    assert not world.files_holding("wombats", vault) and not world.files_holding("wombats", world.store / "state")


def test_underlined_headings_are_headings_and_a_stray_nul_is_no_reason_to_refuse(world):
    text = "=====\nGuide\n=====\n\nWe ship on\nTuesdays.\0\n---\n\nRollback\n~~~~~~~~\n\nStop the queue.\n"
    write_pages(world.home, {"a.rst": text})
    world.run("wiki", "ingest", world.home / "a.rst")
    made = (world.store / "wiki/references/guide.md").read_text()
    assert re.findall(r"(?m)^#+ (.*)", made) == ["Guide", "Rollback", "Related", "Sources"]
    assert "We ship on Tuesdays." in made and "```" not in made


def test_compiled_pages_are_not_ingested_and_a_bad_name_stops_the_whole_ingest(world):
    teach(world, *LESSONS)
    world.run("wiki", "compile")
    assert world.json("wiki", "ingest", world.store / "wiki/projects")["ingested"] == []
    write_pages(world.repo, {"a.md": "Wombats.", "b.pdf": "%PDF-1.7"})
    world.run("wiki", "ingest", "a.md", "b.pdf", status=2)
    assert not world.files_holding("wombats")
    assert "no source is at a.md" in world.run("wiki", "ingest", "--remove", "a.md", status=2).stderr


def test_ingest_names_each_of_its_limits(world):
    write_pages(world.repo, {"long.md": "x" * 4_000_001, **{f"many/{number}.md": "" for number in range(5001)}})
    with (world.repo / "huge.json").open("wb") as file:
        file.truncate(100_000_001)
    for path, limit in {"long.md": "4,000,000 characters", "huge.json": "100,000,000 bytes", "many": "5,000"}.items():
        assert limit in world.run("wiki", "ingest", path, status=2).stderr


def test_chat_exports_in_raw_become_pages(world):
    write_pages(world.store / "wiki/_raw", CHATS)
    assert len(world.json("wiki", "ingest")["ingested"]) == len(CHATS)
    pages = [path.read_text() for path in (world.store / "wiki/references").iterdir()]
    assert len(pages) == len(CHATS) and all(f":** {TOLD}" in text and "ABANDONED" not in text for text in pages)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", b"%PDF-1.7", "install poppler-utils"),
        ("a.png", b"\x89PNG\0\0\0\0", "is not text"),
        ("a.json", b"{", "not valid JSON"),
        ("a.json", b'[1, {"mapping": 2, "messages": [null]}]', "no chat messages"),
        ("a.jsonl", b'{"sessionId": "x"}', "`distill` reads those"),
    ],
)
def test_what_cannot_be_ingested_gets_one_line_and_starts_no_wiki(world, name, content, cause):
    (world.repo / name).write_bytes(content)
    (line,) = world.run("wiki", "ingest", name, status=2).stderr.splitlines()
    assert cause in line and not (world.store / "wiki").exists()


def test_a_pdf_is_read_through_pdftotext_page_by_page_and_scrubbed(world):
    secret = "ghp_" + "a1B2" * 9
    world.program("pdftotext", f"print('We ship on Tuesdays.\\f\\fThe [[token]] is {secret}\\f', end='')")
    write_pages(world.home, {"papers/-ship_guide.PDF": b"%PDF-1.7\0\xff"})
    assert world.json("wiki", "ingest", world.home / "papers")["ingested"] == ["~/papers/-ship_guide.PDF"]
    text = (world.store / "wiki/references/ship-guide.md").read_text()
    assert "## Page 1\n\nWe ship on Tuesdays." in text and "## Page 3" in text and "## Page 2" not in text
    assert not world.files_holding(secret) and problems(world) == []


@pytest.mark.parametrize(
    ("program", "cause"),
    [("print('Half a page')\nraise SystemExit('Incorrect password')", "Incorrect password"), ("print('\\f')", "OCR")],
)
def test_a_pdf_that_gives_no_whole_text_is_refused_with_the_cause(world, program, cause):
    world.program("pdftotext", program)
    write_pages(world.repo, {"a.pdf": "%PDF-1.7"})
    (line,) = world.run("wiki", "ingest", "a.pdf", status=2).stderr.splitlines()
    assert cause in line and not (world.store / "wiki").exists()


def test_rebuild_asks_before_dropping_edits_and_restore_brings_them_back(world):
    teach(world, *LESSONS)
    echo_model(world)
    world.run("wiki", "compile")
    edited, mine = world.store / f"wiki/{RETRIES}.md", world.store / "wiki/concepts/mine.md"
    edited.write_text(before := edited.read_text() + "My remark.\n")
    mine.write_text(page("Mine", "First."))
    world.run("wiki", "rebuild", status=2)
    archive = world.json("wiki", "rebuild", "--yes", "--no-model")["archive"]
    assert not re.search("My remark|PARAPHRASE", edited.read_text())
    assert json.loads((world.store / f"wiki/_archives/{archive}/archive-meta.json").read_text())["reason"] == "rebuild"
    mine.write_text(page("Mine", "Second."))
    world.run("wiki", "restore", "../..", status=2)
    for _ in range(2):  # a second time changes nothing, though the first has made an archive too
        assert world.json("wiki", "restore")["restored"] == archive
    assert edited.read_text() == before and "Second." in mine.read_text()
    world.run("wiki", "compile", "--no-model")
    assert "My remark" in edited.read_text() and traces(edited.parent, "paraphrase")


def test_link_says_what_it_opens_is_ignored_by_git_and_can_be_undone(world):
    world.commit({"AGENTS.md": "# Rules\r\n"})
    world.run("wiki", "init")
    assert "whole vault" in world.run("wiki", "link", status=2).stderr and not (world.repo / "wiki").exists()
    for _ in range(2):
        world.run("wiki", "link", "--yes")
    assert (world.repo / "wiki/index.md").exists() and world.git("status", "--porcelain") == "M AGENTS.md"
    assert (world.repo / "AGENTS.md").read_text().count("./wiki/index.md") == 1
    world.run("wiki", "link", "--remove")
    assert world.git("status", "--porcelain", "--ignored") == ""
    (world.repo / "AGENTS.md").unlink()
    (world.repo / "AGENTS.md").symlink_to(world.home / ".profile")
    assert "leads outside" in world.run("wiki", "link", "--yes", status=2).stderr


def test_a_file_in_an_old_encoding_is_kept_in_it_or_left_alone(world):
    world.run("wiki", "init")
    rules = world.repo / "AGENTS.md"
    rules.write_bytes("# Café\n".encode("cp1252"))
    world.run("wiki", "link", "--yes")
    assert rules.read_bytes().startswith(b"# Caf\xe9\n\nIf")
    rules.write_bytes(before := "# 規則、そして約束。\n".encode("shift_jis"))
    assert "save it as UTF-8" in world.run("wiki", "link", "--yes", status=2).stderr and rules.read_bytes() == before


def test_the_manuals_examples_run_as_written(world):
    world.commit({"README.md": GUIDE, "docs/guide.md": GUIDE}, "Retry seven times because an eighth trips the limiter")
    examples = re.findall(r"(?ms)^```sh\n(.*?)^```", (ROOT / "docs/wiki.md").read_text())
    world.program("memory", f"import os, sys\nos.execv(sys.executable, {list(map(str, world.memory))} + sys.argv[1:])")
    assert "an eighth trips the limiter" in world.execute(["sh", "-ec", "".join(examples)]).stdout


def test_every_verb_is_in_the_skill_and_the_manual(world):
    verbs = set(re.findall(r"(?m)^  (\w+) ", world.run("wiki", "--help").stdout)) - {"maintain"}
    assert len(verbs) == 11
    for manual in ("skills/memory-wiki/SKILL.md", "docs/wiki.md"):
        assert verbs <= set(re.findall(r"wiki (\w+)", (ROOT / manual).read_text()))
    assert len(world.run("wiki", "query", status=2).stderr.splitlines()) == 1
    assert "`wiki init`" in world.run("wiki", "lint", status=2).stderr


def test_ingesting_a_folder_passes_over_the_project_pack_and_what_git_ignores(world):
    texts = {"docs/a.md": "quokka", "docs/private/b.md": "narwhal", "docs/ai/runbook.md": "walrus"}
    world.commit(
        {".gitignore": "private/\n", **{name: f"# Notes\n\nThe {word} is here.\n" for name, word in texts.items()}}
    )
    world.run("wiki", "init")
    world.run("wiki", "ingest", "docs")
    assert [bool(world.files_holding(word, world.store / "wiki")) for word in texts.values()] == [True, False, False]
    world.run("wiki", "ingest", "docs/private")
    assert world.files_holding("narwhal", world.store / "wiki")
