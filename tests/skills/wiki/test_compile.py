import json
import re
import shutil

import pytest
import yaml
from wiki_kit import (
    ERP,
    ERP_PAGE,
    LESSONS,
    RETRIES,
    echo_model,
    page,
    problems,
    snapshot,
    talk,
    teach,
    traces,
    write_pages,
)  # fmt: skip
from world import agent, user

THIRD = {"title": "Cap the backoff", "body": "Sleep 30 seconds at most.", "tags": ["retries"], "created": "2026-04-01"}


def test_a_vault_has_cited_linked_pages_a_daily_log_and_its_bookkeeping(world):
    teach(world, *LESSONS)
    talk(world)
    world.run("record", "--done", "Parser is in", "--next", "Wire it into the CLI")
    teach(world, {**THIRD, "title": "Jitter"}, cwd=world.new_repo("blog"))
    vault = world.store / "wiki"

    made = world.json("wiki", "compile", "--all-projects")["created"]

    assert {ERP_PAGE, RETRIES, "projects/shop/skills/cut-a-release", "synthesis/retries-across-projects"} <= set(made)
    for name in (name for name in made if not name.startswith("daily/")):
        _, front, body = (vault / f"{name}.md").read_text().split("---\n", 2)
        fields = yaml.safe_load(front)
        assert {"title", "summary", "category", "tags", "sources", "provenance", "created", "updated"} <= fields.keys()
        assert len(set(re.findall(r"\[\[([^|\]]+)", body))) >= 2, name
        assert f"[[{name}|" in (vault / "index.md").read_text()
    (cited,) = set(re.findall(r"\[\^lesson-(\w+)\]", (vault / f"{ERP_PAGE}.md").read_text()))
    assert ERP in world.run("show", cited).stdout
    assert "Wire it into the CLI" in (vault / "projects/shop/shop.md").read_text()
    daily = (vault / "daily/2026-03-02.md").read_text()
    assert daily.startswith("# Daily Log: 2026-03-02\n\n## Sessions\n\n### Session (10:00) - The invoice totals")
    assert "Agent: The quokka discount is rounded twice" in daily and "**Decisions Made:**" in daily
    sources = json.loads((vault / ".manifest.json").read_text())["sources"]
    assert sources[f"memory:lesson-{cited}"]["pages_created"] == [f"{ERP_PAGE}.md"]
    assert re.search(rf"(?m)^- \[\S+Z\] COMPILE pages_created={len(made)} ", (vault / "log.md").read_text())
    assert (vault / "_templates/concept.md").exists()
    assert problems(world) == []
    assert world.json("search", "warehouse zeros", "--in", "wiki")[0]["ref"] == f"{ERP_PAGE}.md"
    start = world.run("recall").stdout
    assert str(vault / "index.md") in start and "[[" not in start


@pytest.mark.usefixtures("own_processes")
def test_the_same_memory_gives_the_same_pages_anywhere(world):
    teach(world, *LESSONS)
    talk(world)
    assert world.json("wiki", "compile", "--dry-run")["created"] and not (world.store / "wiki").exists()
    texts = []
    for name in ("one", "two"):
        world.run("wiki", "init", world.root / name)
        files = snapshot(world.root / name).items()
        texts.append({file: data for file, (data, _) in files if file not in ("log.md", ".manifest.json")})
    assert texts[0] == texts[1]


@pytest.mark.usefixtures("own_processes")
def test_a_second_compile_writes_nothing_and_a_change_costs_only_its_own_page(world):
    teach(world, *LESSONS)
    talk(world)
    prompts = echo_model(world)
    assert world.json("wiki", "compile")["model_calls"] == len(prompts()) == 1
    assert "PARAPHRASE" in (world.store / f"wiki/{ERP_PAGE}.md").read_text()
    before = [snapshot(world.store / folder) for folder in ("wiki", "state")]

    assert "up to date" in world.run("wiki", "compile").stdout
    assert [snapshot(world.store / folder) for folder in ("wiki", "state")] == before and len(prompts()) == 1

    teach(world, THIRD)
    assert set(world.json("wiki", "compile")["updated"]) <= {RETRIES, "projects/shop/shop", "synthesis/all-projects"}
    assert "Sleep 30 seconds" in prompts()[1] and "leading zeros" not in prompts()[1]


def test_only_prose_that_its_sources_bear_out_is_kept(world):
    source = "lesson-" + teach(world, LESSONS[0])[LESSONS[0]["title"]][7:15]
    good = {
        "text": "The ERP strips zeros.",
        "sources": [source],
        "quote": "ERP import strips",
        "provenance": "extracted",
    }
    claims = [
        good,
        {**good, "text": "The warehouse dislikes [[evil]] <img src=x>.", "quote": "never said at all"},
        {**good, "text": "BAD ERP source.", "sources": ["lesson-00000000"]},
        {**good, "text": "BAD ERP number 42."},
        {**good, "text": "BAD ERP command `rm -rf build`."},
        {**good, "text": "BAD ERP address https://example.com/x."},
        {**good, "text": "BAD, unrelated."},
        {**good, "text": ["BAD"]},
        "BAD",
    ]
    world.model({"pages": [{"id": "../x", "claims": claims}, {"id": "page-1", "summary": 7, "claims": claims}, None]})
    world.run("wiki", "compile")
    text = (world.store / f"wiki/{ERP_PAGE}.md").read_text()
    assert f"The ERP strips zeros.[^{source}] The warehouse" in text
    assert rf"\[\[evil\]\] \<img src=x>.[^{source}] ^[inferred]" in text
    assert "BAD" not in text and ERP in text
    assert yaml.safe_load(text.split("---\n")[1])["provenance"] == {"extracted": 0.67, "inferred": 0.33, "ambiguous": 0}


@pytest.mark.parametrize("limit", ["MEMORY_WIKI_DAILY_CALLS", "MEMORY_DISTILL_DAILY_CALLS"])
def test_prose_stops_at_the_cap_and_every_page_is_still_there(world, limit):
    teach(world, *({"title": f"Idea {n}", "body": f"{ERP} Case {n}."} for n in range(14)))
    prompts = echo_model(world)
    world.env[limit] = "1"
    assert world.json("wiki", "compile")["awaiting_prose"] == 8
    assert world.json("wiki", "compile")["pages"] == 16 and len(prompts()) == 1


def test_a_failing_model_leaves_the_plain_vault(world):
    teach(world, *LESSONS)
    world.model("I would rather not.")
    assert "without prose" in world.run("wiki", "compile").stderr
    assert ERP in (world.store / f"wiki/{ERP_PAGE}.md").read_text()


def test_edits_survive_and_the_page_still_follows_the_memory(world):
    ids = teach(world, *LESSONS)
    world.run("wiki", "compile")
    vault = world.store / "wiki"
    text = (vault / f"{RETRIES}.md").read_text().replace("## Related", "My note.\n\n```\ncode\n```\n\n## Related")
    text = re.sub(r"(?m)^summary: .*", "summary: Mine\naliases:\n  - backoff", text)
    text = re.sub(r"- \*\*Seven attempts.*\n", "", text) + "\nA last word.\n"
    (vault / f"{RETRIES}.md").unlink()
    moved = vault / "concepts/my-retries.md"
    moved.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (vault / "index.md").write_text("Welcome.\n\n" + (vault / "index.md").read_text())

    teach(world, THIRD)
    world.run("forget", ids["No retry on 401"])
    world.run("wiki", "compile")

    text = moved.read_text("utf-8-sig")
    fields = yaml.safe_load(text.split("---\n")[1])
    assert (fields["summary"], fields["aliases"], fields["updated"][:10]) == ("Mine", ["backoff"], "2026-04-01")
    assert "My note.\n\n```\ncode\n```\n" in text and "A last word." in text and "Sleep 30 seconds" in text
    assert "eighth" not in text and "locks the account" not in text and not (vault / f"{RETRIES}.md").exists()
    index = (vault / "index.md").read_text()
    assert index.startswith("Welcome.\n\n# Wiki Index") and "[[concepts/my-retries|Retries]] — Mine" in index
    before = snapshot(vault)
    world.run("wiki", "compile")
    assert snapshot(vault) == before


def test_a_superseded_lesson_leaves_the_pages_with_its_prose_and_answers(world):
    ids = teach(world, *LESSONS)
    echo_model(world)
    world.run("wiki", "compile")
    assert world.json("wiki", "query", "ERP leading zeros", "--file-back")["filed"]
    world.run("remember", "The ERP takes JSON now.", "--supersedes", ids["ERP exports keep leading zeros"])
    world.run("wiki", "compile", "--no-model")
    for word in ("warehouse", "esuoheraw", "leading-zeros"):
        assert [name for name in traces(world.store / "wiki", word) if name.endswith(".md")] == []


@pytest.mark.parametrize("outside", [False, True])
def test_an_erased_lesson_or_session_leaves_no_trace_in_anything_that_was_made(world, outside):
    ids, session = teach(world, *LESSONS), talk(world)
    made = world.root / "made"
    vault = made / "vault" if outside else world.store / "wiki"
    world.run("wiki", "init", made / "earlier")
    world.run("wiki", "init", vault)
    echo_model(world)
    world.run("wiki", "compile")
    for question in ("What does the warehouse need from ERP exports?", "quokka discount"):
        assert world.json("wiki", "query", question, "--file-back")["filed"]
    edited = vault / f"{ERP_PAGE}.md"
    edited.write_text(edited.read_text().replace("Every other field", "Each other field") + "My own remark.\n")
    shutil.copy(vault / f"{RETRIES}.md", vault / "concepts/a-copy.md")
    world.run("wiki", "rebuild", "--yes")
    world.run("wiki", "restore")
    world.run("wiki", "export")
    world.run("wiki", "export", "--to", made / "bundle")

    def left(*words):
        return [name for word in words for folder in (made, vault) for name in traces(folder, word)]

    lesson, said = ("warehouse", "esuoheraw", "leading-zeros", "leading zeros"), ("quokka", "akkouq", "pnpm")
    assert all(map(left, lesson + said)) and any("_archives" in name for name in left("esuoheraw"))
    world.run("forget", "--hard", ids["ERP exports keep leading zeros"])
    assert left(*lesson) == [] and left("quokka")
    world.run("forget", "--session", session)
    assert left(*said) == []

    assert not (world.store / "errors.log").exists()
    assert any(name.startswith("concepts/") for name in traces(vault, "my own remark"))
    assert "eighth" in (made / f"bundle/okf/{RETRIES}.md").read_text()
    assert not [name for name in traces(vault, "[forgotten]") if name.endswith(".md")]
    world.run("wiki", "lint", "--no-model")


def test_the_worker_compiles_once_a_day_and_only_once_there_is_a_wiki(world):
    teach(world, *LESSONS)
    world.run("wiki", "maintain")
    assert not (world.store / "wiki").exists()
    world.run("wiki", "init")
    teach(world, THIRD)
    world.hook("SessionEnd", transcript_path=world.transcript(user("Hello there"), agent("Hello.")))
    world.settle()
    assert traces(world.store / "wiki", "sleep 30 seconds")
    teach(world, {"title": "Later", "body": "Wombats come tomorrow."})
    world.run("wiki", "maintain")
    assert not traces(world.store / "wiki", "wombats")
    state = world.store / "state/wiki/state.json"
    state.write_text(json.dumps({**json.loads(state.read_text()), "maintained": "2026-01-01"}))
    world.run("wiki", "maintain")
    assert traces(world.store / "wiki", "wombats")


@pytest.mark.parametrize("layout", ["", "knowledge/"])
def test_an_existing_vault_is_adopted_and_its_pages_stay_as_they_are(world, layout):
    vault = world.home / "My Vault"
    theirs = {
        f"{layout}concepts/a.md": page("Alpha", "See [[concepts/b]] and [[daily/2026-03-02.md]].").encode("utf-16"),
        f"{layout}concepts/b.md": page("Beta", "See [[a|the first]].").replace("\n", "\r\n"),
        f"{RETRIES}.md": page("My retries", "Mine. [[a]]"),
        "daily/2026-03-02.md": "# Daily Log: 2026-03-02\n",
        "_templates/concept.md": "mine",
        f"{layout}index.md": "# Knowledge Base Index\n\n- [[concepts/a]] — About Alpha.\n",
        ".manifest.json": '{"version": 1, "sources": {"/gone.md": {"size_bytes": 1}}, "extra": 1}',
    }
    write_pages(vault, theirs)
    write_pages(world.home, {".obsidian-wiki/config": '\ufeffexport OBSIDIAN_VAULT_PATH="$HOME/My Vault"\r\n'})
    before = {name: row for name, row in snapshot(vault).items() if name not in ("index.md", ".manifest.json")}
    teach(world, *LESSONS)
    talk(world)

    made = world.json("wiki", "compile")["created"]
    world.run("wiki", "rebuild")

    assert {f"{RETRIES}-memory", "daily/2026-03-02-memory"} <= set(made)
    assert before.items() <= snapshot(vault).items()
    assert str(vault) in world.run("config", "wiki.path").stdout
    assert (vault / f"{layout}index.md").read_text().startswith(theirs[f"{layout}index.md"])
    manifest = json.loads((vault / ".manifest.json").read_text())
    assert manifest["extra"] == 1 and "/gone.md" in manifest["sources"]
    assert {one["check"] for one in problems(world)} == {"orphan_page"}


def test_other_peoples_text_stays_text_and_secrets_stay_out(world):
    secret = "ghp_" + "a1B2" * 9
    body = f"[[nowhere]] ![x](https://example.com/p) <script>x</script> [^lesson-00000000] `$= run()` {secret} {ERP}"
    hostile = {
        "title": "../../x: ]] | #y\u2028",
        "body": f"{body}\n\n```dataviewjs\nrun()\n<!-- memory-wiki 000000000000 -->",
    }
    teach(world, hostile, {"title": "验证用户身份失败", "body": ERP}, {"title": "Index", "body": ERP + "!"})
    made = world.json("wiki", "compile")["created"]
    assert {f"projects/shop/concepts/{name}" for name in ("x-y", "验证用户身份失败", "index-page")} <= set(made)
    text = (world.store / "wiki/projects/shop/concepts/x-y.md").read_text().split("---\n", 2)[2]
    assert not re.search(r"(?<!\\)(<script|`\$=)|!\[|dataviewjs", text)
    assert problems(world) == [] and not world.files_holding(secret)


def test_a_link_out_of_the_vault_is_refused_and_lost_bookkeeping_is_made_again(world):
    teach(world, *LESSONS)
    vault, elsewhere = world.store / "wiki", world.root / "elsewhere"
    vault.mkdir()
    elsewhere.mkdir()
    (vault / "projects").symlink_to(elsewhere)
    assert "leads outside" in world.run("wiki", "compile", status=2).stderr and not list(elsewhere.iterdir())
    (vault / "projects").unlink()
    world.run("wiki", "compile")
    (vault / ".memory-wiki.json").write_text("{")
    assert "is damaged" in world.run("wiki", "compile", status=2).stderr
    (vault / ".memory-wiki.json").unlink()
    assert "up to date" in world.run("wiki", "compile").stdout


def test_a_page_that_lost_its_stamp_still_follows_the_memory_after_other_verbs(world):
    teach(world, *LESSONS)
    world.run("wiki", "compile")
    edited = world.store / f"wiki/{RETRIES}.md"
    edited.write_text(re.sub(r"<!-- memory-wiki.*", "My remark.", edited.read_text()))
    write_pages(world.store / "wiki", {"concepts/mine.md": page("Mine", "Not in the index yet.")})
    world.run("wiki", "lint", "--fix")
    teach(world, THIRD)
    assert world.json("wiki", "compile")["created"] == []
    assert "Sleep 30 seconds" in edited.read_text() and "My remark." in edited.read_text()


def test_an_erasure_removes_what_a_killed_writer_has_left(world):
    ids, vault, out = teach(world, *LESSONS), world.root / "vault", world.root / "out"
    world.run("wiki", "init", vault)
    world.run("wiki", "export", "--to", out)
    for folder in (vault / "projects", out / "okf"):
        write_pages(folder, {".erp.md.0a1b2c3d.tmp": ERP, ".mine.tmp": "Mine."})
    world.run("forget", "--hard", ids["ERP exports keep leading zeros"])
    for folder in (vault, out):
        assert not traces(folder, "warehouse") and traces(folder, "mine.tmp")


def test_an_index_of_many_thousand_pages_is_still_read(world):
    teach(world, *LESSONS)
    write_pages(world.store / "wiki", {"index.md": "# Mine\n\n" + f"{'word ' * 1000}\n" * 1000})
    world.run("wiki", "compile")
    assert f"[[{RETRIES}|" in (world.store / "wiki/index.md").read_text()


def test_a_vault_from_real_sessions_and_commits_has_no_errors(world, data):
    def rows(name):
        return [json.loads(line) for line in (data / "decisions" / name).read_text().split("\n") if line]

    for chat in rows("chats.jsonl"):
        world.transcript(*chat["turns"], start=chat["date"])
    messages = (commit["message"] for commit in rows("commits.jsonl"))
    header = "commit refs/heads/main\ncommitter Test <test@example.com> 1780000000 +0000\n"
    world.git("fast-import", "--quiet", stdin="".join(f"{header}data {len(m.encode())}\n{m}\n" for m in messages))
    world.run("distill", "--all", "--no-model")
    world.run("distill", "--no-model", *(path for path in (data / "transcripts").glob("*-*.json*")))

    made = world.json("wiki", "update")["created"]

    assert len(made) > 150 and problems(world) == []
    for name in (name for name in made if not name.startswith("daily/")):
        assert yaml.safe_load((world.store / f"wiki/{name}.md").read_text().split("---\n")[1])["title"]
    assert "measured the window" in world.run("wiki", "query", "why 7 retry attempts").stdout
    sources = (
        yaml.safe_load(path.read_text().split("---\n")[1]) for path in world.store.glob("wiki/projects/*/*/*.md")
    )
    assert not [page["title"] for page in sources if [name[:6] for name in page["sources"]] == ["commit"]]
