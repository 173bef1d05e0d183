import json
import re
import subprocess

import pytest
from world import agent, ago, edit, user

ACTOR = ("--actor", "codex/model-a")
KEY = "gh" + "p_" + "Zq9" * 10


class Docs:
    def __init__(self, world):
        self.world, self.folder = world, world.repo / "docs/ai"

    def text(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def version(self, name):
        return self.world.json("project", "read", name)["version"]

    def write(self, name, text, *more, **options):
        return self.world.json("project", "write", name, *ACTOR, *more, stdin=text, **options)

    def decide(self, title, *more):
        parts = ["--context", "Load is low.", "--decision", f"{title}.", "--consequences", "One less service."]
        return self.world.json("project", "decide", title, *parts, *ACTOR, *more)

    def problems(self):
        done = self.world.run("project", "check", "--json", status=None)
        found = {(problem["file"], problem["rule"]) for problem in json.loads(done.stdout)["problems"]}
        assert done.returncode == bool(found) and "Zq9" not in done.stdout
        return found

    def found(self, query):
        return [hit["ref"] for hit in self.world.json("search", query, "--in", "pack")]


@pytest.fixture
def docs(world):
    world.run("project", "init")
    return Docs(world)


def tree(world):
    return {path: path.read_bytes() for path in world.repo.rglob("*") if path.is_file() and ".git" not in path.parts}


def test_a_new_pack_passes_in_a_fresh_clone_and_adds_no_noise(world):
    assert world.json("project", "init", "--dry-run") and tree(world) == {}
    (world.repo / "src").mkdir()
    world.run("project", "init", cwd=world.repo / "src")
    before = tree(world)
    assert world.json("project", "init") == [] and tree(world) == before
    world.commit({})
    world.git("clone", "-q", world.repo, clone := world.root / "clone")
    names = ".gitignore architecture.md decisions diagrams gotchas.md handoff.md history project-card.md runbook.md"
    assert sorted(path.name for path in (clone / "docs/ai").iterdir()) == names.split()
    world.run("project", "check", cwd=clone)
    assert world.git("status", "--porcelain", "--ignored", cwd=clone) == "" and not world.store.exists()
    assert world.injected("SessionStart", source="startup") == ""
    assert Docs(world).found("handoff architecture runbook release") == []


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
def test_init_keeps_every_byte_of_the_instructions(world, encoding, end):
    own = f"# Café rules{end}{end}Use tabs.".encode(encoding)
    for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md"):
        (world.repo / name).write_bytes(own)
    world.run("project", "init")
    assert world.json("project", "init") == []
    for name, added in (("AGENTS.md", "## Project Memory"), ("CLAUDE.md", "@AGENTS.md"), ("GEMINI.md", "@AGENTS.md")):
        data = (world.repo / name).read_bytes()
        assert data.startswith(own) and data.decode(encoding).count(f"{end}{added}{end}") == 1
    assert Docs(world).problems() == set()


def test_a_pointer_is_made_only_for_a_host_that_needs_one(world, docs):
    assert [path.name for path in world.repo.glob("*.md")] == ["AGENTS.md"]
    (world.home / ".gemini").mkdir()
    (world.repo / "CLAUDE.md").symlink_to("AGENTS.md")
    assert world.json("project", "init") == [{"action": "create", "file": "GEMINI.md"}]


@pytest.mark.parametrize("link", ["AGENTS.md", "docs", "docs/ai/handoff.md", "docs/ai/.handoff.lock"])
def test_a_link_cannot_lead_a_write_out_of_the_repository(world, link):
    (outside := world.root / "outside").mkdir()
    (world.repo / link).parent.mkdir(parents=True, exist_ok=True)
    (world.repo / link).symlink_to(outside if link == "docs" else outside / "notes.md")
    world.run("project", "init", status=2)
    assert list(outside.iterdir()) == []


def test_init_refuses_a_broken_marker_before_it_writes(world):
    (world.repo / "AGENTS.md").write_text("<!-- project-memory:begin -->\nMy rules.\n")
    assert "once" in world.run("project", "init", status=2).stderr
    assert not (world.repo / "docs").exists()


BAD_WRITES = [
    (["handoff"], "Next.", "actor"),
    (["handoff", "--actor", "me\n- updated_by: you"], "Next.", "actor"),
    (["handoff", *ACTOR], f"Next.\nUse {KEY}", "line 2"),
    (["handoff", *ACTOR], " \n", "no text"),
    (["handoff", "--text", "Next.", "--input", "next.md", *ACTOR], "", "give one"),
    (["handoff", *ACTOR], "diff --git a/x b/x\n", "diff"),
    (["handoff", *ACTOR], "x" * 1_000_001, "limit"),
    (["runbook", *ACTOR], "```sh\nmake\n", "never closed"),
    (["../../README.md", *ACTOR], "Text.", "outside"),
    (["changelog", *ACTOR], "Text.", "declare"),
    (["decisions/ADR-0001.md", *ACTOR], "Text.", "never rewritten"),
    (["diagrams/flow.mmd", *ACTOR], "graph TD\n" + "a --> b\n" * 200, "split"),
]


def test_a_bad_write_is_refused_in_one_line_and_changes_nothing(world, docs):
    before = tree(world)
    for arguments, text, cause in BAD_WRITES:
        error = world.run("project", "write", *arguments, stdin=text, status=2).stderr
        assert cause in error and error.count("\n") == 1 and "Zq9" not in error
        assert tree(world) == before


def test_a_writer_who_has_not_seen_the_handoff_is_refused_and_shown_it(world, docs):
    first = docs.write("handoff", "## Next steps\nWire up the parser.")["version"]
    assert re.search(r"\n- updated: \S+Z\n- updated_by: codex/model-a\n", docs.text("handoff.md"))
    (docs.folder / "handoff.md").write_text(docs.text("handoff.md") + "Then the tests.\n")  # the same stamp
    for base in ([], ["--base", first], ["--section", "Blockers"]):
        current = docs.write("handoff", "Something else.", *base, status=2)
        assert "Then the tests." in current["text"] and current["text"] == docs.text("handoff.md")
    (docs.folder / "handoff.md").write_bytes(current["text"].replace("\n", "\r\n").encode("utf-8-sig"))
    docs.write("handoff", current["text"] + "- state: merged", "--base", current["version"], "--actor", "Claude-Code/B")
    assert re.findall(r"updated_by: (.*)", docs.text("handoff.md")) == ["claude-code/b"]
    assert docs.text("handoff.md").endswith("Then the tests.\n- state: merged\n")


def test_of_20_writers_racing_from_one_version_exactly_one_wins(world, docs):
    base = docs.write("handoff", "## Goal\nStart.")["version"]
    argv = [*world.memory, "project", "write", "handoff", "--base", base, *ACTOR]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    writers = [subprocess.Popen(argv, cwd=world.repo, env=world.env, text=True, **pipes) for _ in range(20)]
    for number, writer in enumerate(writers):
        writer.stdin.write(f"## Goal\nWriter {number} won.")
        writer.stdin.flush()
    for writer in writers:  # each waits for the end of its input, so all set off together
        writer.stdin.close()
        writer.stdin = None
    shown = [writer.communicate(timeout=120)[0] for writer in writers]
    statuses = [writer.returncode for writer in writers]
    assert sorted(statuses) == [0] + [2] * 19
    winner = f"Writer {statuses.index(0)} won."
    assert winner in docs.text("handoff.md") and sum(winner in text for text in shown) == 19


def test_a_handoff_says_when_it_speaks_of_uncommitted_work(world, docs):
    world.commit({"app.py": "pass\n"})
    base = docs.write("handoff", "## Done\nAll.")["version"]
    assert f"- state: at {world.git('rev-parse', '--short', 'HEAD')}\n" in docs.text("handoff.md")
    (world.repo / "app.py").write_text("print()\n")
    docs.write("handoff", "Half.", "--section", "done", "--base", base)
    assert "WIP/unverified" in docs.text("handoff.md") and "All." not in docs.text("handoff.md")


@pytest.mark.parametrize(
    "done",
    ["".join(f"- step {n}\n" for n in range(300)), "字" * 5000, "Ran:\n```sh\n" + "# make it\n" * 300 + "```\n"],
    ids=["many-lines", "one-line", "code"],
)
def test_overflow_goes_to_history_and_the_next_step_stays_hot(world, docs, done):
    saved = docs.write("handoff", f"## Done\n{done}\nThe zebra is last.\n## Next steps\nWire up the parser.")
    text = docs.text("handoff.md")
    assert len(text.encode()) == saved["bytes"] <= 1500 and text.count("```") % 2 == 0
    assert "Wire up the parser." in text and saved["overflow"] in text
    assert done in docs.text(saved["overflow"])
    assert docs.problems() == set() and docs.found("zebra") == []
    assert "zebra" in world.json("project", "history", "zebra")[0]["text"]


def test_a_file_of_countless_sections_is_cut_at_its_end(docs):
    saved = docs.write("card", "".join(f"## Part {n}\nText.\n" for n in range(500)))
    assert "## Part 0" in docs.text("project-card.md") and "## Part 499" in docs.text(saved["overflow"])
    assert docs.problems() == set()


def test_full_hot_files_reach_a_crowded_start_block_whole_and_within_its_budget(world, docs):
    rules = [{"title": f"Rule {n}", "body": f"Prefer style {n}. " * 12, "kind": "preference"} for n in range(30)]
    world.run("import", "-", stdin="\n".join(map(json.dumps, rules)))
    world.run("record", "--next", "Go on. " * 200)
    world.learn(user("Go on."), edit(world.repo / "a.py"), agent("I have changed the parser. " * 20), start=ago(-0.1))
    for name in ("card", "handoff"):
        saved = docs.write(name, f"## Goal\n{'Words of it. ' * 103}End of {name}.")
        assert saved["overflow"] is None and saved["bytes"] > 1390
    block = world.injected("SessionStart", host="codex", source="startup")
    assert len(block.encode()) <= 6000
    assert all(text in block for text in ("End of card.", "End of handoff.", "Go on.", "Prefer style"))


def test_a_section_is_signed_by_its_writer_and_found_by_search(world, docs):
    docs.write("runbook", "```sh\n# rotate the zebra\nmake rotate\n```", "--section", "Recover")
    docs.write("runbook", "Run make.", "--section", "Set up", "--actor", "human")
    docs.write("runbook", "Overwritten.", "--section", "Recover", status=2)
    edited = docs.text("runbook.md").replace("Run make.", "Run make all.")
    docs.write("runbook", edited, "--base", docs.version("runbook"), "--actor", "gemini/model-c")
    assert re.findall(r"— by (\S+)", docs.text("runbook.md")) == ["gemini/model-c", "codex/model-a"]
    hit = world.json("search", "zebra", "--in", "pack")[0]
    assert hit["title"] == "runbook: Recover" and "# rotate the zebra\nmake rotate" in hit["text"]
    assert "zebra" not in world.run("recall").stdout
    assert world.json("project", "read", "runbook", "--section", "set up")["text"].strip().startswith("Run make all.")


def test_the_oldest_gotchas_make_room_under_a_tightened_limit(world, docs):
    agents = world.repo / "AGENTS.md"
    agents.write_text(agents.read_text().replace("24,000 bytes", "200 bytes"))
    for animal in ("Zebra", "Yak", "Walrus"):
        saved = world.json("project", "gotcha", f"{animal} hangs", "--text", "Start the queue before it.", *ACTOR)
    assert re.findall(r"## (\w+)", docs.text("gotchas.md")) == ["Yak", "Walrus"]
    assert re.fullmatch(r"## Zebra hangs\n\n.*\n\n— by codex/model-a · [\d-]{10}\n", docs.text(saved["overflow"]))
    assert docs.problems() == set()
    world.run("project", "gotcha", "yak hangs", "--text", "Again.", *ACTOR, status=2)


def test_a_superseded_or_deprecated_decision_turns_cold_and_keeps_its_author(world, docs):
    assert docs.decide("Queue in Redis")["file"] == "decisions/ADR-0001.md"
    assert docs.found("redis")
    docs.decide("Queue in Postgres", "--supersedes", "ADR-0001", "--actor", "human")
    assert docs.found("redis") == [] and set(docs.found("postgres")) == {"decisions/ADR-0002.md"}
    assert re.findall(r"— by (\S+)", docs.text("decisions/ADR-0001.md")) == ["codex/model-a"]
    assert world.json("project", "history", "redis")[0]["file"] == "decisions/ADR-0001.md"
    world.run("project", "deprecate", "2", *ACTOR)
    world.run("project", "deprecate", "2", *ACTOR, status=2)
    assert docs.found("postgres") == [] and docs.problems() == set()


def test_check_names_each_kind_of_fault(world, docs):
    agents = world.repo / "AGENTS.md"
    agents.write_text(agents.read_text().replace("1,500 bytes", "90,000 bytes").replace("Whoever", "\n" * 40))
    files = {
        "project-card.md": ("x" * 1501, "overrun"),
        "architecture.md": ("x\n" * 251, "overrun"),
        "history/old.md": (f"Old.\n{KEY}\n", "secret"),
        "handoff.md": ("- updated: 2026-01-01\n", "attribution"),
        "gotchas.md": ("## One\nText.\n## Two\nText.\n\n— by human · 2026-01-01\n", "attribution"),
        "decisions/ADR-0001.md": ("# One\nStatus: accepted\n", "attribution"),
        "CHANGELOG.md": ("Text.\n", "undeclared"),
    }
    for name, (text, _) in files.items():
        (docs.folder / name).write_text(text, encoding="utf-8")
    (docs.folder / "history/link.md").symlink_to(agents)
    (docs.folder / "history/shot.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" * 9)
    expected = {(f"docs/ai/{name}", rule) for name, (_, rule) in files.items()}
    assert docs.problems() == {*expected, ("AGENTS.md", "overrun"), ("docs/ai/history/link.md", "unreadable")}


def test_a_declared_file_is_accepted_and_searched_by_its_tier(world, docs):
    (docs.folder / "notes.md").write_text("The zebra is cold.\n")
    agents = world.repo / "AGENTS.md"
    agents.write_text(agents.read_text() + "- `failure-modes.md`: WARM\n- `docs/ai/notes.md`: cold\n")
    docs.write("failure-modes", "The zebra is warm.", "--section", "Queue")
    assert docs.problems() == set() and docs.found("zebra") == ["failure-modes.md"]
    assert [hit["file"] for hit in world.json("project", "history", "zebra")] == ["notes.md"]


def test_another_tools_pack_is_adopted_and_trimmed_with_nothing_lost(world):
    handoff = (
        "# 交接\n\n- updated: 2026-01-01T10:00:00+08:00\n- updated_by: codex/old\n\n## 已完成\n" + "- 完成登录\n" * 110
    )
    world.commit({"docs/ai/handoff.md": handoff, "AGENTS.md": "## Project Memory\n\nRead docs/ai first.\n"})
    docs = Docs(world)
    world.run("project", "init")
    assert docs.text("handoff.md") == handoff and docs.problems() == {("docs/ai/handoff.md", "overrun")}
    (saved,) = world.json("project", "trim")
    assert docs.text(saved["overflow"]) == handoff and "- updated_by: codex/old" in docs.text("handoff.md")
    assert docs.problems() == set() and world.json("project", "trim") == []


@pytest.mark.parametrize("spelling", ["8,000 bytes", "8000 Bytes", "8.000 bytes", "8 000\u00a0bytes", "8'000 bytes"])
def test_a_lowered_limit_is_read_however_its_thousands_are_marked(world, docs, spelling):
    agents = world.repo / "AGENTS.md"
    agents.write_text(agents.read_text().replace("24,000 bytes", spelling), encoding="utf-8")
    assert world.json("project", "gotcha", "Zebra hangs", "--text", "Start the queue.", *ACTOR)["limit"] == 8000


def test_a_decision_is_not_recorded_twice_but_its_title_may_be_taken_over(world, docs):
    docs.decide("Queue in Redis")
    again = ["Queue in Redis", "--context", "A.", "--decision", "B.", "--consequences", "C.", *ACTOR]
    assert "--supersedes 1" in world.run("project", "decide", *again, status=2).stderr
    assert docs.decide("Queue in Redis", "--supersedes", "1")["file"] == "decisions/ADR-0002.md"


def test_an_overlong_diagram_does_not_stop_the_trimming_of_other_files(world, docs):
    (docs.folder / "diagrams/flow.mmd").write_text("graph TD\n" + "a --> b\n" * 200)
    (docs.folder / "decisions/ADR-0001.md").write_text(
        "# One\n\n" + "Why.\n" * 99 + "\n— by human · 2026-01-01\n", "utf-8"
    )
    assert [saved["file"] for saved in world.json("project", "trim")] == ["decisions/ADR-0001.md"]
    assert "split it" in world.run("project", "check", status=1).stdout


def test_a_section_may_open_with_its_own_heading_and_with_no_other(docs, world):
    docs.write("runbook", "## test\nRun make.", "--section", "Test")
    assert "## Test\n\nRun make.\n" in docs.text("runbook.md")
    other = world.run("project", "write", "runbook", "--section", "Recover", *ACTOR, stdin="## Test\nRun.", status=2)
    assert "use ###" in other.stderr


def test_a_decision_is_read_by_its_number_and_a_miss_lists_the_files(docs, world):
    docs.decide("Queue in Redis")
    assert "Queue in Redis" in world.json("project", "read", "adr-1")["text"]
    assert "decisions/ADR-0001.md" in world.run("project", "read", "decisions", status=2).stderr
