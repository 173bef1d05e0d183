"""The lint findings that code can mend. Nothing else in a page changes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

import memory
from memory_wiki.lint import Finding, aliased_tags, index_faults, missing_links
from memory_wiki.note import Note
from memory_wiki.scope import Scope
from memory_wiki.text import bullets, link, page_slug
from memory_wiki.vault import Vault
from memory_wiki.write import index_line, write_index

_RELATED = re.compile(r"(?i)#+ (?:related|see also)")


def fix(vault: Vault, scope: Scope) -> dict[str, int]:
    """Add missing links, replace tag aliases and correct the indexes. Returns how many of each there were."""
    entries, shown = list(index_faults(vault)), scope.view(vault).notes
    links = [finding for finding in missing_links(vault) if finding.page in shown and finding.target in shown]
    tags = [finding for finding in aliased_tags(vault) if finding.page in shown]
    for name, findings in _by_page(links).items():
        page = vault.notes[name]
        others = [vault.notes[finding.target] for finding in findings]
        vault.write(name, _with_related(page, bullets(link(other.name, other.title) for other in others)), page.stamp)
    for name in _by_page(tags):
        page = vault.notes[name]
        proper = memory.unique(vault.tag_aliases.get(page_slug(tag), tag) for tag in page.tags)
        vault.write(name, memory.update_front_matter(page.text, {"tags": proper}), page.stamp)
    write_index(vault)
    _fix_foreign_entries(vault)
    vault.settle_book()
    fixed = {"index": len(entries), "missing_link": len(links), "tag_alias": len(tags)}
    if any(fixed.values()):
        vault.log("LINT", issues_fixed=sum(fixed.values()))
    return fixed


def _by_page(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.page].append(finding)
    return groups


def _with_related(page: Note, items: list[str]) -> str:
    lines = page.text.rstrip("\n").split("\n")
    heading = next((number for number, line in enumerate(page.prose) if _RELATED.match(line)), None)
    if heading is None:
        return "\n".join([*lines, "", "## Related", "", *items, ""])
    start = page.line_number(heading)
    if start < len(lines) and not lines[start]:
        start += 1
    return "\n".join([*lines[:start], *items, *lines[start:], ""])


def _fix_foreign_entries(vault: Vault) -> None:
    """Of the lines that others wrote in an index, a dead one goes and an outdated one is rewritten."""
    for name, findings in _by_page(finding for finding in index_faults(vault) if finding.line).items():
        index = vault.notes[name]
        faults = {finding.line: finding for finding in findings}
        lines = []
        for number, line in enumerate(index.text.split("\n"), 1):
            if number not in faults:
                lines.append(line)
            elif faults[number].target:
                lines.append(index_line(vault.notes[faults[number].target]))
        vault.write(name, "\n".join(lines), index.stamp)
