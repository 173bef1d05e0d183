"""Steps that the tests of a lesson's life share."""

import json

from world import agent, ago, user

NO_MODULE = "ModuleNotFoundError: No module named 'shop'"


def session(world, message, days=1, **details):
    """A transcript in which the person said one thing, some days ago."""
    return world.transcript(user(message), agent("Understood."), start=ago(days), **details)


def distill(world, *transcripts):
    return world.json("distill", "--no-model", *transcripts)


def tell(world, message, days=1, **details):
    """The new lesson that a message gives."""
    (lesson,) = distill(world, session(world, message, days, **details))["lessons"]
    return lesson


def bodies(world, *filters, **options):
    return sorted(lesson["body"] for lesson in world.json("list", *filters, **options))


def recalled(world, *prompt, **options):
    return world.run("recall", *prompt, **options).stdout


def imported(world, *lessons):
    """Lessons with any fields, by their bodies."""
    world.run("import", "-", stdin="".join(json.dumps(lesson) + "\n" for lesson in lessons))
    return {lesson["body"]: lesson for lesson in world.json("list", "--state", "all")}


def proposal(body, evidence, **fields):
    return {"title": body, "body": body, "kind": "preference", "scope": "project", "evidence": evidence, **fields}


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def fill(world, count):
    world.run("import", "-", stdin=lines({"body": f"Widget {number} is blue."} for number in range(count)))
