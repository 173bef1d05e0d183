"""An export folder: which files go in it, and a receipt by which we replace only our own."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable

import memory
from memory_wiki import graph as wiki_graph
from memory_wiki.files import remove_leftovers, remove_with_folders, write_changed
from memory_wiki.knowledge import Knowledge
from memory_wiki.okf import bundle
from memory_wiki.scope import Scope
from memory_wiki.state import VERSION, check_version, read_state, update_state
from memory_wiki.vault import EXPORTS, Vault, path_in

RECEIPT = ".memory-export.json"
_GRAPHS = {
    "json": ("graph.json", wiki_graph.as_json),
    "graphml": ("graph.graphml", wiki_graph.as_graphml),
    "cypher": ("cypher.txt", wiki_graph.as_cypher),
    "html": ("graph.html", wiki_graph.as_html),
}
FORMATS = ("okf", *_GRAPHS)


def export_folder(vault: Vault, named: str | None) -> str:
    """The folder that was named, if an export may go there, or else the vault's own."""
    if not named:
        return vault.path(EXPORTS)
    folder = os.path.abspath(os.path.expanduser(named))
    if memory.inside(folder, vault.root):
        if not memory.inside(folder, vault.path(EXPORTS)):
            raise memory.Refusal(
                f"an export inside the vault would be read as pages; use {EXPORTS}/ or a folder outside"
            )
    elif os.path.isfile(folder):
        raise memory.Refusal(f"{folder} is a file; name a new or empty folder")
    elif memory.list_folder(folder) and not _is_export(folder):
        raise memory.Refusal(f"{folder} holds other files; name a new or empty folder")
    return folder


def _is_export(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, RECEIPT))


def export(vault: Vault, known: Knowledge, folder: str, formats: Collection[str], scope: Scope) -> list[str]:
    """Write the formats, with those that the folder had before, and remember the folder for `forget --hard`."""
    receipt = path_in(folder, RECEIPT)
    before = memory.read_state(receipt)
    check_version(before, receipt)
    chosen = [name for name in FORMATS if name in formats or name in before.get("formats", ())]
    earlier = {name for name in before.get("files", ()) if isinstance(name, str)}
    files = _files(scope.view(vault), known, chosen)

    def write_receipt(names: Iterable[str]) -> None:
        saved = {"version": VERSION, "formats": chosen, "project": scope.key, "files": sorted(names)}
        write_changed(receipt, json.dumps(saved))

    update_state(exports=sorted({*read_state().exports, folder}))
    remove_leftovers(memory.walk_files(folder, [".git"]))
    write_receipt(earlier | files.keys())  # so that a kill leaves no file of ours unlisted
    for name, text in files.items():
        write_changed(path_in(folder, name), text, durable=False)
    for name in earlier - files.keys():
        remove_with_folders(path_in(folder, name), folder)
    write_receipt(files)
    return sorted(files)


def refresh_exports(vault: Vault, known: Knowledge) -> None:
    for folder in filter(_is_export, read_state().exports):
        project = memory.read_state(path_in(folder, RECEIPT)).get("project")
        export(vault, known, folder, (), Scope(str(project or "")))


def _files(vault: Vault, known: Knowledge, formats: Collection[str]) -> dict[str, str]:
    graph = wiki_graph.graph_of(vault)
    files = {name: render(graph) for form, (name, render) in _GRAPHS.items() if form in formats}
    if "okf" in formats:
        files.update((f"okf/{name}", memory.scrub(text)) for name, text in bundle(vault, known).items())
    return files
