"""Tab completion, in the real shells."""

import os
import shutil

import pytest
from keyboard import Terminal
from reference import all_commands

import memory

# What is typed before Tab, and what the last word then is.
CASES = {
    "repe": "repeats",
    "remem": "remember",
    "wik": "wiki",
    "wiki comp": "compile",
    "list --min": "--min-confidence",
    "list --kind pit": "pitfall",
    "list --kind=pit": "--kind=pitfall",
    "list --all-projects --state cand": "candidate",
    "measure --ht": "--html",
    "completion fi": "fish",
    "feedback 1234abcd do": "down",
    "feedback --json 1234abcd do": "down",
    "import --fr": "--from",
    "import not": "notes.txt",
    "remember text --file not": "notes.txt",
    "distill notes.txt not": "notes.txt",
    "wiki ingest not": "notes.txt",
    "blame not": "notes.txt",
    "remember not": "not",
    "remember --title not": "not",
    "search wiki comp": "comp",
    "unknown not": "not",
}
STARTS = {"bash": ["--norc", "--noprofile", "-i"], "zsh": ["-f", "-i"]}


def prepared(world, shell):
    """The shell's path, with the script and a file to complete in the repository."""
    if not (path := shutil.which(shell, path=os.defpath)):
        pytest.skip(f"{shell} is not installed")
    (world.repo / "notes.txt").touch()
    (world.repo / "script").write_text(world.run("completion", shell).stdout)
    world.program("memory", "import sys\nprint(f'last=<{sys.argv[-1]}>')")
    return path


@pytest.mark.parametrize("shell", STARTS)
def test_tab_completes_commands_verbs_options_choices_and_paths(world, shell):
    completed = {}
    with Terminal(world, [prepared(world, shell), *STARTS[shell]], {"TERM": "dumb", "PS1": "ready> "}) as terminal:
        terminal.until("ready> ")
        terminal.type("autoload -Uz compinit; compinit -u -D; " * (shell == "zsh") + "source ./script; memory go\n")
        terminal.until("last=<go>")
        for typed in CASES:
            terminal.until("ready> ")
            terminal.type(f"memory {typed}\t\n")
            terminal.until("last=<")
            completed[typed] = terminal.until(">")[:-1]
    assert completed == CASES


def test_fish_completes_the_same(world):
    asks = "".join(f"echo (complete -C 'memory {typed}' | string split -f1 \\t)\n" for typed in CASES)
    done = world.execute([prepared(world, "fish"), "--no-config", "-c", f"source ./script\n{asks}"])
    offered = dict(zip(CASES, done.stdout.splitlines()))
    assert {typed: offered[typed].split()[:1] or typed.split()[-1:] for typed in CASES} == {
        typed: [word] for typed, word in CASES.items()
    }


def test_every_command_is_offered_with_all_its_options(world):
    commands = {name.removesuffix(" --from"): command for name, command in all_commands().items()}
    lines = [line for name in commands for line in (f"{name} -", name)] + list(memory.HISTORY_COMMANDS)
    ask = 'COMP_WORDS=(memory $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _memory; echo "${COMPREPLY[*]}"'
    script = f"source ./script; ask() {{ {ask}; }}\n" + "".join(f"ask '{line}'\n" for line in lines)
    done = world.execute([prepared(world, "bash"), "--norc", "-c", script])
    offered = dict(zip(lines, map(str.split, done.stdout.splitlines())))
    for name in [*commands, *memory.HISTORY_COMMANDS]:
        assert name.split()[-1] in offered[name]
    for name, command in commands.items():
        assert {option.name for option in command.options if option.name[0] == "-"} <= set(offered[f"{name} -"])


def test_a_pack_that_lacks_a_skill_completes_the_rest(world, tmp_path):
    pack = shutil.copytree(world.pack, tmp_path / "smaller", ignore=shutil.ignore_patterns("memory-coach"))
    script = world.execute([*world.memory[:-1], pack, "completion", "bash"]).stdout
    assert "memory wiki compile" in script and "coach" not in script


def test_an_unknown_shell_is_refused_and_the_help_says_how_to_switch_it_on(world):
    assert "bash" in world.run("completion", "tcsh", status=2).stderr
    assert "~/.bashrc" in world.run("completion", "--help").stdout
