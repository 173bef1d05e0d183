"""Which pairs of rules are one rule, which contradict each other, and which merely look alike. Model-labelled."""

import pytest

import memory

SAME = [
    ("Use pnpm.", "We use pnpm in this repo."),
    ("Use pnpm, not npm.", "Always install dependencies with pnpm."),
    ("Use pnpm, npm breaks the lockfile.", "We moved to pnpm last week."),
    ("Use tabs for indentation.", "I prefer tabs."),
    ("Always run the linter before committing.", "Never commit without running the linter."),
    ("Always run the linter before committing.", "Before you commit, always lint."),
    ("Never push directly to main.", "Don’t push to main."),
    ("No emojis in commit messages.", "Stop putting emojis in commits."),
    ("Never edit existing migrations.", "You must never modify an existing migration."),
]
REVERSED = [
    ("Use npm.", "Use pnpm now."),
    ("Use npm.", "Don't use npm anymore."),
    ("We use jest for unit tests.", "We've moved from jest to vitest."),
    ("Use tabs.", "Use 4 spaces for indentation."),
    ("Use single quotes.", "Always use double quotes for strings."),
    ("Use black for formatting.", "Use ruff for formatting."),
    ("Use camelCase.", "Use snake_case."),
    ("Always use semicolons.", "No more semicolons."),
    ("Never add docstrings.", "Always write docstrings."),
    ("Prefer composition over inheritance.", "Prefer inheritance over composition."),
    ("Use moment for dates.", "Use dayjs for dates now."),
    ("Always wrap lines at 80 characters.", "From now on wrap lines at 120 characters."),
    ("Use 2 spaces.", "Use 4 spaces now."),
]
BOTH_HOLD = [
    ("Use npm for the docs site.", "Use pnpm for the frontend."),
    ("Use tabs in Go.", "Use spaces."),
    ("Use black for formatting.", "Use ruff for linting."),
    ("Use ruff for formatting.", "Use ruff for linting."),
    ("Use pytest.", "Use vitest."),
    ("Use pnpm.", "Use uv."),
    ("Use npm.", "Never run npm publish."),
    ("Use sqlite in tests.", "Use postgres in production."),
    ("Always rebase before pushing.", "Always squash before pushing."),
    ("Always run lint before tests.", "Always run tests before lint."),
    ("Always run tests before committing.", "Always run tests after committing."),
    ("Always run tests before committing.", "Always run integration tests before committing."),
    ("Always write docstrings for functions.", "Actually, always write tests for functions."),
    ("Never push to main.", "Never push to staging."),
    ("Never add comments.", "Never remove comments."),
    ("Always turn caching on.", "Always turn caching off."),
    ("Always commit the lockfile.", "Never commit secrets."),
]


def relation(*bodies):
    older, newer = (
        memory.lesson_from({"body": body, "kind": "preference", "actor": "human", "origin": "rule"}) for body in bodies
    )
    assert memory.same_lesson(older, newer) == memory.same_lesson(newer, older)
    return memory.same_lesson(older, newer), memory.conflict(older, newer)


@pytest.mark.parametrize("pair", SAME, ids=" ".join)
def test_a_rule_in_other_words_is_the_same_rule(pair):
    assert relation(*pair) == (True, "")


@pytest.mark.parametrize("pair", REVERSED, ids=" ".join)
def test_a_reversal_is_certain(pair):
    assert relation(*pair) == (False, "certain")


@pytest.mark.parametrize("pair", BOTH_HOLD, ids=" ".join)
def test_look_alikes_neither_merge_nor_conflict(pair):
    assert relation(*pair) == relation(*reversed(pair)) == (False, "")


def test_two_numbers_with_no_word_of_change_are_left_to_the_person():
    assert relation("Always wrap lines at 80 characters.", "Always wrap lines at 100 characters.") == (False, "open")
