"""`view`: the memory as one offline page."""

from __future__ import annotations

import argparse
import base64
import json
import os
import sys
from pathlib import Path

import memory
from memory_history.page_data import Json, contents
from memory_history.scope import ALL_PROJECTS
from memory_history.table import verbs

ASSETS = Path(__file__).resolve().parents[2] / "assets"
SCRIPTS = ("parts.js", "details.js", "tabs.js", "list.js", "app.js")  # each uses those before it
COUNTED = ("repeats", "lessons", "sessions", "injections")


@verbs.add(
    "view",
    memory.option("file", "where to write it; by default in the memory's cache", nargs="?", metavar="FILE"),
    memory.flag("--no-open", "do not open it in the browser"),
    memory.option("--project", "another project: its folder, name or key", metavar="DIR"),
    ALL_PROJECTS,
)
def _view(args: argparse.Namespace) -> memory.Report:
    """Browse repeats, lessons, sessions and what was recalled, in one offline page. It prints the page's path, and at
    a terminal opens it. The page quotes your sessions, so read it before you share it."""
    path = _named_path(args.file) if args.file else os.path.join(memory.skill_cache("history"), "view.html")
    projects = _chosen_projects(args)
    data = contents(projects)
    data["title"] = "All projects" if args.all_projects else projects[0].name
    data["dashboard"] = "" if args.file else _dashboard_link(path)
    try:
        if not args.file:
            memory.prepare_home()
        memory.write_file(path, _page(data), mode=0o600, durable=False)
    except OSError as error:
        raise memory.Failure(f"{memory.describe(error)}; name a file that can be written: `view FILE`") from None
    if memory.has_person() and sys.stdout.isatty() and not (args.no_open or args.json):
        _open_in_browser(path)
    return memory.Report({"path": path, **{name: len(data[name]) for name in COUNTED}}, path)


def _named_path(given: str) -> str:
    path = os.path.abspath(given)
    if os.path.isdir(path) or not path.lower().endswith((".html", ".htm")):
        raise memory.Refusal(f"{memory.clip(given, 80)!r} is no name for a page; give a file that ends in .html")
    return path


def _chosen_projects(args: argparse.Namespace) -> list[memory.Project]:
    if args.project and args.all_projects:
        raise memory.Refusal("--project and --all-projects are not allowed with each other; give one")
    if args.all_projects:
        return memory.all_projects() or [memory.find_project()]
    return [memory.named_project(args.project) if args.project else memory.find_project()]


def _dashboard_link(page: str) -> str:
    """To the page that `measure --html` saves, if it is there. A named page may travel, so has none."""
    dashboard = os.path.join(memory.skill_home("measure"), "dashboard.html")
    if not os.path.isfile(dashboard):
        return ""
    return os.path.relpath(dashboard, os.path.dirname(page)).replace(os.sep, "/")


def _page(data: Json) -> str:
    """Stored text is only in the data block, which no browser runs. With no `<` in it, nothing can end it early."""
    style = _asset("view.css")
    script = "\n".join(['"use strict";', *map(_asset, SCRIPTS)])
    sources = f"style-src {_source(style)}; script-src {_source(script)}"
    return _asset("view.html").format(
        policy=f"default-src 'none'; {sources}; base-uri 'none'; form-action 'none'",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return memory.read_text(str(ASSETS / name))


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(bytes.fromhex(memory.sha256(text))).decode()}'"


def _open_in_browser(path: str) -> None:
    import webbrowser  # slow to import, and only a person needs it

    if not webbrowser.open(Path(path).as_uri()):
        memory.say("No browser was found; open the file yourself.")
