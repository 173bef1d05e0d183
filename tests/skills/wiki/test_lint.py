import json

from wiki_kit import ERP_PAGE, LESSONS, findings, page, problems, snapshot, teach, write_pages

GOOD_LINKS = """[[concepts/beta|a label]] [[beta#A Heading]] [[Beta]] [[beta.md]] [[second]] [[beta#^block]] [[#Alpha]]
![[logo.png]] [[daily/2020-01-01]] [relative](beta.md) `[[ -f x ]]` ``a ` [[b]]`` <!-- [[hidden]] --> %% [[aside]] %%

| [[beta\\|in a table]] |

```sh
if [[ -f x ]]; then :; fi
```
"""


def checks(found):
    return {(one["check"], one["page"].rpartition("/")[2]) for one in found}


def test_labels_headings_aliases_short_links_and_code_are_understood(world):
    files = {
        "concepts/alpha.md": page("Alpha", GOOD_LINKS),
        "concepts/beta.md": page("Beta", "## A heading\n\nSee [[alpha]]. ^block", aliases="\n  - Second"),
        "index.md": "# Wiki Index\n\n- [[alpha]] — About Alpha. ( #t)\n- [[beta]] — About Beta.\n",
        "pictures/logo.png": b"\x89PNG",
    }
    write_pages(world.store / "wiki", files)
    assert checks(findings(world)) == {("sparse_article", "alpha"), ("sparse_article", "beta")}


def test_each_structural_fault_is_named_with_its_page(world):
    vault = world.store / "wiki"
    files = {
        "concepts/broken.md": page("Broken", "[[nowhere]] [[bare#absent]] A claim.[^1]"),
        "concepts/bare.md": page("Bare", "Words. " * 200, summary=None, sources=None),
        "concepts/unsure.md": page("Unsure", "One. ^[ambiguous]\n\nTwo."),
        "concepts/guess.md": page("Guess", "One. ^[inferred]", sources="[]"),
        "concepts/boast.md": page("Boast", "One.", provenance="{extracted: 0.5, inferred: 0.5}"),
        "concepts/yaml.md": '---\ntitle: "open\n---\n',
        "concepts/old.md": page("Old", "From a paper."),
        "paper.txt": "changed",
        ".manifest.json": json.dumps(
            {"sources": {"paper.txt": {"content_hash": "sha256:0", "pages_created": ["concepts/old.md"]}}}
        ),
        "daily/2026-01-01.md": "# Daily Log: 2026-01-01\n",
        "index.md": "- [[gone]] — Gone.\n- [[old]] — Something else.\n",
    }
    write_pages(vault, files)
    found = findings(world, status=1)
    assert checks(found) >= {
        ("broken_link", "broken"), ("broken_heading", "broken"), ("missing_source", "broken"), ("unreadable", "yaml"),
        ("orphan_page", "broken"), ("missing_backlink", "bare"), ("summary", "bare"), ("front_matter", "bare"),
        ("provenance", "unsure"), ("provenance", "guess"), ("provenance", "boast"), ("stale_article", "old"),
        ("orphan_source", "2026-01-01"), ("index", "bare"), ("tag_cohesion", "index"), ("sparse_article", "old"),
    }  # fmt: skip
    assert not checks(found) & {("orphan_page", "bare"), ("sparse_article", "bare"), ("provenance", "old")}
    assert [one["line"] for one in found if one["check"] == "index" and one["page"] == "index"] == [1, 2]
    assert "concepts/broken.md:12: error: [[nowhere]] leads nowhere" in world.run("wiki", "lint", status=1).stdout


def test_an_inferred_page_is_flagged_only_once_several_pages_rely_on_it(world):
    files = {f"concepts/p{number}.md": page(f"P{number}", "[[guess]]") for number in range(4)}
    write_pages(world.store / "wiki", {**files, "concepts/guess.md": page("Guess", "Perhaps. ^[inferred]")})
    assert ("provenance", "guess") not in checks(findings(world))
    write_pages(world.store / "wiki", {"concepts/p4.md": page("P4", "[[guess]]")})
    assert ("provenance", "guess") in checks(findings(world))


def test_a_log_that_changed_after_the_other_compiler_read_it_is_stale(world):
    files = {
        "knowledge/index.md": "| Article | Summary |\n|---|---|\n| [[concepts/a]] | Anything |\n",
        "knowledge/concepts/a.md": page("A", "[[daily/2026-01-01.md]]", summary=None, category=None),
        "daily/2026-01-01.md": "more",
        "scripts/state.json": '{"ingested": {"2026-01-01.md": {"hash": "0000000000000000"}}}',
        "reports/lint-2026-01-01.md": "[[nowhere]]",
    }
    write_pages(world.store / "wiki", files)
    assert checks(problems(world)) == {("stale_article", "a")}


def test_lint_and_status_see_what_the_memory_has_gained_and_lost(world):
    ids = teach(world, *LESSONS)
    world.run("wiki", "compile")
    world.run("forget", ids["ERP exports keep leading zeros"])
    teach(world, {"title": "Deploy", "body": "Push the tag.", "kind": "procedure"})
    write_pages(
        world.store / "wiki", {"concepts/mine.md": page("Mine", "So.[^lesson-0badc0de]\n\n[^lesson-0badc0de]: x")}
    )
    wanted = {("stale_article", ERP_PAGE.rpartition("/")[2]), ("orphan_source", "deploy"), ("missing_source", "mine")}
    assert checks(findings(world, status=1)) >= wanted
    assert sorted(world.json("wiki", "status")["sources"].values()) == ["deleted", "new", *["unchanged"] * 4]


def test_fix_mends_the_index_links_and_tags_and_nothing_else(world):
    vault = world.store / "wiki"
    alpha = page("Alpha", "We keep a token bucket, not `beta`.", tags="[ML, t]", extra="kept  # as is")
    files = {
        "concepts/alpha.md": alpha.replace("\n", "\r\n"),
        "concepts/beta.md": page("Beta", "[[alpha]]", aliases="[Token Bucket]", tags="[k8s]"),
        "concepts/gamma.md": page("Gamma", "[[alpha]]"),
        "_meta/taxonomy.md": "- `machine-learning`\n  - Aliases: ml, ai\n\n| Tag | Aliases |\n|-|-|\n| kube | k8s |",
        "index.md": "# Mine\n\n- [[gone]] — Gone.\n- [[alpha]] — Outdated.\n",
    }
    write_pages(vault, files)
    gamma = snapshot(vault)["concepts/gamma.md"]

    assert world.json("wiki", "lint", "--fix")["fixed"] == {"index": 4, "missing_link": 1, "tag_alias": 2}

    wanted = alpha.replace("[ML, t]", '["machine-learning", "t"]') + "\n## Related\n\n- [[concepts/beta|Beta]]\n"
    assert (vault / "concepts/alpha.md").read_bytes() == wanted.replace("\n", "\r\n").encode()
    assert snapshot(vault)["concepts/gamma.md"] == gamma and "#kube" in (vault / "index.md").read_text()
    before = snapshot(vault)
    assert not any(world.json("wiki", "lint", "--fix")["fixed"].values()) and snapshot(vault) == before


def test_a_contradiction_needs_a_true_quote_from_each_page_and_is_paid_for_once(world):
    files = {
        "concepts/a.md": page("A", "The gateway timeout is 30 seconds."),
        "concepts/b.md": page("B", "The gateway timeout is 60 seconds."),
        "concepts/c.md": page("C", "Invoices round to even cents."),
        "concepts/d.md": page("D", "Invoices round cents once."),
    }
    write_pages(world.store / "wiki", files)
    quotes = {"first": "timeout is 30 seconds", "second": "timeout is 60 seconds"}
    prompts = world.model({"contradictions": [{"pair": n, **quotes} for n in range(3)]})
    findings(world, "--no-model")
    assert not prompts()
    for _ in range(2):
        (found,) = (one for one in findings(world) if one["check"] == "contradiction")
        assert (found["page"], found["line"], found["target"]) == ("concepts/a", 12, "concepts/b")
    assert len(prompts()) == 1
