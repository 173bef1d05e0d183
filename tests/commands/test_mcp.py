"""The stdio server, spoken to by hand and by the official SDK's client."""

import asyncio
import json
import shutil
import sys

import pytest
from world import edit, shell, user

BROWSING = ["sessions", "resume", "blame", "how", "repeats"]
TOOLS = ["search", "show", "remember", "feedback", "record", *BROWSING]


def request(method, id=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def call(name, **arguments):
    return request("tools/call", name=name, arguments=arguments)


def exchange(world, *lines):
    return [json.loads(line) for line in world.run("mcp", stdin="\n".join(lines) + "\n").stdout.splitlines()]


def text_of(reply):
    return reply["result"]["content"][0]["text"]


def test_a_request_that_names_its_version_needs_no_handshake(world):
    def naming(version):
        return {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}

    listed, called, refused, old = exchange(
        world,
        request("tools/list", _meta=naming("2026-07-28")),
        request("tools/call", _meta=naming("2026-07-28"), name="search", arguments={"query": "port"}),
        request("tools/list", _meta=naming("2099-01-01")),
        request("tools/list"),
    )
    assert listed["result"].keys() >= {"tools", "resultType", "ttlMs", "cacheScope"}
    assert (called["result"]["resultType"], text_of(called)) == ("complete", "Nothing found.")
    assert (refused["error"]["code"], refused["error"]["data"]["supported"]) == (-32022, ["2026-07-28"])
    assert old["result"].keys() == {"tools"}


def test_each_hosts_handshake_is_answered(world):
    discover, known, future, listed = exchange(
        world,
        request("server/discover", id="a"),
        request("initialize", id=0, protocolVersion="2025-06-18"),
        '{"jsonrpc": "2.0", "method": "notifications/initialized"}\r\n',
        request("initialize", protocolVersion="2099-01-01"),
        request("tools/list"),
    )
    assert (discover["id"], discover["result"]["supportedVersions"]) == ("a", ["2026-07-28"])
    assert (known["id"], known["result"]["protocolVersion"]) == (0, "2025-06-18")
    assert future["result"]["protocolVersion"] == "2025-11-25"
    tools = listed["result"]["tools"]
    assert [tool["name"] for tool in tools] == TOOLS
    assert [tool["name"] for tool in tools if tool["annotations"]["readOnlyHint"]] == ["search", "show", *BROWSING]
    assert len(json.dumps(tools)) < 7000  # it stands in every context of the client's


def test_the_tools_use_the_same_memory_as_the_hooks(world):
    secret = "ghp_" + "a1B2c3D4" * 5
    known = world.json("remember", "验证用户身份失败 means that the clock is wrong.")
    replies = exchange(
        world,
        call("remember", text=f"--no-verify skips the hooks; token {secret}", kind="pitfall", command=["git commit"]),
        call("search", query="--no-verify", k=1),
        call("show", id=known["id"]),
        call("feedback", id=known["id"], verdict="up"),
        call("record", done="Parser is in", next="Wire it into the CLI"),
    )
    assert not any(reply["result"]["isError"] for reply in replies)
    assert "skips the hooks" in text_of(replies[1])
    assert "验证用户" in text_of(replies[2])
    assert world.json("show", known["id"])["confidence"] > known["confidence"]
    context = world.injected("SessionStart")
    assert all(text in context for text in ("Wire it into the CLI", "skips the hooks", "noted by an agent"))
    assert world.files_holding(secret) == []


def test_the_history_skills_commands_are_tools_and_a_lone_script_offers_none(world):
    world.learn(user("Round the refunds down."), edit(world.repo / "-tax.py"), shell("make refund-test", "ok"))
    listed, blamed, worked, wrong = exchange(
        world,
        call("sessions"),
        call("blame", path="-tax.py"),
        call("how", query="refund test"),
        call("sessions", since="soon"),
    )
    assert "Round the refunds down" in text_of(listed) and "Round the refunds down" in text_of(blamed)
    assert "make refund-test" in text_of(worked)
    assert wrong["result"]["isError"] and "soon" in text_of(wrong).lower()
    world.memory = [sys.executable, "-I", "-S", shutil.copy(world.pack / "memory.py", world.tmp)]
    (lone,) = exchange(world, request("tools/list"))
    assert [tool["name"] for tool in lone["result"]["tools"]] == [name for name in TOOLS if name not in BROWSING]


def test_a_bad_request_gets_an_error_and_never_ends_or_derails_the_server(world):
    refused = [
        call("remember"),
        call("remember", text="-"),
        call("remember", text=["-", "more"]),
        call("remember", text={"a": 1}),
        call("remember", text="Text.", kind="rumour"),
        call("remember", text="Text.", file=["a\0b"]),
        call("record", done=[""]),
        call("record", check=["touch ran"]),
        call("search", query="words", k="many"),
        call("show", id="ffffffff"),
        call("feedback", id="ffffffff"),
    ]
    malformed = {
        "{not json": -32700,
        "[" * 100_000: -32700,
        "x" * 17_000_000: -32700,
        "[1]": -32600,
        '{"id": 1, "method": "tools/call", "params": [1]}': -32602,
        call("guard"): -32602,
    }
    *replies, last = exchange(world, *refused, *malformed, request("ping", id="last"))
    assert [reply["result"]["isError"] for reply in replies[: len(refused)]] == [True] * len(refused)
    assert [reply["error"]["code"] for reply in replies[len(refused) :]] == list(malformed.values())
    assert last == {"jsonrpc": "2.0", "id": "last", "result": {}}
    assert world.json("list") == []


@pytest.mark.package
def test_the_official_client_calls_every_tool(world):
    from mcp import ClientSession, StdioServerParameters
    from mcp.client.stdio import stdio_client

    world.run("install")
    server = StdioServerParameters(command=str(world.store / "bin/memory"), args=["mcp"], env=world.env, cwd=world.repo)

    async def converse():
        with (world.tmp / "stderr").open("w") as log:
            async with stdio_client(server, errlog=log) as streams, ClientSession(*streams) as session:

                async def use(name, failing=False, **arguments):
                    result = (await session.call_tool(name, arguments)).model_dump(by_alias=True)
                    assert result["isError"] == failing
                    return result["content"][0]["text"]

                await session.initialize()
                assert [tool.name for tool in (await session.list_tools()).tools] == TOOLS
                lesson = (await use("remember", text="Invoices round half up.")).split()[1].rstrip(":")
                assert lesson in await use("search", query="invoices")
                assert "round half up" in await use("show", id=lesson)
                assert "Confidence" in await use("feedback", id=lesson, verdict="up")
                assert "eventId" in await use("record", done="Rounding", next="Totals")
                assert "no lesson has the id" in await use("show", failing=True, id="ffffffff")

    asyncio.run(asyncio.wait_for(converse(), 120))
    assert [lesson["body"] for lesson in world.json("list")] == ["Invoices round half up."]
