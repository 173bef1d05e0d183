"""`resume` gives the way back into a session, or a brief when there is none."""

import json
import shutil

from world import agent, ago, edit, shell, user

WORK = (
    user("Add coupon codes to the checkout, see https://example.com/acme/shop/issues/7"),
    agent("Shall they stack?"),
    user("yes"),
    edit("src/coupon.py"),
    agent("Coupons stack, because marketing sells bundles."),
    user("Round invoice totals to cents"),
    shell("make test", "error: 2 tests failed", status=2),
    agent("Two rounding tests still fail."),
)


def test_the_command_reopens_the_latest_session_in_its_folder_whatever_that_is_called(world):
    repo = world.new_repo("it's $(true) here")
    world.learn(user("Add coupon codes"), cwd=repo, start=ago(2))
    world.learn(*WORK, cwd=repo, session="5e55aaaa-1111")
    line = world.run("resume", cwd=repo).stdout
    world.program("claude", "import json, os, sys\nprint(json.dumps([os.getcwd(), *sys.argv[1:]]))")
    assert json.loads(world.execute(["sh", "-c", line]).stdout) == [str(repo), "--resume", "5e55aaaa-1111"]
    assert world.json("resume", "5e55", "--host", "claude", cwd=repo)["command"] == line.strip()
    assert world.json("resume", "5e55aaaa")["command"] == line.strip()
    world.run("resume", "5e55", status=2)


def test_another_host_gets_the_goal_the_decisions_the_files_and_where_it_stopped(world):
    world.learn(*WORK)
    brief = world.run("resume", "--host", "codex").stdout
    assert "Goal: Add coupon codes to the checkout, see https://example.com/acme/shop/issues/7\n" in brief
    assert "Outcome: Coupons stack, because marketing sells bundles." in brief
    assert "- Asked: Round invoice totals to cents" in brief
    assert "Files edited: src/coupon.py" in brief
    assert "Where it stopped: Two rounding tests still fail.\nThe last command failed: make test" in brief


def test_a_lost_transcript_gets_a_brief_and_the_reason(world):
    world.learn(*WORK, user("Now translate the receipts"))
    shutil.rmtree(world.home / ".claude")
    done = world.run("resume")
    assert "gone" in done.stderr and done.stdout.startswith("Take over")
    assert "Not yet answered: translate the receipts" in done.stdout
    assert world.json("resume")["command"] is None


def test_an_id_that_reads_as_an_option_is_never_put_in_a_command(world):
    world.learn(*WORK, session="--dangerously-skip-permissions")
    assert world.json("resume")["command"] is None


def test_an_unknown_or_ambiguous_session_gets_one_line(world):
    assert "no session" in world.run("resume", status=2).stderr
    for session in ("abcd-1", "abcd-2"):
        world.learn(user(f"Add coupon codes {session}"), session=session)
    for given, complaint in (("abcd", "more than one"), ("ffff", "no session"), ("", "empty")):
        (line,) = world.run("resume", given, status=2).stderr.splitlines()
        assert complaint in line
