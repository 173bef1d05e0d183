"""Finding the vault, and making or adopting one."""

from __future__ import annotations

import os
import re

import memory
from memory_wiki.book import BOOK
from memory_wiki.state import read_state, update_state
from memory_wiki.vault import Vault

OBSIDIAN_WIKI_CONFIG = "~/.obsidian-wiki/config"
_TEMPLATES = {  # a category, and then headings
    "concept": ("concepts", "Key Ideas", "Open Questions"),
    "entity": ("entities", "Key Ideas", "Open Questions"),
    "how-to": ("skills", "When", "Steps"),
    "project": ("project", "Where Work Stands", "Concepts"),
    "synthesis": ("synthesis", "The Connection", "Evidence"),
    "reference": ("references", "Key Ideas"),
}


def _configured_folder(config: str) -> str:
    """The last value that some lines of shell give to OBSIDIAN_VAULT_PATH."""
    folder = ""
    for line in config.split("\n"):
        key, _, value = line.strip().removeprefix("export ").partition("=")
        if key.strip().upper() != "OBSIDIAN_VAULT_PATH":
            continue
        value = value.strip()
        if value.startswith(("'", '"')):
            folder = value[1:].partition(value[0])[0]
        else:
            folder = value.partition(" #")[0].strip().replace("\\ ", " ")
    return re.sub(r"^\$(?:HOME\b|\{HOME\})", "~", folder)


def locate() -> str:
    """The vault: the one in the settings, else the one in the home, else the one that obsidian-wiki's config names."""
    own = memory.wiki_folder()
    config = os.path.expanduser(OBSIDIAN_WIKI_CONFIG)
    if memory.setting("wiki.path") or os.path.isdir(own) or not os.path.isfile(config):
        return own
    folder = os.path.expanduser(_configured_folder(memory.read_text(config)))
    if not folder:
        return own
    if not (os.path.isabs(folder) and os.path.isdir(folder)):
        raise memory.Refusal(f"{config} names {folder}, which is no folder; correct it, or run `wiki init FOLDER`")
    return os.path.normpath(folder)


def existing_vault() -> Vault:
    root = locate()
    if not os.path.isdir(root):
        raise memory.Refusal(f"there is no vault at {root}; `wiki init` makes one, and `wiki init FOLDER` adopts one")
    return Vault(root)


def open_vault() -> Vault:
    """The vault for writing, made or adopted if need be. One that has vanished is not made again in its place."""
    root = locate()
    if root in read_state().vaults and not os.path.isdir(root) and not memory.inside(root, memory.home()):
        raise memory.Failure(f"the vault {root} is missing; mount its disk, or run `wiki init FOLDER`")
    adopt(root)
    return Vault(root)


def adopt(root: str) -> None:
    """Make a folder the vault. From then on the worker keeps it up to date."""
    if memory.inside(memory.home(), root):
        raise memory.Refusal(f"{root} cannot be a vault; name a folder that does not hold the memory's home")
    if os.path.lexists(root) and not os.path.isdir(root):
        raise memory.Refusal(f"{root} cannot be a vault, since it is not a folder")
    os.makedirs(root, exist_ok=True)
    vault = Vault(root)
    if not os.path.exists(vault.path(BOOK)):
        _write_templates(vault)
        vault.save_book()
        vault.log("INIT", pages=len(vault.pages))
    update_state(vaults=sorted({*read_state().vaults, root}))
    if root != memory.wiki_folder():
        memory.set_setting("wiki.path", root)
        memory.say(f"The wiki is now {root}. Pages that are there already stay as they are.")


def _write_templates(vault: Vault) -> None:
    for name, (category, *headings) in _TEMPLATES.items():
        fields = {
            "title": "{{title}}",
            "summary": "",
            "category": category,
            "tags": [],
            "aliases": [],
            "sources": [],
            "created": "{{date}}",
            "updated": "{{date}}",
        }
        body = "# {{title}}\n" + "".join(f"\n## {heading}\n" for heading in (*headings, "Related", "Sources"))
        path = vault.path(f"_templates/{name}.md")
        if not os.path.lexists(path):
            memory.write_file(path, memory.render_front_matter(fields, body), durable=False)
