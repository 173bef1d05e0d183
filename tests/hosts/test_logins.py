"""A model call keeps the person's login, starts none of their programs, and outlives a model's retirement."""

import json
import os

import pytest
from world import user

import memory

CONFIGS = [
    "[mcp_servers.wiki]\ncommand = 'a'\n[mcp_servers.\"bug-list\"]\nargs = [\n  '[x]', # y = 1\n]\ncommand = 'b'\n",
    "[mcp_servers]\nwiki = { command = 'a', env = { A = 'b' } }\nbug-list.command = 'b'\n",
    "mcp_servers = { wiki = { args = ['}'], command = 'a' }, 'bug-list' = { url = \"x#y\" } }\n",
    'note = """\n[mcp_servers.no]\ncommand = "x"\n"""\nmcp_servers . wiki . x = 1\nmcp_servers.bug-list.x = 2',
]


def codex_call(config, provider):
    memory.write_file(memory.HOSTS["codex"].folder("config.toml"), config)
    return memory.HOSTS["codex"].model_call("", "{}", memory.Session("codex", provider=provider), False, False).argv


@pytest.mark.parametrize("config", CONFIGS)
def test_codex_with_a_custom_provider_starts_no_server_however_it_is_written(config):
    argv = codex_call(config, "house")
    assert [word.split(".")[1] for word in argv if word.startswith("mcp_servers")] == ["wiki", "bug-list"]
    assert "notify=[]" in argv and '"' not in "".join(argv)


def test_codex_keeps_a_keyring_login_when_the_persons_config_is_left_out():
    argv = codex_call('cli_auth_credentials_store = "keyring"\nforced_login_method = "chatgpt"\n', "openai")
    assert {"--ignore-user-config", "cli_auth_credentials_store=keyring", "forced_login_method=chatgpt"} <= set(argv)


def test_gemini_sees_the_persons_own_env_file_and_no_copy_is_made(tmp_path):
    gemini = memory.HOSTS["gemini"]
    gemini.model_call("", "{}", memory.Session(), False, False)
    assert memory.read_text(memory.model_folder(".env")) == ""
    memory.write_file(gemini.folder(".env"), "GEMINI_API_KEY=dummy")
    gemini.model_call("", "{}", memory.Session(), False, False)
    assert os.readlink(memory.model_folder(".env")) == gemini.folder(".env")


@pytest.mark.parametrize("refusal", ["The '{}' model is not supported with this account.", "model_not_found: {}"])
def test_a_model_that_is_refused_gives_way_to_the_hosts_default(world, refusal):
    good = json.dumps({"result": '{"lessons": []}'})
    bad = json.dumps({"is_error": True, "result": refusal.format("small")})
    world.program("claude", f"import sys\nprint({bad!r} if '--model' in sys.argv else {good!r})")
    world.run("distill", world.transcript(user("Keep it small.")), status=1)
    assert world.json("distill")["backlog"] == 0
