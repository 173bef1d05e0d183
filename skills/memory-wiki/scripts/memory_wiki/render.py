"""Pages and filed answers as Markdown. The same memory always gives the same bytes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import memory
from memory_wiki.book import Claim, Draft, Writing
from memory_wiki.facts import Fact
from memory_wiki.files import portable
from memory_wiki.note import CATEGORIES, EXTENT, MAX_SUMMARY, MAX_TAGS
from memory_wiki.plan import EVERYWHERE, Page, Plan, daily_key
from memory_wiki.sheet import Sheet, cited, marked
from memory_wiki.text import (
    FENCE,
    block,
    bullets,
    capitalised,
    inline,
    link,
    listing,
    prose_lines,
    provenance_of,
    section,
    sentence,
)
from memory_wiki.timeline import contents, timeline
from memory_wiki.words import gist

MAX_FACT_BYTES = 20_000  # a longer lesson is cut, and its footnote leads to the whole
CLAIMS_PER_PARAGRAPH = 4
TOPIC_TAGS = 3  # which leaves room for the project and the kind
MEMBERS_AS_SOURCES = 10  # of an overview that cites nothing itself
RECENT_DAYS = 7
_HEADINGS = {"question": "Open Questions", "progress": "Events"}
_NOUNS = {"progress": "progress event", "document": "passage", "chat": "message"}


def render_page(sheet: Sheet, prose: Writing | None, answers: Mapping[str, Writing]) -> Draft:
    page = sheet.plan.pages[sheet.key]
    sources = _sources(sheet.plan, page)
    sheet.rests.update(fact.hash for fact in sources)
    lines = [f"# {inline(page.title)}", ""]
    if prose:
        sheet.rests.update(prose.rests)
        for claims in memory.batches(prose.claims, CLAIMS_PER_PARAGRAPH):
            lines += [" ".join(map(_claim, claims)), ""]
    elif not page.named_after:
        lines += [inline(_extent(sheet.plan, page)), ""]
    if page.is_overview:
        lines += _overview(sheet, page, answers)
    elif page.category == "references":
        lines += _passages(page.facts)
    elif page.named_after:
        told = _paragraphs(page.named_after) + _receipt(page.named_after)
        lines += section("As recorded", told) if prose else told
    elif page.category == "synthesis":
        lines += _synthesis(sheet, page)
    else:
        lines += _topic(sheet, page)
    lines += section("Related", bullets(_related(sheet, page)))
    lines += section("Sources", memory.unique(_footnote(sheet, fact) for fact in sources))
    body = "\n".join(lines)
    summary = prose.heading if prose and prose.heading else _summary(sheet.plan, page)
    return sheet.draft(memory.render_front_matter(_fields(sheet, summary, sources, body), body))


def _sources(plan: Plan, page: Page) -> list[Fact]:
    """The facts that a page cites. One that only leads to other pages cites none."""
    if page.is_overview:
        return _last_progress(page)
    if page.category == "synthesis":
        return []
    later = (plan.later(fact) for fact in page.facts if page.has_history)
    return [*page.facts, *page.mentions, *filter(None, later)]


def render_answer(sheet: Sheet, answer: Writing) -> Draft:
    sheet.rests.update(answer.rests)
    pages = list(memory.unique(source for claim in answer.claims for source in claim.sources))
    consulted = [link(name) for name in pages]
    if EVERYWHERE in sheet.plan.pages:
        consulted.append(sheet.link(EVERYWHERE))
    claims = [
        marked(f"{inline(claim.text)} {' '.join(map(link, claim.sources))}", claim.provenance)
        for claim in answer.claims
    ]
    lines = [f"# Q: {inline(answer.heading)}", ""]
    lines += section("Answer", bullets(claims))
    lines += section("Gaps", bullets(map(inline, answer.gaps)))
    lines += section("Sources Consulted", bullets(consulted))
    body = "\n".join(lines)
    fields = {
        "title": f"Q: {answer.heading}",
        "summary": gist(answer.claims[0].text, MAX_SUMMARY),
        "category": "qa",
        **_projects(sheet, pages),
        "question": answer.heading,
        "tags": ["question"],
        "sources": pages,
        "provenance": provenance_of(prose_lines(body)),
        "created": answer.at,
        "updated": answer.at,
    }
    return sheet.draft(memory.render_front_matter(fields, body))


# Front matter


def _projects(sheet: Sheet, names: Sequence[str]) -> dict[str, object]:
    """The field that says whose text an answer holds, given the pages and daily logs that it cites."""
    keys = {page.project for key, page in sheet.plan.pages.items() if sheet.names[key] in names}
    for day, facts in sheet.plan.days.items():
        keys.update(fact.project for fact in facts if sheet.names[daily_key(day)] in names)
    found = sorted(keys - {""})
    return {"project": found[0] if len(found) == 1 else found} if found else {}


def _fields(sheet: Sheet, summary: str, sources: Sequence[Fact], body: str) -> dict[str, object]:
    page = sheet.plan.pages[sheet.key]
    covered = page.covered()
    members = sorted(sheet.names[member.key] for member in page.members or _homes(sheet.plan, page.mentions))
    fields: dict[str, object] = {
        "title": page.title,
        "summary": memory.clip(memory.one_line(summary), MAX_SUMMARY),
        "category": page.category,
    }
    if page.project:
        fields["project"] = page.project
    elif page.category == "synthesis" and (keys := sorted({fact.project for fact in covered} - {""})):
        fields["project"] = keys[0] if len(keys) == 1 else keys
    for_index = {"purpose": page.purpose, "folder": page.folder, "highlights": page.highlights, "covers": page.covers}
    fields.update((name, value) for name, value in for_index.items() if value)
    if page.category == "project":
        fields["source_path"] = portable(sheet.plan.known.projects[page.project].root)
    return {
        **fields,
        "tags": _tags(sheet.plan, page),
        "sources": list(memory.unique(fact.id for fact in sources)) or members[:MEMBERS_AS_SOURCES],
        "provenance": provenance_of(prose_lines(body)),
        "created": min(fact.lesson.created if fact.lesson else fact.at for fact in covered),
        "updated": max(fact.at for fact in covered),
    }


def _tags(plan: Plan, page: Page) -> list[str]:
    topics = Counter(tag for fact in page.facts for tag in plan.tags(fact))
    kinds = Counter(fact.kind for fact in page.facts if fact.lesson)
    tags = [tag for tag, _ in topics.most_common(TOPIC_TAGS) + kinds.most_common(1)]
    if page.project:
        tags.insert(0, plan.known.folders[page.project])
    return list(memory.unique(plan.aliases.get(tag, tag) for tag in tags or [page.category]))[:MAX_TAGS]


def _summary(plan: Plan, page: Page) -> str:
    if page.named_after:
        return gist(page.named_after.text, MAX_SUMMARY) or page.title
    titles = [fact.title.rstrip(".") for fact in reversed(page.facts) if fact.lesson]
    return sentence("; ".join(titles)) if titles and not page.highlights else _extent(plan, page)


def _extent(plan: Plan, page: Page) -> str:
    """A sentence on how much a page rests on, and from when."""
    if page.key == EVERYWHERE:
        return "Every project in this wiki, and what holds across them."
    if page.category == "project":
        told = [fact for member in page.members for fact in member.facts if not fact.sitting]
        lists = any(member.has_history for member in page.members)
        opening = "The title of every entry, by subject" if lists else f"What is known about {page.title}"
        return f"{opening}: {_counted(page.mentions + told)}."
    if page.category == "synthesis":
        return f"Where to read {_counted(page.mentions)}."
    return f"{EXTENT}{_counted(page.facts + [fact for fact in page.mentions if fact.sitting])}."


def _counted(facts: Sequence[Fact]) -> str:
    counts = Counter(_NOUNS.get(fact.kind, fact.kind.replace("-", " ")) for fact in facts)
    first = min(fact.day for fact in facts)
    last = max(fact.day for fact in facts)
    span = f"on {first}" if first == last else f"from {first} to {last}"
    return f"{listing([memory.plural(count, noun) for noun, count in counts.most_common()])}, {span}"


# The parts of a page


def _topic(sheet: Sheet, page: Page) -> list[str]:
    lessons = (fact for fact in page.facts if fact.lesson and fact.kind not in _HEADINGS)
    lines = section("Key Ideas", _items(lessons))
    for kind, heading in _HEADINGS.items():
        lines += section(heading, _items(fact for fact in page.facts if fact.kind == kind))
    return lines + section("History", timeline(sheet, page)) if page.has_history else lines


def _homes(plan: Plan, facts: Iterable[Fact]) -> list[Page]:
    return list({home.key: home for fact in facts if (home := plan.home(fact))}.values())


def _synthesis(sheet: Sheet, page: Page) -> list[str]:
    lines = []
    homes = sorted(_homes(sheet.plan, page.mentions), key=lambda home: home.project)
    for project, pages in groupby(homes, lambda home: home.project):
        links = bullets(sheet.link(home.key) for home in pages)
        lines += section(f"In {inline(sheet.plan.known.place(project))}", links)
    return lines


def _overview(sheet: Sheet, page: Page, answers: Mapping[str, Writing]) -> list[str]:
    lines = section("Where Work Stands", _items(_last_progress(page)))
    members = sorted(page.members, key=lambda member: member.title.lower())
    for category, heading in CATEGORIES.items():
        lines += section(heading, bullets(sheet.link(member.key) for member in members if member.category == category))
    if page.key == EVERYWHERE:
        sheet.rests.update(fact for answer in answers.values() for fact in answer.rests)
        lines += section("Questions", bullets(link(sheet.names[key], answers[key].heading) for key in sorted(answers)))
    days = sorted({fact.day for fact in page.mentions}, reverse=True)
    lines += section("Recent Days", bullets(map(sheet.day_link, days[:RECENT_DAYS])))
    return lines + section("Contents", contents(sheet, members) if page.project else [])


def _last_progress(overview: Page) -> list[Fact]:
    return [fact for fact in overview.mentions if fact.kind == "progress"][-1:]


def _passages(facts: Iterable[Fact]) -> list[str]:
    lines, heading = [], ""
    for fact in facts:
        speaker = ""
        if fact.heading and fact.heading != heading:
            if fact.kind == "chat":
                speaker = f"**{inline(capitalised(fact.heading))}:**"
            else:
                lines += [f"## {inline(fact.heading)}", ""]
        lines += _paragraphs(fact, speaker)
        heading = fact.heading
    return lines


def _related(sheet: Sheet, page: Page) -> list[str]:
    """Every page links to two others, the index if need be."""
    above = EVERYWHERE if page.is_overview else sheet.plan.overview(page.project)
    links = [sheet.link(key) for key in [*page.related, above] if key != page.key]
    return links if len(links) >= 2 else [*links, link("index", "Wiki Index")]


# One fact


def _claim(claim: Claim) -> str:
    citations = "".join(f"[^{source}]" for source in claim.sources)
    return marked(inline(claim.text) + citations, claim.provenance)


def _opening_and_rest(fact: Fact) -> tuple[str, list[str]]:
    """A fact's first paragraph, which its citation ends, and its other lines. Code, a table or a list is no opening."""
    lines = block(memory.clip(fact.text, MAX_FACT_BYTES))
    if not lines:
        return "", []
    if lines[0].startswith((FENCE, "| ")):
        return "", ["", *lines]
    if re.match(r"[-*+] |\d+[.)] ", lines[0]):
        return "", lines
    return lines[0], lines[1:]


def _paragraphs(fact: Fact, lead: str = "") -> list[str]:
    opening, rest = _opening_and_rest(fact)
    if lead or opening:
        return [cited(f"{lead} {opening}".strip(), fact), *rest, ""]
    return ["\n".join(rest).strip("\n"), "", cited("Source:", fact), ""]


def _items(facts: Iterable[Fact]) -> list[str]:
    return [line for fact in facts for line in _item(fact)]


def _item(fact: Fact) -> list[str]:
    """A fact as an item of a list, after its title unless it opens with that."""
    if fact.kind == "progress":
        steps = " · ".join(map(inline, fact.text.split("\n")))
        return [cited(f"- **{fact.title}** {steps}", fact)]
    opening, rest = _opening_and_rest(fact)
    if not memory.one_line(fact.text).lower().startswith(fact.title.rstrip("….").lower()):
        title = sentence(inline(fact.title.rstrip(".:").replace("**", "")))
        opening = f"**{title}** {opening}".strip()
    lines = [cited(f"- {opening or 'As recorded:'}", fact)]
    for line, following in zip(rest, [*rest[1:], ""]):
        if line:
            lines.append(f"  {line}")
        elif not following.startswith(("* ", "- ")):  # a gap before an inner list would loosen the outer one
            lines.append("")
    return lines


def _receipt(fact: Fact) -> list[str]:
    """What a lesson on a page of its own rests on, where its text does not say so already."""
    if not fact.lesson:
        return []
    lines = []
    for label, texts in (("The error", fact.lesson.errors), ("What fixed it", fact.lesson.fix)):
        if any(text not in fact.text for text in texts):
            unclosed_code = "\n".join(["~" * 40, *texts])  # a fence so long that none in the texts ends it
            lines += [f"{label}:[^{fact.id}]", "", *block(unclosed_code), ""]
    quote = next((evidence.quote for evidence in fact.lesson.evidence if evidence.by == "person"), "")
    if quote.strip(" .") not in fact.text:
        lines += [f"> {inline(quote)}[^{fact.id}]", ""]
    return lines


def _footnote(sheet: Sheet, fact: Fact) -> str:
    logged = [day for session, day in fact.said_in if (session, day) in sheet.plan.logged]
    days = [fact.day] if fact.sitting else memory.unique(logged)
    when = ", ".join(map(sheet.day_link, days)) or fact.day
    footnote = f"[^{fact.id}]: {inline(fact.origin)}, {when}"
    short_id = fact.id.partition("-")[2]
    if fact.lesson:
        return f"{footnote} (`memory why {short_id}`)"
    if fact.kind == "commit":
        return f"{footnote} (`git show {short_id}`)"
    if fact.discussion:
        return f"{footnote} (`memory show {short_id}`)"
    return footnote
