"""The vectors, and a repository laid out as the Prometheus tools leave it, with stand-ins for their programs."""

import json
from pathlib import Path

VECTORS = json.loads(Path(__file__).with_name("progress-vectors.json").read_text(encoding="utf-8"))
TASK = json.loads(VECTORS["valid"][0]["input"])


def event(**changes):
    return json.dumps({**TASK, **changes})


def named(vectors):
    return {"argvalues": vectors, "ids": [vector["name"] for vector in vectors]}


def record(world, *arguments, **options):
    out = world.run("record", *arguments, **options).stdout
    assert out.count("\n") <= 1
    return json.loads(out) if out else None


class Layout:
    """Where one project's log and receipts are: under .prometheus/ if `shared`, else with its private data."""

    def __init__(self, world, shared=True):
        self.world, self.shared, self.calls = world, shared, world.root / "pk-calls.jsonl"
        if shared:
            (world.repo / ".kbd-orchestrator").mkdir()
            self.folder.mkdir()
            (self.folder / "project.json").write_text("{}")

    @property
    def folder(self):
        return self.world.repo / ".prometheus" if self.shared else next(self.world.store.glob("projects/*/progress"))

    @property
    def log(self):
        return self.folder / "session-log.md"

    def records(self):
        return self.log.read_text(encoding="utf-8").count("\n## Progress boundary — ")

    def paths(self):
        return sorted(self.folder.glob("progress-memory-receipts/*.json"))

    def receipts(self):
        return [json.loads(path.read_text()) for path in self.paths()]

    def snapshot(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def pk(self, then="print('ingested')"):
        note = (
            f"print(json.dumps([sys.argv[1:], sys.stdin.buffer.read().decode()]), file=open({str(self.calls)!r}, 'a'))"
        )
        self.world.program("pk", f"import json, sys, time\n{note}\n{then}")

    def delivered(self):
        return [json.loads(line) for line in self.calls.read_text().splitlines()] if self.calls.exists() else []

    def prometheus(self, **changes):
        change = {"status": "in_progress", "implementationStatus": "complete", "tasks": {"1.1": {"status": "complete"}}}
        state = {
            "projectId": "demo-project",
            "runId": "run-1",
            "activePath": VECTORS["hookIds"]["activePath"],
            "exactNextWork": "Start 1.2",
            "phases": {"foundation": {"status": "complete", "changes": {"add-login": change}}},
            **changes,
        }
        expected = ["kbd", "--path", str(self.world.repo), "status", "--json"]
        self.world.program(
            "prometheus", f"import sys\nassert sys.argv[1:] == {expected!r}\nprint({json.dumps(state)!r})"
        )
