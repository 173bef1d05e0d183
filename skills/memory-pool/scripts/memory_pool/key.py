"""The person's signing key. Its file has the fields of komi-learn's, so that one can be copied here."""

from __future__ import annotations

import json
import os
import re

import memory
from memory_pool.format import KEY_BYTES, Signer, from_base64, to_base64
from memory_pool.home import POOL


def signer() -> Signer:
    """The key, which is made on first use, with the account that `pool.github_user` names."""
    account = memory.setting("pool.github_user").strip().lstrip("@")
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,39}", account):
        raise memory.Refusal("pool.github_user must be a GitHub account's name, such as octocat")
    path = POOL.state("contributor.key")
    if not os.path.exists(path):
        _create(path)
    if os.name != "nt" and os.stat(path).st_mode & 0o077:
        raise memory.Refusal(f"other users can reach your signing key; run: chmod 600 {path}")
    secret = from_base64(str(memory.read_json(path).get("private")).strip())
    if len(secret) != KEY_BYTES:
        raise memory.Refusal(f"{path} holds no Ed25519 key; move it away, and a new one will be made")
    return Signer(secret, account)


def _create(path: str) -> None:
    made = Signer(os.urandom(KEY_BYTES))
    fields = {"algo": "ed25519", "private": to_base64(made.secret), "public": made.key}
    with POOL.locked():
        if not os.path.exists(path):  # another process may have signed with its own by now
            memory.write_file(path, json.dumps(fields, indent=2) + "\n", mode=0o600)
