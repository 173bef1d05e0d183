"""What `search` finds, and in which order."""

import json

import pytest
from world import agent, ago, shell, user

import memory


def load(world, lessons):
    rows = (lesson if isinstance(lesson, dict) else {"body": lesson} for lesson in lessons)
    world.run("import", "-", stdin="".join(json.dumps(row) + "\n" for row in rows))


def found(world, queries, *flags):
    lines = world.run("search", "--batch", "--json", *flags, stdin="".join(query + "\n" for query in queries)).stdout
    return [[hit["text"] for hit in json.loads(line)] for line in lines.splitlines()]


SPELLINGS = {
    "The worker retries failed uploads.": ["retry upload", "retrying uploaded"],
    "Call parseConfigFile before anything else.": ["parse_config_file", "parse config", "ParseConfigFile"],
    "The limit is max_pool_size.": ["maxPoolSize", "pool size"],
    "Handlers live in src/billing/stripe_hooks.py.": ["billing", "stripe_hooks.py", "src/billing"],
    "Never pass --no-verify.": ["--no-verify", "verify"],
    "The codec is written in C++.": ["c++", "C++ codec"],
    "The agent is written in C#.": ["c#"],
    "Le déploiement échoue à Zürich.": ["deploiement", "ZURICH", "e\u0301choue"],
    "验证用户身份失败": ["用户", "用户身份", "身份"],
    "先修改API配置再重启": ["API配置", "配置", "api"],
    "データベースの接続が切れる": ["接続", "データベース"],
    "배포하기 전에 데이터를 백업하세요": ["배포", "백업"],
    "การเชื่อมต่อฐานข้อมูลล้มเหลว": ["ฐานข้อมูล", "เชื่อมต่อ"],
    "Сборка падает без кэша.": ["сборка", "КЭША"],
    "Strip whitespace from the db columns.": ["database col", "strip white space"],
}


# Pitfall: CJK search
def test_a_lesson_is_found_by_any_spelling_of_its_words(world):
    load(world, SPELLINGS)
    asked = [(query, body) for body, queries in SPELLINGS.items() for query in queries]
    answers = found(world, [query for query, _ in asked])
    assert [(query, hits[:1]) for (query, _), hits in zip(asked, answers)] == [(q, [body]) for q, body in asked]


def test_punctuation_and_operators_are_plain_text(world):
    load(world, ["Quote the glob in rsync."])
    hostile = [
        '"rsync',
        "rsync AND",
        "NOT rsync",
        "rsync*",
        "terms:rsync",
        "NEAR(rsync",
        "(rsync))",
        "^rsync -x",
        "';rsync--",
    ]
    assert found(world, hostile) == [["Quote the glob in rsync."]] * len(hostile)
    assert found(world, ["***", '""', "-", ""]) == [[]] * 4


def test_a_flag_can_be_searched_for_as_it_is_typed(world):
    load(world, ["Never pass --no-verify."])
    assert world.json("search", "--no-verify")[0]["text"] == "Never pass --no-verify."


def test_relevance_outweighs_confidence_and_age(world):
    apt = {"body": "Rotate the kafka broker certificates yearly.", "confidence": 0.2, "created": ago(900)}
    loose = {"body": "The kafka dashboard is slow on Mondays.", "confidence": 1, "created": ago(0)}
    load(world, [loose, apt])
    assert found(world, ["kafka broker certificates"]) == [[apt["body"], loose["body"]]]


@pytest.mark.parametrize("better", [{"confidence": 0.9}, {"created": ago(1)}])
def test_confidence_and_recency_decide_between_equals(world, better):
    plain = {"confidence": 0.6, "created": ago(200)}
    load(
        world,
        [
            {**plain, "body": "Kafka alpha."},
            {**plain, **better, "body": "Kafka gamma."},
            {**plain, "body": "Kafka delta."},
        ],
    )
    assert found(world, ["kafka"])[0][0] == "Kafka gamma."


def test_a_lesson_that_helped_goes_ahead_of_its_equal(world):
    load(world, [{"body": body, "created": ago(5)} for body in ("Kafka alpha.", "Kafka gamma.")])
    last = world.json("search", "kafka")[-1]
    world.run("feedback", last["id"], "up")
    assert world.json("search", "kafka")[0]["id"] == last["id"]


def test_each_source_is_searched_and_says_where_a_hit_is_from(world):
    world.commit(
        {"a.py": ""}, "Drop the ledger cache\n\nIt served stale balances after a refund, so every read goes to disk."
    )
    world.commit({"a.py": "1"}, "ledger typo")
    session = world.transcript(user("Why is the ledger slow?"), agent("It reads from disk."), shell("make ledger")).stem
    world.run("distill", "--all", "--no-model")
    load(world, [{"body": "The ledger is append-only.", "ref": "ADR-7"}])
    hits = {hit["type"]: hit for hit in world.json("search", "ledger")}
    assert {kind: hit["ref"] for kind, hit in hits.items()} == {
        "lesson": "ADR-7",
        "journal": session,
        "commit": world.git("rev-parse", "HEAD~"),
    }
    assert [hit["type"] for hit in world.json("search", "ledger", "--in", "commits")] == ["commit"]
    assert "stale balances" in world.run("show", hits["commit"]["id"]).stdout
    assert "make ledger" in world.run("show", memory.short_id(hits["journal"]["id"])).stdout


def test_a_session_is_found_by_its_month(world):
    for start in ("2026-03-05T10:00:00Z", "2026-07-05T10:00:00Z", "2026-09-05T10:00:00Z"):
        world.transcript(user("Upgrade the gateway."), start=start)
    world.run("distill", "--all", "--no-model")
    assert world.json("search", "gateway upgrade in July 2026")[0]["date"].startswith("2026-07")


def test_filters_and_other_projects(world):
    other = world.new_repo("other")
    world.run("remember", "Kafka needs a restart.", "--kind", "pitfall", cwd=other)
    world.run("remember", "Kafka has three brokers.")
    assert found(world, ["kafka"]) == [["Kafka has three brokers."]]
    assert len(found(world, ["kafka"], "--all-projects")[0]) == 2
    assert found(world, ["kafka"], "--all-projects", "--kind", "pitfall") == [["Kafka needs a restart."]]
    assert found(world, ["kafka"], "--project", "other") == [["Kafka needs a restart."]]
    assert found(world, ["kafka"], "--min-confidence", "0.95") == [[]]


def test_a_version_is_one_word_and_a_russian_word_has_one_stem():
    assert memory.terms("v4.1.2") == memory.terms("(4.1.2).") != memory.terms("1.2.4")
    assert len(memory.terms("4.1.2")) == 1
    assert memory.terms("платёжного сервиса отчёты") == memory.terms("платёжный сервис отчёт")
