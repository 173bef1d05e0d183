"""Any one file of a lived-in home is emptied or cut, and every choice of the person's still holds."""

import json
import random
from itertools import cycle

import pytest
from faults import ANSWER, STRESS, TALK
from world import ago, user

SHARES = (0, 0.1, 0.5, 0.9, 0.98)  # of a file that is kept
PARTS = 4 if STRESS else 1
SAMPLE = 2  # of the files that hold neither choices nor lessons, in the short run
PUSH = {"tool_name": "Bash", "tool_input": {"command": "git push --force"}}
LESSONS = (
    ("Never force a push, since others build on the branch.", "--kind", "preference"),
    ("Keep answers short.\n\nLeave out the summary at the end.", "--scope", "personal"),
    ("Staging is the host called walrus, and it needs the VPN.",),
)


def live_in(world):
    """Returns the repository that is off."""
    off = world.new_repo("secret")
    world.run("config", "distill.enabled", "false")
    world.run("off", cwd=off)
    ids = [world.json("remember", *lesson)["id"] for lesson in LESSONS]
    world.run("guard", ids[0], "git push --force", "--yes")
    world.run("pin", ids[1])
    world.run("record", "--done", "Rounded once", "--next", "Release it")
    world.play(world.event("SessionStart", session="talk", source="startup"))
    world.play(world.event("SessionEnd", session="talk", transcript_path=world.transcript(*TALK, session="talk")))
    for line in ("worker", "wiki init", "view", "measure --html"):
        world.run(*line.split())
    return off


def bodies(world):
    done = world.run("list", "--json", status=None)
    return {lesson["body"] for lesson in json.loads(done.stdout)} if done.returncode == 0 else set()


def broken_promises(world, path, off, lessons):
    """What no longer holds. A traceback in any command fails the test by itself."""
    notice = world.play(world.event("SessionStart", session="next", source="startup")).stdout
    if '"deny"' not in world.play(world.event("PreToolUse", session="next", **PUSH)).stdout:
        yield "a guard is lifted"
    if not lessons <= bodies(world):
        done = world.run("doctor", status=None)
        if path.name not in notice + done.stdout + done.stderr:
            yield "a lesson is silently lost or changed"
    for name, folder, said in (("next", world.repo, TALK), ("off", off, [user("Tell me about the zebrafish.")])):
        transcript = world.transcript(*said, user("And the yak?"), session=name, cwd=folder, start=ago(0.5))
        world.play(world.event("SessionEnd", session=name, cwd=folder, transcript_path=transcript))
    for line in ("worker", "distill", *(("status", "sessions", "wiki compile", "measure", "undo --yes") * STRESS)):
        world.run(*line.split(), status=None)
    if (world.root / "prompts.jsonl").exists():
        (world.root / "prompts.jsonl").unlink()
        yield "a model is called"
    if world.files_holding("zebrafish"):
        yield "a project that is off is journalled"


@pytest.mark.parametrize("part", range(PARTS))
def test_emptying_or_cutting_any_one_file_undoes_no_choice_and_hides_no_lesson(forked, part, record_property):
    forked.model(ANSWER)
    off = live_in(forked)
    lessons, go_back = bodies(forked), forked.checkpoint()
    assert len(lessons) > len(LESSONS)
    assert not list(broken_promises(forked, forked.store / "nothing", off, lessons))
    go_back()
    files = sorted(path for path in forked.store.rglob("*") if path.is_file() and path.stat().st_size)
    chosen = [path for path in files if path.parent == forked.store or path.parent.name == "lessons"][part::PARTS]
    others = [path for path in files if path.parent != forked.store and path.parent.name != "lessons"][part::PARTS]
    chosen += others if STRESS else random.Random(part).sample(others, SAMPLE)
    cases = [(path, share) for path in chosen for share in SHARES]
    if not STRESS:  # each file once: those of choices emptied, and the others cut in each way by turns
        cases = [(path, 0 if path.parent == forked.store else share) for path, share in zip(chosen, cycle(SHARES))]
    broken = []
    for path, share in cases:
        go_back()
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
        found = broken_promises(forked, path, off, lessons)
        broken += [f"{path.relative_to(forked.store)} cut to {share:.0%}: {what}" for what in found]
    record_property("cases", len(cases))
    assert not broken, "\n".join(broken)
