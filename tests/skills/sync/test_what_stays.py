"""What sync keeps from travelling: a project that is off, and a file that is damaged."""

from pathlib import Path

import pytest
from poolkit import Machine, Remote, write
from world import agent, user

RULE = "Deploys go through the café's canary ring.\n\nNever skip it on a Friday."
PAGE = "---\ntitle: Deploys\ntags: [ops]\n---\nFirst line.\n\nThe café's line.\n\nLast line.\n"
CUTS = {
    "emptied": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
    "in the front matter": lambda data: data[: data.index(b"\n", 6) + 1],
    "within a character": lambda data: data[: data.rindex("é".encode()) + 1],
    "in the last line": lambda data: data.rstrip()[:-4],
}


@pytest.fixture
def pair(tmp_path, pack):
    """Two machines that agree on a lesson, a page and a journal."""
    laptop, desktop = Machine(tmp_path / "laptop", pack), Machine(tmp_path / "desktop", pack)
    laptop.commit({"README.md": "shop"})
    desktop.git("pull", "-q", laptop.repo, "main")
    laptop.run("remember", RULE)
    laptop.learn(user("Where is the café?"), agent("Next to the station."), session="talk")
    write(laptop.store, {"wiki/deploys.md": PAGE})
    remote = Remote(laptop)
    for machine in (laptop, desktop):
        machine.run("sync", "join", remote, "--journal", "--yes")
    return laptop, desktop, remote


def sync(*machines):
    return [machine.json("sync") for machine in machines]


@pytest.mark.parametrize("pattern", ["projects/*/lessons/*.md", "projects/*/journal/*.md", "wiki/deploys.md"])
def test_an_emptied_or_cut_file_is_named_and_never_replaces_the_good_copy(pair, pattern):
    laptop, desktop, _ = pair
    (path,), (copy,) = laptop.store.glob(pattern), desktop.store.glob(pattern)
    good = path.read_bytes()
    for name, cut in CUTS.items():
        path.write_bytes(cut(good))
        assert list(sync(laptop, desktop)[0]["held_back"]) == [str(path)], name
        assert copy.read_bytes() == good, name
    path.write_bytes(good)
    assert not sync(laptop)[0]["held_back"]


def test_a_cut_journal_stays_here_though_its_session_goes_on(pair):
    laptop, desktop, _ = pair
    (path,) = laptop.store.glob("projects/*/journal/*.md")
    path.write_text(path.read_text().rpartition("\n## ")[0])
    laptop.learn(user("And the bakery?"), session="talk")
    sync(laptop, desktop)
    assert desktop.files_holding("station", desktop.store / "projects")


def test_an_empty_file_that_an_earlier_release_sent_is_replaced_by_the_good_copy(pair):
    laptop, desktop, remote = pair
    remote.put({"wiki/deploys.md": ""})
    assert sync(laptop, desktop)[0]["sent"] == 1
    assert [(machine.store / "wiki/deploys.md").read_text() for machine in (laptop, desktop)] == [PAGE, PAGE]


def test_deleting_the_last_lines_of_a_page_is_an_edit(pair):
    laptop, desktop, _ = pair
    shorter = PAGE.removesuffix("\nLast line.\n")
    write(laptop.store, {"wiki/deploys.md": shorter})
    sync(laptop, desktop)
    assert (desktop.store / "wiki/deploys.md").read_text() == shorter


def test_a_project_that_is_off_neither_sends_nor_receives_until_it_is_on_again(pair):
    laptop, desktop, remote = pair
    laptop.run("remember", "Staging is the host called walrus.")
    Path(next(x["path"] for x in laptop.json("list") if x["body"] == RULE)).unlink()
    laptop.run("off")
    desktop.run("remember", "The port is 8080.")
    sync(desktop, laptop, desktop)
    assert desktop.bodies() == [RULE, "The port is 8080."] and not laptop.files_holding(
        "8080", laptop.store / "projects"
    )
    assert not any("walrus" in name for name in remote.names())
    laptop.run("on")
    sync(laptop, desktop)
    assert laptop.bodies() == desktop.bodies() == ["Staging is the host called walrus.", "The port is 8080."]


def test_the_remote_never_hears_of_a_project_that_was_off_first(pair):
    laptop, _, remote = pair
    secret = laptop.new_repo("zebrafish")
    laptop.run("remember", "The port is 8080.", cwd=secret)
    laptop.run("off", cwd=secret)
    before = remote.names()
    assert sync(laptop)[0]["sent"] == 0 and remote.names() == before


@pytest.mark.parametrize("is_off", [0, 1], ids=["where it is erased", "where it arrives"])
def test_an_erasure_travels_though_the_project_is_off(pair, is_off):
    laptop, desktop, _ = pair
    (lesson,) = laptop.json("list")
    assert desktop.json("search", "station") and desktop.json("search", "canary")
    pair[is_off].run("off")
    laptop.run("forget", lesson["id"], "--hard")
    laptop.run("forget", "--session", "talk")
    sync(desktop)
    assert desktop.files_holding("canary") == desktop.files_holding("station") == []
