import json
import os
import re

import pytest
from wiki_kit import ERP, ERP_PAGE, LESSONS, RETRIES, echo_model, page, problems, talk, teach, traces, write_pages
from world import ROOT

GUIDE = "# Deploy guide\n\nWe ship from the café on Tuesdays.\n\n## Rollback\n\nRun:\n\n```sh\n# undo\nmake back\n```\n"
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
CHATS = {
    "chatgpt.json": json.dumps([CHATGPT]),
    "claude.json": json.dumps([{"name": "Ports", "chat_messages": [{"sender": "assistant", "text": TOLD}]}]),
    "slack.json": json.dumps([{"user": "U1", "text": TOLD, "ts": "1770000000.000100"}]),
    "plain.jsonl": json.dumps({"role": "assistant", "content": [{"type": "text", "text": TOLD}]}) + "\n\n",
}


def test_with_no_model_a_query_gives_passages_and_admits_gaps(world):
    teach(world, *LESSONS)
    talk(world)
    world.run("wiki", "compile")
    answer = world.json("wiki", "query", "Do ERP exports keep leading zeros on Kubernetes?")
    assert answer["claims"][0] == {"text": ERP, "sources": [ERP_PAGE], "provenance": "extracted"}
    assert "Kubernetes" in answer["gaps"][0]
    assert "[[daily/2026-03-02]]" in world.run("wiki", "query", "quokka discount").stdout
    prompts = echo_model(world)
    nothing = world.json("wiki", "query", "What colour is the bikeshed?", "--file-back")
    assert (nothing["claims"], nothing["filed"], prompts()) == ([], None, []) and nothing["gaps"]


def test_an_answer_cites_only_pages_that_were_read_and_can_be_filed(world):
    teach(world, *LESSONS, *({"title": f"Zeros {n}", "body": f"{ERP} Case {n}."} for n in range(20)))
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


def test_update_takes_the_readme_and_only_the_new_commits_that_give_a_reason(world):
    world.commit({"README.md": GUIDE}, f"fix: keep leading zeros\n\n{ERP}")
    first = world.json("wiki", "update")
    assert {"projects/shop/concepts/keep-leading-zeros", "projects/shop/references/deploy-guide"} <= set(
        first["created"]
    )
    world.commit({}, "Bump")
    world.commit({}, "Pin the parser because 2.0 drops comments")
    second = world.json("wiki", "update")
    assert (second["since"], second["commits"]) == (first["head"], 1)
    manifest = json.loads((world.store / "wiki/.manifest.json").read_text())
    assert manifest["projects"]["memory:shop"]["last_commit_synced"] == world.git("rev-parse", "HEAD")
    assert world.git("status", "--porcelain") == ""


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


def test_chat_exports_in_raw_become_pages(world):
    write_pages(world.store / "wiki/_raw", CHATS)
    assert len(world.json("wiki", "ingest")["ingested"]) == len(CHATS)
    pages = [path.read_text() for path in (world.store / "wiki/references").iterdir()]
    assert len(pages) == len(CHATS) and all(f":** {TOLD}" in text and "ABANDONED" not in text for text in pages)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", b"%PDF-1.7", "is not text"),
        ("a.json", b"{", "not valid JSON"),
        ("a.json", b'[1, {"mapping": 2, "messages": [null]}]', "no chat messages"),
        ("a.jsonl", b'{"sessionId": "x"}', "`distill` reads those"),
    ],
)
def test_what_cannot_be_ingested_gets_one_line_and_starts_no_wiki(world, name, content, cause):
    (world.repo / name).write_bytes(content)
    (line,) = world.run("wiki", "ingest", name, status=2).stderr.splitlines()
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
    world.run("wiki", "restore", archive)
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


def test_every_verb_is_in_the_skill_and_the_manual(world):
    verbs = set(re.findall(r"(?m)^  (\w+) ", world.run("wiki", "--help").stdout)) - {"maintain"}
    assert len(verbs) == 11
    for manual in ("skills/memory-wiki/SKILL.md", "docs/wiki.md"):
        assert verbs <= set(re.findall(r"wiki (\w+)", (ROOT / manual).read_text()))
    assert len(world.run("wiki", "query", status=2).stderr.splitlines()) == 1
    assert "`wiki init`" in world.run("wiki", "lint", status=2).stderr
