"""The person's settings and rules, however they were saved."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from installing import EVERY_HOST, FOREIGN, HOOK_FILES, our_commands, put, snapshot

import memory

PRETTY = json.dumps({**FOREIGN, "name": "Zoë // not a comment"}, indent=2, ensure_ascii=False) + "\n"
COMMENTED = """\
// top
{
    /* "hooks": { */
    "url": "https://example.com/*x*/", // why
    "hooks": { // inside
        "AfterAgent": [ /* none yet */ ]
    } // last
}
"""
SAVED = {
    "plain": PRETTY.encode(),
    "bom": PRETTY.encode("utf-8-sig"),
    "crlf": PRETTY.replace("\n", "\r\n").encode(),
    "utf-16": PRETTY.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": PRETTY.encode("utf-16-le"),
    "windows-1252": PRETTY.encode("cp1252"),
    "tabs": json.dumps(FOREIGN, indent="\t").encode(),
    "one line": json.dumps(FOREIGN, separators=(",", ":")).encode(),
    "repeated key": b'{"hooks": {"Stop": []}, "hooks": {"Other": []}}',
    "comments": COMMENTED.encode(),
    "comments, crlf": COMMENTED.replace("\n", "\r\n").encode(),
}
GROUPS = {
    event: {"hooks": [{"type": "command", "command": "/h/bin/memory hook gemini"}]} for event in ("AfterAgent", "Stop")
}


def edited(path, groups):
    file = memory.SettingsFile(str(path), allow_comments=True)
    file.set_hooks(groups)
    path.write_bytes(file.encoded())
    return file


def is_within(part, whole):
    """Whether one text can be had from another by deleting alone."""
    remaining = iter(whole)
    return all(character in remaining for character in part)


@pytest.mark.parametrize("form", SAVED)
def test_our_hooks_are_only_inserted_and_come_out_without_a_trace(tmp_path, form):
    path = put(tmp_path / "settings.json", SAVED[form])
    file = edited(path, GROUPS)
    assert all(file.value("hooks", event)[-1] == group for event, group in GROUPS.items())
    assert is_within(SAVED[form], path.read_bytes())
    assert file.text.count("\n") == file.text.count(file.newline)
    assert not edited(path, GROUPS).is_edited
    edited(path, {})
    assert path.read_bytes() == SAVED[form]


GAPS = st.sampled_from(["", " ", "\n  ", "\r\n\t", " // c, ]\n", '/* "c": { */', "/* c\n*/ "])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_no_layout_loses_a_comment_or_a_foreign_hook(tmp_path_factory, data):
    foreign, stale = {"command": "mine"}, {"command": "/old/bin/memory hook claude"}
    handlers = st.lists(st.sampled_from([foreign, stale]), min_size=1, max_size=3)
    events = st.dictionaries(st.sampled_from(["Stop", "Other"]), st.lists(handlers, max_size=2))
    hooks = {event: [{"hooks": group} for group in groups] for event, groups in data.draw(events).items()}

    def spelled(value, may_comment=True):
        if value == stale or isinstance(value, str):
            return json.dumps(value)
        is_ours = isinstance(value, dict) and list(value) == ["hooks"] and foreign not in value["hooks"]
        gaps = GAPS if may_comment and not is_ours else st.just(" ")
        pairs = value.items() if isinstance(value, dict) else ((None, item) for item in value)
        inner = ",".join(
            data.draw(gaps) + (f'"{key}":' if key else "") + spelled(item, gaps is GAPS) + data.draw(gaps)
            for key, item in pairs
        )
        return ("{%s}" if isinstance(value, dict) else "[%s]") % (inner or data.draw(gaps))

    text = spelled({"hooks": {**hooks, "x": []}, "x": "y"})
    path = put(tmp_path_factory.getbasetemp() / "layout.json", text)
    for groups in (GROUPS, {}):
        file = edited(path, groups)
        assert json.dumps(file.value()).count("bin/memory") == len(groups)
        assert json.dumps(file.value()).count('"mine"') == text.count('"mine"')
        assert [file.text.count(mark) for mark in ("// c", "/* ")] == [text.count(mark) for mark in ("// c", "/* ")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["Café\n", "Café", "Café\r\nrules\r\n", "<!-- memory.py: start -->\nCafé\n"])
def test_our_rules_are_added_once_and_come_out_without_a_trace(tmp_path, text, encoding):
    path = put(tmp_path / "AGENTS.md", text.encode(encoding))
    for rules in ("First.", "Second.", ""):
        file = memory.InstructionsFile(str(path))
        file.set_rules(rules)
        path.write_bytes(file.encoded())
        now = path.read_bytes().decode(encoding)
        assert now.startswith(text)
        assert [word for word in ("First.", "Second.") if word in now] == ([rules] if rules else [])
    assert path.read_bytes() == text.encode(encoding)


# Pitfall: settings clobbered
def test_links_into_a_dotfiles_folder_stay_links(world):
    dotfiles = world.home / "dotfiles"
    targets = {
        ".claude/settings.json": put(dotfiles / "claude.json", SAVED["bom"]),
        ".codex/AGENTS.md": put(dotfiles / "rules.md", "Be brief.\n"),
        ".gemini/GEMINI.md": dotfiles / "rules.md",
        ".claude/skills": put(dotfiles / "skills/mine/SKILL.md", "mine").parents[1],
        ".agents/skills": dotfiles / "skills",
    }
    for name, target in targets.items():
        (world.home / name).parent.mkdir(exist_ok=True)
        (world.home / name).symlink_to(target)
    put(world.home / HOOK_FILES["gemini"], COMMENTED.encode("utf-16"))
    before = snapshot(world.home)
    for _ in range(2):
        world.run("install", *EVERY_HOST)
    assert all((world.home / name).is_symlink() for name in targets)
    assert len(our_commands(dotfiles / "claude.json")) == 1
    assert (dotfiles / "rules.md").read_text().count("memory.py: start") == 1
    assert (dotfiles / "skills/memory/SKILL.md").is_file()
    world.run("uninstall", "--purge", "--yes")
    assert snapshot(world.home) == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"model": "opus",\n}', "line "),
        (b'// Claude Code ignores a file with comments\n{"model": "opus"}', "not valid JSON"),
        (b'{"hooks": []}', "`hooks` as an object"),
        (b'{"hooks": {"Stop": {}}}', "hooks.Stop"),
        (b"\xff\xfe{\0}", "not valid utf-16"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_named_and_the_other_hosts_go_ahead(world, content, cause):
    put(world.home / HOOK_FILES["claude"], content)
    before = snapshot(world.home / ".claude")
    report = world.json("install", "--host", "claude", "--host", "codex", status=1)
    (fault,) = report["faults"]
    assert cause in fault
    assert (report["hosts"], snapshot(world.home / ".claude")) == (["codex"], before)
