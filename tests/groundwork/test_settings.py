"""The home, its format and its settings."""

import json

import pytest
from world import user

import memory


def save_config(world, content):
    world.store.mkdir(exist_ok=True)
    (world.store / "config.json").write_bytes(content if isinstance(content, bytes) else content.encode())


def test_a_variable_outranks_the_file_which_outranks_the_default(world):
    assert world.json("config", "distill.daily_calls") == {"distill.daily_calls": 20}
    world.run("config", "distill.daily_calls", "5")
    assert world.json("config")["distill.daily_calls"] == 5
    assert world.run("config", "distill.daily_calls", env={"MEMORY_DISTILL_DAILY_CALLS": "7"}).stdout == "7\n"
    assert world.run("config", "distill.daily_calls", "--unset").stdout == "20\n"


@pytest.mark.parametrize(
    "content",
    [
        b'{"distill.turns": 3, "distill.enabled": false}',
        b'{"distill": {"turns": "3", "enabled": "No"}}',
        b'\xef\xbb\xbf\r\n{"Distill.Turns": 3.0,\r\n "DISTILL.ENABLED": "FALSE"}\r\n',
        '{"distill.turns": 3, "distill.enabled": 0}'.encode("utf-16"),
    ],
    ids=["dotted", "nested", "bom", "utf-16"],
)
def test_a_config_file_reads_as_people_write_it(world, content):
    save_config(world, content)
    assert (memory.setting("distill.turns"), memory.setting("distill.enabled")) == (3, False)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("distill.turn", "3", "no setting"),
        ("distill.turns", "many", "must be a number"),
        ("distill.turns", "-1", "must be a number"),
        ("distill.timeout", "nan", "must be a number"),
        ("distill.enabled", "perhaps", "true or false"),
        ("distill.host", "emacs", "claude, codex, gemini"),
    ],
)
def test_a_bad_setting_is_refused_and_nothing_is_written(tmp_path, key, value, cause):
    with pytest.raises(memory.Refusal, match=cause):
        memory.set_setting(key, value)
    assert not (tmp_path / "home").exists()


def test_changing_a_setting_keeps_the_others_and_a_link(world):
    real = world.root / "dotfiles.json"
    real.write_text('{"distill.turns": 3, "of.a.newer.version": true}')
    world.store.mkdir()
    (world.store / "config.json").symlink_to(real)
    memory.set_setting("distill.enabled", "off")
    assert json.loads(real.read_text()) == {"distill.turns": 3, "of.a.newer.version": True, "distill.enabled": False}


def test_a_broken_config_is_named_and_hides_no_lesson_in_silence(world):
    world.run("remember", "Always rebase before merging.")
    save_config(world, '{\n  "distill.turns": 3,,\n}')
    for command in (["list"], ["search", "rebase"], ["config", "distill.turns", "4"]):
        assert "config.json is not valid JSON" in world.run(*command, status=2).stderr
    assert "config.json is not valid JSON" in world.hook("SessionStart", source="startup")["systemMessage"]
    assert (world.store / "config.json").read_text() == '{\n  "distill.turns": 3,,\n}'


def test_the_home_is_private_versioned_and_movable(world):
    moved = world.root / "else where"
    world.run("remember", "The port is 8080.", env={"MEMORY_HOME": str(moved)})
    assert moved.stat().st_mode & 0o777 == 0o700
    assert json.loads((moved / "format.json").read_text()) == {"format": 1}
    assert not world.store.exists()


def test_reading_creates_no_home(world):
    for command in (["list"], ["search", "port"], ["recall"], ["status"], ["config"], ["export"]):
        world.run(*command)
    assert list(world.home.iterdir()) == []


def test_a_newer_format_is_left_alone(world):
    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in world.store.rglob("*")}

    world.run("remember", "Always rebase before merging.")
    (world.store / "format.json").write_text('{"format": 99}')
    before, transcript = snapshot(), world.transcript(user("Always use tabs."))
    for command in (
        ["remember", "More."],
        ["list"],
        ["reindex"],
        ["distill", "--all"],
        ["config", "hook.timeout", "2"],
    ):
        assert "upgrade memory.py" in world.run(*command, status=2).stderr
    assert world.injected("SessionStart") == ""
    assert world.hook("SessionEnd", transcript_path=transcript) == {}
    assert snapshot() == before
