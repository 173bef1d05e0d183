"""`blame` says why a file is as it is."""

import json

import pytest
from world import agent, ago, edit, user

CART = "def total(items):\n    return sum(items)\n"
REASON = "Keep totals in cents\n\nFloats lost a cent on large orders, so every amount is now an integer."


@pytest.fixture
def shop(world):
    world.commit({"src/cart.py": CART, "README.md": "Shop\n", "docs/README.md": "Docs\n"}, REASON)
    turns = user("Add coupon codes"), edit("src/coupon.py"), user("Round invoice totals"), edit("src/cart.py")
    world.learn(*turns, session="cafe0001", start=ago(3))
    return world


def editors(world, path, **details):
    return [row["id"] for row in world.json("blame", path, **details)["sessions"]]


def test_lessons_and_reasons_come_before_the_lists(shop):
    shop.commit({"src/cart.py": CART + "\n"}, "Tidy")
    lessons = [{"body": "Amounts are integers.", "files": ["src/*.py"]}, {"body": "Wrap docs.", "files": ["docs/"]}]
    shop.run("import", "-", stdin=json.dumps(lessons))
    out = shop.run("blame", "src/cart.py").stdout
    order = ["Amounts are integers.", "Floats lost a cent", "cafe0001  Add coupon codes", "Round invoice", "Tidy"]
    assert sorted(order, key=out.index) == order
    assert out.startswith("src/cart.py: 1 lesson, 1 session, 2 commits") and "Wrap docs" not in out


def test_what_a_session_decided_about_the_file_is_quoted(shop):
    answer = "We decided to keep the tax table in cart.py instead of the database, because checkout must work offline."
    shop.learn(user("Should the tax table move from cart.py to the database?"), agent(answer), session="cafe0002")
    (said,) = [row for row in shop.json("blame", "src/cart.py")["decisions"] if row["session"]]
    assert said["session"] == "cafe0002" and "must work offline" in said["text"]


def test_a_file_may_be_named_in_any_way(shop):
    for path, cwd in (
        ("cart.py", "src"),
        ("../src/./cart.py", "docs"),
        (shop.repo / "src/cart.py", ""),
        ("cart.py", ""),
    ):
        assert shop.json("blame", path, cwd=shop.repo / cwd)["path"] == "src/cart.py"
    assert shop.json("blame", "src/cart.py", "--project", "shop", cwd=shop.tmp)["counts"]["commits"] == 1
    assert editors(shop, "src/") == editors(shop, ".") == editors(shop, "coupon.py") == ["cafe0001"]
    assert editors(shop, "docs") == []


def test_a_renamed_or_deleted_file_keeps_its_past(shop):
    shop.git("mv", "src/cart.py", "src/basket.py")
    shop.commit({}, "Rename")
    found = shop.json("blame", "src/basket.py")
    assert (found["former_paths"], found["counts"]) == (["src/cart.py"], {"lessons": 0, "sessions": 1, "commits": 2})
    assert shop.run("blame", "src/cart.py").stdout.startswith("src/cart.py (not there now): 0 lessons, 1 session")


def test_edits_in_a_worktree_count_and_those_in_another_repository_do_not(shop):
    gone, other = shop.root / "shop.worktrees/tax", shop.new_repo("blog")
    shop.learn(user("Add sales tax"), edit(gone / "src/cart.py"), edit(gone / "README.md"), session="cafe0002")
    shop.learn(user("Fix the blog"), edit(other / "src/cart.py"), edit(other / "README.md"), session="cafe0003")
    shop.learn(user("Fix the manual"), edit(gone / "docs/README.md"), session="cafe0004")
    assert editors(shop, "src/cart.py") == ["cafe0002", "cafe0001"]
    assert editors(shop, "README.md") == ["cafe0002"]


def test_a_name_is_no_pattern_and_a_commits_secret_is_masked(shop):
    shop.commit({"src/*.py": "", ":(top)x": ""}, "Set DB_PASSWORD=hunter2hunter2")
    assert shop.json("blame", "src/*.py")["counts"] == {"lessons": 0, "sessions": 0, "commits": 1}
    assert "hunter2" not in shop.run("blame", ":(top)x").stdout


def test_it_works_before_the_first_commit_and_outside_git(world):
    for folder in (world.repo, world.tmp):
        world.learn(user(f"Draft notes in {folder.name}"), edit("notes.md"), cwd=folder, session=f"in-{folder.name}")
        assert editors(world, "notes.md", cwd=folder) == [f"in-{folder.name}"]


def test_a_path_that_is_unknown_ambiguous_or_elsewhere_gets_one_line(shop):
    shop.commit({"lib/cart.py": ""})
    for path, complaint in (("no.py", "no file"), ("cart.py", "lib/cart.py, src/cart.py"), ("../x", "outside")):
        (line,) = shop.run("blame", path, status=2).stderr.splitlines()
        assert complaint in line


def test_a_git_that_fails_is_not_taken_for_a_file_without_commits(shop):
    (shop.repo / ".git/index").write_text("damaged")
    assert "git" in shop.run("blame", "src/cart.py", status=1).stderr


def test_talk_that_only_points_at_the_file_is_no_reason(shop):
    answer = "The log is printed by cart.py on each run. We decided to use port 81 instead of 80, because 80 is taken."
    shop.learn(user("Why does cart.py log the wrong port?"), agent(answer), session="cafe0003")
    assert [row["session"] for row in shop.json("blame", "src/cart.py")["decisions"]] == [None]
