"""komi-learn itself, from PyPI, as the other side of a local pool."""

import itertools
import json
import random
import sys

import pytest
from memory_pool import scrub as pool_scrub
from poolkit import BISECT, Machine, Remote

pytestmark = pytest.mark.extras
# Runs in a scratch home. Publishes the learning on stdin, if there is one, and prints what it accepts from the pool.
KOMI = """
import json, os, sys
from komi.engine.model import Learning
from komi.pool.contribute import prepare_contribution
from komi.pool.github_backend import GitHubPool, PoolConfig
from komi.pool.identity import Contributor

pool = GitHubPool(PoolConfig(sys.argv[1], os.path.expanduser("~/mirror"), mode="local"))
assert pool.sync().ok
if fields := json.load(sys.stdin):
    learning = Learning.from_dict({**fields, "scope": "global"}).finalize()
    prepared = prepare_contribution(learning, Contributor("~/keys"), github_user="komi-user")
    assert prepared.ok and pool.publish(prepared.envelope).ok, prepared.reason
print(json.dumps({learning.body: learning.corroboration for learning in pool.pull()}))
"""


@pytest.fixture
def sides(tmp_path, pack):
    ours, theirs = Machine(tmp_path / "ours", pack), Machine(tmp_path / "theirs", pack)
    remote = Remote(ours)
    ours.run("pool", "init", remote)
    ours.run("pool", "join", remote)

    def komi(**fields):
        done = theirs.execute([sys.executable, "-I", "-c", KOMI, remote], stdin=json.dumps(fields))
        theirs.git("push", "-q", cwd=theirs.home / "mirror")
        return json.loads(done.stdout)

    return ours, komi, theirs


def test_komi_learn_accepts_and_cosigns_what_we_publish(sides):
    ours, komi, theirs = sides
    texts = dict([BISECT, ("Größe: 文件名", "Сравнивай после NFC 🚀."), ("Short log", "Run:\n```sh\ngit log\n```")])
    for title, body in texts.items():
        ours.approved(title, body)
    content = next(item for item in ours.json("pool", "queue") if item["title"] == BISECT[0])
    ours.run("pool", "publish", "--direct")
    assert komi() == dict.fromkeys(texts.values(), 1)
    gate = theirs.execute([sys.executable, "-I", "-m", "komi.pool.verify_cli"], cwd=theirs.home / "mirror")
    assert "3" in gate.stdout
    assert komi(**{name: content[name] for name in ("type", "category", "title", "body")})[BISECT[1]] == 2
    assert ours.json("pool", "verify", theirs.home / "mirror")["checked"] == 3


def test_we_accept_and_cosign_what_komi_learn_publishes(sides):
    ours, komi, theirs = sides
    fields = {"type": "procedural", "category": "Language Behavior", "trigger": " cafe\u0301 ", "tags": ["Git", "ü"]}
    komi(title=BISECT[0], body=BISECT[1], **fields)
    assert ours.json("pool", "verify", theirs.home / "mirror")["checked"] == 1
    ours.run("pool", "sync")
    ours.run("config", "pool.github_user", "octocat")
    ours.run("pool", "approve", ours.json("list")[0]["id"], "--yes")
    ours.run("pool", "publish", "--direct")
    assert komi() == {BISECT[1]: 2}


def test_whatever_komi_learns_scrub_would_drop_we_do_not_send():
    from komi.engine.classify import safety_floor

    words = """
        cap table shares share founder authorized issued stock option plan pool grant equity vesting period par value of
        $ $5k $90,000 base company valuation 20% owns the our us series a round note convertible at revenue was net
        gross margins are profit income months cash runway burn we're burning rate is salary comp band hire merger with
        due diligence process buy selling startup business exit strategy moat vs trade secret under NDA SAFE ARR token
        password = : abcdefgh 1 12 123 1234 12345 (12) +1 10.1 127.0.1 Main St a@b.co http://a.lan /home/ /root/ x.onion
        ab:cd:ef:01: sk- pk_test_ 0123456789abcdef
        """.split()
    chance = random.Random(1)
    mixed = (chance.choice([" ", " ", "", "-", "."]).join(chance.choices(words, k=4)) for _ in range(20_000))
    texts = [*map(" ".join, itertools.product(words, repeat=2)), *mixed]
    dropped = [text for text in texts if safety_floor(text).blocked]
    assert len(dropped) > 2000
    assert [text for text in dropped if not pool_scrub.objections_to_sending(text, ())] == []
