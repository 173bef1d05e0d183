"""A pool's files: their ids, their signatures, their text, and the checks on them. Nothing here reads or writes.

The format is komi-learn's `komi.pool/1`, in whose words a lesson is a learning. Retractions are our addition.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import memory
from memory_pool import ed25519, scrub

SCHEMA = "komi.learning/1"
ORIGIN = "agent:unknown"  # komi-learn signs this origin whatever the file says, so any other would void its co-signing
RETRACTION = "memory.retraction/1"
OPENER = "```komi"
NOTICE = (
    "<!-- The block below is the verifiable record. Do not hand-edit; the id is\n"
    "     the hash of its content and edits will fail CI verification. -->"
)
KEY_BYTES = 32
MAX_FILE_BYTES = 300_000  # room for the longest record, and its text once more as prose
# komi-learn's own limits, which a file must keep for its readers to accept it.
MAX_BLOCK_CHARACTERS = 65_536
MAX_TEXT_CHARACTERS = 8_000
MAX_SIGNATURES = 64
MAX_CORROBORATION = 3  # keys cost nothing to make, so a higher count would say no more
MAX_TAGS_RECALLED = 20  # more would let a file match every prompt
BASE_CONFIDENCE = 0.3
CONFIDENCE_PER_SIGNER = 0.1  # so that three strangers still count for less than a lesson of one's own


@dataclass(frozen=True)
class Content:
    """What a learning says."""

    type: str
    category: str
    title: str
    body: str
    trigger: str = ""
    tags: tuple[str, ...] = ()
    schema: str = SCHEMA

    @classmethod
    def parse(cls, record: Mapping[str, Any]) -> Content:
        required = {name: _required_text(record, name) for name in ("schema", "type", "category", "title", "body")}
        trigger, tags = record.get("trigger") or "", record.get("tags") or []
        if not isinstance(trigger, str) or not _is_texts(tags):
            raise memory.Refusal("its trigger and tags must be text")
        content = cls(**required, trigger=trigger.strip(), tags=tuple(tags))
        return replace(content, title=content.title.strip(), body=content.body.strip())

    def as_json(self) -> dict[str, Any]:
        """The form that the id is the hash of."""
        return {**asdict(self), "tags": sorted({tag.strip().lower() for tag in self.tags} - {""})}

    def hash(self, algorithm: str = "blake3") -> str:
        data = canonical(self.as_json())
        if algorithm == "blake2b":  # what komi-learn writes when it has no BLAKE3
            return f"blake2b:{hashlib.blake2b(data, digest_size=32).hexdigest()}"
        return f"blake3:{memory.blake3(data)}"

    @property
    def text(self) -> str:
        """The author's words, joined as komi-learn's scrub joins them."""
        return " \n ".join([self.title, self.body, self.trigger, " ".join(self.tags)])


@dataclass(frozen=True)
class Signature:
    key: str
    value: str
    account: str = ""

    def is_valid(self, message: bytes) -> bool:
        return ed25519.verify(from_base64(self.key), message, from_base64(self.value))


@dataclass(frozen=True)
class Signer:
    """A person's key, and the account that goes into their signatures."""

    secret: bytes
    account: str = ""

    @property
    def key(self) -> str:
        return to_base64(ed25519.public_key(self.secret))

    def sign(self, message: bytes) -> Signature:
        return Signature(self.key, to_base64(ed25519.sign(self.secret, message)), self.account)


@dataclass(frozen=True)
class Learning:
    """The signed fields of a pool file, and its signatures. Whatever else the file claims is never read."""

    id: str
    record: Mapping[str, Any]  # the content just as the file spells it, which is what a signature covers
    origin: str | None = ORIGIN
    parent_ids: Sequence[str] | None = ()
    signatures: tuple[Signature, ...] = ()

    @classmethod
    def of(cls, content: Content) -> Learning:
        return cls(content.hash(), content.as_json())

    @cached_property
    def content(self) -> Content:
        return Content.parse(self.record)

    @property
    def path(self) -> str:
        folder = "-".join(re.findall(r"[a-z0-9]+", self.content.category.lower())) or "uncategorized"
        return f"learnings/{folder}/{file_stem(self.id)}.md"

    def is_intact(self) -> bool:
        """Whether the content is still what the id stands for."""
        algorithm = self.id.partition(":")[0]
        return self.id == self.content.hash(algorithm)

    def message(self, key: str, account: str) -> bytes:
        """What the owner of a key signs."""
        signed = {"content": self.record, "id": self.id, "origin": self.origin, "parent_ids": self.parent_ids}
        if account:
            signed["github_user"] = account
        return canonical({**signed, "signer": key})

    def valid_signatures(self) -> tuple[Signature, ...]:
        return tuple(each for each in self.signatures if each.is_valid(self.message(each.key, each.account)))

    def signed_by(self, signer: Signer) -> Learning:
        signature = signer.sign(self.message(signer.key, signer.account))
        return replace(self, signatures=(*self.signatures, signature))

    def keeping(self, keys: Collection[str]) -> Learning:
        """The same with the signatures of some keys only."""
        return replace(self, signatures=tuple(signature for signature in self.signatures if signature.key in keys))


def identity(key: str, account: str) -> str:
    """Who a signature counts as. An account can only lower a count, by joining two keys: it proves nothing."""
    return f"@{account.lower()}" if account else key


def file_stem(learning_id: str) -> str:
    return learning_id.replace(":", "_")


def canonical(value: object) -> bytes:
    try:
        return json.dumps(_composed(value), ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise memory.Refusal("its record is not valid Unicode") from None


def _composed(value: object) -> object:
    if isinstance(value, dict):
        return {name: _composed(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_composed(item) for item in value]
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    """Empty unless the text is the one spelling of its bytes: otherwise one key could sign under several names."""
    try:
        data = base64.b64decode(text)
    except ValueError:
        return b""
    return data if to_base64(data) == text else b""


# ── Writing ──


def prose(learning: Learning) -> str:
    """What a reviewer reads. It follows from the signed fields, so that the gate can tell when it was edited."""
    content = learning.content
    keys = [signature.key for signature in learning.signatures]
    if len(keys) == 1:
        signers = f"**Signer:** `{keys[0][:16]}…` (ed25519)"
    else:
        signers = f"**Signers ({len(keys)} — corroborated):** " + ", ".join(f"`{key[:12]}…`" for key in keys)
    facts = [
        f"**Category:** {content.category}",
        f"**Type:** {content.type}",
        f"**Use when:** {content.trigger or '—'}",
        f"**Tags:** {', '.join(content.tags) or '—'}",
        signers,
        f"**ID:** `{learning.id}`",
    ]
    quoted = "  \n".join(f"> {fact}" for fact in facts)
    return f"# {content.title}\n\n{quoted}\n\n{content.body}\n\n{NOTICE}\n"


def render(learning: Learning) -> str:
    first = learning.signatures[0]
    provenance = {"origin": learning.origin, "parent_ids": learning.parent_ids, "signature": first.value}
    envelope = {
        "envelope": "komi.pool/1",
        "learning": {**learning.record, "id": learning.id, "provenance": provenance},
        "signatures": [_signature_json(signature) for signature in learning.signatures],
        "signer": {"algo": "ed25519", "public_key": first.key},
        "status": "ready",
    }
    # komi-learn ends the block at the first three backticks, even inside a string.
    block = json.dumps(envelope, ensure_ascii=False, indent=2, sort_keys=True).replace("```", r"\u0060" * 3)
    return f"{prose(learning)}\n{OPENER}\n{block}\n```\n"


def _signature_json(signature: Signature) -> dict[str, str]:
    fields = {"algo": "ed25519", "public_key": signature.key, "signature": signature.value}
    if signature.account:
        fields["github_user"] = signature.account
    return fields


# ── Reading ──


def parse(text: str) -> Learning:
    """A pool file's record, in the right shape but not yet checked."""
    _, block = _split(text)
    if len(block) > MAX_BLOCK_CHARACTERS:
        raise memory.Refusal(f"its `komi` block is longer than {MAX_BLOCK_CHARACTERS:,} characters")
    envelope = _object(memory.parse_json(block, "its `komi` block"))
    fields = _object(envelope.get("learning"))
    learning_id = _required_text(fields, "id")
    record = {name: fields.get(name) for name in Content.parse(fields).as_json()}
    provenance = _object(fields.get("provenance"))
    origin = provenance.get("origin", "")
    parent_ids = provenance.get("parent_ids", [])
    if not isinstance(origin or "", str) or not _is_texts(parent_ids or []):
        raise memory.Refusal("its origin and parents must be text")
    return Learning(learning_id, record, origin, parent_ids, _signatures(envelope, provenance))


def _plain(text: str) -> str:
    """A file's text without what an editor on Windows adds."""
    if "\0" in text:
        raise memory.Refusal("it is not saved as UTF-8")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _split(file_text: str) -> tuple[str, str]:
    """The text around the record, and the record. No JSON string holds a line end, so none can hide the fences."""
    text = _plain(file_text)
    fences = list(re.finditer(r"(?m)^```(komi)?[ \t]*$", text))
    for opening, closing in reversed(list(zip(fences, fences[1:]))):
        if opening[1]:
            return text[: opening.start()] + text[closing.end() :], text[opening.end() : closing.start()]
    raise memory.Refusal("it has no `komi` block")


def _signatures(envelope: Mapping[str, Any], provenance: Mapping[str, Any]) -> tuple[Signature, ...]:
    """The first for each key. A file from before co-signing has its one signature in two other fields."""
    listed = envelope.get("signatures")
    if not listed or not isinstance(listed, list):
        key = _object(envelope.get("signer")).get("public_key")
        listed = [{"public_key": key, "signature": provenance.get("signature")}]
    found: dict[str, Signature] = {}
    for entry in map(_object, listed[:MAX_SIGNATURES]):
        key, value, account = (str(entry.get(name) or "") for name in ("public_key", "signature", "github_user"))
        if key:
            found.setdefault(key, Signature(key, value, account.strip().lstrip("@")))
    return tuple(found.values())


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _required_text(record: Mapping[str, Any], name: str) -> str:
    value = record.get(name)
    if not isinstance(value, str) or not value.strip():
        raise memory.Refusal(f"its record has no text for `{name}`")
    return value


# ── Checking ──


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise memory.Refusal(f"it is larger than {MAX_FILE_BYTES:,} bytes")


def check_as_reader(path: str, text: str) -> Learning:
    """The learning with its valid signatures only, or a refusal."""
    learning = parse(text)
    if not learning.is_intact():
        raise memory.Refusal("its id is not the hash of its content")
    if path != learning.path:
        raise memory.Refusal(f"it belongs at {memory.clip(learning.path, 200)}")
    if reasons := scrub.objections(f"{learning.content.text} \n {learning.content.category}"):
        raise memory.Refusal(f"it holds {' and '.join(reasons)}")
    valid = learning.valid_signatures()
    if not valid:
        raise memory.Refusal("it has no valid signature")
    return replace(learning, signatures=valid)


def check_as_gate(path: str, text: str) -> Learning:
    """A reader's checks, and that a reviewer sees just what every reader will get."""
    learning = check_as_reader(path, text)
    around, _ = _split(text)
    if learning != parse(text):
        raise memory.Refusal("one of its signatures is not valid")
    if around.split() != prose(learning).split():
        raise memory.Refusal("its prose differs from the signed record")
    if OPENER in around:
        raise memory.Refusal(f"its text holds {OPENER}, which komi-learn would read as the record")
    return learning


# ── Retractions ──


def is_retraction(path: str) -> bool:
    return path.startswith("retractions/")


def retraction_path(learning_id: str, key: str) -> str:
    return f"retractions/{file_stem(learning_id)}.{memory.sha256(key)[:16]}.json"


def render_retraction(learning_id: str, signer: Signer) -> str:
    """A signer's word that their signature no longer counts, whoever may put it back."""
    claim = {"format": RETRACTION, "id": learning_id, "signer": signer.key}
    return json.dumps({**claim, "signature": signer.sign(canonical(claim)).value}, indent=2) + "\n"


def check_retraction(path: str, text: str) -> None:
    """After this check, the path alone says who has retracted what."""
    record = _object(memory.parse_json(_plain(text), "it"))
    claim = {name: str(record.get(name)) for name in ("format", "id", "signer")}
    if claim["format"] != RETRACTION or record.keys() != {*claim, "signature"}:
        raise memory.Refusal(f"it is not in the format {RETRACTION}")
    if path != retraction_path(claim["id"], claim["signer"]):
        raise memory.Refusal("its name does not match its id and signer")
    if not Signature(claim["signer"], str(record["signature"])).is_valid(canonical(claim)):
        raise memory.Refusal("its signature is not valid")


# ── Recall ──


def as_lesson(learning: Learning, signers: int = 0) -> memory.Lesson:
    """A lesson for recall. It has no trigger on commands or files, and is never a preference."""
    content = learning.content
    kind = "procedure" if content.type == "procedural" else "fact"
    fields = {
        "title": content.title,
        "body": content.body,
        "kind": "pitfall" if content.category == "pitfall" else kind,
        "scope": "pool",
        "confidence": BASE_CONFIDENCE + CONFIDENCE_PER_SIGNER * signers,
        "actor": "pool",
        "origin": "import",
        "ref": learning.id,
        "tags": content.tags[:MAX_TAGS_RECALLED],
        "keywords": [content.trigger],
        "signers": signers,
    }
    return memory.lesson_from(fields)
