"""An install ends with the person's own history, and a model reads that only if they say so."""

import re
import signal
import subprocess

import pytest
from installing import on_terminal
from world import agent, ago, shell, user

HABIT = {"title": "Changelog", "body": "Update the changelog with each commit.", "kind": "preference"}
ANSWER = {"lessons": [{**HABIT, "scope": "project", "evidence": "and update the changelog"}]}
INSTALL = ["install", "--host", "claude"]


@pytest.fixture
def history(world):
    for day in range(4):
        wall = shell("timeout 5 make", "zsh: command not found: timeout", status=127)
        pasted = user("$ ./run\nerror: no space\nexit status 1")
        order = user(f"Commit part {day}, and update the changelog")
        loose = user("Commit it, and skip the slow hooks")
        world.transcript(order, *[wall] * (day > 0), pasted, loose, agent("Done."), start=ago(30 - day))


def test_the_screen_counts_what_was_said_and_hit_and_doctor_is_then_clean(world, history):
    rows = re.findall(r"(?m)^ +(\d+) ([? ]) (.{20})", world.run(*INSTALL).stdout)
    assert rows == [("4", "?", "Update the changelog"), ("3", " ", "`timeout` is not ins")]
    assert "Learned" not in str(world.hook("Stop"))
    assert world.json("doctor")["ok"]


def test_with_several_projects_each_row_names_its_own_and_each_ones_commits_are_indexed(world, history):
    other = world.new_repo("other")
    world.commit({}, "Retry seven times, because the zeppelin gateway drops connections", cwd=other)
    world.transcript(user("Always use tabs."), cwd=other)
    said = world.run(*INSTALL, cwd=world.home).stdout
    assert "Update the changelog (shop)" in said and "Always use tabs. (other)" in said
    assert world.json("search", "zeppelin", "--in", "commits", cwd=other)


def test_yes_alone_sends_no_past_session_to_a_model_and_the_flag_does(world, history):
    prompts = world.model(ANSWER)
    report = world.json(*INSTALL, "--yes")
    world.hook("SessionStart")
    world.settle()
    assert prompts() == [] and report["unread"]["calls"] == 1 and report["unread"]["tokens"] > 1000
    said = world.run(*INSTALL, "--backlog").stdout
    assert len(prompts()) == 1 and f"4   {HABIT['body']}" in said and "found 1 more lesson" in said


@pytest.mark.parametrize(("answer", "calls"), [("", 0), ("y", 1)])
def test_on_a_terminal_the_offer_comes_after_the_screen_with_its_cost(world, history, answer, calls):
    prompts = world.model(ANSWER)
    questions = [("Go ahead?", ""), ("new sessions", ""), ("calls a day", ""), ("past sessions now", "")]
    status, screen = on_terminal(world, INSTALL, [*questions, ("tokens. Go ahead?", answer)])
    assert (status, len(prompts())) == (0, calls)
    assert re.search(r"(?s)What you said most often.*That takes 1 call and about [\d,]+ tokens", screen)


def test_progress_shows_with_no_terminal_and_ctrl_c_says_how_to_finish(world):
    for number in range(400):
        world.transcript(user(f"Please look at ticket {number}."))
    with subprocess.Popen(
        [*world.memory, *INSTALL],
        cwd=world.repo,
        env=world.env,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as install:
        assert "Read 40 of 400 transcripts.\n" in install.stderr
        install.send_signal(signal.SIGINT)
        said = install.stderr.read()
    assert install.returncode == 130
    assert re.search(r"Stopped after \d+ of 400 transcripts", said) and "The model pass is on" in said
    world.execute(["sh", "-c", re.search(r"To finish, run `(.+?)`", said)[1]])
    assert world.json("status")["sessions"] == 400
