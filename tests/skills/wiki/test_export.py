import json
import re
import shutil
from datetime import datetime
from urllib.parse import unquote

import networkx
import pytest
import yaml
from wiki_kit import ERP, ERP_PAGE, LESSONS, RETRIES, page, talk, teach, write_pages

HOSTILE = """</script><img src=x onerror="window.hacked=1"><!-- & ' \\u0022 GRAPH_DATA"""


@pytest.fixture
def exported(world):
    teach(world, *LESSONS, {"title": HOSTILE, "body": ERP + " Again.", "actor": "agent"})
    talk(world)
    reviewed = {"verified": "{by: 'human:test', at: 2026-02-01}", "status": "deprecated"}
    body = "[[retries#Key Ideas|Back off]], but not `[[code]]`. ^[inferred]"
    write_pages(world.store / "wiki", {"concepts/my page.md": page("Mine", body, **reviewed)})
    world.run("wiki", "export")
    return world.store / "wiki/wiki-export"


def test_the_bundle_conforms_to_the_open_knowledge_format(exported):
    bundle, concepts = exported / "okf", {}
    for path in bundle.rglob("*.md"):
        text = path.read_text()
        for address in re.findall(r"(?<!\\)\]\(/([^)#]+)", text):
            assert (bundle / unquote(address)).is_file()
        if path.name not in ("index.md", "log.md"):
            _, front, body = text.split("---\n", 2)
            fields = concepts[str(path.relative_to(bundle))[:-3]] = yaml.safe_load(front)
            assert fields["type"] and fields["generated"]["by"] and "[[" not in body.replace("`[[code]]`", "")
            times = [
                datetime.strptime(at, "%Y-%m-%dT%H:%M:%S%z")
                for at in (fields["generated"]["at"], fields["stale_after"])
            ]
            assert (times[1] - times[0]).days == 180
            assert set(re.findall(r"\[\^([\w-]+)\]", body)) <= {source["id"] for source in fields.get("sources", ())}
    assert concepts[ERP_PAGE]["status"] == "stable" and concepts[ERP_PAGE]["verified"][0]["by"].startswith("process:")
    assert all("verified" not in fields for fields in concepts.values() if fields["title"] == HOSTILE)
    mine = concepts["concepts/my page"]
    assert (mine["verified"], mine["status"]) == ([{"by": "human:test", "at": "2026-02-01T00:00:00Z"}], "deprecated")
    assert (
        f"[Back off](/{RETRIES}.md#key-ideas), but not `[[code]]`. *(inferred)*"
        in (bundle / "concepts/my page.md").read_text()
    )
    assert yaml.safe_load((bundle / "index.md").read_text().split("---\n")[1]) == {"okf_version": "0.2"}
    days = re.findall(r"(?m)^## (.*)", (bundle / "log.md").read_text())
    assert len(days) > 2 and days == sorted(days, reverse=True)


def test_networkx_loads_one_graph_from_json_and_graphml_and_cypher_holds_it_too(exported):
    saved = json.loads((exported / "graph.json").read_text())
    graph, other = networkx.node_link_graph(saved), networkx.read_graphml(exported / "graph.graphml")
    assert networkx.is_connected(graph) and len(graph) == saved["graph"]["total_nodes"] > 5
    assert set(map(frozenset, graph.edges)) == set(map(frozenset, other.edges))
    assert dict(graph.nodes(data="label")) == dict(other.nodes(data="label"))
    assert HOSTILE in dict(graph.nodes(data="label")).values()
    assert graph.edges["concepts/my page", RETRIES]["confidence"] == "INFERRED"
    cypher = (exported / "cypher.txt").read_text()
    outside_strings = re.sub(r'"(?:[^"\\]|\\.)*"', "", cypher)
    assert outside_strings.count(";") == 1 + len(graph) + len(graph.edges) and "hacked" not in outside_strings
    assert "\\u0022" not in cypher and "<img" not in (exported / "graph.html").read_text()


def test_an_export_replaces_only_its_own_files(world):
    ids, out = teach(world, *LESSONS), world.root / "out"
    world.run("wiki", "init")
    assert "holds other files" in world.run("wiki", "export", "--to", world.root, status=2).stderr
    assert "inside the vault" in world.run("wiki", "export", "--to", world.store / "wiki/x", status=2).stderr
    world.run("wiki", "export", "--to", out, "--format", "okf")
    (out / "okf/mine.md").write_text("mine")
    world.run("forget", ids["ERP exports keep leading zeros"])
    world.run("wiki", "export", "--to", out, "--format", "okf")
    assert (out / "okf/mine.md").exists() and (out / f"okf/{RETRIES}.md").exists()
    assert not (out / f"okf/{ERP_PAGE}.md").exists() and not (out / "graph.json").exists()


@pytest.mark.browser
def test_the_graph_page_works_offline_and_shows_a_hostile_title_as_text(world, exported):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        env = {"HOME": str(world.home), "PATH": "/usr/bin:/bin"}
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), env=env)
        tab, requests, errors = browser.new_page(offline=True), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: errors.append(message.text))
        tab.goto((exported / "graph.html").as_uri())
        tab.wait_for_selector("body[data-settled]")
        tab.fill("#search", "onerror")
        tab.locator("#pages button").first.click()
        assert tab.text_content("#title") == HOSTILE
        assert tab.locator("img").count() == 0 and tab.evaluate("window.hacked") is None
        x, y = tab.evaluate("id => place(byId.get(id))", RETRIES)
        assert tab.evaluate("([x, y]) => pen.getImageData(x, y, 1, 1).data[3]", [x, y]) > 0
        tab.click("canvas", position={"x": x, "y": y})
        assert tab.text_content("#title") == "Retries" and "Mine" in tab.locator("#pages button").all_inner_texts()
        assert (len(requests), errors) == (1, [])
        browser.close()
