"""Quiz a person on their own project. The agent asks and grades; this script chooses the questions and keeps state."""

from __future__ import annotations

import argparse
import os
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace

from memory_coach import draft, pages
from memory_coach import sitting as coach_sitting
from memory_coach.bank import MAX_FILE_BYTES, Bank, all_banks
from memory_coach.dashboard import mean_grade
from memory_coach.pages import changing
from memory_coach.records import GRADES, STALE, clean_text, question_from, records
from memory_coach.schedule import reviews_from
from memory_coach.sitting import Mode, Sitting

import memory
from memory import Report, Verbs, flag, option, plural

MAX_COUNT = 50  # questions in one sitting: more than a person answers at a stretch
EVERYWHERE = flag("--all-projects", "take in every project that has a question bank")
verbs = Verbs("coach", str(__doc__))


def count(default: int) -> memory.Option:
    return option("--count", f"most questions; by default {default}", type=int, default=default, metavar="N")


def the_bank() -> Bank:
    bank = Bank(memory.find_project())
    if not bank.exists():
        raise memory.Refusal("this project has no question bank; create it with `coach init-bank`")
    return bank


def chosen_banks(args: argparse.Namespace) -> list[Bank]:
    return list(all_banks(memory.find_project()).values()) if args.all_projects else [the_bank()]


def enrol(bank: Bank) -> None:
    """Let `--all-projects` and `forget --hard` find this bank. In a sandbox, a later call outside it does that."""
    with suppress(OSError):
        memory.register(bank.project)
        os.makedirs(memory.skill_home("coach"), exist_ok=True)


def given_input(path: str) -> str:
    """At a terminal nothing is waited for, since no question has been asked."""
    return "" if path == "-" and sys.stdin.isatty() else memory.read_text(path, MAX_FILE_BYTES)


def finished(grades: list[int]) -> Report:
    mean = mean_grade(grades)
    score = f", mean grade {mean} of 5" if grades else ""
    data = {"finished": True, "asked": len(grades), "mean_grade": mean}
    return Report(data, f"Finished: {plural(len(grades), 'question')}{score}.")


def next_step(bank: Bank) -> Report:
    """The open question without its answer, or the result once there is none."""
    sitting = Sitting.read(bank)
    if not sitting.waiting:
        return finished(list(sitting.grades.values()))
    item, total = sitting.current(), len(sitting.items)
    question = item.question
    project = item.bank.project.name
    number = total - len(sitting.waiting) + 1
    asked = {"id": question.id, "project": project, "category": question.category, "question": question.question}
    text = f"Question {number} of {total} ({project}, {question.category}, {question.id})\n\n{question.question}"
    return Report({"finished": False, "number": number, "of": total, **asked}, text)


def begin(mode: Mode, args: argparse.Namespace) -> Report:
    if not 1 <= args.count <= MAX_COUNT:
        raise memory.Refusal(f"--count must be from 1 to {MAX_COUNT}")
    own, banks = the_bank(), chosen_banks(args)
    enrol(own)
    for bank in banks:
        with changing(bank):
            draft.refresh(bank)
    items = coach_sitting.select(banks, mode, args.count)
    if items:
        coach_sitting.start(own, mode, items)
        return next_step(own)
    if mode.due_only:
        return Report(finished([]).data, "Nothing is due.")
    raise memory.Refusal(f"the bank has no question for `{mode.name}`; write some with `coach add`")


@verbs.add("init-bank")
def _init_bank(args: argparse.Namespace) -> Report:
    """Draft questions from the pack and the lessons, in docs/ai/learning/."""
    bank = Bank(memory.find_project())
    if not bank.folder.parent.is_dir():
        raise memory.Refusal(f"the coach needs {memory.PROJECT_PACK}/; create it with `project init`")
    enrol(bank)
    with changing(bank):
        draft.refresh(bank)
    board = pages.dashboard_of(bank)
    counts = {standing.category: standing.questions for standing in board.categories}
    detail = ", ".join(f"{number} {category}" for category, number in counts.items())
    advice = "fill the pack, or write some with `coach add`"
    text = f"{plural(board.total.questions, 'question')} in {bank.folder}: {detail or advice}."
    return Report({"questions": board.total.questions, "categories": counts}, text)


@verbs.add("add", option("file", "JSON Lines or a JSON array; `-`, the default, reads stdin", nargs="?", default="-"))
def _add(args: argparse.Namespace) -> Report:
    """Add questions, each with `question`, `expected_answer_summary` and `category`. The same id replaces one."""
    bank = the_bank()
    given = records(given_input(args.file), "the input" if args.file == "-" else args.file, question_from)
    if not given:
        raise memory.Refusal("the input holds no question; give one JSON object a line")
    commonest, times = Counter(question.id for question in given).most_common(1)[0]
    if times > 1:
        raise memory.Refusal(f"the input has the question {commonest} twice; remove one")
    added = {new.id: replace(new, drafted=False, source_hash=bank.source_hash(new.source)) for new in given}
    with changing(bank):
        bank.save_questions({**bank.questions(), **added}.values())
    return Report({"added": list(added)}, f"Added {plural(len(added), 'question')}: {', '.join(added)}")


@verbs.add("quiz", count(5), EVERYWHERE)
def _quiz(args: argparse.Namespace) -> Report:
    """Ask what is due, then the most important new questions."""
    return begin(Mode("quiz"), args)


@verbs.add("review", count(20), EVERYWHERE)
def _review(args: argparse.Namespace) -> Report:
    """Ask what is due, and nothing else."""
    return begin(Mode("review", due_only=True), args)


@verbs.add("drill-failure", count(5), EVERYWHERE)
def _drill_failure(args: argparse.Namespace) -> Report:
    """Practise incidents."""
    return begin(Mode("drill-failure", categories=("failure",)), args)


@verbs.add("trace-code", count(5), EVERYWHERE)
def _trace_code(args: argparse.Namespace) -> Report:
    """Practise finding where things happen in the code."""
    return begin(Mode("trace-code", categories=("trace",)), args)


@verbs.add("exam", count(12), EVERYWHERE)
def _exam(args: argparse.Namespace) -> Report:
    """Ask a mix of every category, due or not."""
    return begin(Mode("exam", mixed=True), args)


@verbs.add("ask")
def _ask(args: argparse.Namespace) -> Report:
    """Print the open question again, as after a restart."""
    return next_step(the_bank())


@verbs.add("answer", option("text", "the person's own words; `-`, the default, reads stdin", nargs="?", default="-"))
def _answer(args: argparse.Namespace) -> Report:
    """Keep the person's reply, and only then show the expected answer."""
    bank = the_bank()
    said = clean_text(given_input("-") if args.text == "-" else args.text, "the reply")
    if not said:
        raise memory.Refusal("the reply is empty; pass what the person said, even if that is `I don't know`")
    item, kept = coach_sitting.reply(bank, said)
    question = item.question
    data = {
        "answer": kept,
        "expected_answer_summary": question.expected_answer_summary,
        "rubric": question.rubric,
        "source": question.source,
        "basis": STALE if item.bank.is_stale(question) else question.basis,
    }
    lines = [f"{key.replace('_', ' ').capitalize()}: {value}" for key, value in data.items() if value]
    if data["basis"] != "observed":
        lines.append("Check the code before you grade: it outranks this answer.")
    return Report({"id": question.id, **data}, "\n".join(lines))


@verbs.add(
    "grade",
    option("grade", "0 blank, 1 wrong, 2 close, 3 right with gaps, 4 right, 5 complete", choices=[*map(str, GRADES)]),
    option("--misconception", "the false belief that the reply showed", default="", metavar="TEXT"),
    option("--task", "one small exercise that would mend it", default="", metavar="TEXT"),
)
def _grade(args: argparse.Namespace) -> Report:
    """Grade the reply, schedule the question, and print the next one."""
    bank, grade = the_bank(), int(args.grade)
    misconception = clean_text(args.misconception, "--misconception")
    task = clean_text(args.task, "--task")
    item = coach_sitting.grade(bank, grade, misconception, task)
    pages.publish(item.bank)
    review = reviews_from(item.bank.attempts())[item.question.id]
    following = next_step(bank)
    data = {"id": item.question.id, "grade": grade, "review": asdict(review), "next": following.data}
    return Report(data, f"Graded {grade}; due again on {review.due}.\n\n{following.text}")


@verbs.add("retire", option("id", "the question's id"))
def _retire(args: argparse.Namespace) -> Report:
    """Stop asking a question that is wrong or pointless."""
    own, wanted = the_bank(), memory.slug(args.id)
    bank = coach_sitting.bank_of(own, wanted)
    with changing(bank):
        questions = bank.questions()
        if wanted not in questions:
            raise memory.Refusal(f"there is no such question; {bank.folder / pages.MAP} lists the ids")
        questions[wanted] = replace(questions[wanted], retired=True)
        bank.save_questions(questions.values())
    return Report({"retired": wanted}, f"Retired {wanted}.")


@verbs.add("dashboard", EVERYWHERE)
def _dashboard(args: argparse.Namespace) -> Report:
    """Show what is mastered, what is due and what is misunderstood."""
    boards = [pages.publish(bank) for bank in chosen_banks(args)]
    text = "\n".join(map(pages.markdown, boards)).strip() or "No project has a question bank."
    return Report(list(map(asdict, boards)), text)


@verbs.add("sync")
def _sync(args: argparse.Namespace) -> Report:
    """Put a summary of counts and dates in the wiki."""
    path = pages.sync(the_bank())
    return Report({"page": path}, f"Wrote {path}")


@verbs.add("validate")
def _validate(args: argparse.Namespace) -> Report:
    """Check the bank and the attempts, and name the questions whose file has changed."""
    bank = the_bank()
    questions, attempts = bank.live_questions(), bank.attempts()
    stale = [question.id for question in questions if bank.is_stale(question)]
    text = f"{plural(len(questions), 'question')} and {plural(len(attempts), 'attempt')} are in order."
    if stale:
        text += f"\nThe source has changed for: {', '.join(stale)}"
    return Report({"questions": len(questions), "attempts": len(attempts), "stale": stale}, text)


@verbs.add("maintain")
def _maintain(args: argparse.Namespace) -> None:
    """Remove the questions about erased lessons. The background worker runs this."""
    if not memory.forgotten_ids():
        return

    def drop_questions(bank: Bank) -> None:
        with changing(bank):
            draft.drop_forgotten(bank)

    banks, faults = all_banks(memory.find_project()).values(), []
    for step in (drop_questions, coach_sitting.drop_stray_reply):  # a reply may be to another bank's question
        for bank in banks:
            try:
                step(bank)
            except (memory.Failure, OSError) as error:  # one damaged bank must not keep the text in the others
                faults.append(memory.describe(error))
    if faults:
        raise memory.Failure("; ".join(memory.unique(faults)))


if __name__ == "__main__":
    verbs.main()
