"""Forgetting archives; forgetting hard leaves the text in no file of ours, and harms nothing else."""

import json
import shlex

import pytest
from lifecycle_steps import bodies, distill, proposal, recalled, session, tell
from world import agent, ago, shell, user

RULE = 'Never mention the "Zürich" merger with Quillfeather in commits.'
TRACE = "Quillfeather"


def journal_text(world):
    return "".join(path.read_text(encoding="utf-8") for path in world.store.glob("projects/*/journal/*.md"))


def test_a_forgotten_lesson_stays_forgotten_until_it_is_restored_or_said_again(world):
    lesson = tell(world, "Never push to main.", days=5)
    world.run("forget", lesson["id"])
    distill(world, session(world, "Don't push to main.", days=9))
    assert "main" not in recalled(world)
    world.run("restore", lesson["id"])
    assert lesson["body"] in recalled(world)
    world.run("forget", lesson["id"])
    distill(world, session(world, "don't push to main", days=-0.01))
    assert lesson["body"] in recalled(world)


@pytest.mark.parametrize("how", ["--hard", "--session"])
def test_erased_text_is_in_no_file_and_is_not_learned_again(world, how):
    kept = tell(world, "Always run the linter before committing.", days=2)
    turns = [user(f"ok. {RULE}"), agent(f"Noted: {RULE.upper()}".replace(" WITH ", "\nWITH "))]
    transcript = world.transcript(*turns, session="private")
    (lesson,) = distill(world, transcript)["lessons"]
    world.run("guard", lesson["id"], "git push", "--yes")
    assert TRACE in world.injected("SessionStart") and TRACE in world.run("search", TRACE).stdout
    world.settle()
    for name, text in {"wiki/lessons/page.md": f"> {RULE}", "state/x/queue.json": json.dumps([f"a\n{RULE}"])}.items():
        (world.store / name).parent.mkdir(parents=True, exist_ok=True)
        (world.store / name).write_text(text, encoding="utf-8")

    said = world.run("forget", *([lesson["id"], how] if how == "--hard" else [how, "private"]), "--yes").stdout

    assert "git history" in said and "hosts' own transcripts" in said
    assert world.files_holding(TRACE) == world.files_holding(TRACE, world.tmp) == []
    assert [path for path in world.store.rglob("*") if "merger" in path.name] == []
    assert all(json.loads(path.read_text(encoding="utf-8")) is not None for path in world.store.rglob("*.json"))
    copy = transcript.with_name("copy.jsonl")
    copy.write_text(transcript.read_text(encoding="utf-8"), encoding="utf-8")
    world.model({"lessons": [proposal(f"Keep {TRACE} out of commits.", RULE)]})
    world.run("distill", transcript, copy)
    assert world.files_holding(TRACE) == []
    assert (world.json("list", "--state", "all"), world.json("guard")) == ([kept], [])


def test_erasing_short_words_leaves_other_words_and_other_lessons_whole(world):
    lesson = tell(world, "Use npm", days=3)
    other = world.json("remember", "The kiosk image cannot use npm at all.")
    distill(world, session(world, "it broke because npm is slow, so reuse npmrc"))
    report = world.json("forget", lesson["id"], "--hard", status=1)
    assert report["still_in"] == [other["id"]]
    assert bodies(world) == [other["body"]]
    assert "it broke because npm is slow, so reuse npmrc" in journal_text(world)


@pytest.mark.parametrize("word", ["transcript", "person", "projects"])
def test_erasing_a_word_that_our_own_files_use_breaks_none_of_them(world, word):
    transcript = session(world, "the checkout page is slow")
    distill(world, transcript)
    receipts, journal = {path: path.read_bytes() for path in world.store.glob("receipts/*.json")}, journal_text(world)
    world.run("forget", world.json("remember", word)["id"], "--hard")
    assert (receipts, journal) == ({path: path.read_bytes() for path in receipts}, journal_text(world))


def test_a_session_goes_on_after_an_erasure_and_a_model_misses_none_of_it(world):
    world.model({"lessons": []})
    world.run("distill", session(world, RULE, session="long"))
    transcript = session(world, "the invoice total is off by one cent", days=0.5, session="long")
    distill(world, transcript)
    world.run("forget", world.json("list")[0]["id"], "--hard")
    session(world, "and the receipt shows the wrong currency", days=0.2, session="long")
    prompts = world.model({"lessons": []})
    world.run("distill", transcript)
    assert "off by one cent" in prompts()[-1] and "wrong currency" in prompts()[-1]


def test_erasing_a_session_spares_a_lesson_that_another_session_also_gave(world):
    rule = "Always run the whole linter suite before committing anything."
    world.learn(user(rule), user(f"the {TRACE} contract is late"), session="private", start=ago(5))
    distill(world, session(world, rule, session="public"))
    assert world.json("forget", "--session", "priv")["erased"] == []
    (lesson,) = world.json("list")
    assert (lesson["body"], [evidence["session"] for evidence in lesson["evidence"]]) == (rule, ["public"])
    assert rule in journal_text(world)
    assert world.files_holding(TRACE) == []


def test_another_lesson_loses_the_erased_words_from_its_quote(world):
    message = f"Staging resets every noon. {RULE}"
    world.model({"lessons": [proposal("Test data vanishes at 12:00.", message, kind="fact")]})
    lessons = world.json("distill", session(world, message))["lessons"]
    world.run("forget", lessons[0]["id"], "--hard")
    assert bodies(world) == ["Test data vanishes at 12:00."]
    assert world.files_holding(TRACE) == []


def test_an_unknown_or_ambiguous_session_is_refused_and_nothing_is_lost(world):
    distill(world, session(world, "Use pnpm.", 2, session="ab1"), session(world, "Use tabs.", session="ab2"))
    assert "more than one session" in world.run("forget", "--session", "ab", status=2).stderr
    assert "no session" in world.run("forget", "--session", "zz", status=2).stderr
    assert bodies(world) == ["Use pnpm.", "Use tabs."]


def test_erasing_leaves_a_one_word_title_where_it_stands_elsewhere(world):
    world.learn(user("Is the database slow?"))
    world.run("forget", world.json("remember", "Staging lives on alpha-7", "--title", "Database")["id"], "--hard")
    assert "database" in journal_text(world) and not world.files_holding("alpha-7")


def test_an_erased_session_leaves_the_backlog(world):
    world.run("install", "--host", "claude")
    path = world.transcript(user("Never deploy on Fridays."))
    world.hook("SessionEnd", session=path.stem, transcript_path=path)
    world.settle()
    assert world.json("status")["backlog"] == 1
    world.run("forget", "--session", path.stem)
    assert world.json("status")["backlog"] == 0


def test_erasure_reaches_copies_that_a_shell_has_quoted_and_a_walls_fix(world):
    note = 'Zebrafish\'s "launch" costs $5 on Friday!'
    escaped = note.replace('"', '\\"').replace("$", "\\$")
    copies = [shlex.quote(note), shlex.quote(shlex.quote(note)), f'"{escaped}"', note.replace("'", "'\\''")]
    world.learn(*(shell(f"memory remember {copy}") for copy in copies))
    failed = shell("make deploy", "error: cannot reach the staging host: no route", status=2)
    (wall,) = world.learn(failed, shell("make deploy GATEWAY=okapigate"))["lessons"]
    world.run("forget", world.json("remember", note)["id"], wall["id"], "--hard")
    assert world.files_holding("on Friday") == world.files_holding("okapigate") == []


def test_erasure_reports_no_success_while_any_file_of_ours_holds_the_words(world):
    known = world.json("remember", "The takeover is called Bluefinch.")["id"]
    (stray := world.store / "cache/copy.bin").write_bytes(b"\x01The takeover is called Bluefinch.\x02")
    said = world.run("forget", known, "--hard", status=1).stdout
    assert str(stray) in said and "every file of ours" not in said


def test_a_team_lesson_cannot_take_ones_own_along_by_claiming_its_id(world):
    own = world.json("remember", "Never push to main.", "--scope", "personal")["id"]
    world.run("guard", own, "git push", "--yes")
    world.commit({".memory/lessons/a.md": f'---\nformer_ids: ["{own}"]\nparents: ["{own}"]\n---\nBranches are short.'})
    world.run("forget", world.json("list", "--scope", "team")[0]["id"], "--hard", "--yes")
    assert [lesson["id"] for lesson in world.json("list")] == [guard["id"] for guard in world.json("guard")] == [own]
    assert not (world.store / "forgotten" / own[7:]).exists()


@pytest.mark.parametrize(
    ("saved", "repeated", "trace"),
    [
        ("Don’t ever email Frobnitz.", "Noted: don't ever email Frobnitz.", "Frobnitz"),
        ("Always run `blorp --vip` first.", "I will **always** run blorp --vip **first**.", "blorp"),
        ("Keep this quiet. Snarfle is leaving us in March.", "So Snarfle is leaving us in March.", "Snarfle"),
        ("客户张三丰的合同金额是五百万。", "请记住客户张三丰的合同金额是五百万，不要外传", "张三丰"),
    ],
)
def test_erasure_reaches_a_copy_with_other_quotes_or_marks_and_one_sentence_of_it(world, saved, repeated, trace):
    world.learn(user("Hello there."), agent(repeated))
    assert world.files_holding(trace)
    world.run("forget", world.json("remember", saved)["id"], "--hard")
    assert world.files_holding(trace) == []
