"""The reference pages, made from the help and the settings. `make docs` writes them, and a test keeps them current."""

import sys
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


def option_row(option):
    details = option.details
    value = "\\|".join(details["choices"]) if "choices" in details else details.get("metavar", option.key.upper())
    spelling = option.name if details.get("action") == "store_true" else f"{option.name} {value}"
    repeats = "…" * (details.get("action") == "append" or details.get("nargs") == "*")
    return f"| `{spelling if option.name[0] == '-' else value}`{repeats} | {option.help} |\n"


def commands_page():
    sections = [COMMANDS_OPENING]
    for name, command in memory.COMMANDS.items():
        table = "\n| Argument | Meaning |\n|---|---|\n" + "".join(map(option_row, command.options))
        sections.append(f"## {name}\n\n{command.help}\n{table if command.options else ''}")
    rows = "".join(f"| [`{name}`]({name}.md) | {about} |\n" for name, (_, about) in memory.SKILLS.items())
    importing = "| [`import --from TOOL`](migrating.md) | bring another tool's memory along |\n"
    return "\n".join([*sections, f"## Skills\n\n| Command | Does |\n|---|---|\n{rows}{importing}"])


def settings_page():
    settings = sorted(memory.known_settings().items())
    rows = (f"| `{key}` | `{memory.json.dumps(row.default)}` | {row.about} |\n" for key, row in settings)
    return SETTINGS_OPENING + "".join(rows)


PAGES = {ROOT / "docs/commands.md": commands_page, ROOT / "docs/settings.md": settings_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
