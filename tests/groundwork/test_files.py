"""Reading, writing, locking, telling the time and running programs."""

import os
import sys
import threading

import pytest

import memory
from memory import Failure, Refusal

TEXT = "Café: use “tabs”\nsecond line\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, line_end):
    assert memory.decode(TEXT.replace("\n", line_end).encode(encoding)) == TEXT


def test_one_bad_byte_does_not_spoil_the_rest_of_utf_8():
    assert memory.decode("用户 ".encode() + b"\xff") == "用户 \ufffd"


def test_a_file_past_the_limit_is_refused_by_name(tmp_path):
    (tmp_path / "big").write_bytes(b"x" * 11)
    assert memory.read_text(str(tmp_path / "big"), limit=11) == "x" * 11
    with pytest.raises(Refusal, match="big is larger than the limit of 10 bytes"):
        memory.read_text(str(tmp_path / "big"), limit=10)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{\n"a": oops}', "line 2, column 6"), ("[" * 200_000, "nested too deeply"), ("[1]", "must hold a JSON object")],
    ids=["syntax", "depth", "shape"],
)
def test_bad_json_is_refused_with_its_cause_and_none_of_its_text(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(Refusal, match=cause) as refusal:
        memory.read_json(str(tmp_path / "a.json"))
    assert "a.json" in str(refusal.value)
    assert "oops" not in str(refusal.value)


def test_a_write_keeps_the_mode_and_leaves_no_draft(tmp_path):
    path = tmp_path / "new" / "file"
    memory.write_file(str(path), "one", mode=0o640)
    memory.write_file(str(path), "two")
    assert (path.read_text(), path.stat().st_mode & 0o777, os.listdir(path.parent)) == ("two", 0o640, ["file"])


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "file"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left") as error:
        memory.write_file(str(path), "new")
    assert (path.read_text(), os.listdir(tmp_path), error.value.filename) == ("old", ["file"], str(path))


def test_a_reader_never_sees_half_a_write(tmp_path):
    path, versions = tmp_path / "file", ["a" * 100_000, "b" * 50_000]
    path.write_text(versions[0])
    writer = threading.Thread(target=lambda: [memory.write_file(str(path), v, durable=False) for v in versions * 50])
    writer.start()
    seen = {path.read_text()}
    while writer.is_alive():
        seen.add(path.read_text())
    assert seen <= set(versions)


def test_a_link_does_not_count_as_inside(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / "out").symlink_to(tmp_path)
    names = ["repo/new/file", "repo/out/file", "repo/../file", "repository"]
    assert [name for name in names if memory.inside(str(tmp_path / name), str(tmp_path / "repo"))] == names[:1]


def test_a_lock_is_reentrant_and_keeps_others_out(tmp_path):
    path, outcomes = str(tmp_path / "lock"), []

    def attempt():
        try:
            with memory.lock(path, wait=0):
                outcomes.append("taken")
        except Failure:
            outcomes.append("busy")

    with memory.lock(path):
        attempt()
        other = threading.Thread(target=attempt)
        other.start()
        other.join()
    attempt()
    assert outcomes == ["taken", "busy", "taken"]


@pytest.mark.parametrize(
    "spelling",
    ["2026-03-14", "2026/3/14", "20260314", "14.03.2026", "14/03/2026", "3/14/2026", "14 March 2026", "Mar 14, 2026"],
)
def test_a_date_reads_as_people_spell_it(spelling):
    assert memory.parse_time(spelling) == "2026-03-14T00:00:00Z"


@pytest.mark.parametrize(
    "spelling",
    ["2026-03-14T15:30:00.250Z", "2026-03-14 15:30", "2026-03-14T21:00:00+05:30", "3/14/2026 3:30 PM", 1773502200000],
)
def test_a_time_is_stored_in_utc(spelling):
    assert memory.parse_time(spelling) == "2026-03-14T15:30:00Z"


@pytest.mark.parametrize(
    "spelling", ["01/02/2026", "2026-02-30", "yesterday", "14/03/26", "", "0001-01-01T00:00:00Z", "9999-12-31 23:00-05"]
)
def test_a_date_that_is_unclear_or_impossible_is_refused(spelling):
    with pytest.raises(Refusal, match="YYYY-MM-DD"):
        memory.parse_time(spelling)


def test_a_clip_counts_bytes_and_splits_no_character():
    assert memory.clip("用户身份失败", 13) == "用户身…"
    assert memory.clip("fits", 4) == "fits"


def test_a_programs_arguments_stay_text():
    source = "import sys; print(sys.argv[1], sys.stdin.read()); sys.exit(3)"
    ran = memory.run_program([sys.executable, "-IS", "-c", source, "$(id); *"], stdin="in")
    assert (ran.status, ran.out) == (3, "$(id); * in\n")


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(Failure, match=r"cannot run .*absent"):
        memory.run_program([str(tmp_path / "absent")])


def test_what_a_program_leaves_running_is_ended(tmp_path):
    """The child holds a lock, which the system gives up only when it dies."""
    source = "import fcntl, os, sys, time; fcntl.flock(f := open(sys.argv[1], 'w'), 2); os.fork() or time.sleep(60)"
    assert memory.run_program([sys.executable, "-IS", "-c", source, str(tmp_path / "held")]).status == 0
    with memory.lock(str(tmp_path / "held"), wait=20):
        pass
