"""`import --from`: each tool's memory arrives whole, in the right project, once, and with no secret."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from world import user

KOMI = Path(__file__).with_name("komi-store")
SECRET = "ghp_" + "a1B2c3D4" * 5
INDEX = {
    "version": 1,
    "facts": [
        {
            "id": "shop:pitfall:001", "fact": "Migrations hang while the seed job runs.", "category": "pitfall",
            "confidence": 0.9, "domain": "shop", "tags": ["db"], "first_seen": "2026-01-02",
            "last_confirmed": "2026-03-04", "expires": "2099-01-01",
        },
        {
            "fact": "Rebase first, then run the linter.", "category": "pattern", "confidence": 0.6, "repo": "global",
            "source": "harvester", "source_file": "a.json", "migrated_at": "2026-04-05T06:07:08+00:00",
        },
        {"fact": "Reboot the kiosk after updates.", "category": "tool-quirk", "confidence": 0.7, "repo": "kiosk"},
        {"fact": "Too sure.", "category": "fact", "confidence": 7, "domain": "global"},
        "not an object",
    ],
}  # fmt: skip
NOTES = """\
# Notes

- Always run the linter before you commit.
- The ERP export drops leading zeros,
  so read postcodes as text.

## Cut a release

1. Tag the commit.
2. Run:

```sh
# not a heading
make release
```
"""


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def lessons(world, key="body", **options):
    return {lesson[key]: lesson for lesson in world.json("list", "--state", "all", **options)}


def reasons(report):
    return {os.path.basename(item["source"]): item["why"] for item in report["skipped"]}


@pytest.fixture
def komi(world):
    return shutil.copytree(KOMI / "komi", world.home / ".claude/komi")


def test_every_komi_learning_arrives_once_and_the_store_is_left_alone(world, komi):
    put(komi / ".env", "KEY=" + "never-read-1234")
    before, expected = contents(komi), json.loads((KOMI / "expected.json").read_text(encoding="utf-8"))["learnings"]
    assert world.json("import", "--from", "komi", "--dry-run")["imported"] == len(expected)
    assert not world.store.exists()
    report = world.json("import", "--from", "komi")
    assert [*reasons(report).values()] == ["it is a draft for komi's pool, not a learning of its own"]
    found = lessons(world, "ref")
    assert len(found) == len(expected)
    for learning in expected:
        lesson = found[learning["id"]]
        assert all(lesson[name] == learning[name] for name in ("title", "scope", "confidence", "state", "pinned"))
        assert ("private" in lesson["tags"]) == (learning["visibility"] == "private")
        assert lesson["kind"] == {"identity": "preference", "procedural": "procedure"}.get(learning["type"], "fact")
    assert lessons(world, "title")["Show the short log"]["body"] == "Run:\n```sh\ngit log --oneline\n```"
    again = world.json("import", "--from", "komi-learn")
    assert (again["imported"], again["known"]) == (0, len(expected))
    assert (contents(komi), world.files_holding("never-read")) == (before, [])


def test_private_stays_private(world, komi):
    report = world.json("import", "--from", "komi", env={"MEMORY_STORE_REPOSITORY": "1"})
    assert "it is private" in reasons(report)["MEMORY.local.md"]
    assert world.files_holding("database container", world.repo)
    assert world.files_holding("cap table", world.repo) == []
    world.run("import", "--from", "komi")
    found = lessons(world, "title")
    assert "private" in world.run("share", found["Where the cap table lives"]["id"], status=2).stderr
    (komi / "USER.md").rename(komi / "USER.local.md")
    world.run("import", "--from", "komi")
    assert "private" in lessons(world, "title")["Prefers short answers"]["tags"]


def test_a_komi_store_in_a_repository_reaches_no_other_project_and_no_other_file(world):
    store = shutil.copytree(KOMI / "komi", world.repo / ".codex/komi")
    (store / "USER.local.md").unlink()
    (store / "USER.local.md").symlink_to(KOMI / "komi/USER.local.md")
    assert "link" in reasons(world.json("import", "--from", "komi"))["USER.local.md"]
    assert {(lesson["scope"], lesson["pinned"]) for lesson in lessons(world).values()} == {("project", False)}


def test_a_damaged_komi_entry_is_named_and_its_neighbours_arrive(world, komi):
    text = (komi / "MEMORY.md").read_text(encoding="utf-8")
    text = text.replace('"type": "semantic",', '"type" "semantic",', 1).replace("agent:unknown", "pool", 2)
    put(komi / "MEMORY.md", (text + "\n§\n<!-- komi:x -->\n### By hand\n").replace("\n", "\r\n").encode("utf-16"))
    skipped = reasons(world.json("import", "--from", "komi", komi))
    assert "not valid JSON" in skipped["MEMORY.md, entry 1"]
    assert "came from a pool" in skipped["MEMORY.md, entry 2"]
    assert "no `komi` block" in skipped["MEMORY.md"]
    assert "Made without blake3" in lessons(world, "title")


def claude_note(world, project, name, kind, body):
    folder = world.home / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(project)) / "memory"
    put(folder / "MEMORY.md", f"# Memory index\n\n- [{name}]({name}.md) — a hint\n")
    front = f"name: {name}\ndescription: About {name}\nmetadata:\n  type: {kind}"
    return put(folder / f"{name}.md", f"---\n{front}\n---\n{body}\n")


def test_claudes_memory_goes_to_the_project_that_it_is_about(world):
    other = world.new_repo("other")
    world.transcript(user("Hello."), cwd=other)
    claude_note(world, world.repo, "mocks", "feedback", "Do not mock the database.")
    claude_note(world, world.repo, "role", "user", "Knows Go, and is new to React.")
    claude_note(world, other, "freeze", "project", "Merges are frozen for the audit.")
    claude_note(world, "/unknown/place", "lost", "reference", "Bugs are in the tracker.")
    assert "project is not known" in reasons(world.json("import", "--from", "claude"))["lost.md"]
    assert {body: (x["title"], x["kind"], x["scope"]) for body, x in lessons(world).items()} == {
        "Do not mock the database.": ("About mocks", "preference", "project"),
        "Knows Go, and is new to React.": ("About role", "preference", "personal"),
    }
    assert lessons(world, cwd=other).keys() == {"Merges are frozen for the audit.", "Knows Go, and is new to React."}
    assert "noted by an agent" in world.injected("SessionStart", host="codex")


def test_a_note_that_was_rewritten_replaces_its_earlier_import(world):
    for port in (8080, 9090):
        claude_note(world, world.repo, "port", "project", f"The API listens on {port}.")
        world.run("import", "--from", "claude")
    states = {body: lesson["state"] for body, lesson in lessons(world).items()}
    assert states == {"The API listens on 8080.": "superseded", "The API listens on 9090.": "active"}


def test_codexs_task_groups_go_to_their_folders_and_its_summary_is_personal(world):
    other, folder = world.new_repo("other one"), world.home / ".codex/memories"
    put(folder / "raw_memories.md", "raw")
    put(
        folder / "memory_summary.md",
        "v1\n\n## User preferences\n- Keep answers short.\n\n## What's in Memory\n- shop\n",
    )
    put(
        folder / "MEMORY.md",
        f"# Task Group: Exports\napplies_to: cwd={other}; reuse_rule=here\n\n## Task 1: Export, success\n"
        "### keywords\n- csv\n\n## Failures and how to do differently\n- Quote every field. [Task 1]\n\n"
        "# Task Group: Anything\napplies_to: cwd=any\n\n## Reusable knowledge\n- Placeless.\n",
    )
    report = world.json("import", "--from", "codex")
    assert reasons(report).keys() == {"raw_memories.md", "memory_summary.md", "MEMORY.md"}
    assert {(x["title"], x["kind"], x["project"]) for x in report["lessons"]} == {
        ("Keep answers short.", "preference", None),
        ("Quote every field.", "pitfall", "other one"),
    }
    assert lessons(world).keys() == {"Keep answers short."}


def test_geminis_memory_arrives_without_our_own_rules(world):
    put(world.home / ".gemini/GEMINI.md", "## Gemini Added Memories\n- The user's editor is Helix.\n")
    put(world.home / ".gemini/tmp/shop/.project_root", str(world.repo))
    put(world.home / ".gemini/tmp/shop/memory/MEMORY.md", "- Prices are kept in cents.\n")
    world.run("install", "--host", "gemini")
    world.run("import", "--from", "gemini", cwd=world.tmp)
    scopes = {title: lesson["scope"] for title, lesson in lessons(world, "title").items()}
    assert scopes == {"The user's editor is Helix.": "personal", "Prices are kept in cents.": "project"}


def test_both_shapes_of_compounding_intelligence_arrive_and_the_rest_is_named(world):
    put(world.repo / "knowledge/index.json", json.dumps(INDEX).encode("utf-8-sig"))
    skipped = reasons(world.json("import", "--from", "compounding"))
    assert skipped.keys() == {f"index.json, fact {number}" for number in (3, 4, 5)}
    assert "'kiosk'" in skipped["index.json, fact 3"]
    names = ("kind", "scope", "confidence", "tags", "created", "updated", "expires")
    assert [[lesson[name] for name in names] for lesson in world.json("list")] == [
        ["pitfall", "project", 0.9, ["db"], "2026-01-02T00:00:00Z", "2026-03-04T00:00:00Z", "2099-01-01T00:00:00Z"],
        ["procedure", "personal", 0.6, [], "2026-04-05T06:07:08Z", "2026-04-05T06:07:08Z", ""],
    ]
    there = world.json("import", "--from", "compounding", world.repo, cwd=world.new_repo("kiosk"))
    assert [(lesson["kind"], lesson["project"]) for lesson in there["lessons"]] == [("tool-quirk", "kiosk")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_markdown_is_cut_at_list_items_and_sections(world, encoding):
    world.run("import", "--from", "markdown", put(world.tmp / "a.md", NOTES.replace("\n", "\r\n").encode(encoding)))
    found = lessons(world)
    assert {body: lesson["kind"] for body, lesson in found.items()} == {
        "Always run the linter before you commit.": "preference",
        "The ERP export drops leading zeros,\nso read postcodes as text.": "fact",
        NOTES.partition("release\n\n")[2].strip(): "fact",
    }
    assert "Cut a release" in {lesson["title"] for lesson in found.values()}


def test_a_folder_of_notes_is_scrubbed_and_what_cannot_be_read_is_named(world):
    folder = world.tmp / "notes"
    files = {
        "a.MD": f"---\nTitle: Deploys\ntags: ops, ci\ndate: 3 May 2026\nscope: team\npinned: true\n---\n{SECRET}",
        "hidden.md": "# One\nKept. <private>my salary\n\n# Two\nis high</private>\n",
        ".obsidian/app.md": "A program's file.",
        "broken.md": "---\ntitle: [unclosed\n---\nText.",
        "dated.md": "---\ndate: 01/02/2026\n---\nText.",
        "binary.md": b"\x89PNG\r\n\x1a\n\0\0\0",
        "huge.md": "word " * 500_000,
        "photo.png": "",
    }
    for name, content in files.items():
        put(folder / name, content)
    (folder / "link.md").symlink_to(put(world.home / "diary.md", "Outside."))
    os.mkfifo(folder / "pipe.md")
    done = world.run("import", "--from", "markdown", folder)
    for name in ("broken.md", "dated.md", "binary.md", "huge.md", "photo.png", "link.md", "pipe.md"):
        assert f"  {folder / name}\n" in done.stdout
    assert "masked in 1 lesson" in done.stdout
    found = lessons(world, "title")
    assert found.keys() == {"Deploys", "One"}
    described = [found["Deploys"][name] for name in ("tags", "created", "scope", "pinned")]
    assert described == [["ops", "ci"], "2026-05-03T00:00:00Z", "project", False]
    assert (world.files_holding(SECRET), world.files_holding("is high"), SECRET in done.stdout) == ([], [], False)


def test_what_was_edited_shared_archived_or_erased_does_not_come_back(world):
    notes = put(world.tmp / "a.md", "- Alpha is first.\n- Beta is second.\n- Gamma is third.\n- Delta is fourth.\n")
    ids = [lesson["id"] for lesson in world.json("import", "--from", "markdown", notes)["lessons"]]
    edited = Path(world.json("show", ids[0])["path"])
    edited.write_text(edited.read_text() + "And loudest.\n")
    world.run("share", ids[1])
    world.run("forget", ids[2])
    world.run("forget", ids[3], "--hard")
    assert world.json("import", "--from", "markdown", notes)["imported"] == 0
    assert len(world.json("list")) == 2


def test_a_project_that_is_switched_off_gets_nothing(world):
    world.run("off")
    report = world.json("import", "--from", "markdown", put(world.tmp / "a.md", NOTES))
    assert (report["imported"], "memory is off" in reasons(report)["a.md"]) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["evernote"], "must be one of"),
        (["komi"], "no komi memory was found"),
        (["markdown"], "name the file or folder"),
        (["claude", "missing"], "nothing at 'missing'"),
        (["compounding", "list.json"], "no list of `facts`"),
        (["compounding", "cut.json"], "not valid JSON"),
        (["markdown", "list.json", "--scope", "team"], "invalid choice"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(world, arguments, cause):
    put(world.repo / "list.json", "[]")
    put(world.repo / "cut.json", '{"facts": [')
    (line,) = world.run("import", "--from", *arguments, status=2).stderr.splitlines()
    assert cause in line
    assert not world.store.exists()


def test_each_command_of_the_skill_imports_something(world, komi):
    claude_note(world, world.repo, "mocks", "feedback", "Do not mock the database.")
    put(world.home / ".codex/memories/MEMORY.md", "- Codex wrote this.\n")
    put(world.home / ".gemini/GEMINI.md", "- Gemini wrote this.\n")
    put(world.repo / "knowledge/index.json", json.dumps(INDEX))
    put(world.repo / "notes/a.md", NOTES)
    commands = re.findall(r"`memory (import [^`]+)`", (world.pack / "skills/memory-import/SKILL.md").read_text())
    assert len(commands) == 7
    for command in commands:
        assert world.json(*command.split())["imported"], command


@pytest.mark.parametrize(
    "text",
    [
        "  - Alpha is first.\n  - Beta is second.\n",
        "*   Alpha is first.\n*   Beta is second.\n*\n\n---\n\n## More\n",
        "##\u00a0Notes\n-\u00a0Alpha\u00a0is first.  \n\x1b[32m- Beta is second.\x1b[0m\n",
    ],
    ids=["indented", "divided", "pasted"],
)
def test_a_list_is_cut_at_its_items_however_it_is_laid_out(world, text):
    world.run("import", "--from", "markdown", put(world.tmp / "a.md", text))
    assert lessons(world).keys() == {"Alpha is first.", "Beta is second."}


def test_a_longer_code_fence_holds_a_shorter_one_and_its_headings(world):
    body = "Write it so:\n\n````md\n```sh\n# not a heading\n```\n````"
    world.run("import", "--from", "markdown", put(world.tmp / "a.md", f"## Examples\n\n{body}\n"))
    assert lessons(world).keys() == {body}


@pytest.mark.parametrize(("value", "tags"), [("1", ["private"]), ("on", ["private"]), ("no", []), ("false", [])])
def test_a_note_is_private_unless_its_flag_plainly_says_no(world, value, tags):
    world.run("import", "--from", "markdown", put(world.tmp / "a.md", f"---\nprivate: {value}\n---\nMy salary.\n"))
    assert lessons(world)["My salary."]["tags"] == tags
