"""A person's own install, its upgrades, and the way out."""

import json
import os
import re
import shutil
import time

import pytest
from installing import (
    EVERY_HOST,
    FOREIGN,
    HOOK_FILES,
    fire,
    from_pack,
    on_terminal,
    our_commands,
    put,
    release,
    snapshot,
)
from world import ROOT, World, agent, ago, user

import memory

RULE = "From now on always use pnpm, never npm."


@pytest.fixture
def settings(world):
    return put(world.home / HOOK_FILES["claude"], json.dumps(FOREIGN, indent=2) + "\n")


def test_install_finds_the_hosts_learns_from_history_and_says_what_to_try(world):
    world.transcript(user(RULE), agent("Understood."))
    world.program("codex", "")
    done = world.run("install")
    assert f"create {world.home / HOOK_FILES['codex']}" in done.stderr
    for said in ("Installed for Claude Code, Codex.", "told of 1 lesson", "20 calls", "Trust all", "Try it:"):
        assert said in done.stdout
    assert not (world.home / ".gemini").exists()
    assert world.store.stat().st_mode & 0o777 == 0o700
    for host in ("claude", "codex"):
        assert "pnpm" in fire(world, world.home / HOOK_FILES[host])
    advice, command = done.stdout.splitlines()[-2:]
    tried = world.transcript(user(advice.split('"')[1]), agent("Understood."))
    fire(world, world.home / HOOK_FILES["claude"], "Stop", transcript_path=tried)
    assert advice.split('"')[1] in world.execute(["sh", "-c", command]).stdout


def test_every_host_gets_links_to_one_copy_of_the_skills(world):
    world.run("install", *EVERY_HOST)
    skills = sorted(path.name for path in (world.pack / "skills").iterdir())
    for folder in (".claude/skills", ".agents/skills"):
        links = sorted((world.home / folder).iterdir())
        assert [link.resolve() for link in links] == [world.store / "pack/skills" / name for name in skills]
    for rules in (".codex/AGENTS.md", ".gemini/GEMINI.md"):
        assert str(world.store / "bin/memory") in (world.home / rules).read_text()


def test_a_dry_run_changes_nothing_and_a_second_install_has_nothing_to_do(world, settings):
    before = snapshot(world.home)
    planned = world.json("install", "--dry-run")
    assert {"path": str(settings), "action": "update"} in planned["changes"]
    assert snapshot(world.home) == before
    assert world.json("install")["route"] == "fresh"
    again = world.json("install")
    assert (again["route"], again["changes"]) == ("upgrade", [])


# Pitfall: settings clobbered
def test_only_our_entries_are_added_after_a_backup(world, settings):
    original = settings.read_bytes()
    world.run("install")
    after = json.loads(settings.read_text())
    assert after.keys() == FOREIGN.keys()
    assert after["hooks"]["Stop"][0] == FOREIGN["hooks"]["Stop"][0]
    assert all(len(our_commands(settings, event)) == 1 for event in after["hooks"])
    (backup,) = (world.store / "backups").iterdir()
    assert (backup.read_bytes(), backup.stat().st_mode & 0o777) == (original, 0o600)


# Pitfall: interpreter path
def test_hooks_outlive_the_clone_and_need_no_python_on_the_path(tmp_path, pack):
    world = World(tmp_path / "it's a $HOME with spaces", pack)
    clone = release(world, "clone")
    said = world.execute([*from_pack(clone), "install", "--host", "claude"]).stdout
    shutil.rmtree(clone)
    (world.bin / "python3").unlink()
    world.execute([world.store / "bin/memory", "remember", RULE])
    assert "pnpm" in fire(world, world.home / HOOK_FILES["claude"])
    assert "pnpm" in world.execute(["sh", "-c", said.splitlines()[-1]]).stdout
    world.settle()


def test_a_hook_whose_files_are_gone_exits_0_and_asks_for_nothing(world, settings):
    world.run("install")
    for lost in (world.store / "pack", world.store):
        shutil.rmtree(lost)
        done = world.execute(["sh", "-c", our_commands(settings, "Stop")[0]], stdin="{}", cwd=world.tmp, status=None)
        assert (done.returncode, done.stdout) == (0, "")


def test_the_repositorys_own_modules_cannot_stand_in_for_ours(world, settings):
    world.run("install")
    for name in ("memory.py", "json.py", "argparse.py"):
        put(world.repo / name, "open('ran', 'w')\n")
    world.execute([world.store / "bin/memory", "remember", RULE])
    assert "pnpm" in fire(world, settings)
    assert not (world.repo / "ran").exists()


def test_relocated_hosts_and_home_are_the_only_places_used(world):
    elsewhere = world.root / "elsewhere"
    places = {name: elsewhere / name for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME")}
    world.env.update({name: str(path) for name, path in places.items()}, MEMORY_HOME=str(elsewhere / "deep/store"))
    put(places["CODEX_HOME"] / "memories/memory_summary.md", f"## User preferences\n- {RULE}\n")
    before = snapshot(elsewhere)
    world.run("install", *EVERY_HOST)
    world.run("import", "--from", "codex")
    assert (places["CODEX_HOME"] / "skills/memory/SKILL.md").is_file()
    assert (places["GEMINI_CLI_HOME"] / ".agents/skills/memory/SKILL.md").is_file()
    assert "pnpm" in fire(world, places["CLAUDE_CONFIG_DIR"] / "settings.json", env={"MEMORY_HOME": ""})
    world.run("uninstall", "--purge", "--yes")
    assert (snapshot(world.home), snapshot(elsewhere)) == ({}, before)


def test_two_profiles_of_one_host_are_both_uninstalled(world):
    for profile in ("work", "play"):
        world.run("install", "--host", "claude", env={"CLAUDE_CONFIG_DIR": str(world.home / profile)})
        assert our_commands(world.home / profile / "settings.json")
    world.run("uninstall", "--purge", "--yes")
    assert snapshot(world.home) == {}


def test_a_skill_of_the_persons_with_our_name_stays(world):
    theirs = put(world.home / ".claude/skills/memory/SKILL.md", "mine")
    assert world.json("install")["kept"] == [f"{theirs.parent} is not ours, so it stays"]
    world.run("uninstall")
    assert theirs.read_text() == "mine"


def test_a_terminal_is_asked_plain_questions_and_its_answers_hold(world, settings):
    world.transcript(user(RULE), agent("Understood."))

    def save_settings_meanwhile():
        settings.write_text(json.dumps({**FOREIGN, "theme": "dark"}))
        return ""

    dialogue = [("Go ahead?", save_settings_meanwhile), ("own model", "y"), ("a day?", "few"), ("a day?", "5")]
    status, screen = on_terminal(world, ["install"], [*dialogue, ("past sessions", "n")])
    assert status == 0
    assert screen.index(f"update {settings}") < screen.index("Go ahead?")
    assert "at most 5 calls" in screen
    assert world.json("list") == []
    assert json.loads(settings.read_text())["theme"] == "dark"


def test_no_on_a_terminal_changes_nothing_and_yes_asks_nothing(world, settings):
    before = snapshot(world.home)
    assert on_terminal(world, ["install"], [("Go ahead?", "n")])[0] == 2
    assert snapshot(world.home) == before
    assert on_terminal(world, ["install", "--yes"], [])[0] == 0
    status, screen = on_terminal(world, ["install"], [("Go ahead?", ""), ("own model", "no"), ("past sessions", "")])
    assert (status, "The model pass is off." in screen) == (0, True)
    assert on_terminal(world, ["uninstall", "--purge"], [("Delete it all?", "")])[0] == 2
    assert on_terminal(world, ["uninstall", "--purge"], [("Delete it all?", "y")])[0] == 0
    assert snapshot(world.home) == before


def test_an_upgrade_seals_the_old_pack_keeps_edits_and_leaves_codex_trust_alone(world):
    old = {"skills/memory-old/SKILL.md": "old", "skills/memory/a.md": "old", "skills/memory/b.md": "old"}
    world.execute([*from_pack(release(world, "old", old)), "install", *EVERY_HOST])
    installed, hooks = world.store / "pack/skills", world.home / HOOK_FILES["codex"]
    put(installed / "memory/b.md", "my edit")
    trusted = json.loads(hooks.read_text())
    trusted["hooks"]["Stop"] += FOREIGN["hooks"]["Stop"]
    hooks.write_text(json.dumps(trusted))
    new = release(world, "new", {"skills/memory/a.md": "new", "skills/memory/b.md": "new"})
    done = world.execute([*from_pack(new), "install"])
    assert f"{installed / 'memory/b.md'} was edited" in done.stderr
    assert [(installed / "memory" / name).read_text() for name in ("a.md", "b.md")] == ["new", "my edit"]
    assert not (installed / "memory-old").exists()
    assert not [*world.home.glob(".[ac]*/skills/memory-old")]
    assert [path.read_text() for path in world.store.glob("backups/*/skills/memory/a.md")] == ["old"]
    assert (hooks.read_text(), "Trust all" in done.stdout) == (json.dumps(trusted), False)
    world.execute([world.store / "bin/memory", "install"])  # the edit does not lock the installed pack
    world.execute([world.store / "bin/memory", "uninstall"])
    assert snapshot(installed).keys() == {"memory", "memory/b.md"}


@pytest.mark.parametrize("receipt", ["{broken", '{"hosts": 3, "files": "x"}'])
def test_a_pack_with_no_usable_receipt_is_sealed_and_migrated(world, settings, receipt):
    put(world.store / "pack/memory.py", "# an older pack")
    put(world.store / "pack/skills/memory-old/SKILL.md", "old")
    note = put(world.store / "pack/my-notes.md", "mine")
    stale = {"hooks": [{"type": "command", "command": "/old/bin/memory hook claude"}]}
    settings.write_text(json.dumps({"model": "opus", "hooks": {"Stop": [stale], "Notification": [stale]}}))
    put(world.store / "install.json", receipt)
    assert world.json("install")["route"] == "migrate"
    assert [path.read_text() for path in world.store.glob("backups/*/memory.py")] == ["# an older pack"]
    assert (note.read_text(), "/old/" in settings.read_text()) == ("mine", False)
    assert not (world.store / "pack/skills/memory-old").exists()
    world.execute([world.store / "bin/memory", "uninstall"])
    assert json.loads(settings.read_text()) == {"model": "opus"}


def test_a_failure_half_way_puts_everything_back(world, settings):
    put(world.home / ".agents", "a file where the skills' folder must go")
    before = snapshot(world.home)
    assert "put back as it was" in world.run("install", *EVERY_HOST, status=1).stderr
    assert snapshot(world.home) == before
    world.run("install")
    before = snapshot(world.home, skip=["backups"])
    newer = release(world, "new", {"skills/memory/SKILL.md": "new", "skills/memory-new/SKILL.md": "new"})
    world.execute([*from_pack(newer), "install", *EVERY_HOST], status=1)
    assert snapshot(world.home, skip=["backups"]) == before


@pytest.mark.parametrize("file", ["SKILL.md", "SHA256SUMS", "skills/memory/SKILL.md", "skills/memory/added.py"])
def test_a_pack_that_differs_from_its_sums_is_not_installed(world, file):
    pack = shutil.copytree(world.pack, world.root / "clone")
    (pack / file).unlink() if (pack / file).exists() else put(pack / file, "")
    assert "SHA256SUMS" in world.execute([*from_pack(pack), "install", "--host", "claude"], status=1).stderr
    assert snapshot(world.home) == {}


def test_a_broken_config_stops_the_install_before_any_change(world, settings):
    put(world.store / "config.json", '{"distill.enabled": "perhaps"}')
    before = snapshot(world.home)
    assert "distill.enabled" in world.run("install", status=2).stderr
    assert snapshot(world.home) == before


def test_a_lone_memory_py_installs_and_names_what_it_lacks(world, settings):
    lone = put(world.root / "downloads/memory.py", (world.pack / "memory.py").read_bytes())
    put(lone.with_name("SHA256SUMS"), "0" * 64 + "  some-other-download.iso\n")
    put(lone.with_name("LICENSE"), "somebody else's")
    world.execute(["python3", lone, "install"])
    lone.unlink()
    launcher = world.store / "bin/memory"
    world.execute([launcher, "remember", RULE])
    assert "pnpm" in fire(world, settings)
    assert not (world.store / "pack/LICENSE").exists()
    assert "skills/memory-import" in world.execute([launcher, "import", "--from", "komi"], status=1).stderr
    assert "whole pack" in world.execute([launcher, "verify"], status=1).stderr


def test_uninstall_keeps_the_data_and_what_the_person_added_since(world, settings):
    world.run("install", *EVERY_HOST)
    world.run("remember", RULE)
    settings.write_text(settings.read_text().replace('"opus"', '"sonnet"'))
    rules = world.home / ".codex/AGENTS.md"
    rules.write_text(rules.read_text() + "Be brief.\n")
    assert str(world.store) in world.run("uninstall").stdout
    assert settings.read_text() == json.dumps({**FOREIGN, "model": "sonnet"}, indent=2) + "\n"
    assert rules.read_text() == "Be brief.\n"
    assert not any(path.exists() for path in (world.store / "pack", world.store / "bin", world.home / ".gemini"))
    assert len(world.json("list")) == 1


def test_uninstall_with_nothing_installed_touches_nothing(world):
    for name, content in {".claude/settings.json": "{}", ".codex/AGENTS.md": "", ".codex/hooks.json": "{oops"}.items():
        put(world.home / name, content)
    before = snapshot(world.home)
    world.run("uninstall")
    world.run("uninstall", "--purge", "--yes")
    assert snapshot(world.home) == before


# Pitfall: uninstall leftovers
def test_purge_lists_the_loss_and_leaves_the_home_byte_for_byte(world, settings):
    put(world.home / ".gemini/settings.json", '// mine\r\n{"hooks":{ }}')
    put(world.home / ".gemini/GEMINI.md", "No newline at the end").chmod(0o600)
    transcript = world.transcript(user(RULE), agent("Understood."))
    world.model({"lessons": []})
    before, repository = snapshot(world.home), snapshot(world.repo)
    world.run("install", *EVERY_HOST)
    for event in ("SessionStart", "UserPromptSubmit", "SessionEnd"):
        fire(world, settings, event, transcript_path=transcript, prompt="Add a package with npm")
    world.run("record", "--done", "Parser is in", "--next", "Wire it up")
    refused = world.run("uninstall", "--purge", status=2)
    assert "1 lesson, 2 journals" in refused.stderr
    assert our_commands(settings)
    world.settle()
    world.execute([world.store / "bin/memory", "uninstall", "--purge", "--yes"])
    assert (snapshot(world.home), snapshot(world.repo), snapshot(world.tmp)) == (before, repository, {})


@pytest.mark.parametrize("place", ["vault", ".agent-memory/wiki"])
def test_purge_never_touches_an_adopted_vault(world, place):
    world.run("config", "wiki.path", world.home / place)
    page = put(world.home / place / "topics/mine.md", "mine")
    assert "0 wiki pages" in world.run("uninstall", "--purge", "--yes").stderr
    assert page.read_text() == "mine"
    assert not (world.store / "config.json").exists()


def test_purge_spares_what_a_folder_held_before_it_became_the_home(world):
    world.env["MEMORY_HOME"] = str(folder := world.home / "Documents")
    for name in ("projects/thesis.tex", "taxes.pdf"):
        put(folder / name, "years of work")
    before = snapshot(folder)
    world.run("uninstall", "--purge", "--yes")
    world.run("remember", RULE, "--scope", "personal")
    world.run("uninstall", "--purge", "--yes")
    assert before.items() <= snapshot(folder).items()
    assert not (folder / "lessons").exists()


def test_uninstall_ends_a_worker_that_is_waiting_for_a_model(world, settings):
    marker = world.root / "model.pid"
    hanging = f"import os, time\nopen({str(marker)!r}, 'w').write(str(os.getpid()))\ntime.sleep(90)"
    world.env["MEMORY_DISTILL_COMMAND"] = str(world.program("hanging-model", hanging))
    world.run("install")
    fire(world, settings, "SessionEnd", transcript_path=world.transcript(user(RULE), agent("Understood.")))
    deadline = time.monotonic() + 60
    while not (marker.exists() and marker.read_text()):
        assert time.monotonic() < deadline, "the model was never called"
        time.sleep(0.05)
    world.run("uninstall", "--purge", "--yes")
    with pytest.raises(ProcessLookupError):
        os.kill(int(marker.read_text()), 0)
    assert not world.store.exists()


def test_purge_knows_every_name_that_the_code_uses_in_the_home():
    sources = [ROOT / "memory.py", *ROOT.glob("skills/*/scripts/**/*.py")]
    used = {name for path in sources for name in re.findall(r'\bhome\("([^"]+)"', path.read_text(encoding="utf-8"))}
    assert {"lessons", "pack"} <= used <= set(memory.HOME_ENTRIES)


def test_ctrl_c_half_way_puts_everything_back(world, settings, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before, setup = snapshot(world.home), memory.Setup()
    monkeypatch.setattr(memory, "PACK", str(world.pack))
    monkeypatch.setattr(memory, "__file__", str(world.pack / "memory.py"))
    setup.plan_install(["claude"])
    monkeypatch.setattr(os, "symlink", interrupt)
    with pytest.raises(memory.Failure, match="interrupted; everything was put back"):
        setup.install()
    assert snapshot(world.home) == before


def test_semantic_search_is_offered_with_the_extra_and_its_failure_does_not_fail_the_install(world, settings):
    pack = release(world, "with the extra")
    put(pack / "sentence_transformers.py", "def SentenceTransformer(*_, **__):\n    raise OSError('no network')\n")
    world.memory = from_pack(pack)
    dialogue = [("Go ahead?", ""), ("own model", "n"), ("past sessions", "n"), ("semantic search?", "y")]
    status, screen = on_terminal(world, ["install"], dialogue)
    assert (status, "Semantic search is not ready" in screen, "Try it" in screen) == (0, True, True)


def test_declined_history_stays_unread_even_in_a_session_that_goes_on(world):
    prompts = world.model({"lessons": []})
    world.transcript(user("Always use yarn. The quokka is over."), start=ago(1))
    path = world.transcript(user("Always use npm. The quokka goes on."), start=ago(1))
    world.run("install", "--host", "claude", "--no-history")
    world.transcript(user("Always write docstrings."), session=path.stem, start=ago(-0.001))
    world.hook("SessionEnd", session=path.stem, transcript_path=path)
    world.settle()
    world.run("distill")
    assert [lesson["body"] for lesson in world.json("list")] == ["Always write docstrings."]
    assert prompts() and "quokka" not in str(prompts()) and not world.files_holding("quokka")
    assert world.json("distill", "--all", "--no-model")["learned"] == 2


def test_a_purge_spares_folders_that_were_there_first_and_have_our_names(world):
    thesis = put(world.store / "projects/thesis.tex", "Mine.")
    world.run("remember", "The port is 8080.")
    world.run("uninstall", "--purge", "--yes")
    assert thesis.read_text() == "Mine."


def test_a_pack_that_was_deleted_is_installed_again(world):
    world.run("install", "--host", "claude", "--yes")
    shutil.rmtree(world.store / "pack")
    world.run("install", "--yes")
    assert (world.store / "pack/memory.py").is_file()
