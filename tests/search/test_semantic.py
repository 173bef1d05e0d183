"""Semantic recall: with the real model under the marker `extras`, and what happens without it."""

import os
import sys
from pathlib import Path

import pytest
from world import BOOT

LESSONS = [
    "Photos must be shrunk before they are uploaded.",
    "Invoices are numbered per calendar year.",
    "The cache is flushed every night at two.",
]


def test_without_the_extra_recall_is_lexical_and_doctor_says_why(world):
    world.run("remember", LESSONS[0])
    deep = world.run("search", "photos", "--deep")
    assert LESSONS[0] in deep.stdout
    assert "sentence-transformers" in deep.stderr
    assert "sentence-transformers" in world.run("reindex", "--semantic", status=1).stderr
    checks = {check["check"]: check for check in world.json("doctor", status=None)["checks"]}
    assert "sentence-transformers" in checks["semantic"]["detail"]


def with_packages(world):
    """The command line with site packages, and with the model's cache and route of this machine."""
    names = ("HF_", "SSL_CERT", "REQUESTS_CA", "HTTP_PROXY", "HTTPS_PROXY")
    world.env.update(
        {name: value for name, value in os.environ.items() if name.startswith(names) and "TOKEN" not in name}
    )
    world.env.setdefault("HF_HOME", str(Path(sys.prefix) / "models"))
    return lambda *words, **options: world.execute(
        [sys.executable, "-c", BOOT, world.pack, *words], timeout=900, **options
    )


@pytest.mark.extras
def test_hooks_recall_by_meaning_with_no_model_loaded(world):
    run = with_packages(world)
    for lesson in LESSONS:
        run("remember", lesson)
    prompt = "resize pictures prior to sending"
    assert world.json("search", prompt) == []
    assert "reindex --semantic" in run("doctor", status=None).stdout
    assert "embedded 3" in run("reindex", "--semantic").stdout
    assert "all-MiniLM-L6-v2" in run("doctor", status=None).stdout

    # `world` runs under -I -S, where neither the package nor NumPy can be imported.
    assert world.json("search", prompt)[0]["text"] == LESSONS[0]
    assert LESSONS[0] in world.injected("UserPromptSubmit", prompt="shrink pictures, images and photographs")
    assert world.injected("UserPromptSubmit", prompt="thanks, that is all for today") == ""
    assert LESSONS[0] in run("search", prompt, "--deep", "-k", "1").stdout

    world.run("remember", "Physicians need a separate login.")
    world.hook("Stop")
    world.settle(timeout=600)
    assert world.json("search", "doctors")[0]["text"] == "Physicians need a separate login."
    assert "embedded 0" in run("reindex", "--semantic").stdout

    assert world.json("search", "doctors", env={"MEMORY_SEMANTIC_MODEL": "another/model"}) == []
    for path in (world.store / "cache/vectors").glob("*lessons.db"):
        path.write_bytes(b"junk" * 2000)
    assert LESSONS[1] in world.injected("UserPromptSubmit", prompt="how are invoices numbered?")


@pytest.mark.extras
def test_a_model_that_cannot_be_loaded_is_named(world):
    done = with_packages(world)("reindex", "--semantic", env={"MEMORY_SEMANTIC_MODEL": str(world.tmp)}, status=1)
    assert "cannot load the model" in done.stderr.splitlines()[-1]


@pytest.mark.extras
def test_ids_are_the_same_with_the_blake3_package(world):
    import blake3

    lesson = world.json("remember", "Ünïcode " * 400)
    assert lesson["id"] == "blake3:" + blake3.blake3(f"{lesson['title']}\n{lesson['body']}".encode()).hexdigest()
    assert "Already known" in with_packages(world)("remember", "Ünïcode " * 400).stdout
