import hashlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory_pool import ed25519 as ed
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

SECRETS, MESSAGES = st.binary(min_size=32, max_size=32), st.binary(max_size=200)
EIGHTH_ROOT = bytes.fromhex("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05")


def libsodium_accepts(key, message, signature):
    try:
        VerifyKey(key).verify(message, signature)
    except CryptoError:
        return False
    return True


def torsion():
    """The eight points of small order, the neutral one first."""
    points = [ed.NEUTRAL]
    while len(points) < 8:
        points.append(ed.add(points[-1], ed.decode(EIGHTH_ROOT)))
    return points


def crafted(key, commitment, scalar, nonce, message):
    challenge = int.from_bytes(hashlib.sha512(commitment + key + message).digest(), "little")
    return key, message, commitment + ((nonce + challenge * scalar) % ed.ORDER).to_bytes(32, "little")


def test_the_vectors_of_rfc_8032_hold(data):
    vectors = json.loads((data / "formats/vectors/ed25519_rfc8032.json").read_text())
    assert (len(vectors["cases"]), len(vectors["must_fail"])) == (5, 4)
    for case in vectors["cases"] + vectors["must_fail"]:
        key, message, signature = (bytes.fromhex(case[name]) for name in ("public_key", "message", "signature"))
        assert ed.verify(key, message, signature) == ("secret_key" in case), case["name"]
        if secret := bytes.fromhex(case.get("secret_key", "")):
            assert (ed.public_key(secret), ed.sign(secret, message)) == (key, signature)


@settings(max_examples=60, deadline=None, database=None)
@given(SECRETS, MESSAGES, st.integers(0, 96 * 8 - 1))
def test_signatures_equal_libsodiums_and_no_bit_can_be_flipped(secret, message, bit):
    theirs = SigningKey(secret)
    key, signature = ed.public_key(secret), ed.sign(secret, message)
    assert (key, signature) == (bytes(theirs.verify_key), theirs.sign(message).signature)
    assert ed.verify(key, message, signature)
    flipped = (int.from_bytes(key + signature, "little") ^ 1 << bit).to_bytes(96, "little")
    assert not ed.verify(flipped[:32], message, flipped[32:])
    assert not libsodium_accepts(flipped[:32], message, flipped[32:])


def test_keys_and_commitments_of_small_or_mixed_order_get_libsodiums_verdict():
    verdicts = []
    for scalar, nonce in ((0, 0), (0, 7), (5, 0), (5, 7)):
        for key_twist in torsion():
            for twist in torsion():
                key = ed.encode(ed.add(ed.multiply(scalar, ed.BASE), key_twist))
                case = crafted(key, ed.encode(ed.add(ed.multiply(nonce, ed.BASE), twist)), scalar, nonce, b"text")
                verdicts.append(ed.verify(*case))
                assert verdicts[-1] == libsodium_accepts(*case), (scalar, nonce)
    assert 0 < sum(verdicts) < 32


@pytest.mark.parametrize("y", [ed.PRIME, ed.PRIME + 1, ed.PRIME + 3, 1 + 2**255, 2])
def test_bytes_that_are_not_the_one_encoding_of_a_point_are_refused(y):
    with pytest.raises(ValueError, match="not a point"):
        ed.decode(y.to_bytes(32, "little"))


def test_an_unreduced_or_truncated_signature_is_refused():
    key, signature = ed.public_key(bytes(32)), ed.sign(bytes(32), b"text")
    unreduced = signature[:32] + (int.from_bytes(signature[32:], "little") + ed.ORDER).to_bytes(32, "little")
    assert not any(ed.verify(key, b"text", bad) for bad in (unreduced, signature[:63], signature + b"\0", b""))
    assert not ed.verify(key + b"\0", b"text", signature)
