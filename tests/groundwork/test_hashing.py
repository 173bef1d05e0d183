"""BLAKE3 in plain Python, against the official vectors and the package."""

import json
import random

import pytest

import memory


def test_plain_blake3_gives_the_official_vectors(data):
    cases = json.loads((data / "formats/vectors/blake3_test_vectors.json").read_text())["cases"]
    assert len(cases) > 30
    for case in cases:
        given = bytes(position % 251 for position in range(case["input_len"]))
        assert memory.plain_blake3(given) == case["hash"][:64], case["input_len"]


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 1023, 1024, 1025, 2048, 2049, 3073, 7 * 1024, 8 * 1024 + 1])
def test_plain_blake3_equals_the_package_at_every_boundary(size):
    from blake3 import blake3

    given = random.Random(size).randbytes(size)
    assert memory.plain_blake3(given) == blake3(given).hexdigest()


def test_the_package_is_used_when_present(monkeypatch):
    monkeypatch.setattr(memory, "plain_blake3", None)
    assert memory.blake3(b"").startswith("af1349b9f5f9a1a6")


def test_an_id_is_the_same_without_the_package(world):
    from blake3 import blake3

    lesson = world.json("remember", "Cafe\u0301 orders need a table.", "--title", "Orders")
    assert lesson["id"] == "blake3:" + blake3("Orders\nCafé orders need a table.".encode()).hexdigest()
