import json
import re
import shutil
import time

import pytest
from keyboard import Terminal
from world import World, agent, ago, copy_pack, edit, shell, user

KEY = "gh" + "p_" + "Zq9" * 10
README = """# Shop

[![CI](https://example.com/ci.svg)](https://example.com/ci)

Shop sends each night's orders to the **warehouse**, for a [café](https://example.com).

## Install

Run the installer and wait for it.
"""
PURPOSE = "- Shop sends each night's orders to the warehouse, for a café. (draft: README.md)"
SCRIPTS = {"build": "tsc -b", "test": "vitest run", "lint": "eslint .", "prebuild": "rm -r dist"}
NO_TURBO = "sh: turbo: command not found"
CHOICE = """Switch the queue from Redis to Postgres

Orders and their jobs must be written in one transaction, which two stores cannot give us. The load is low enough
for one database to carry both of them."""


def package(**scripts):
    return json.dumps({"packageManager": "pnpm@9.1.0", "scripts": {**SCRIPTS, **scripts}}, indent=2)


def text(world, name):
    return (world.repo / "docs/ai" / name).read_text(encoding="utf-8")


def rewrite(world, name, old, new):
    assert old in text(world, name)
    (world.repo / "docs/ai" / name).write_text(text(world, name).replace(old, new), encoding="utf-8")


def line_with(world, name, words):
    return next(line for line in text(world, name).splitlines(keepends=True) if words in line)


def pack(world):
    files = sorted(path for path in (world.repo / "docs/ai").rglob("*") if path.is_file())
    return "".join(path.read_text(encoding="utf-8") for path in files)


def section(world, name, title):
    return world.json("project", "read", name, "--section", title)["text"]


def refresh(world, **options):
    return [(one["action"], one["text"]) for one in world.json("project", "refresh", "--yes", **options)["changes"]]


def remember(world, words, *more):
    return world.json("remember", words, *more)["id"].removeprefix("blake3:")[:8]


def work(world, topic, days_ago, *more):
    turns = [
        user(f"Make the {topic} export keep leading zeros"),
        shell("pnpm typecheck", NO_TURBO, 127),
        shell("pnpm install"),
        shell("pnpm typecheck"),
        edit(world.repo / f"src/{topic}.ts"),
        shell(f"pnpm vitest run src/{topic}.test.ts"),
        shell("pnpm test 2>&1 | tail -5"),
        shell("pnpm run e2e", "1 failed", 1),
        shell(f"git checkout -b fix/{topic} && git commit -m 'Keep zeros in the {topic} export'"),
        shell(f"git push -u origin fix/{topic} && gh pr create --base develop --title Zeros --body 'Keeps {topic}'"),
        *more,
        agent(f"The {topic} export keeps its zeros, and the pull request is open."),
    ]
    world.learn(*turns, start=ago(days_ago))


@pytest.fixture
def shop(world):
    world.commit({"README.md": README, "package.json": package()})
    return world


@pytest.fixture
def worked(shop):
    work(shop, "invoice", 3)
    work(shop, "parcel", 2)
    return shop


def test_with_no_terminal_only_the_repository_is_drafted(worked):
    remember(worked, "Prices are kept in cents", "--kind", "preference")
    worked.commit({}, CHOICE)
    assert "Nothing was drafted from memory" in worked.run("project", "init").stdout
    assert PURPOSE in text(worked, "project-card.md") and "Needs pnpm 9.1.0." in text(worked, "project-card.md")
    assert "- `pnpm run build` runs `tsc -b` (draft: package.json)" in section(worked, "runbook", "Build")
    assert not [word for word in ("cents", "session", "turbo", "Postgres", "prebuild") if word in pack(worked)]
    before = pack(worked)
    proposal = worked.json("project", "refresh")
    assert not proposal["written"] and "Prices are kept in cents" in str(proposal["changes"]) and pack(worked) == before
    assert worked.json("project", "init") == []
    worked.run("project", "check")


def test_empty_gives_headings_only_and_a_dry_run_writes_nothing(worked):
    rows = worked.json("project", "init", "--yes", "--dry-run")
    assert "pnpm install" in str(rows) and not (worked.repo / "docs").exists()
    worked.run("project", "init", "--empty", "--yes")
    assert text(worked, "runbook.md") == "# Runbook\n\n## Set up\n\n## Test\n\n## Release\n\n## Recover\n"
    assert "draft" not in pack(worked)
    assert worked.json("project", "refresh", "--yes", "--dry-run")["changes"] and "draft" not in pack(worked)


def test_the_pack_tells_how_to_test_and_open_a_pull_request_and_names_the_trap(worked):
    worked.commit({}, "Keep zeros in the parcel export")
    worked.commit({}, "Somebody else's work")
    worked.run("project", "init", "--yes")
    tests = section(worked, "runbook", "Test")
    assert "- `pnpm test` runs `vitest run` (draft: package.json; showed no error in 2 sessions," in tests
    assert "`pnpm vitest run PATH`" in tests and "pnpm run test" not in tests and "e2e" not in tests
    steps = [
        line.split("`")[1] for line in section(worked, "runbook", "Open a pull request").split("\n") if "`" in line
    ]
    assert steps == [
        "git checkout -b BRANCH",
        'git commit -m "…"',
        "git push -u origin BRANCH",
        'gh pr create --base develop --title "…" --body "…"',
    ]
    assert "turbo: command not found" in text(worked, "gotchas.md") and "`pnpm install`" in text(worked, "gotchas.md")
    assert "Make the parcel export keep leading zeros" in section(worked, "handoff", "Goal")
    assert "`src/parcel.ts`" in section(worked, "handoff", "Done")
    assert "parcel export" in section(worked, "handoff", "Key commits") and "else's" not in pack(worked)
    for name in ("project-card.md", "handoff.md", "runbook.md", "gotchas.md"):
        said = [x for x in text(worked, name).split("\n") if x and not x.startswith(("#", "— by", "- updated"))]
        assert said and all("(draft: " in line for line in said)
    worked.run("project", "check")
    assert refresh(worked) == []


@pytest.mark.parametrize("answer", ["y", "n"])
def test_the_person_sees_what_comes_from_memory_before_it_is_written(shop, answer):
    remember(shop, "Prices are kept in cents", "--kind", "preference")
    with Terminal(shop, [*shop.memory, "project", "init"]) as terminal:
        assert "Prices are kept in cents" in terminal.until("[y/N]") and not (shop.repo / "docs").exists()
        terminal.type(f"{answer}\n")
        assert terminal.finish() == 0
    assert ("cents" in pack(shop)) == (answer == "y") and PURPOSE in pack(shop)


def test_what_is_written_while_the_person_thinks_is_kept(shop):
    shop.run("project", "init")
    remember(shop, "Prices are kept in cents", "--kind", "preference")
    with Terminal(shop, [*shop.memory, "project", "refresh"]) as terminal:
        terminal.until("[y/N]")
        shop.run("project", "write", "runbook", "--section", "Recover", "--text", "Restart it.", "--actor", "human")
        terminal.type("y\n")
        assert terminal.finish() == 0
    assert "Restart it." in pack(shop) and "cents" in pack(shop)


def test_nothing_personal_reaches_the_pack(shop):
    remember(shop, "Answer me in Welsh", "--kind", "preference", "--scope", "personal")
    remember(shop, "The audit is on Friday", "--tag", "private")
    remember(shop, "The fixtures are in /home/ann/fixtures")
    remember(shop, "The backend is in ../backend")
    remember(shop, "Ask ann@example.com before a release", "--kind", "preference")
    remember(
        shop, f"Sync fails on {shop.home}/Ann Lee/x and C:\\Users\\ann\\x", "--kind", "pitfall", "--error", "no sync"
    )
    for days_ago in (2, 1):
        own = ["make test DATA=/Users/ann/data", "make build OUT=~/out", f"TOKEN={KEY} make lint"]
        asked = user("Fix the parser for /Users/ann/Secret Plans/orders.csv")
        shop.learn(asked, edit(shop.repo / "a.py"), *map(shell, own), agent("Done."), start=ago(days_ago))
    shop.commit({"package.json": package(deploy=f"ship --token {KEY}")})
    shop.run("project", "init", "--yes")
    assert "Ask [email] before a release" in pack(shop) and "Fix the parser for …" in pack(shop)
    assert "`pnpm run deploy` (draft" in pack(shop)
    hidden = ("Welsh", "audit", "ann", "Ann", "Plans", "backend", "~", "Zq9", "redacted", str(shop.root))
    assert [word for word in hidden if word in pack(shop)] == []


def test_a_candidate_is_drafted_only_once_it_is_approved(shop):
    for days_ago in (3, 2, 1):
        shop.learn(user("Rename the field"), agent("Renamed."), user("update the changelog"), start=ago(days_ago))
    assert "`memory review`" in shop.run("project", "init", "--yes").stdout and "changelog" not in pack(shop)
    candidate = next(card for card in shop.json("review") if "changelog" in card["body"])
    shop.run("approve", candidate["id"], "--yes")
    refresh(shop)
    assert "changelog" in section(shop, "runbook", "Conventions")


def test_a_deleted_or_edited_draft_is_the_persons_in_every_clone(worked):
    lesson = remember(worked, "Prices are kept in cents", "--kind", "preference")
    worked.commit({}, CHOICE)
    worked.run("project", "init", "--yes")
    for words in ("cents", "pnpm run lint", "pnpm test"):
        rewrite(worked, "runbook.md", line_with(worked, "runbook.md", words), "")
    rewrite(worked, "runbook.md", "`tsc -b`", "`tsc -b`, slowly")
    (worked.repo / "docs/ai/gotchas.md").write_text("# Gotchas\n")
    (worked.repo / "docs/ai/decisions/ADR-0001.md").unlink()
    rewrite(worked, "handoff.md", line_with(worked, "handoff.md", "The request"), "")
    worked.run("edit", lesson, "--text", "Prices are whole cents")
    worked.commit({"package.json": package(build="swc", lint="biome")})
    before = pack(worked)
    assert refresh(worked) == [] and worked.json("project", "init", "--yes") == [] and pack(worked) == before
    worked.git("clone", "-q", worked.repo, clone := worked.root / "clone")
    assert refresh(worked, cwd=clone, env={"MEMORY_HOME": str(worked.root / "teammate")}) == []


def test_refresh_follows_the_sources_of_untouched_drafts(worked):
    lesson = remember(worked, "Prices are kept in cents", "--kind", "preference")
    worked.run("project", "init", "--yes")
    rewrite(worked, "runbook.md", "## Recover\n", "## Recover\n\nRestart  the queue.\n\n\n  Then wait.\n")
    worked.run("forget", lesson)
    scripts = {"build": "swc", "test": "vitest run", "dev": "vite"}
    worked.commit({"package.json": json.dumps({"packageManager": "pnpm@9.1.0", "scripts": scripts})})
    changes = {(action, said.partition(" (draft")[0]) for action, said in refresh(worked)}
    assert changes == {
        ("remove", "Prices are kept in cents"),
        ("remove", "`pnpm run lint` runs `eslint .`"),
        ("update", "`pnpm run build` runs `swc`"),
        ("add", "`pnpm run dev` runs `vite`"),
    }
    assert "Restart  the queue.\n\n\n  Then wait.\n" in text(worked, "runbook.md")
    assert not [word for word in ("cents", "eslint", "tsc", "Conventions") if word in pack(worked)]


@pytest.mark.parametrize("verb", ["init", "refresh"])
def test_after_a_kill_at_any_step_the_drafts_are_still_known_as_drafts(shop, verb):
    work(shop, "invoice", 3)
    choice = remember(shop, "Orders are queued in Redis", "--kind", "decision")
    shop.run("project", "init", "--yes", *(["--empty"] if verb == "init" else []))
    rewrite(shop, "runbook.md", "## Recover\n", "## Recover\n\nRestart the queue.\n")
    shop.run("forget", choice)
    remember(shop, "Invoices are sent as PDF", "--kind", "decision")
    work(shop, "parcel", 2)
    shop.commit({"README.md": README.replace("night", "hour"), "package.json": package(build="swc", lint=None)})
    call = shop.call("project", verb, "--yes", clock=time.time())
    go_back = shop.checkpoint()

    def finished():
        ending = shop.play(call)
        assert ending.returncode == 0
        for unfinished in shop.repo.glob("docs/ai/**/.*.tmp"):  # git ignores these
            unfinished.unlink()
        return ending.steps, re.sub(r"- updated: \S+", "", pack(shop))

    go_back()
    steps, clean = finished()
    assert all(words in clean for words in ("Restart the queue", "each hour", "parcel export", "PDF"))
    assert not [word for word in ("Redis", "eslint", "invoice export", "pending") if word in clean]
    for step in range(steps):
        go_back()
        assert shop.play(call, kill_at_step=step).returncode < 0
        assert finished()[1] == clean, step


def test_the_handoff_is_one_session_until_somebody_writes_it(worked):
    worked.run("project", "init", "--yes")
    work(worked, "refund", 1)
    refresh(worked)
    assert "refund" in text(worked, "handoff.md") and "parcel" not in text(worked, "handoff.md")
    rewrite(worked, "handoff.md", "## Blockers\n", "## Blockers\n\nThe warehouse is closed.\n")
    before = text(worked, "handoff.md")
    work(worked, "stock", 0.5)
    refresh(worked)
    assert text(worked, "handoff.md") == before


def test_the_start_block_says_nothing_twice(worked):
    remember(worked, "Prices are kept in cents", "--kind", "preference")
    closing = agent("The tax rounding is still failing for refunds in euros.")
    turns = worked.transcript(user("Round the tax of each refund"), edit(worked.repo / "tax.ts"), closing)
    worked.hook("Stop", session=turns.stem, transcript_path=turns)
    worked.settle()
    worked.run("project", "init", "--yes")
    block = worked.injected("SessionStart", source="startup")
    assert "Round the tax of each refund" in block
    assert [block.count(words) for words in ("kept in cents", "command not found", "still failing")] == [1, 1, 1]


def test_drafts_leave_room_and_push_nothing_into_history(shop):
    shop.run("project", "init", "--empty")
    with (shop.repo / "AGENTS.md").open("a") as file:
        file.write("- `gotchas.md`: WARM, 900 bytes\n")
    for fruit in ("apples", "pears", "plums", "figs", "limes", "dates"):
        remember(shop, f"Importing {fruit} breaks the {fruit} ledger", "--kind", "pitfall")
    result = shop.json("project", "refresh", "--yes")
    assert result["left_out"] and result["left_out"] + text(shop, "gotchas.md").count("(draft: ") == 6
    assert len(text(shop, "gotchas.md").encode()) <= 600 and not list(shop.repo.glob("docs/ai/history/*.md"))


def test_a_commits_choice_is_proposed_unless_a_later_one_undoes_it(shop):
    shop.commit({}, CHOICE.replace("the queue from Redis to Postgres", "thumbnails to ImageMagick"))
    shop.commit({}, CHOICE.replace("the queue from Redis to Postgres", "mail from sendmail to Mailgun"))
    shop.commit({}, "Prepare the release\n\nUse sendmail again.")
    shop.commit({}, CHOICE)
    shop.commit({}, "Remove ImageMagick thumbnails")
    shop.run("project", "init", "--yes")
    record = text(shop, "decisions/ADR-0001.md")
    assert record.startswith("# ADR-0001: Switch the queue from Redis to Postgres\n\nStatus: proposed\n")
    assert f"(draft: commit {shop.git('rev-parse', '--short', 'HEAD~')}" in record and "one transaction" in record
    assert "ImageMagick" not in pack(shop) and "Mailgun" not in pack(shop)
    shop.run("project", "accept", "1", "--actor", "human")
    assert "Status: accepted (human" in pack(shop) and "(draft: commit" not in pack(shop)
    assert "not a proposed" in shop.run("project", "accept", "1", "--actor", "human", status=2).stderr
    shop.commit({}, 'Revert "Switch the queue from Redis to Postgres"')
    assert refresh(shop) == []
    shop.run("project", "check")


def test_a_writer_must_read_drafts_from_memory_but_not_those_from_the_repository(worked):
    worked.run("project", "init", "--yes")
    write = ("project", "write", "--actor", "codex/model", "--text")
    worked.run(*write, "# Card\n\nExports orders.", "card")
    worked.run(*write, "Run make.", "runbook", "--section", "Build")
    assert "pnpm test" in worked.run(*write, "Run make.", "runbook", "--section", "Test", status=2).stdout


def test_init_leaves_a_written_file_to_refresh_which_repeats_none_of_it(shop):
    shop.run("project", "init", "--empty")
    own = "\ufeff# Runbook\r\n\r\n## BUILD\r\n\r\nWe use `pnpm run build`.\r\n".encode()
    (runbook := shop.repo / "docs/ai/runbook.md").write_bytes(own)
    shop.run("project", "init")
    assert runbook.read_bytes() == own
    refresh(shop)
    data = runbook.read_bytes()
    assert data.count(b"pnpm run build") == 1 and b"pnpm run lint" in data and own[14:] in data
    assert data.startswith(own[:14]) and data.count(b"\n") == data.count(b"\r\n") and refresh(shop) == []


def test_a_broken_manifest_is_named_and_costs_no_draft(shop):
    shop.run("project", "init")
    before = pack(shop)
    shop.commit({"package.json": '{"scripts": '})
    assert "nothing is drafted from package.json" in shop.run("project", "refresh", "--yes").stderr
    assert pack(shop) == before


def test_a_readme_that_leads_outside_is_not_read(world):
    (world.root / "diary.md").write_text("These are my own private thoughts.\n")
    (world.repo / "README.md").symlink_to(world.root / "diary.md")
    assert "README.md" in world.run("project", "init").stderr and "thoughts" not in pack(world)


@pytest.mark.parametrize(
    ("name", "saved", "drafted"),
    [
        ("Readme.MD", README.replace("\n", "\r\n").encode("utf-16"), "to the warehouse, for a café."),
        ("README.rst", b"====\nShop\n====\n\n.. image:: a.png\n\nIt sells books to schools.\n", "- It sells books"),
        ("README.md", b'<h1>Shop</h1>\n<p><img src="a.png">It sells books to schools.</p>\n', "- It sells books"),
        ("go.mod", b"\xef\xbb\xbfmodule shop\r\n\r\ngo 1.22\r\n", "Needs Go 1.22 or later."),
        ("Cargo.toml", b"[package]\ndescription = 'Sells books' # short\n", "- Sells books (draft: Cargo.toml)"),
        ("pyproject.toml", b'[project]\nname = "a"\n[tool.pytest.ini_options]\n', "`pytest` (draft: inferred from"),
        ("Makefile", b"lint := x\n.PHONY: test\ntest: build\n\tpytest\n", "`make test` (draft: Makefile)"),
        ("justfile", b"deploy host:\n  ship\ntest *args:\n  pytest\n", "`just test` (draft: justfile)"),
        ("mise.toml", b'[tasks."test:ci"]\nrun = "go test"\n', "`mise run test:ci` runs `go test`"),
    ],
)
def test_readmes_and_manifests_are_read_as_people_save_them(world, name, saved, drafted):
    (world.repo / name).write_bytes(saved)
    world.run("project", "init")
    assert drafted in pack(world) and "make lint" not in pack(world) and "just deploy" not in pack(world)


def test_without_the_history_skill_the_rest_is_still_drafted(tmp_path):
    shutil.rmtree(copy_pack(tmp_path / "pack") / "skills/memory-history")
    world = World(tmp_path / "world", tmp_path / "pack")
    remember(world, "Prices are kept in cents", "--kind", "preference")
    assert "skills/memory-history" in world.run("project", "init", "--yes").stderr and "cents" in pack(world)


def test_the_coach_asks_each_drafted_thing_once(worked):
    worked.run("project", "init", "--yes")
    worked.run("coach", "init-bank")
    bank = [json.loads(line) for line in text(worked, "learning/question-bank.jsonl").splitlines()]
    first = [question["expected_answer_summary"] for question in bank if question["priority"] == 1]
    assert sum("command not found" in question["expected_answer_summary"] for question in bank) == 1
    assert "command not found" in str(first) and "gh pr create" in str(first) and "(draft" not in str(bank)


def test_only_a_commands_own_status_shows_that_it_worked(shop):
    for days in (2, 3):
        lines = "pnpm test | tail -5", "pnpm run lint; echo done", "pnpm run build && echo done"
        shop.learn(user(f"Check the export, round {days}"), *map(shell, lines), start=ago(days))
    shop.run("project", "init", "--yes")
    assert "showed no error in 2 sessions" in line_with(shop, "runbook.md", "`pnpm test`")
    assert "showed no error in 2 sessions" in line_with(shop, "runbook.md", "`pnpm run lint`")
    assert "worked in 2 sessions" in line_with(shop, "runbook.md", "`pnpm run build`")


def test_a_clause_is_drafted_as_the_persons_whole_sentence(shop):
    turns = user("Add a changeset"), agent("I made it a minor bump."), user("we are in beta, we only do patch")
    shop.learn(*turns, agent("Changed."))
    shop.run("project", "init", "--yes")
    assert "- we are in beta, we only do patch (draft: lesson" in text(shop, "runbook.md")


@pytest.mark.parametrize("then", ["nothing", "edit", "commit"])
def test_the_handoff_quotes_last_words_only_while_they_are_the_state(shop, then):
    more = [edit(shop.repo / "tax.ts")] * (then == "edit")
    turns = user("Round the tax of each refund"), edit(shop.repo / "tax.ts"), agent("The reviewers have it."), *more
    shop.learn(*turns, start=ago(40))
    shop.commit({"tax.ts" if then == "commit" else "other.ts": "1"})
    shop.run("project", "init", "--yes")
    assert "Edited `tax.ts`" in text(shop, "handoff.md")
    assert ("The reviewers have it" in text(shop, "handoff.md")) == (then == "nothing")


def test_a_decision_states_the_choice_when_its_commit_opens_with_the_problem(shop):
    shop.commit({}, f"{CHOICE}\n\nFrom now on:\n\n1. Jobs are rows of\n   one table.\n2. Workers poll it.\n\nThanks.")
    shop.run("project", "init", "--yes")
    assert "Switch the queue from Redis to Postgres." in section(shop, "ADR-1", "Decision")
    assert "> 1. Jobs are rows of one table.\n> 2. Workers poll it.\n" in text(shop, "decisions/ADR-0001.md")


def test_init_says_how_to_add_itself_to_a_lean_pack(shop):
    advice = "install --project --skill project"
    assert advice not in shop.run("project", "init", "--dry-run").stdout
    shop.run("install", "--project", "--lean")
    assert advice in shop.run("project", "init").stdout
    shop.run(*advice.split())
    assert advice not in shop.run("project", "init").stdout
