"""Ed25519 as RFC 8032 defines it, with libsodium's stricter verification.

Python's integers are not constant-time, and neither is this. docs/pool.md says what follows from that.
The one-letter names are the RFC's.
"""

from __future__ import annotations

import hashlib
from functools import lru_cache

Point = tuple[int, int, int, int]  # extended coordinates: x = X/Z, y = Y/Z and xy = T/Z

PRIME = 2**255 - 19
ORDER = 2**252 + 27742317777372353535851937790883648493  # of the base point; the curve has eight times as many points
D = -121665 * pow(121666, -1, PRIME) % PRIME
ROOT_OF_MINUS_ONE = pow(2, (PRIME - 1) // 4, PRIME)
NEUTRAL = (0, 1, 1, 0)
BASE = (4 * pow(5, -1, PRIME) % PRIME).to_bytes(32, "little")


def public_key(secret: bytes) -> bytes:
    return encode(multiply(_expand(secret)[0], BASE))


def sign(secret: bytes, message: bytes) -> bytes:
    scalar, prefix = _expand(secret)
    nonce = _hash(prefix + message)
    commitment = encode(multiply(nonce, BASE))
    proof = (nonce + _hash(commitment + public_key(secret) + message) * scalar) % ORDER
    return commitment + proof.to_bytes(32, "little")


def verify(key: bytes, message: bytes, signature: bytes) -> bool:
    """Also false for what libsodium refuses: an unreduced S, a non-canonical point, and a key or R of small order."""
    commitment, proof = signature[:32], int.from_bytes(signature[32:], "little")
    if len(key) != 32 or len(signature) != 64 or proof >= ORDER:
        return False
    try:
        x, y, z, t = multiply(_hash(commitment + key + message), key)
    except ValueError:
        return False
    expected = add(multiply(proof, BASE), (-x, y, z, -t))
    return encode(expected) == commitment and not _has_small_order(expected)


def add(one: Point, other: Point) -> Point:
    """The complete addition law of section 5.1.4, which also doubles."""
    (x1, y1, z1, t1), (x2, y2, z2, t2) = one, other
    a, b = (y1 - x1) * (y2 - x2) % PRIME, (y1 + x1) * (y2 + x2) % PRIME
    c, d = 2 * D * (t1 * t2 % PRIME) % PRIME, 2 * z1 * z2 % PRIME
    e, f, g, h = b - a, d - c, d + c, b + a
    return e * f % PRIME, g * h % PRIME, f * g % PRIME, e * h % PRIME


def multiply(scalar: int, point: bytes) -> Point:
    total = NEUTRAL
    for bit, double in enumerate(_doubles(point)):
        if scalar >> bit & 1:
            total = add(total, double)
    return total


def encode(point: Point) -> bytes:
    inverse = pow(point[2], -1, PRIME)
    x, y = point[0] * inverse % PRIME, point[1] * inverse % PRIME
    return (y | (x & 1) << 255).to_bytes(32, "little")


def decode(data: bytes) -> Point:
    """Section 5.1.3. Raises ValueError unless the bytes are the one encoding of a point."""
    odd, y = divmod(int.from_bytes(data, "little"), 2**255)
    square = (y * y - 1) * pow(D * y * y + 1, -1, PRIME) % PRIME
    x = pow(square, (PRIME + 3) // 8, PRIME)
    if x * x % PRIME != square:
        x = x * ROOT_OF_MINUS_ONE % PRIME
    if y >= PRIME or x * x % PRIME != square or (odd and not x):
        raise ValueError("not a point of the curve")
    if x & 1 != odd:
        x = PRIME - x
    return x, y, 1, x * y % PRIME


@lru_cache(maxsize=256)  # 70 kB each; a signer who is met again costs half as much to verify
def _doubles(point: bytes) -> list[Point]:
    """P, 2P, 4P and so on, for every bit of a scalar."""
    doubles = [decode(point)]
    if _has_small_order(doubles[0]):
        raise ValueError("a point of small order")
    while len(doubles) < 255:
        doubles.append(add(doubles[-1], doubles[-1]))
    return doubles


def _has_small_order(point: Point) -> bool:
    for _ in range(3):
        point = add(point, point)
    return point[0] == 0


def _expand(secret: bytes) -> tuple[int, bytes]:
    digest = hashlib.sha512(secret).digest()
    return int.from_bytes(digest[:32], "little") & (2**254 - 8) | 2**254, digest[32:]


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha512(data).digest(), "little") % ORDER
