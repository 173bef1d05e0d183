"""The manifest: which source fed which page. Its form is that of obsidian-wiki, which may share the file."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import memory
from memory_wiki.facts import Fact
from memory_wiki.files import portable
from memory_wiki.plan import Plan, daily_key
from memory_wiki.state import MAX_RECORD_BYTES
from memory_wiki.text import digest
from memory_wiki.vault import Vault

MANIFEST = ".manifest.json"
OURS = "memory:"  # opens the keys of our rows

Rows = dict[str, dict[str, Any]]  # as in the file, since another tool's rows are kept as they are


@dataclass(frozen=True)
class Manifest:
    sources: Rows
    projects: Rows
    stats: dict[str, Any]

    def theirs(self) -> Manifest:
        """Without our rows."""
        sources = {name: row for name, row in self.sources.items() if not name.startswith(OURS)}
        projects = {name: row for name, row in self.projects.items() if not name.startswith(OURS)}
        return replace(self, sources=sources, projects=projects)

    def our_sources(self) -> Rows:
        return {name.removeprefix(OURS): row for name, row in self.sources.items() if name.startswith(OURS)}


def _read_json(path: str) -> Any:
    text = memory.read_text(path, MAX_RECORD_BYTES) if os.path.exists(path) else ""
    return memory.parse_json(text.strip() or "{}", path)


def _parse(saved: object, path: str) -> Manifest:
    if isinstance(saved, dict):
        sources, projects, stats = (saved.get(name) or {} for name in ("sources", "projects", "stats"))
        has_maps = all(isinstance(value, dict) for value in (sources, projects, stats))
        if has_maps and all(isinstance(row, dict) for row in sources.values()):
            return Manifest(sources, projects, stats)
    raise memory.Refusal(f"{path} is not a manifest; move it away, and `wiki compile` writes a new one")


def read_manifest(vault: Vault) -> Manifest:
    path = vault.path(MANIFEST)
    return _parse(_read_json(path), path)


def write_manifest(vault: Vault, manifest: Manifest) -> None:
    """Keys that we do not know stay in the file."""
    path = vault.path(MANIFEST)
    saved = _read_json(path)
    if manifest != _parse(saved, path):
        whole = {"version": 1, **saved, "last_updated": memory.now(), **vars(manifest)}
        memory.write_file(path, json.dumps(whole, indent=1, ensure_ascii=False) + "\n")


def updated_manifest(before: Manifest, plan: Plan, names: Mapping[str, str], total_pages: int) -> Manifest:
    theirs, earlier = before.theirs(), before.our_sources()
    sources = dict(theirs.sources)
    for name, row in source_rows(plan, names).items():
        is_unchanged = earlier.get(name, {}).get("content_hash") == row["content_hash"]
        sources[OURS + name] = {
            "ingested_at": earlier[name].get("ingested_at") if is_unchanged else memory.now(),
            **row,
        }
    projects = {**theirs.projects, **_project_rows(plan, names)}
    totals = {"total_sources_ingested": len(sources), "total_pages": total_pages, "total_projects": len(projects)}
    return Manifest(sources, projects, {"last_full_rebuild": None, **before.stats, **totals})


def source_rows(plan: Plan, names: Mapping[str, str]) -> Rows:
    groups: dict[str, list[Fact]] = defaultdict(list)
    for fact in plan.known.facts:
        groups[fact.source].append(fact)
    rows = {}
    for name, facts in groups.items():
        file = plan.known.files.get(name)
        if file:
            size, modified, content_hash = file.size, file.modified, file.content_hash
        else:
            read = [fact for fact in facts if not fact.discussion] or facts  # a journal's sittings stand for it
            size = sum(len(fact.text.encode()) for fact in read)
            modified = read[-1].at
            content_hash = "sha256:" + digest(*(fact.hash for fact in read), length=64)
        keys = memory.unique(_told_in(plan, fact) for fact in facts)
        rows[name] = {
            "size_bytes": size,
            "modified_at": modified,
            "content_hash": content_hash,
            "source_type": _source_type(facts[0]),
            "project": plan.known.folders.get(facts[0].project),
            "pages_created": [names[key] + ".md" for key in keys],
            "pages_updated": [],
        }
    return rows


def _source_type(fact: Fact) -> str:
    if fact.discussion:
        return "session"
    return "lesson" if fact.lesson else fact.kind


def _told_in(plan: Plan, fact: Fact) -> str:
    home = plan.home(fact)
    return home.key if home else daily_key(fact.day)


def _project_rows(plan: Plan, names: Mapping[str, str]) -> Rows:
    commits = {source.project: source for source in plan.known.sources if source.type == "commits"}
    rows = {}
    for overview in plan.pages.values():
        if overview.category != "project":
            continue
        project = plan.known.projects[overview.project]
        folder = plan.known.folders[overview.project]
        row = {"source_cwd": portable(project.root), "vault_path": f"projects/{folder}"}
        if project.key in commits:
            row.update(last_synced=commits[project.key].modified, last_commit_synced=commits[project.key].content_hash)
        pages = [names[page.key] + ".md" for page in (overview, *overview.members)]
        rows[OURS + folder] = {**row, "pages_in_vault": pages}
    return rows
