import json

import pytest
from memory_coach.schedule import Review
from world import ago

import memory

KEY = "gh" + "p_" + "Zq9" * 10
PACK = {
    "gotchas.md": "## The export drops zeros\n\nExcel reads it as a zebra.\n\n— by human · 2026-01-01\n",
    "runbook.md": "# Runbook\n\n## Release\n\nTag it, then feed the yak.\n\n## Recover\n",
    "decisions/ADR-0001.md": "# ADR-0001: Queue in Redis\n\nStatus: superseded by ADR-0002\n",
    "decisions/ADR-0002.md": "# ADR-0002: Queue in Postgres\n\nStatus: accepted\n\nOne walrus less.\n",
}


def question(number, category="trace", **more):
    return {
        "id": f"q{number}",
        "question": f"Where is {number}?",
        "expected_answer_summary": "In the okapi.",
        "category": category,
        **more,
    }


class Coach:
    def __init__(self, world, repo):
        self.world, self.repo, self.folder = world, repo, repo / "docs/ai/learning"
        world.commit({f"docs/ai/{name}": text for name, text in PACK.items()}, f"Start {repo.name}", cwd=repo)
        self.made = self("init-bank")

    def __call__(self, *arguments, **options):
        return self.world.json("coach", *arguments, cwd=self.repo, **options)

    def refusal(self, *arguments, **options):
        error = self.world.run("coach", *arguments, cwd=self.repo, status=2, **options).stderr
        assert error.count("\n") == 1
        return error

    def add(self, *questions):
        return self("add", stdin="\n".join(map(json.dumps, questions)))

    def attempted(self, *rows):
        lines = (json.dumps({"question": key, "at": ago(days), "grade": grade}) for key, days, grade in rows)
        (self.folder / "attempts.jsonl").write_text("\n".join(lines))

    def sitting(self):
        return [item.partition("/")[2] for item in json.loads((self.folder / "session.json").read_text())["items"]]


@pytest.fixture
def coach(world):
    return Coach(world, world.repo)


@pytest.fixture
def review():
    return Review()


@pytest.mark.parametrize(
    ("grades", "intervals", "ease"),
    [
        ([4, 4, 4, 4, 4], [1, 6, 15, 38, 95], 2.5),
        ([5, 5, 5, 5], [1, 6, 17, 48], 2.9),
        ([3, 3, 3, 3], [1, 6, 14, 30], 1.94),
        ([5, 5, 2, 4, 4], [1, 6, 1, 1, 6], 2.7),
        ([3, 0] * 10, [1] * 20, 1.3),
    ],
)
def test_intervals_are_those_of_sm2(review, grades, intervals, ease):
    found = []
    for grade in grades:
        review = review.after(grade, f"{review.due or '2026-01-01'}T09:00:00Z")
        found.append(review.interval)
    assert (found, review.ease) == (intervals, ease)


def test_cramming_is_not_mastery_but_an_early_failure_counts(review):
    learned = review.after(5, "2026-01-01T09:00:00Z").after(5, "2026-01-02T08:00:00Z")
    assert learned.due == "2026-01-08" and learned.after(5, "2026-01-03T09:00:00Z") == learned
    assert learned.after(1, "2026-01-03T09:00:00Z").due == "2026-01-04"


def test_the_coach_says_what_it_needs_first(world):
    assert "project init" in world.run("coach", "init-bank", status=2).stderr
    assert "init-bank" in world.run("coach", "quiz", status=2).stderr
    assert not (world.repo / "docs").exists()


def test_the_bank_follows_the_pack_and_the_lessons_and_stays_out_of_git(world, coach):
    assert coach.made == {"questions": 3, "categories": {"failure": 1, "change": 1, "operations": 1}}
    world.run(
        "remember", "The linker fails here unless OSD is set to narwhal.", "--kind", "pitfall", "--file", "Makefile"
    )
    world.commit({"docs/ai/runbook.md": "## Release\n\nTag it, then feed the quokka.\n"})
    coach("quiz")
    bank = [json.loads(line) for line in (coach.folder / "question-bank.jsonl").read_text().splitlines()]
    asked, answers = (" ".join(row[key] for row in bank) for key in ("question", "expected_answer_summary"))
    for word in ("zebra", "quokka", "walrus", "Makefile"):
        assert word in answers and word not in asked
    assert "narwhal" not in next(row["question"] for row in bank if "narwhal" in row["expected_answer_summary"])
    assert "yak" not in answers and "Redis" not in asked and "— by" not in answers
    assert world.git("status", "--porcelain") == ""


def test_the_answer_is_hidden_until_the_person_replies_and_their_first_reply_stands(world, coach):
    first = coach("quiz", "--count", "2")
    assert "drops zeros" in first["question"] and coach("ask") == first
    seen = json.dumps([first, coach("dashboard")]) + "".join(path.read_text() for path in coach.folder.glob("*.md"))
    assert "zebra" not in seen
    assert "not replied" in coach.refusal("grade", "5")
    assert "zebra" in coach("answer", f"The database does it, see {KEY}")["expected_answer_summary"]
    assert coach("answer", "A zebra!")["answer"].startswith("The database")
    graded = coach("grade", "1", "--misconception", "Blames the database", "--task", "Open an export")
    assert (graded["review"]["due"], graded["next"]["number"]) == (ago(-1)[:10], 2)
    assert "not replied" in coach.refusal("grade", "5")
    coach("answer", stdin="I tag it.")
    assert coach("grade", "4")["next"] == {"finished": True, "asked": 2, "mean_grade": 2.5}
    assert "Blames the database | Open an export" in (coach.folder / "dashboard.md").read_text()
    assert json.loads((coach.folder / "dashboard.json").read_text())["total"]["attempts"] == 2
    assert world.files_holding("Zq9Zq9", world.root / "shop") == []
    coach("drill-failure")
    coach("answer", "Excel.")
    coach("grade", "4")
    assert "Blames" not in (coach.folder / "misconceptions.md").read_text()


def test_each_mode_chooses_its_own_questions(coach):
    assert "coach add" in coach.refusal("trace-code")
    assert coach("review")["finished"]
    coach.add(*(question(n, priority=1 if n == 9 else 3) for n in range(15)))
    coach.attempted(("q1", 2, 4), ("q2", 9, 1), ("q3", 0, 5))
    coach("review")
    assert coach.sitting() == ["q2", "q1"]
    coach("retire", "q2")
    assert coach("ask")["id"] == "q1"
    coach("trace-code", "--count", "3")
    assert coach.sitting() == ["q1", "q9", "q0"]
    coach("quiz")
    assert len(coach.sitting()) == 5 and "q3" not in coach.sitting()
    coach("exam")
    assert len(coach.sitting()) == 12 and sum(key.startswith("q-") for key in coach.sitting()[:4]) == 3


def test_a_review_of_all_projects_files_each_grade_with_its_own(world, coach):
    other = Coach(world, world.new_repo("billing"))
    other.add(question(1))
    other.attempted(("q1", 40, 4), ("q1", 39, 4), ("q1", 30, 4))
    assert coach("review", "--all-projects")["project"] == "billing"
    coach("answer", "In the okapi.")
    coach("grade", "4")
    boards = {board["project"]: board["total"] for board in coach("dashboard", "--all-projects")}
    assert (boards["billing"]["mastered"], boards["billing"]["attempts"], boards["shop"]["attempts"]) == (1, 4, 0)


def test_a_question_whose_file_has_changed_is_marked_stale(world, coach):
    world.commit({"app.py": "PORT = 1\n"})
    coach.add(question(1, source="app.py:1", basis="Observed", rubric=["Names the file", "Says why"]))
    coach("trace-code")
    assert coach("answer", "app.py")["basis"] == "observed"
    world.commit({"app.py": "PORT = 2\n"})
    assert coach("answer", "app.py")["basis"] == "stale/conflicting" and coach("validate")["stale"] == ["q1"]


BAD_INPUTS = [
    (json.dumps(question(1)) + "\n{oops}", "line 2"),
    (json.dumps([question(1), question(1)]), "twice"),
    (json.dumps(question(1, category="trivia")), "category"),
    (json.dumps(question(1, expected_answer_summary={})), "expected_answer_summary"),
    (json.dumps(question(1, format=2)), "upgrade"),
    (json.dumps(question(1, rubric="x" * 8001)), "limit of 8,000"),
    ("", "no question"),
]


def test_bad_questions_are_refused_whole(coach):
    before = (coach.folder / "question-bank.jsonl").read_bytes()
    for text, cause in BAD_INPUTS:
        assert cause in coach.refusal("add", stdin=text)
        assert (coach.folder / "question-bank.jsonl").read_bytes() == before


def test_questions_in_a_code_fence_and_a_number_for_an_answer_are_read(coach):
    rows = "\n".join(json.dumps(question(number, expected_answer_summary=8080)) for number in (1, 2))
    assert coach("add", stdin=f"```json\n{rows}\n```\n") == {"added": ["q1", "q2"]}
    coach("trace-code")
    assert coach("answer", "80?")["expected_answer_summary"] == "8080"


def test_questions_saved_on_windows_are_read_and_a_link_is_not_followed(world, coach):
    text = json.dumps([question(1)], indent=2).replace("\n", "\r\n")
    assert coach("add", stdin=text.encode("utf-16")) == {"added": ["q1"]}
    (coach.folder / "dashboard.md").unlink()
    (coach.folder / "dashboard.md").symlink_to(world.root / "outside.md")
    assert "link" in coach.refusal("dashboard") and not (world.root / "outside.md").exists()


def test_the_wiki_gets_counts_and_no_text_and_only_on_request(world, coach):
    coach("quiz")
    coach("answer", "My private guess")
    coach("grade", "2", "--misconception", "My private mistake")
    assert not (world.store / "wiki/learning").exists()
    page = world.root / coach("sync")["page"]
    fields, body = memory.parse_front_matter(page.read_text())
    assert page.parent == world.store / "wiki/learning"
    assert list(fields) == "title category tags sources created updated summary".split()
    assert "| failure | 1 | 0 | 0 | 0 | 1 | 2.0 |" in body and "1 misconception open" in body
    assert not any(word in page.read_text() for word in ("private", "zeros", "zebra", str(world.repo)))
    page.write_text("My own page.\n")
    assert "not the coach's" in coach.refusal("sync") and page.read_text() == "My own page.\n"


def test_an_erased_lesson_leaves_the_bank_with_all_that_was_said_about_it(world, coach):
    lesson = world.json("remember", "The narwhal service must be restarted before each deploy.", "--kind", "fact")
    asked = coach("exam", "--count", "1")
    assert "narwhal" in asked["question"]
    coach("answer", "Restart the narwhal")
    coach("grade", "2", "--misconception", "Thinks the narwhal restarts itself")
    world.run("forget", lesson["id"], "--hard")
    assert world.files_holding("narwhal", coach.folder) == []
    assert coach("validate") == {"questions": 3, "attempts": 0, "stale": []}


def test_a_reply_to_another_projects_question_goes_with_the_erased_lesson(world, coach):
    other = Coach(world, world.new_repo("billing"))
    lesson = world.json("remember", "Restart the narwhal before a deploy.", "--kind", "question", cwd=other.repo)
    other.add(question(1, source=lesson["id"]))
    coach("trace-code", "--all-projects")
    coach("answer", "Restart the narwhal")
    (coach.folder / ".session.json.0a1b2c3d.tmp").write_text("A killed write about the narwhal.")
    world.run("forget", lesson["id"], "--hard", cwd=other.repo)
    assert world.files_holding("narwhal", coach.folder) == []


def test_retire_reaches_the_open_question_in_another_project(world, coach):
    other = Coach(world, world.new_repo("billing"))
    other.add(question(1))
    coach.add(question(1, category="change"))
    coach("retire", coach("trace-code", "--all-projects")["id"])
    assert (other("validate")["questions"], coach("validate")["questions"]) == (3, 4)


def test_nothing_is_stored_that_could_not_be_read_back(coach):
    coach.add(question(1, rubric="a://u:p@h " * 799))  # it grows when it is masked
    many = [question(number, rubric="字" * 8000) for number in range(2, 702)]
    halves = ["\n".join(json.dumps(row, ensure_ascii=False) for row in half) for half in (many[:350], many[350:])]
    coach("add", stdin=halves[0])
    assert "limit of 16,000,000" in coach.refusal("add", stdin=halves[1])
    assert coach("validate")["questions"] == 354
