"""Simulated histories, for the tests, the benchmark and the picture in the docs. Nothing here is a real session."""

import json
import os
import random
import time
from collections import defaultdict
from functools import cache
from unittest import mock

from memory_measure.holdout import compare
from memory_measure.mistakes import Mistake, mark_repeats
from memory_measure.sessions import Session

import memory

DAY = 86_400
PITFALLS = [  # a command, its error, and what works
    ("make test", "ModuleNotFoundError: No module named 'shop'", "PYTHONPATH=src make test"),
    ("npm ci", "npm error ERESOLVE unable to resolve dependency tree", "npm ci --legacy-peer-deps"),
    ("alembic upgrade head", "KeyError: DATABASE_URL is not set", "dotenv run alembic upgrade head"),
    ("docker compose up", "Error: bind failed, address already in use", "PORT=8081 docker compose up"),
    ("cargo build", "error: linker `cc` not found in the sandbox", "nix develop -c cargo build"),
    ("terraform plan", "Error: Backend initialization required", "make plan"),
    ("pytest e2e", "Error: browser executable does not exist", "make e2e"),
]
RULES = [
    "Use pnpm here, never npm.",
    "Never push directly to main.",
    "Always write commit messages in the imperative.",
    "Never edit generated files by hand.",
]
SUBJECTS = "invoice refund coupon session webhook ledger cart export tenant receipt catalog shipment".split()
PARTS = "parser cache queue schema worker client router index".split()


@cache
def drawn_ids(held_share):
    """Session ids with the group that the core's own hash gives each. Hashing anew in every trial would be slow."""
    draw = random.Random(0)
    with mock.patch.dict(os.environ, MEMORY_MEASURE_HOLDOUT=str(held_share)):
        return [(name, memory.held_out(name)) for name in (f"{draw.getrandbits(64):x}" for _ in range(4000))]


def trial(seed, sessions, held_share, chance, effect):
    """The hold-out's verdict on a history in which recall multiplies the chance of meeting a known error by `effect`.

    Sessions differ in risk, and the chance drifts over time, as in real work.
    """
    draw, history = random.Random(seed), []
    for number, (name, held_out) in enumerate(draw.sample(drawn_ids(held_share), sessions)):
        at = f"{number:06}"  # only the order counts
        session = Session(name, "p", "claude", at, at, holdout=held_share, held_out=held_out)
        risk = chance * draw.uniform(0.5, 1.5) * (0.7 + 0.6 * number / sessions) * (1 if session.held_out else effect)
        error = f"known {draw.randrange(3)}" if draw.random() < risk else f"new {name}"
        session.mistakes = [Mistake("error", error, error, at, name, "p")]
        history.append(session)
    mark_repeats(mistake for session in history for mistake in session.mistakes)
    return compare(history, held_share)


class Home:
    """Writes journals, lessons and a ledger straight into MEMORY_HOME, far quicker than living through them."""

    def __init__(self):
        self.ledger = defaultdict(list)

    def project(self, name):
        return memory.register(memory.Project(f"{name}-0000", name, f"/nowhere/{name}", (f"path:/nowhere/{name}",)))

    def note(self, event, at, **details):
        self.ledger[memory.now(at)[:10]].append(json.dumps({"event": event, "at": memory.now(at), **details}) + "\n")

    def journal(self, project, host, session, start, steps, agent=""):
        """`steps` are (role, text) or (role, text, error), 20 seconds apart."""
        entries = [
            memory.Entry(role, text, memory.now(start + 20 * n), f"a{n:x}", len(error), "".join(error))
            for n, (role, text, *error) in enumerate(steps)
        ]
        header = {"session": session, **({"agent": agent} if agent else {}), "host": host, "started": entries[0].at}
        text = memory.render_front_matter(header, "".join(map(memory.render_entry, entries)))
        path = project.folder("journal", f"{entries[0].at[:10]}-{host}-{session}{agent}.md")
        memory.write_file(path, text, durable=False)

    def lesson(self, project, at, body, quote=None, by="person", session="", **fields):
        evidence = [{"quote": quote or body, "by": by, "at": memory.now(at), "session": session}]
        lesson = memory.lesson_from({"body": body, "created": memory.now(at), "evidence": evidence, **fields})
        return memory.write_lesson(lesson, project.folder("lessons"), durable=False)

    def inject(self, place, at, moment, lessons, size=400):
        items = [{"id": lesson.id, "type": "lesson", "score": 0.0} for lesson in lessons]
        self.note("inject", at, **place, moment=moment, items=items, bytes=size)

    def save(self):
        while self.ledger:
            day, lines = self.ledger.popitem()
            memory.append_file(memory.home("ledger", f"{day}.jsonl"), "".join(lines))


def simulate(sessions, days=84, seed=1):
    """A home with a planted effect: a session that is given a lesson makes that mistake less often."""
    draw, home, known = random.Random(seed), Home(), defaultdict(dict)
    projects = [home.project(name) for name in ("storefront", "billing-api", "infra")]
    for number in range(sessions):
        age = number / sessions
        at = time.time() - 7200 - days * DAY * (1 - age) * 0.99
        project, host = draw.choices(projects, (5, 3, 1))[0], draw.choices(list(memory.HOSTS)[:3], (6, 3, 1))[0]
        place = {"session": f"{draw.getrandbits(64):016x}", "host": host, "project": project.key}
        held, lessons = draw.random() < 0.2, known[project.key]
        home.note("session", at, **place, source="startup", held_out=held, holdout=0.2)
        given = {} if held else {key: lesson for key, lesson in lessons.items() if draw.random() < 0.35 + 0.65 * age}
        if given:
            home.inject(place, at, "start", list(given.values())[:12], 300 + 110 * min(len(given), 12))
        steps = list(_steps(draw, home, project, place["session"], at, age, given, lessons))
        home.journal(project, host, place["session"], at + 5, steps)
        for step in range(len(steps)):
            home.note("hook", at + 20 * step, **place, moment="tool", ms=round(draw.lognormvariate(2.2, 0.5), 1))
        if draw.random() < 0.4:
            call = {"call": place["session"], "purpose": "distill", "host": host, "tokens": draw.randint(3000, 12000)}
            home.note("model_done", at, **call, cost=call["tokens"] * 1.4e-6 if host == "claude" else None, ok=True)
    home.save()


def _steps(draw, home, project, session, at, age, given, lessons):
    subject, part = draw.choice(SUBJECTS), draw.choice(PARTS)
    for turn in range(4):
        yield "person", f"Look at the {subject} {part}: step {turn} gives the wrong total when a line is removed."
        yield "agent", f"I will read the {part} first, and then write a test for the {subject} case. " * 3
        yield "command", f"rg -n {subject} src/{part}"
        yield "command", f"cat src/{part}/{subject}.py"
        yield "edit", f"src/{part}/{subject}.py"
        yield "command", f"ruff check src/{part}"
        yield "agent", f"The {part} now recomputes the total, and the new test passes. " * 4
    for rank, (command, error, fix) in enumerate(PITFALLS):
        if draw.random() < 0.2 / (1 + rank / 2):
            if error not in given or draw.random() < 0.65 - 0.5 * age:
                yield from [("command", command, error)] * (1 + (draw.random() < (0.2 if given else 0.35)))
            yield "command", fix
            if error not in lessons and rank != 5:
                body = f'`{command}` failed with "{error}". `{fix}` worked instead.'
                fields = {"title": f"Run `{fix}`, not `{command}`", "kind": "pitfall", "errors": [error], "fix": [fix]}
                lessons[error] = home.lesson(project, at, body, error, "tool", session, **fields)
    if draw.random() < 0.25:
        name = "".join(draw.choices("ghkmnprstuvw", k=5))
        yield "command", "make check", f"AttributeError: {subject} {part} has no attribute {name}"
        yield from [("command", "make check")] * (draw.random() < 0.6)
    for rule in RULES:
        if draw.random() < (0.008 if rule in given else 0.025):
            yield "person", rule
            lessons[rule] = lessons.get(rule) or home.lesson(project, at, rule, session=session, kind="preference")
    if draw.random() < 0.1:
        yield "person", f"Always validate {subject} input in the {part}."
    fact = f"The {subject} {part} keeps amounts in cents, so round only for display."
    if draw.random() < 0.12 and fact not in lessons:
        lessons[fact] = home.lesson(project, at, fact, by="agent", session=session)
    yield ("agent", "Done.") if draw.random() < 0.93 else ("person", "Leave it for now")
