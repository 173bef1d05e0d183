"""Has this version write tests/fixtures/home-VERSION, through its command line. A release runs it once.

It works in /home/dev, which must not exist, so that the fixture names no real folder:

    export PYTHONPATH=.:tests/support
    unshare -rm sh -c 'mount -t tmpfs none /home && /usr/bin/python3 tests/reliability/make_home.py'
"""

import json
import tempfile
from pathlib import Path

from faults import Forked
from old_homes import FIXTURES, MADE, PLACE, TRANSCRIPTS
from world import agent, claude_records, copy_pack, edit, shell, user

import memory

LEFT_OUT = ("home/.agent-memory/cache/", "home/.agent-memory/locks/", "home/.agent-memory/pack/")
KEPT = "home/.agent-memory/pack/SHA256SUMS"  # which tells the exact code that wrote the fixture


class Writer(Forked):
    def run(self, *arguments, clock=MADE, **options):
        return super().run(*arguments, clock=clock, **options)

    def talk(self, session, at, *turns):
        path = self.home / TRANSCRIPTS / f"{session}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            for record in claude_records(session, self.repo, turns, f"2026-03-14T{at}:00Z"):
                print(json.dumps(record), file=file)
        return path

    def fire(self, event, session, env=None, **fields):
        call = self.event(event, session, transcript_path=self.home / TRANSCRIPTS / f"{session}.jsonl", **fields)
        self.run(*call["argv"], stdin=call["stdin"], env=env)

    def read_by_model(self, transcript, *proposals):
        self.model({"lessons": proposals})
        self.run("distill", transcript)
        del self.env["MEMORY_DISTILL_COMMAND"]

    def remember(self, text, *options, **details):
        return self.json("remember", text, *options, **details)["id"]

    def lesson_about(self, word):
        (found,) = (lesson["id"] for lesson in self.lessons() if word in lesson["body"])
        return found


def set_up(w):
    w.git("remote", "add", "origin", "https://example.com/dev/shop.git")
    files = {"src/totals.py": "CENTS = 100\n", "README.md": "# Shop\n\nIt sells tea by the gram.\n"}
    w.commit(files, "Keep totals in cents, because floats drift")
    for name, text in {".claude/settings.json": '{"theme": "dark"}\n', ".codex/AGENTS.md": "Be kind.\n"}.items():
        (w.home / name).parent.mkdir()
        (w.home / name).write_text(text)
    hosts = [word for host in ("claude", "codex", "gemini") for word in ("--host", host)]
    w.run("install", *hosts, "--yes", "--no-history", clock=MADE - 3 * 3600)
    for key, value in {"distill.turns": "3", "distill.daily_calls": "30", "pool.private_names": "acme"}.items():
        w.run("config", key, value)
    blog = w.root / "blog"
    blog.mkdir()
    w.remember("Drafts of the blog live in _drafts.", cwd=blog)
    w.run("off", cwd=blog)


def write_lessons(w):
    """Each state in each scope, and each kind."""
    for scope, subject in {"personal": "My editor", "project": "Staging", "team": "The build host"}.items():
        older = w.remember(f"{subject} is called walrus.", "--scope", scope)
        w.remember(f"{subject} is called narwhal.", "--scope", scope, "--supersedes", older)
        w.run("forget", w.remember(f"{subject} restarts on Fridays.", "--scope", scope))
    team = Path(w.json("remember", "Reviews happen on Mondays.", "--scope", "team")["path"])
    team.write_text(team.read_text().replace('"active"', '"superseded"'))  # only an edit gives a team's file this state
    w.run("guard", w.lesson_about("Staging is called narwhal"), "ssh walrus", "--yes")
    short = w.remember("Keep answers short.", "--scope", "personal", "--kind", "preference")
    w.run("pin", short)
    w.run("guard", short, "yes", "--yes")
    triggers = ("--command", "make release", "--file", "src/totals.py", "--error", "error: no tag", "--tag", "ship")
    w.run("feedback", w.remember("Tag first, then make release.", "--kind", "procedure", *triggers), "up")
    w.remember("The sandbox has no network.", "--kind", "tool-quirk", "--host", "codex", "--expires", "2099-01-01")
    w.remember("Soll der Export Umlaute wie „ä“ behalten?", "--kind", "question")
    w.run("import", "-", stdin='{"body": "Invoices are numbered by year.", "ref": 7, "keywords": ["billing"]}')
    w.run("remember", "Receipts print on A5.", env={"MEMORY_STORE_REPOSITORY": "true"})


def finish_sessions(w):
    """Sessions that need no more work, and what the person has done to their lessons since."""
    turns = (
        user("The invoice totals drift whenever the quokka discount applies. Why is that?"),
        shell("pytest", "ModuleNotFoundError: No module named 'shop'", 1),
        shell("PYTHONPATH=src pytest", "3 passed"),
        edit("src/totals.py"),
        agent("The discount was rounded twice.\n## Cause\n> Both callers round."),
        user("From now on use pnpm, not npm."),
        user("Always sign the changelog."),
        user("Never deploy from the gazebo."),
    )
    proposal = {"title": "Round once", "body": "Round totals once, at the end.", "kind": "decision", "scope": "project"}
    w.read_by_model(w.talk("read", "08:00", *turns), {**proposal, "evidence": "The invoice totals drift"})
    w.run("feedback", w.lesson_about("pnpm"), "down")
    w.run("forget", w.lesson_about("changelog"))
    w.run("forget", w.lesson_about("gazebo"), "--hard")
    w.run("distill", "--no-model", w.talk("erased", "08:10", user("Always greet the ocelot first.")))
    w.run("forget", "--session", "erased")
    w.run("distill", "--no-model", w.talk("history", "08:20", user("Why does the heron report time out?")))


def repeat_and_review(w):
    """What recurs over sessions, and the person's answers to it."""
    said = user("Fix it, and update the price list"), user("Ship it, and write meaningful commits")
    turns = (*said, shell("timeout 5 make", "zsh: command not found: timeout", 127))
    for minute in (21, 22):
        w.run("distill", "--no-model", w.talk(f"again-{minute}", f"08:{minute}", *turns))
    candidates = {lesson["body"]: lesson["id"] for lesson in w.json("list", "--state", "candidate")}
    w.run("approve", candidates["Update the price list"], "--yes")
    w.run("edit", w.lesson_about("price list"), "--text", "Update the price list with each change.")
    w.run("share", w.lesson_about("price list"), "--to", "AGENTS.md")


def leave_sessions_half_way(w):
    """One session for each state in which learning can stand. Each part of one names an animal of its own."""
    w.read_by_model(w.talk("halfway", "08:30", user("Where is the badger table filled?")))
    w.talk("halfway", "08:35", user("And who empties the marmot table?"))
    w.fire("SessionEnd", "halfway")
    w.run("distill", "--no-model", w.talk("resumed", "08:40", user("What does the ibex flag do?")))
    w.talk("resumed", "08:45", user("Can the lemur flag replace it?"))
    w.fire("Stop", "resumed")
    w.talk("declined", "06:00", user("Who wrote the dingo module?"))
    w.fire("Stop", "declined")
    w.run("worker")

    w.run("distill", "--prompt", w.talk("prompted", "08:50", user("The tapir feed comes in Latin-1, it seems.")))
    w.talk("prompted", "08:55", user("How large does the bison feed get?"))
    w.fire("Stop", "prompted")
    w.run("worker")

    # No worker runs from here on, so the hooks' notes stay.
    w.run("distill", "--no-model", w.talk("cut", "09:00", user("Is the gecko cache shared?")))
    w.read_by_model(w.talk("live", "09:10", user("Why is the otter job slow?")))
    live = w.talk("live", "09:15", user("Try the puffin build now."), shell("make puffin", "error: no rule", 2))
    *before, result = live.read_text().splitlines(keepends=True)
    live.write_text("".join(before))  # the hook meets a call that has no result yet
    w.fire("Stop", "live")
    w.talk("cut", "09:05", user("Is the vole cache shared too?"))
    w.fire("SessionEnd", "cut", env={"MEMORY_DISTILL_ENABLED": "false"})  # as if killed before it queued the session
    live.write_text("".join([*before, result]))
    w.talk("live", "09:20", user("Does the wombat build work?"))
    w.talk("unread", "09:30", user("Always run the yak linter."))
    w.fire("UserPromptSubmit", "unread", prompt="Why do we round totals once?")
    w.fire("PreToolUse", "unread", tool_name="Bash", tool_input={"command": "ssh walrus"})


def use_project_skills(w):
    w.run("record", "--done", "Rounded once", "--next", "Release it", "--check", "true")
    w.run("record", "--done", "Tagged it", "--next", "Upload it", "--blocked", "The registry is down")
    w.run("project", "init")
    cause = ("--text", "Excel reads the part number as a number.", "--actor", "claude/stand-in")
    w.run("project", "gotcha", "The export drops leading zeros", *cause)
    reasons = ("--context", "Totals drifted.", "--consequences", "Old rows need converting.", "--actor", "human")
    w.run("project", "decide", "Store floats", "--decision", "Totals are floats.", *reasons)
    w.run("project", "decide", "Store cents", "--decision", "Totals are whole cents.", *reasons, "--supersedes", "1")
    w.run("coach", "init-bank")
    question = {"question": "What is sold?", "expected_answer_summary": "Tea.", "category": "architecture"}
    w.run("coach", "retire", *w.json("coach", "add", stdin=json.dumps(question))["added"])
    w.run("coach", "quiz")
    w.run("coach", "answer", "The export is broken.")
    w.run("coach", "grade", "2", "--misconception", "It blames the export.", "--task", "Open the file as text.")
    w.run("coach", "answer", "I do not remember.")


def use_wiki(w):
    w.run("wiki", "init")
    (notes := w.store / "wiki/_raw/brewing.md").parent.mkdir(exist_ok=True)
    notes.write_text("# Brewing\n\nGreen tea steeps for two minutes at eighty degrees.\n")
    w.run("wiki", "ingest", "--no-model")
    w.run("wiki", "update", "--no-model")
    w.run("wiki", "query", "How long does green tea steep?", "--file-back", "--no-model")
    with (w.store / "wiki/projects/shop/concepts/decisions-in-shop.md").open("a") as page:
        page.write("\nMy own note: the auditor asked for this.\n")
    w.run("wiki", "compile", "--no-model")


def use_remotes(w):
    for name in ("remote.git", "private.git"):
        w.git("init", "-q", "--bare", "-b", "main", w.root / name)
    w.commit({"README.md": "A pool\n"}, cwd=(seed := w.new_repo("tmp/seed")))
    w.git("push", "-q", w.root / "remote.git", "main", cwd=seed)
    w.run("pool", "join", w.root / "remote.git")
    key = w.store / "state/pool/contributor.key"
    key.write_bytes((FIXTURES / "format-1/home/dot-agent-memory/state/pool/contributor.key").read_bytes())
    key.chmod(0o600)

    def draft(about, title, body):
        drafts = w.json("pool", "queue", "--add", w.lesson_about(about), "--title", title, "--body", body)
        return next(found["id"] for found in drafts if found["title"] == title)

    for text in (
        ("Keep answers short", "Say less", "A short answer is read to its end."),
        ("Round totals", "Bisect regressions", "Mark one good and one bad commit, then let git halve the range."),
    ):
        w.run("pool", "approve", draft(*text), "--yes")
    w.run("pool", "publish", "--direct")
    w.run("pool", "sync")
    w.run("forget", w.lesson_about("read to its end"))
    w.run("pool", "approve", draft("Tag first", "Tag before release", "A release needs its tag first."), "--yes")
    w.run("pool", "reject", draft("no network", "Sandboxes are offline", "Fetch dependencies beforehand."))
    draft("numbered by year", "Number invoices by year", "Restart the count each January.")
    w.run("sync", "join", w.root / "private.git", "--journal", "--yes")


def save(w, fixture):
    def put(name, data):
        path = fixture.joinpath(*(f"dot-{part[1:]}" if part[0] == "." else part for part in name.split("/")))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    fixture.mkdir()
    for path in (path for folder in (w.home, w.repo) for path in folder.rglob("*")):
        name = path.relative_to(w.root).as_posix()
        if (name.startswith(LEFT_OUT) and name != KEPT) or any(part.endswith(".git") for part in path.parts):
            continue
        if path.is_symlink():
            put(f"{name}.link", bytes(path.readlink()) + b"\n")
        elif path.is_file():
            put(name, path.read_bytes())
    for name, folder in {"shop.git": w.repo, **{path.name: path for path in w.root.glob("*.git")}}.items():
        put(f"{name}.export", w.execute(["git", "fast-export", "--all"], cwd=folder).stdout.encode())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(PLACE.decode()).mkdir()
        world = Writer(Path(PLACE.decode()), copy_pack(Path(scratch, "pack")))
        world.env.update({f"GIT_{who}_DATE": f"{MADE - 4 * 3600} +0000" for who in ("AUTHOR", "COMMITTER")})
        with world.serving():
            for step in (set_up, write_lessons, finish_sessions, repeat_and_review, leave_sessions_half_way):
                step(world)
            for step in (use_project_skills, use_wiki, use_remotes):
                step(world)
        save(world, FIXTURES / f"home-{memory.__version__}")
