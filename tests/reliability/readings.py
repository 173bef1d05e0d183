"""All that an old home holds, as the command line and the Python API give it.

`PYTHONPATH=.:tests/support python tests/reliability/readings.py NAME` writes fixtures/NAME-readings.json. The
release that wrote the home runs it, once.
"""

import json
import sys
import tempfile
from pathlib import Path

from faults import Forked
from old_homes import FIXTURES, MADE, PLACE, unpack
from world import copy_pack

COMMANDS = (
    "guard", "config", "status", "coach dashboard", "coach validate", "coach ask", "wiki status", "pool status",
    "pool queue --all", "sync status", "project read card", "project read handoff", "project read architecture",
    "project read runbook", "project read gotchas",
)  # fmt: skip
NOT_STORED = {"version", "path", "receipt"}  # a later version may keep a file elsewhere
THROUGH_THE_API = """
import json, os, sys
sys.path.insert(0, sys.argv[1])
import memory

def entries(path):
    return [entry.fields() for entry, _ in memory.read_journal(path)]

def page(path):
    fields, body = memory.parse_front_matter(memory.read_text(path))
    return {"fields": fields, "body": body}

vault, projects = memory.wiki_folder(), memory.all_projects()
print(json.dumps({
    "projects": {x.key: {"name": x.name, "root": x.root, "is_on": x.is_on} for x in projects},
    "journals": {
        header.get("session", "progress"): {"header": header, "entries": entries(path)}
        for project in projects for path, header in memory.journals(project)
    },
    "ledger": list(memory.read_ledger()),
    "forgotten": sorted(memory.forgotten_ids()),
    "wiki pages": {os.path.relpath(x, vault): page(x) for x in memory.walk_files(vault, ()) if x.endswith(".md")},
}))
"""


def through_the_api(world):
    return json.loads(world.execute([sys.executable, "-I", "-S", "-c", THROUGH_THE_API, world.pack]).stdout)


def by_id(rows):
    return {f"{row.get('scope', 'draft')} {row['id']}": row for row in rows}


def readings(world):
    def read(*words, **options):
        return world.json(*words, clock=MADE + 60, **options)

    found = {line: read(*line.split()) for line in COMMANDS}
    found["pool queue --all"] = by_id(found["pool queue --all"])
    found["config"] = {key: found["config"][key] for key in json.loads((world.store / "config.json").read_text())}
    del found["status"]["caps"], found["status"]["backlog"]  # defaults, and work that test_old_learning.py follows
    found["lessons"] = by_id(read("list", "--state", "all", "--all-projects"))
    found["lessons"].update(by_id(read("list", "--state", "candidate")))
    found["lessons in the repository"] = by_id(
        lesson for lesson in read("list", env={"MEMORY_STORE_REPOSITORY": "true"}) if "/.memory/" in lesson["path"]
    )
    for path in world.repo.glob("docs/ai/decisions/ADR-*.md"):
        found[f"project read {path.stem}"] = read("project", "read", path.stem)
    found["cost"] = read("measure")["cost"]
    text = json.dumps({**found, **through_the_api(world)}).replace(str(world.root), PLACE.decode())
    return json.loads(text, object_hook=lambda fields: {k: v for k, v in fields.items() if k not in NOT_STORED})


def as_lines(value, depth):
    """JSON with a line for each item down to some depth, which keeps the file short and its changes readable."""
    if not depth or not value or not isinstance(value, (dict, list)):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return "[\n" + ",\n".join(as_lines(item, depth - 1) for item in value) + "\n]"
    return "{\n" + ",\n".join(f"{json.dumps(k)}: {as_lines(value[k], depth - 1)}" for k in sorted(value)) + "\n}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        world = Forked(Path(scratch, "world"), copy_pack(Path(scratch, "pack")))
        with world.serving(), (FIXTURES / f"{sys.argv[1]}-readings.json").open("x", encoding="utf-8") as file:
            print(as_lines(readings(unpack(world, sys.argv[1])), 2), file=file)
