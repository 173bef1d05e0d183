"""A lesson is left out only when a file that the host loads says the same, and never when it says the opposite."""

import pytest

RULE = "Invoice rounding is half-even."


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize(
    ("host", "files", "is_told"),
    [
        ("claude", {".claude/rules/money/cents.md": RULE}, True),
        ("claude", {".claude/rules/web.md": f"---\npaths: [web]\n---\n{RULE}"}, False),
        ("claude", {"CLAUDE.md": "See @docs/a.md.", "docs/a.md": "@b.md", "docs/b.md": RULE}, True),
        ("claude", {"CLAUDE.md": "Write `@money.md` to import.", "money.md": RULE}, False),
        ("claude", {"CLAUDE.md": "@../money.md", "../money.md": RULE}, False),
        ("claude", {"../CLAUDE.md": RULE}, True),
        ("claude", {"web/CLAUDE.md": RULE}, False),
        ("claude", {"AGENTS.md": RULE}, True),
        ("claude", {"AGENTS.md": RULE, "CLAUDE.md": "Be brief."}, False),
        ("codex", {"AGENTS.override.md": RULE}, True),
        ("codex", {"AGENTS.md": RULE, "AGENTS.override.md": "Be brief."}, False),
        ("codex", {"AGENTS.md": "Be brief.\n" * 4000 + RULE}, False),
        ("gemini", {"GEMINI.md": "@./money.md", "money.md": RULE}, True),
        ("gemini", {".gemini/settings.json": '{"context": {"fileName": "AGENTS.md"}}', "AGENTS.md": RULE}, True),
        ("gemini", {".gemini/settings.json": '{"context": {"fileName": ["A.md"]}}', "GEMINI.md": RULE}, False),
    ],
)
def test_only_what_the_host_loads_counts_as_said(world, host, files, is_told):
    world.run("remember", RULE)
    write(world.repo, files)
    assert (RULE not in world.injected("SessionStart", host=host)) == is_told


@pytest.mark.parametrize(
    ("instruction", "rule", "is_told"),
    [
        ("Be brief. Don’t use npm, because it is slow here.", "Never use npm.", True),
        ("- **Style:** avoid semicolons", "No semicolons.", True),
        ("The settings page has three tabs.", "Always use tabs.", False),
        ("<!-- Always use tabs. -->", "Always use tabs.", False),
        ("```\nAlways use tabs.\n```", "Always use tabs.", False),
        ("Remove semicolons.", "Always use semicolons.", False),
        ("Lint after committing.", "Lint before committing.", False),
        ("Copy fixtures from staging.", "Copy fixtures to staging.", False),
        ("## Things that you should never do in any module here\n- Truncate tables.", "Truncate tables.", False),
        ("## Don't\n### Database\n- Truncate tables.", "Truncate tables.", False),
        ("## Don't\n- Guess.\n## Database\n- Truncate tables.", "Truncate tables.", True),
        ("Wrong: Store money as floats.", "Store money as floats.", False),
        ("## In the legacy/ folder only\n- Indent with tabs.", "Indent with tabs.", False),
        ("Use tabs.", "Use tabs. Wrap lines at 80.", False),
    ],
)
def test_only_an_instruction_that_says_the_same_keeps_a_rule_out(world, instruction, rule, is_told):
    world.run("remember", rule)
    write(world.repo, {"CLAUDE.md": instruction})
    assert (rule not in world.injected("SessionStart")) == is_told


@pytest.mark.parametrize(
    ("instruction", "rule"),
    [
        ("No semicolons.", "Always use semicolons."),
        ("Avoid default exports.", "Always use default exports."),
        ("## Never\n\n- Squash commits", "Always squash commits."),
        ("Use npm.", "Always use pnpm."),
        ("Do not use yarn; use npm.", "Never use npm."),
    ],
)
def test_an_opposite_instruction_is_shown_to_the_agent_and_once_to_the_person(world, instruction, rule):
    known = world.json("remember", rule, "--kind", "fact")["id"].removeprefix("blake3:")[:8]
    write(world.repo, {"CLAUDE.md": instruction})
    answer = world.hook("SessionStart")
    assert f"CLAUDE.md says the opposite, so ask the user] {rule}" in answer["hookSpecificOutput"]["additionalContext"]
    assert f"CLAUDE.md says the opposite of lesson {known}" in answer["systemMessage"]
    assert "opposite" not in world.hook("SessionStart")["systemMessage"]
