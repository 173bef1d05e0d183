"""What the wiki's tests share: a small memory, a model that echoes its sources, and ways to look at a vault."""

import json

from world import agent, shell, user

ERP = (
    "Part numbers with leading zeros must be written in the text form, because the ERP import strips them from "
    "quoted fields and the warehouse then cannot find the part. Every other field takes minimal quoting."
)
ERP_PAGE = "projects/shop/concepts/erp-exports-keep-leading-zeros"
RETRIES = "projects/shop/concepts/retries"
LESSONS = [
    {"title": "ERP exports keep leading zeros", "body": ERP, "kind": "decision"},
    {"title": "Seven attempts", "body": "Retry 7 times; an eighth trips the limiter.", "tags": ["retries"]},
    {"title": "No retry on 401", "body": "A repeated 401 locks the account.", "tags": ["retries"], "kind": "pitfall"},
    {"title": "Cut a release", "body": "Do this:\n\n1. Tag it.\n2. Run:\n\n```sh\nmake dist\n```", "kind": "procedure"},
    {"title": "Be brief", "body": "Keep answers short.", "kind": "preference", "scope": "personal"},
]

# Answers any of the three prompts from the data in it. `PARAPHRASE` marks every sentence, and reversing a word makes
# text that no search for the original's phrases would find.
ECHO = """
import json, re, sys
prompt = sys.stdin.read()
print(json.dumps(prompt), file=open(LOG, "a"))
data = json.loads(re.search(r"(?s)<data-\\w+>\\n(.*)\\n</data-", prompt)[1])
def claims(sources):
    return [
        {"text": "PARAPHRASE " + " ".join(word + " " + word[::-1] for word in re.findall("[a-z]{6,}", text)[:25]),
         "sources": [name], "quote": text[:30], "provenance": "extracted"}
        for name, text in sources.items()
    ]
if isinstance(data, dict):
    print(json.dumps({"claims": claims(data["pages"]), "gaps": ["Nothing on Mars."]}))
elif "pair" in data[0]:
    print(json.dumps({"contradictions": []}))
else:
    pages = [{"id": page["id"], "claims": claims(page["sources"])} for page in data]
    print(json.dumps({"pages": [{**page, "summary": page["claims"][0]["text"][:190]} for page in pages]}))
"""


def echo_model(world):
    log = world.root / "prompts.jsonl"
    world.env["MEMORY_DISTILL_COMMAND"] = str(world.program("echo-model", f"LOG = {str(log)!r}{ECHO}"))
    return lambda: [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def teach(world, *lessons, cwd=None):
    """Import lessons, and return every active lesson's id by its title."""
    file = world.root / "lessons.jsonl"
    rows = ({"actor": "human", "created": "2026-03-01T09:00:00Z", **lesson} for lesson in lessons)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    world.run("import", file, cwd=cwd)
    return {lesson["title"]: lesson["id"] for lesson in world.json("list", cwd=cwd)}


def talk(world, session="5e551011-0000-4000-8000-000000000000"):
    world.learn(
        user("The invoice totals drift by a cent whenever the quokka discount applies. Why is that?"),
        shell("make check", "error: totals differ", 2),
        agent("Good question. The quokka discount is rounded twice, so I round once at the end."),
        user("From now on always use pnpm, never npm."),
        agent("Noted."),
        session=session,
        start="2026-03-02T10:00:00Z",
    )
    return session


def snapshot(folder):
    """Each file's bytes and identity, so that rewriting the same bytes shows too."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def traces(folder, word):
    """The files that hold a word, in their name or their bytes."""
    return [name for name, (data, _) in snapshot(folder).items() if word.encode() in (name.encode() + data).lower()]


def write_pages(vault, files):
    for name, text in files.items():
        (vault / name).parent.mkdir(parents=True, exist_ok=True)
        (vault / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def page(title, body, **fields):
    front = {"title": title, "summary": f"About {title}.", "category": "concepts", "tags": "[t]", "sources": "[me]"}
    front.update({"created": "2026-01-01", "updated": "2026-01-02", **fields})
    return "".join(
        ["---\n", *(f"{k}: {v}\n" for k, v in front.items() if v is not None), f"---\n# {title}\n\n{body}\n"]
    )


def findings(world, *options, status=0):
    return world.json("wiki", "lint", *options, status=status)["findings"]


def problems(world):
    return [one for one in findings(world, "--no-model") if one["severity"] != "suggestion"]
