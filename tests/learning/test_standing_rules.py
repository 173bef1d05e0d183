"""What code takes for a rule in the person's words, and above all what it does not. All labels are model-labelled."""

import json
from pathlib import Path

import pytest
from world import ago, claude_records, shell, user

import memory


def messages(name, section):
    """The (message, lesson text) pairs of one section of a file."""
    text = (Path(__file__).parent / name).read_text(encoding="utf-8")
    for line in text.partition(f"[{section}]\n")[2].partition("\n[")[0].split("\n"):
        if line and not (line.startswith("# ") and "Always" not in line):
            message, _, lesson = line.partition(" => ")
            yield message.replace("\\n", "\n"), lesson or message[0].upper() + message[1:]


def said(message):
    return [memory.rule_proposal(rule, None).details for rule in memory.standing_rules(message)]


@pytest.mark.parametrize(("name", "recall", "precision"), [("messages.txt", 0.85, 0.97), ("held_out.txt", 0.6, 0.95)])
def test_most_plain_rules_are_found_and_little_else(name, recall, precision):
    """Nobody tunes on held_out.txt, so look at its figures and not at its lines."""
    rules, junk = ([bool(said(message)) for message, _ in messages(name, section)] for section in ("rules", "junk"))
    assert len(rules) >= 80 and len(junk) >= 160
    assert sum(rules) / len(rules) >= recall
    assert sum(rules) / (sum(rules) + sum(junk)) >= precision


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("Never rename public functions.", "Never rename public functions."),
        ("always vendor the protobuf stubs", "Always vendor the protobuf stubs"),
        ("Stop doing drive-by refactors.", "Stop doing drive-by refactors."),
        ("Fix the header, and from now on run prettier first.", "From now on run prettier first."),
        ("@src/api.ts has none. From now on, add tests.", "From now on, add tests."),
        ("remember: deploys need the VPN", "Deploys need the VPN"),
        ("I prefer early returns over nested ifs.", "I prefer early returns over nested ifs."),
        ("That's wrong, we use Luxon and not Moment.", "We use Luxon and not Moment."),
        ("Never run migrations on staging. It's shared.", "Never run migrations on staging. It's shared."),
    ],
)
def test_a_plain_statement_is_kept_in_the_persons_words(message, body):
    assert [details["body"] for details in said(message)] == [body]


def test_in_a_long_specification_only_what_is_said_to_last_is_a_rule():
    message = "The importer reads one row at a time. " * 40 + "Always use UTF-8. From now on, run mypy on every change."
    assert [fields["body"] for fields in said(message)] == ["From now on, run mypy on every change."]


@pytest.mark.parametrize(
    ("message", "kind", "scope", "commands"),
    [
        ("Use pnpm, not npm.", "preference", "project", ["bun", "npm", "yarn"]),
        ("Never use pip.", "preference", "project", ["pip"]),
        ("Use pnpm for the frontend.", "preference", "project", []),
        ("In all my projects, use British spelling.", "preference", "personal", []),
        ("Remember that deploys need the VPN.", "fact", "project", []),
    ],
)
def test_a_rule_gets_its_kind_its_scope_and_the_commands_that_it_rules_out(message, kind, scope, commands):
    (fields,) = said(message)
    assert (fields["kind"], fields["scope"], fields["commands"]) == (kind, scope, commands)


def test_only_the_person_lays_down_rules(world):
    rule = "From now on, always use yarn."
    assert world.learn({"role": "assistant", "text": rule}, shell("cat NOTES", rule, 1))["lessons"] == []


@pytest.mark.parametrize(
    ("retraction", "left"),
    [
        ("Forget that rule about squashing.", ["tabs"]),
        ("You don't need to squash commits anymore.", ["tabs"]),
        ("The tabs rule no longer applies.", ["squash"]),
        ("Forget the header for now.", ["squash", "tabs"]),
        ("Forget that rule about deploys.", ["squash", "tabs"]),
        ("Don't forget my rule about squashing.", ["squash", "tabs"]),
        ("You always forget the rule about tabs.", ["squash", "tabs"]),
        ("Forget that rule.", ["squash", "tabs"]),
    ],
)
def test_a_retraction_ends_the_rule_that_it_names_and_no_other(world, retraction, left):
    world.learn(user("Always squash commits before merging."), user("Always use tabs."), start=ago(3))
    world.learn(user(retraction), start=ago(1))
    assert [word for word in ("squash", "tabs") if word in world.run("recall").stdout] == left


def test_a_retraction_that_names_nothing_ends_the_last_rule_of_its_session(world):
    world.learn(user("Always use tabs."), user("Always squash commits."), user("Actually, forget that rule."))
    assert [lesson["body"] for lesson in world.json("list")] == ["Always use tabs."]


def test_a_remark_about_this_week_hides_a_lasting_rule_only_for_that_week(world):
    world.learn(user("Always use pnpm."), start=ago(30))
    world.learn(user("This week, always use npm."), start=ago(20))
    assert "pnpm" in world.run("recall").stdout and "this week" not in world.run("recall").stdout
    world.learn(user("Always use yarn this week."), start=ago(1))
    assert "yarn" in world.run("recall").stdout and "pnpm" not in world.run("recall").stdout


def test_a_correction_typed_while_rejecting_a_tool_call_is_a_rule(world):
    rejection = (
        "The user doesn't want to proceed with this tool use. The tool use was rejected (eg. if it was a file edit, "
        "the new_string was NOT written to the file). To tell you how to proceed, the user said:\nno, use pnpm not npm"
    )
    path = world.transcript(user("add lodash"))
    call, result = claude_records(path.stem, world.repo, [shell("npm install lodash", status=1)], memory.now())
    result["message"]["content"][0]["content"] = rejection
    path.write_text(path.read_text() + f"{json.dumps(call)}\n{json.dumps(result)}\n")
    (lesson,) = world.json("distill", "--no-model", path)["lessons"]
    assert (lesson["body"], lesson["evidence"][0]["by"]) == ("Use pnpm not npm", "person")


def test_real_transcripts_that_hold_no_rule_give_none(world, data):
    paths = [path for path in (data / "transcripts").glob("*.json*") if path.name != "expected.json"]
    report = world.json("distill", "--no-model", *paths)
    assert report["prompts"] > 20
    assert [lesson["body"] for lesson in report["lessons"] if not lesson["errors"]] == []


def test_design_chats_full_of_always_and_never_give_no_rule(data):
    chats = map(json.loads, (data / "decisions/chats.jsonl").read_text(encoding="utf-8").splitlines())
    typed = [turn["text"] for chat in chats for turn in chat["turns"] if turn["role"] == "user"]
    assert len(typed) > 700
    assert [rule for message in typed for rule in memory.standing_rules(message)] == []


def test_a_retraction_is_read_after_its_rule_though_that_session_went_on_later(world):
    world.transcript(user("Always update the changelog."), session="first", start=ago(3))
    world.transcript(user("Forget the rule about the changelog."), start=ago(2))
    world.transcript(user("Carry on with the footer."), session="first", start=ago(1))
    assert world.json("distill", "--all", "--no-model")["retracted"] == 1
