import pytest
from memory_pool import scrub as pool_scrub
from memory_pool.scrub import objections, objections_to_sending, without_specifics

BARRED = {
    "Use sk-" + "proj-abc_def-0123456789abcdefXYZ here": pool_scrub.SECRET,
    "Set DB_PASS" + "WORD=hunter2hunter2": pool_scrub.SECRET,
    'Send {"api_' + 'key": "a1b2c3d4e5f6g7h8"}': pool_scrub.SECRET,
    "Authorization: Bea" + "rer abc123def456ghi789": pool_scrub.SECRET,
    "Write to someone@example.com": pool_scrub.PERSONAL,
    "Call +44 20 7946 0958": pool_scrub.PERSONAL,
    "It is at 12 Example Street": pool_scrub.PERSONAL,
    "Pay with 4111 1111 1111 1111": pool_scrub.PERSONAL,
    "Look in /home/someone/work": pool_scrub.MACHINE,
    r"Look in C:\Users\someone": pool_scrub.MACHINE,
    "Ping 10.1.2.3 first": pool_scrub.MACHINE,
    "Open https://builds.corp/jobs": pool_scrub.MACHINE,
    "The cap table is in the drive": pool_scrub.BUSINESS,
    "This is under NDA": pool_scrub.BUSINESS,
    "Looks harmless\u202e": pool_scrub.HIDDEN,
    "Looks harmless\U000e0041": pool_scrub.HIDDEN,
    "Looks harmless\x1b[8m": pool_scrub.HIDDEN,
}


@pytest.mark.parametrize("text", BARRED, ids=range(len(BARRED)))
def test_what_may_not_stand_in_a_pool_is_named(text):
    assert BARRED[text] in objections(text)
    assert BARRED[text] in objections_to_sending(text, ())


@pytest.mark.parametrize("text", ["Fixed on 2026-04-06", "Set the timeout to 300000", "Write token = lexer.next()"])
def test_what_only_komi_learn_objects_to_is_received_but_not_sent(text):
    assert objections(text) == []
    assert objections_to_sending(text, ()) == [pool_scrub.KOMI]


@pytest.mark.parametrize(
    "text",
    [
        "Python 3.12 dropped distutils; port 8080 is often taken, and HTTP 429 means wait.",
        "Two threads share the cache: use threading.local() and read .env.local last.",
        "Merge with --no-ff, and compensate for latency in the time series.",
        "文件名は NFC で比較する 👩\u200d💻",
    ],
)
def test_ordinary_engineering_prose_may_be_sent(text):
    assert objections_to_sending(text, ["acme-shop"]) == []


@pytest.mark.parametrize("spelling", ["acme-shop", "Acme Shop", "AcmeShopClient", "ACME_SHOP_URL", "ａｃｍｅ-shop"])
def test_a_private_name_is_found_however_it_is_spelled(spelling):
    assert objections_to_sending(f"Restart {spelling} first", ["acme-shop"]) == ["the name 'acme-shop'"]


def test_specifics_become_placeholders():
    text = "Ask someone@example.com why acme fails on db1.internal and in /home/someone/x"
    assert without_specifics(text, ["acme"]) == "Ask [personal] why [name] fails on [machine] and in [machine]/x"
