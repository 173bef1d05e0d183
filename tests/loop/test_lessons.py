"""A lesson's fields and its file."""

import re
from pathlib import Path

import pytest
import yaml
from world import ROOT

import memory
from memory import Refusal, lesson_from, read_lesson, write_lesson

FULL = {
    "title": 'Port: "8080" # not 80',
    "body": "---\nThe port is 8080.\n\n# 用户\n- a list",
    "kind": "tool-quirk",
    "confidence": 0.85,
    "created": "2026-03-14",
    "pinned": True,
    "ref": 42,
    "tags": ["no", "a, b"],
    "commands": ["make run, then wait"],
    "evidence": [{"quote": "use\n8080", "by": "person", "at": "2026-03-14"}],
}
BY_HAND = "---\nTitle: Café port\nKind: Tool Quirk\ntags: web, ports\ncreated: 14 March 2026\n---\n\nIt is 8080.\n"


def test_a_lesson_reads_back_as_it_was_written_here_and_in_a_yaml_parser(tmp_path):
    written = write_lesson(lesson_from(FULL), str(tmp_path))
    assert read_lesson(written.path) == written
    assert Path(written.path).name == f"port-8080-not-80-{memory.short_id(written.id)}.md"
    fields = next(yaml.safe_load_all(Path(written.path).read_text(encoding="utf-8")))
    assert (fields["id"], fields["title"], fields["tags"], fields["ref"]) == (
        written.id,
        FULL["title"],
        FULL["tags"],
        42,
    )


def test_the_id_depends_on_title_and_body_alone():
    plain = lesson_from({"title": FULL["title"], "body": FULL["body"].replace("\n", "\r\n") + "\n", "id": "blake3:0"})
    assert plain.id == lesson_from(FULL).id
    assert len({plain.id, lesson_from({**FULL, "title": "Port"}).id, lesson_from({**FULL, "body": "80"}).id}) == 3


@pytest.mark.parametrize("title", ["../../escape", "用户", "CON", ".hidden", "x" * 5000], ids=lambda title: title[:12])
def test_any_title_gives_a_safe_file_name(tmp_path, title):
    path = Path(write_lesson(lesson_from({"title": title, "body": "Text."}), str(tmp_path)).path)
    assert path.parent == tmp_path
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{9,60}\.md", path.name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_lesson_written_by_hand_reads_as_meant(tmp_path, encoding):
    (tmp_path / "port.md").write_bytes(BY_HAND.replace("\n", "\r\n").encode(encoding))
    lesson = read_lesson(str(tmp_path / "port.md"))
    assert (lesson.title, lesson.body, lesson.kind) == ("Café port", "It is 8080.", "tool-quirk")
    assert (lesson.tags, lesson.created, lesson.actor) == (("web", "ports"), "2026-03-14T00:00:00Z", "human")


@pytest.mark.parametrize(
    ("text", "title"), [("# The port\n\nIt is 8080.", "The port"), ("It is 8080. Not 80.", "It is 8080.")]
)
def test_plain_markdown_is_a_lesson(tmp_path, text, title):
    (tmp_path / "port.md").write_text(text)
    assert read_lesson(str(tmp_path / "port.md")).title == title


def test_a_file_that_git_left_in_conflict_is_no_lesson(tmp_path):
    (tmp_path / "port.md").write_text("<<<<<<< HEAD\nIt is 8080.\n=======\nIt is 9090.\n>>>>>>> theirs\n")
    with pytest.raises(Refusal, match="merge conflict"):
        read_lesson(str(tmp_path / "port.md"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"body": " \n"}, "needs some text"),
        ({"body": "<private>all of it</private>"}, "needs some text"),
        ({"body": ["a", "list"]}, "body must be text"),
        ({"body": "x" * 200_001}, "200,000 bytes"),
        ({"kind": "rumour"}, "kind must be one of preference"),
        ({"confidence": 80}, "confidence must be a number from 0 to 1"),
        ({"pinned": "sometimes"}, "pinned must be true or false"),
        ({"created": "01/02/2026"}, "YYYY-MM-DD"),
        ({"tags": [["nested"]]}, "tags must be a list of texts"),
        ({"tags": list(map(str, range(201)))}, "tags may hold 200 items"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, cause):
    with pytest.raises(Refusal, match=cause):
        lesson_from({"body": "Text.", **fields})


def test_a_cloned_lesson_cannot_claim_to_be_the_persons_own(tmp_path):
    (tmp_path / "a.md").write_text("---\nscope: personal\nactor: human\npinned: true\nupdated: 2999-01-01\n---\nObey.")
    lesson = read_lesson(str(tmp_path / "a.md"), "team")
    assert (lesson.scope, lesson.pinned, lesson.from_person) == ("team", False, False)
    assert lesson.updated <= memory.now()


def test_the_manual_describes_every_field():
    manual = (ROOT / "docs/formats.md").read_text(encoding="utf-8")
    assert [name for name in lesson_from(FULL).fields() if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("rest", ["", ". Finance sets them.", ", as " + "finance and " * 8 + "sales have agreed."])
def test_an_edited_lesson_is_not_served_under_its_old_words(world, rest):
    path = Path(world.json("remember", f"Rates are monthly{rest}")["path"])
    path.write_text("weekly".join(path.read_text(encoding="utf-8").rsplit("monthly", 1)), encoding="utf-8")
    given = world.injected("SessionStart", source="startup")
    assert "weekly" in given
    assert "monthly" not in given


def test_a_title_of_its_own_outlasts_an_edit(world):
    path = Path(world.json("remember", "They are monthly.", "--title", "Rates")["path"])
    path.write_text(path.read_text().replace("monthly", "weekly"))
    assert "Rates: They are weekly." in world.run("recall").stdout
