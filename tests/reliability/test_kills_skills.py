"""Kill each writing verb of the project, coach, measure and import skills, run it again, and compare."""

import json
import re
import shutil

import pytest
from faults import STRESS, TALK
from kills import Trial
from world import ROOT, ago

ACTOR = ("--actor", "codex/model")
REASONS = ("--context", "Load is low.", "--decision", "This one.", "--consequences", "One less service.")
LONG = "".join(f"- Step {number} is done.\n" for number in range(200))
QUESTION = {"id": "port", "question": "Where is the port set?", "expected_answer_summary": "Here.", "category": "trace"}
SCENES = {}


class WholeFiles(Trial):
    """Also holds that, straight after a kill, each file is as it was before or as a clean run leaves it."""

    after = None

    def stored(self):
        files = super().stored()
        for path in [*self.world.store.glob("state/measure/dashboard.*"), *self.world.repo.glob("docs/ai/*/.gitkeep")]:
            files[str(path)] = path.read_bytes()
        for name, content in files.items():
            if name.endswith("/session.json"):  # a sitting's id is random
                content = files[name] = re.sub(rb'"id": "\w+"', b"", content)
            if self.after and "/lessons/" not in name:  # a lesson may be rewritten twice; `assert_sound` reads those
                assert content in (self.before.get(name), self.after.get(name)), name
        return files


def scene(prepare):
    SCENES[prepare.__name__] = prepare
    return prepare


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def project(world, *arguments):
    """The call for a verb that names its actor, in a new pack."""
    world.run("project", "init")
    return world.call("project", *arguments, *ACTOR)


def coach(world, *steps):
    """A bank with two drafted questions and one written one, after some steps."""
    put(world.repo / "docs/ai/runbook.md", "## Release\n\nTag it.\n\n## Recover\n\nRestore last night's dump.\n")
    world.run("coach", "init-bank")
    world.run("coach", "add", stdin=json.dumps(QUESTION))
    for step in steps:
        world.run("coach", *step.split())


def history(world):
    for session in ("one", "two"):
        world.learn(*TALK, session=session, start=ago(1))


@scene
def project_init_with_pointers(world):
    put(world.repo / "CLAUDE.md", "Be kind.\n")
    return world.call("project", "init", "--host", "gemini")


@scene
def project_write_section(world):
    return project(world, "write", "runbook", "--section", "Test", "--text", "Run make.")


@scene
def project_write_overlong_handoff(world):
    return project(world, "write", "handoff", "--text", f"## Done\n{LONG}")


@scene
def project_gotcha_that_overflows(world):
    world.play(project(world, "gotcha", "Zebra hangs", "--text", LONG))
    return project(world, "gotcha", "Yak hangs", "--text", LONG)


@scene
def project_decide(world):
    return project(world, "decide", "Queue in Redis", *REASONS)


@scene
def project_supersede(world):
    world.play(project_decide(world))
    return project(world, "decide", "Queue in Postgres", *REASONS, "--supersedes", "1")


@scene
def project_deprecate(world):
    world.play(project_decide(world))
    return project(world, "deprecate", "1")


@scene
def project_trim(world):
    for name in ("project-card.md", "runbook.md"):
        put(world.repo / "docs/ai" / name, f"## Steps\n{LONG}")
    return world.call("project", "trim")


@scene
def coach_init_bank(world):
    put(world.repo / "docs/ai/runbook.md", "## Release\n\nTag it.\n")
    return world.call("coach", "init-bank")


@scene
def coach_add(world):
    coach(world)
    return world.call("coach", "add", stdin=json.dumps({**QUESTION, "id": "host"}))


def starting(mode):
    def prepare(world):
        coach(world)
        put(world.repo / "docs/ai/gotchas.md", "## Zeros vanish\n\nExcel reads a number.\n")
        attempt = {"question": "port", "at": ago(3), "grade": 1}
        put(world.repo / "docs/ai/learning/attempts.jsonl", json.dumps(attempt))
        return world.call("coach", mode)

    return prepare


for mode in ("quiz", "review", "drill-failure", "trace-code", "exam") if STRESS else ["quiz"]:
    SCENES[f"coach_{mode}"] = starting(mode)


@scene
def coach_answer(world):
    coach(world, "quiz")
    return world.call("coach", "answer", "I tag it.")


@scene
def coach_grade(world):
    """A grade that was stored is refused the second time, so its pages wait for the next command."""
    coach(world, "quiz", "answer First", "grade 4", "answer Second")
    return [world.call("coach", "grade", "2", "--misconception", "Skips it"), world.call("coach", "dashboard")]


@scene
def coach_retire(world):
    coach(world)
    return world.call("coach", "retire", "port")


@scene
def coach_dashboard(world):
    coach(world)
    put(world.repo / "docs/ai/learning/attempts.jsonl", json.dumps({"question": "port", "at": ago(3), "grade": 1}))
    return world.call("coach", "dashboard")


@scene
def coach_sync(world):
    coach(world)
    return world.call("coach", "sync")


@scene
def coach_maintain(world):
    lesson = world.json("remember", "Restart the narwhal before a deploy.", "--kind", "question")["id"]
    coach(world)
    world.run("coach", "add", stdin=json.dumps({**QUESTION, "source": lesson}))
    for step in ("trace-code", "answer Narwhal", "grade 2"):
        world.run("coach", *step.split())
    (world.store / "state/coach").rmdir()  # so that `forget` leaves the bank to the call that is killed
    world.run("forget", lesson, "--hard")
    return world.call("coach", "maintain")


@scene
def measure_page(world):
    history(world)
    return world.call("measure", "--html", "page.html")


@scene
def measure_saved_page(world):
    history(world)
    return world.call("measure", "--html")


@scene
def measure_maintain(world):
    world.run("measure", "--html")
    history(world)
    return world.call("measure", "maintain")


@scene
def import_komi(world):
    shutil.copytree(ROOT / "tests/skills/import/komi-store/komi", world.home / ".claude/komi")
    return world.call("import", "--from", "komi")


@scene
def import_claude_revision(world):
    note = put(world.home / "notes/port.md", "---\ntype: project\n---\nThe API listens on 8080.\n")
    world.run("import", "--from", "claude", note.parent)
    put(note, "---\ntype: project\n---\nThe API listens on 9090.\n")
    return world.call("import", "--from", "claude", note.parent)


@scene
def import_codex(world):
    put(world.home / ".codex/memories/memory_summary.md", "## User preferences\n- Keep answers short.\n")
    group = f"# Task Group: Exports\napplies_to: cwd={world.repo}\n\n## Failures\n- Quote every field.\n"
    put(world.home / ".codex/memories/MEMORY.md", group)
    return world.call("import", "--from", "codex")


@scene
def import_gemini_rival(world):
    world.run("import", "-", stdin='{"body": "Use tabs, not spaces.", "scope": "personal", "created": "2024-01-01"}')
    put(world.home / ".gemini/GEMINI.md", "- Always use spaces, not tabs.\n- The user's editor is Helix.\n")
    return world.call("import", "--from", "gemini")


@scene
def import_compounding(world):
    facts = [{"fact": f"The {domain} seed job is slow.", "domain": domain} for domain in ("shop", "global")]
    dated = [{**fact, "first_seen": "2026-01-02"} for fact in facts]
    put(world.repo / "knowledge/index.json", json.dumps({"facts": dated}))
    return world.call("import", "--from", "compounding")


# Each of these has two writes that belong together, so every step is tried even in the quick run.
PAIRED = ("project_write_overlong_handoff", "project_supersede", "import_claude_revision")
QUICK = (*PAIRED, "coach_grade", "coach_maintain", "measure_maintain")


@pytest.mark.parametrize("name", SCENES if STRESS else QUICK)
def test_a_verb_killed_at_a_write_step_and_run_again_stores_what_a_clean_run_does(forked, name, record_property):
    trial = WholeFiles(forked, SCENES[name])
    record_property("kills", trial.kill_at_steps(sample=trial.clean.steps if name in PAIRED else 2))


@pytest.mark.parametrize("name", SCENES if STRESS else ["project_gotcha_that_overflows"])
def test_a_verb_killed_at_a_random_moment_and_run_again_stores_what_a_clean_run_does(forked, name, record_property):
    record_property("kills", WholeFiles(forked, SCENES[name]).kill_at_random(20 if STRESS else 2))
