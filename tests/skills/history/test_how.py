"""`how` gives the commands that really worked."""

import pytest
from world import ago, shell, user


def ran(world, *turns, days=1):
    world.learn(user(f"Work of {days} days ago"), *turns, start=ago(days))


def commands(world, *words):
    return [row["command"] for row in world.json("how", *words)]


def test_a_question_finds_the_command_that_does_it_and_not_one_that_names_the_file(world):
    formatting = shell("gofmt -w sync/integration_test.go")
    ran(world, formatting, shell("go test ./..."), shell("go test ./sync -run TestIntegrationResumesAfterCrash"))
    ran(world, formatting, shell("go test ./sync -run Integration"), days=2)
    for question in ("run the integration tests", "How do I run integration tests?"):
        assert commands(world, *question.split()) == ["go test ./sync -run Integration"]
    assert commands(world, "format") == ["gofmt -w sync/integration_test.go"]


def test_the_most_used_comes_first_with_its_variants_and_counts(world):
    ran(world, shell("make test"), shell("pytest -x"), shell(f"cd {world.repo} && make test 2>&1 | tail -5"), days=3)
    ran(world, shell("make test > /tmp/log; cat /tmp/log"), shell("make test V=1"))
    first, second = world.json("how", "tests")
    assert (first["command"], first["sessions"], first["runs"]) == ("make test", 2, 3)
    assert [variant["command"] for variant in first["variants"]] == ["make test V=1"]
    assert second["command"] == "pytest -x"


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("git status && grep -r deploy . | head", []),
        ("python3 - <<'EOF'\nmake deploy\nEOF", []),
        ("python3 -c 'print(1)'; rm -r build; git add -A", []),
        ('git commit -m "$(cat <<\'EOF\'\nSay "make it"; done\nEOF\n)" && git push', ['git commit -m "…"', "git push"]),
        ("gh pr create --title 'Round all totals to cents' --draft", ['gh pr create --title "…" --draft']),
        ("CI=1 pytest -k 'a|b;c' | grep passed", ["CI=1 pytest -k 'a|b;c'"]),
    ],
)
def test_only_what_could_be_run_again_is_kept(world, line, kept):
    ran(world, shell(line))
    assert sorted(commands(world)) == kept


def test_a_command_says_in_which_folder_it_ran(world):
    ran(world, shell(f"cd {world.repo}/web && npm run build"))
    assert world.run("how", "build", "web").stdout.startswith("npm run build\n    in web/, 1 session, 1 run")


def test_a_failure_since_the_last_success_is_told_and_what_never_worked_is_left_out(world):
    ran(world, shell("make deploy"), shell("make deploy-all", "error: no such target", status=2), days=3)
    ran(world, shell("make deploy", "error: the token has expired", status=2), days=2)
    assert commands(world, "deploy") == ["make deploy"]
    assert "FAILED since" in world.run("how", "deploy").stdout
    assert "expired" in world.json("how", "deploy")[0]["failed"]["error"]
    ran(world, shell("make deploy"), shell("make deploy | grep warning", status=1))
    assert world.json("how", "deploy")[0]["failed"] is None


def test_a_partial_or_missing_answer_says_so_and_other_projects_stay_out(world):
    world.learn(user("Publish"), shell("make deploy"), cwd=world.new_repo("blog"))
    ran(world, shell("make test"))
    assert "matches 'browser'" in world.run("how", "browser", "tests").stdout
    assert world.run("how", "deploy").stdout.startswith("None of")
    assert commands(world, "deploy", "--project", "blog") == ["make deploy"]


def test_a_start_in_the_background_is_no_success(world):
    ran(world, shell("make e2e"), shell("make e2e", "1 failed", status=1), shell("make serve 2>&1 &\nsleep 5"))
    ran(world, shell("make test", "1 failed", status=1), shell("make test"), days=2)
    assert commands(world) == ["make test"]


def test_a_command_whose_folder_is_unknown_or_foreign_is_left_out(world):
    lines = ["cd /opt/other && make other", "make first", "cd web", "make lost", "git push"]
    lines += [f"cd {world.repo}/web && cd ui && make ui", f"cd {world.repo}", "make last"]
    ran(world, *map(shell, lines))
    found = {row["command"]: row["folder"] for row in world.json("how", "-n", "9")}
    assert found == {"make first": "", "git push": "", "make ui": "web/ui", "make last": ""}
