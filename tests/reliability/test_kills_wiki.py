"""Kill each writing verb of `wiki`, run it again, and compare with a clean run."""

import json
import re

import pytest
from faults import STRESS
from kills import Trial

LESSONS = [
    {"title": "Seven attempts", "body": "Retry 7 times; an eighth trips the limiter.", "tags": ["retries"]},
    {"title": "No retry on 401", "body": "A repeated 401 locks the account.", "tags": ["retries"]},
    {"title": "Cut a release", "body": "Tag it, then feed the wombat.", "kind": "procedure"},
]
LATER = {"title": "Cap the backoff", "body": "Sleep 30 seconds at most.", "tags": ["retries"]}
REMARK = "My own remark."
RANDOM_KILLS = 25 if STRESS else 2
SCENES = {}


def scene(prepare):
    SCENES[prepare.__name__] = prepare
    return prepare


def teach(world, *lessons):
    world.run("import", "-", stdin=json.dumps(lessons))


def edited_vault(world):
    """A compiled vault, in two of whose pages a person has written."""
    teach(world, *LESSONS)
    world.run("wiki", "init")
    for name in ("concepts/retries.md", "skills/cut-a-release.md"):
        with (world.store / "wiki/projects/shop" / name).open("a") as page:
            page.write(f"{REMARK} On {name}\n")
    return world.store / "wiki"


def copied_vault(world):
    """One that has been archived and exported as well, which an erasure has to reach."""
    edited_vault(world)
    for line in ("rebuild --yes", "restore", "export --format okf"):
        world.run("wiki", *line.split())


def documents(world):
    paths = [world.home / "guide.md", world.home / "chat.json"]
    paths[0].write_text("# Guide\n\nWe ship on Tuesdays.\n")
    paths[1].write_text(json.dumps([{"role": "user", "content": "The port is 8443."}]))
    return paths


@scene
def init(world):
    teach(world, *LESSONS)
    (world.home / "notes").mkdir()
    (world.home / "notes/index.md").write_text(f"# Notes\n\n{REMARK}\n")
    return world.call("wiki", "init", world.home / "notes")


@scene
def compile_with_prose(world):
    edited_vault(world)
    teach(world, LATER)
    world.model({"pages": [{"id": f"page-{number}", "summary": "Sleep or tag it.", "claims": []} for number in (1, 2)]})
    return world.call("wiki", "compile")


@scene
def update(world):
    world.commit({"README.md": "# Shop\n\nIt sells things.\n"}, "Pin the parser because 2.0 drops comments")
    return world.call("wiki", "update")


@scene
def ingest(world):
    return world.call("wiki", "ingest", *documents(world))


@scene
def ingest_remove(world):
    paths = documents(world)
    world.run("wiki", "ingest", *paths)
    copied_vault(world)
    return world.call("wiki", "ingest", "--remove", *paths)


@scene
def file_back(world):
    edited_vault(world)
    return world.call("wiki", "query", "When does the limiter trip?", "--file-back")


@scene
def lint_fix(world):
    vault = edited_vault(world)
    (vault / "_meta").mkdir()
    (vault / "_meta/taxonomy.md").write_text("- `release`\n  - Aliases: shipping\n")
    (vault / "mine.md").write_text("---\ntags: [shipping]\n---\n# Mine\n\nWe cut a release, see All projects.\n")
    (vault / "index.md").write_text("- [[gone]] — Gone.\n" + (vault / "index.md").read_text())
    return world.call("wiki", "lint", "--fix")


@scene
def rebuild(world):
    edited_vault(world)
    return world.call("wiki", "rebuild", "--yes")


@scene
def restore(world):
    edited_vault(world)
    teach(world, LATER, {"title": "Deploy", "body": "Push the tag.", "kind": "procedure"})
    world.run("wiki", "rebuild", "--yes")
    return world.call("wiki", "restore")


@scene
def link(world):
    world.run("wiki", "init")
    (world.repo / "AGENTS.md").write_text("# Rules\n")
    return world.call("wiki", "link", "--yes")


@scene
def link_remove(world):
    world.play(link(world))
    return world.call("wiki", "link", "--remove")


@scene
def export(world):
    edited_vault(world)
    world.run("wiki", "export", "--to", world.home / "out", "--format", "okf")
    world.run("forget", world.json("search", "wombat", "--in", "lessons")[0]["id"])
    return world.call("wiki", "export", "--to", world.home / "out")


@scene
def maintain(world):
    edited_vault(world)
    teach(world, LATER)
    return world.call("wiki", "maintain")


@scene
def maintain_after_erasure(world):
    copied_vault(world)
    state = world.store / "state/wiki"
    state.rename(world.root / "aside")  # without it, `forget` leaves the wiki to the worker
    world.run("forget", "--hard", world.json("search", "wombat", "--in", "lessons")[0]["id"])
    (world.root / "aside").rename(state)
    return world.call("wiki", "maintain")


class WikiTrial(Trial):
    """Also compares stored sources and the project's link, and looks at the vault between the kill and the rerun."""

    before = after = None

    def __init__(self, world, prepare):
        self.link, self.exclude = world.repo / "wiki", world.repo / ".git/info/exclude"
        self.checkpoint_files, world.checkpoint = world.checkpoint, self.checkpoint
        super().__init__(world, prepare)

    def checkpoint(self):
        ignored, put_back = self.exclude.read_bytes(), self.checkpoint_files()

        def go_back():
            self.link.unlink(missing_ok=True)
            put_back()
            self.exclude.write_bytes(ignored)

        return go_back

    def stored(self):
        files = super().stored()
        for name in files:
            if "/okf/" in name:  # a note without dates is exported with its file's time
                files[name] = re.sub(rb'generated: {"by": "process:.*|stale_after: .*', b"", files[name])
        files.update((path.name, path.read_bytes()) for path in self.world.store.glob("state/wiki/sources/*.json"))
        files["link"] = (self.link.is_symlink(), self.exclude.read_bytes())
        # Each run of `rebuild` or `restore` that gets that far makes an archive, so a rerun may add one.
        last = max(filter(None, map(archive_of, self.after or files)), default="")
        return {name: data for name, data in files.items() if archive_of(name) <= last}

    def run_through(self):
        if self.after:
            self.assert_nothing_is_lost_or_torn()
        return super().run_through()

    def assert_nothing_is_lost_or_torn(self):
        now = self.stored()
        assert remarks(self.before) <= remarks(now)
        for name, data in now.items():
            if name.endswith(".md") and name in self.after and data not in (self.before.get(name), self.after[name]):
                assert data.endswith(b"\n") and data.count(REMARK.encode()) <= 1, name
                assert (b"<!-- memory-wiki" in data) == (b"<!-- memory-wiki" in self.after[name]), name


def archive_of(name):
    return "".join(re.findall(r"/_archives/(\d[^/]*)/", name))


def remarks(files):
    pages = (data.decode() for name, data in files.items() if name.endswith(".md") and "/okf/" not in name)
    return {line for text in pages for line in text.split("\n") if REMARK in line}


@pytest.mark.parametrize("name", SCENES if STRESS else ["ingest_remove", "file_back", "rebuild"])
def test_a_verb_killed_at_a_write_step_and_run_again_stores_what_a_clean_run_does(forked, name, record_property):
    record_property("kills", WikiTrial(forked, SCENES[name]).kill_at_steps(sample=1))


@pytest.mark.parametrize("name", SCENES if STRESS else ["ingest"])
def test_a_verb_killed_at_a_random_moment_and_run_again_stores_what_a_clean_run_does(forked, name, record_property):
    record_property("kills", WikiTrial(forked, SCENES[name]).kill_at_random(RANDOM_KILLS))
