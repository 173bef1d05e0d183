"""The pages that a person reads: those beside the bank, and the one in the wiki. None holds an expected answer."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple

import memory
from memory_coach.bank import Bank
from memory_coach.dashboard import Dashboard, dashboard

MAP = "mastery-map.md"


def dashboard_of(bank: Bank) -> Dashboard:
    return dashboard(bank.project.name, bank.live_questions(), bank.attempts(), memory.now()[:10])


def publish(bank: Bank) -> Dashboard:
    with bank.locked():
        board = dashboard_of(bank)
        bank.write(MAP, f"# Mastery map\n\n{_questions(board)}")
        bank.write("misconceptions.md", f"# Misconceptions\n\n{_misconceptions(board)}")
        bank.write("dashboard.md", markdown(board))
        bank.write("dashboard.json", json.dumps(asdict(board), indent=2, ensure_ascii=False) + "\n")
    return board


@contextmanager
def changing(bank: Bank) -> Iterator[None]:
    """Hold a bank's lock, and renew its pages once it has been changed."""
    with bank.locked():
        yield
        publish(bank)


def sync(bank: Bank) -> str:
    """Write the project's page in the wiki, in one step. It is made of counts and dates, so no text can leak."""
    board, wiki = dashboard_of(bank), memory.wiki_folder()
    path = os.path.join(wiki, "learning", f"{bank.project.key}.md")
    sources = [f"coach:{bank.project.key}"]
    before = memory.parse_front_matter(memory.read_text(path))[0] if os.path.exists(path) else {"sources": sources}
    if before.get("sources") != sources or not memory.inside(path, wiki):
        raise memory.Refusal(f"{path} is not the coach's page, and was left as it is; move it away first")
    title = "Mastery of " + memory.scrub(memory.one_line(board.project))
    total = board.total
    fields = {
        "title": title,
        "category": "learning",
        "tags": ["learning"],
        "sources": sources,
        "created": before.get("created") or memory.now(),
        "updated": memory.now(),
        "summary": f"{total.mastered} of {memory.plural(total.questions, 'question')} mastered, {total.due} due.",
    }
    still_open = sum(len(row.misconceptions) for row in board.questions)
    body = f"\n# {title}\n\n{_counts(board)}\n{memory.plural(still_open, 'misconception')} open.\n"
    memory.prepare_home()
    memory.write_file(path, memory.render_front_matter(fields, body))
    return path


def markdown(board: Dashboard) -> str:
    return f"# Mastery of {board.project}\n\n{_counts(board)}\n## Misconceptions\n\n{_misconceptions(board)}"


def _counts(board: Dashboard) -> str:
    head = ("Category", "Questions", "New", "Due", "Mastered", "Attempts", "Mean grade")
    table = _table(head, map(astuple, [*board.categories, board.total]))
    return f"As of {board.day}. Next review: {board.next_due or 'none yet'}.\n\n{table}"


def _questions(board: Dashboard) -> str:
    rows = [(row.id, row.category, row.question, row.last_grade, row.review.due) for row in board.questions]
    return _table(("Id", "Category", "Question", "Grade", "Due"), rows)


def _misconceptions(board: Dashboard) -> str:
    unsettled = [row for row in board.questions if row.misconceptions or row.tasks]
    rows = [(row.question, "; ".join(row.misconceptions), "; ".join(row.tasks)) for row in unsettled]
    return _table(("Question", "Misconception", "Task"), rows) if rows else "None open.\n"


def _table(head: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    rule = ["---"] * len(head)
    return "".join(f"| {' | '.join(map(_cell, row))} |\n" for row in (head, rule, *rows))


def _cell(value: object) -> str:
    if value in (None, ""):
        return "-"
    return memory.one_line(str(value)).replace("|", "\\|").replace("<", "&lt;")
