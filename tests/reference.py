"""The reference pages, made from the help, the settings and `__all__`. `make docs` writes them."""

import inspect
import json
import re
import runpy
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
import memory  # noqa: E402

COMMANDS_OPENING = """\
# Commands

This page is made from the help by `make docs`. `memory` stands for `python3 memory.py`, the `memory` command of the
package, or `~/.agent-memory/bin/memory` after an install.

Results go to stdout, and progress and errors to stderr. Every command that reports takes `--json`. The exit status is 0
for success, 1 for a failed check or operation, and 2 for refused input. An `ID` is any unique start of one. With no
terminal nothing asks a question, and what is the person's to decide is refused without `--yes`.
"""
SETTINGS_OPENING = """\
# Settings

This page is made from the settings' own descriptions by `make docs`.

`memory config KEY VALUE` saves a setting in `config.json` in the home. A variable outranks the file: `distill.command`
is `MEMORY_DISTILL_COMMAND`. `MEMORY_HOME` moves the home from `~/.agent-memory`. A repository has no settings, so a
clone cannot change them. `memory off` and `memory on` switch one project.

| Setting | Default | Meaning |
|---|---|---|
"""
API_OPENING = """\
# Python API

This page is made from the docstrings by `make docs`. It lists `memory.__all__`, which is all that the skills use. What
it shows keeps working in later releases; other names and parameters may change. A class that is shown with its
fields also has `fields()`, which gives them as a dict, and `but(**changes)`, which gives a changed copy. The module
comes with the package, or from a clone on `PYTHONPATH`.

```python
import memory

store = memory.Store(memory.register(memory.find_project()))
store.add(memory.lesson_from({"body": "make needs OSD=sdl.", "commands": ["make"]}))
text, hits = memory.recall(memory.Context(store), "tool", "make all")
print(text)
```
"""
MEMBERS = {  # where a class has others that only the core uses
    "Store": "lessons lesson finding add add_many change settle rivals locked refresh seen_from close",
    "Project": "is_on folder relative branch",
    "Hit": "as_json",
    "Command": "execute",
    "Context": "",
    "Option": "",
}
CONSTANTS = {  # where the value would say nothing, or may change
    "__version__": "The pack's version.",
    "YES": "The `--yes` option, for `confirm`.",
    "COMMANDS": "Each of the core's commands by name, as a `Command`.",
    "SKILLS": "Each skill that has verbs of its own, by its command: its folder, and what it is for.",
    "TOOLS": "The names of programs that developers run.",
    "HOSTS": "Each host by name, with `title`, `folder(*parts)` for its files and `history()` for its transcripts.",
}


def option_row(option):
    details = option.details
    value = (
        "\\|".join(map(str, details["choices"])) if "choices" in details else details.get("metavar", option.key.upper())
    )
    value = f"[{value}]" if details.get("nargs") == "?" else value
    spelling = option.name if details.get("action") == "store_true" else f"{option.name} {value}"
    repeats = "…" * (details.get("action") == "append" or details.get("nargs") == "*")
    return f"| `{spelling if option.name[0] == '-' else value}`{repeats} | {option.help} |\n"


@cache
def all_commands():
    """Every command by its words, the skills' verbs too."""
    found = dict(memory.COMMANDS)
    history = {"history": (memory.HISTORY_SKILL, "")}
    for name, (folder, _) in {**history, **memory.SKILLS, "import": (memory.IMPORT_SKILL, "")}.items():
        scripts = ROOT / "skills" / folder / "scripts"
        sys.path.append(str(scripts))
        script = runpy.run_path(str(scripts / f"{name}.py"))
        if name == "import":
            found["import --from"] = memory.Command("import", script["run"], script["OPTIONS"])
        else:
            found.update({command.name: command for command in script["verbs"].table.values()})
    return found


def commands_page():
    sections, skills = [COMMANDS_OPENING], set()
    for name, command in all_commands().items():
        skill, _, verb = name.partition(" ")
        if skill in memory.SKILLS and skill not in skills:
            skills.add(skill)
            sections.append(f"## {skill}\n\nA skill, to {memory.SKILLS[skill][1]}: see [its page]({skill}.md).\n")
        table = "\n| Argument | Meaning |\n|---|---|\n" + "".join(map(option_row, command.options))
        heading = "###" if verb and skill in skills else "##"
        sections.append(f"{heading} {name}\n\n{inspect.cleandoc(command.help)}\n{table if command.options else ''}")
    return "\n".join(sections)


def public_members(name):
    """The methods and properties of an exported class that are part of the API."""
    if name in MEMBERS:
        return MEMBERS[name].split()
    members = vars(getattr(memory, name)).items()
    return [key for key, value in members if key[0] != "_" and (inspect.isfunction(value) or type(value) is property)]


def is_record(value):
    return inspect.isclass(value) and hasattr(value, "fields") and hasattr(value, "but")


def parameters(value):
    """What a function or a class takes, without types. A record takes its fields."""
    if is_record(value):
        return list(value.__annotations__)
    if inspect.isclass(value) and issubclass(value, Exception):
        return ["message"]
    found = [part for part in inspect.signature(value).parameters.values() if part.name != "self"]
    found = [part for part in found if not re.search(r"\b(Index|Shelf)\b", str(part.annotation))]
    bare = inspect.Signature([part.replace(annotation=part.empty) for part in found])
    return re.findall(r"(?:[^,(]|\([^)]*\))+", str(bare)[1:-1].replace(", ", ","))


def api_entries(name):
    """An exported name and its members: each one's spelling, its parameters or None, and its description."""
    value = getattr(memory, name)
    if not callable(value):
        yield name, None, CONSTANTS.get(name) or f"`{json.dumps(value)}`"
        return
    yield name, parameters(value), inspect.getdoc(value)
    for key in public_members(name) if inspect.isclass(value) else ():
        member = getattr(value, key)
        yield f"{name}.{key}", parameters(member) if callable(member) else None, inspect.getdoc(member)


def api_page():
    source, lines = Path(memory.__file__).read_text(encoding="utf-8"), [API_OPENING]
    for title, listed in re.findall(r"# (.+)\n((?: +\".+\n)+)", source.partition("__all__ = [")[2].partition("]")[0]):
        lines += [f"## {title}\n", "| Name | Is |\n|---|---|"]
        for spelling, taken, about in (row for name in re.findall(r"\w+", listed) for row in api_entries(name)):
            assert about, f"{spelling} needs a docstring"
            call = spelling if taken is None else f"{spelling}({', '.join(taken)})"
            lines.append(f"| `{call}` | {' '.join(about.split())} |")
        lines.append("")
    return "\n".join(lines)


def settings_page():
    settings = sorted(memory.known_settings().items())
    rows = (f"| `{key}` | `{json.dumps(row.default)}` | {row.about} |\n" for key, row in settings)
    return SETTINGS_OPENING + "".join(rows)


PAGES = {
    ROOT / "docs/commands.md": commands_page,
    ROOT / "docs/settings.md": settings_page,
    ROOT / "docs/api.md": api_page,
}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
