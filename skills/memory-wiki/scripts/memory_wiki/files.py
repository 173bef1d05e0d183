"""Writing in folders that a person and other tools share with us."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import memory

_LEFTOVER = re.compile(r"\..+\.[0-9a-f]{8}\.tmp")  # how `memory.write_file` names a file until it is whole


def portable(path: str) -> str:
    """A path with `~` for the home folder, so that it reads the same on the person's other machines."""
    home = os.path.join(os.path.realpath(os.path.expanduser("~")), "")
    real = os.path.realpath(path)
    return "~/" + real.removeprefix(home) if real.startswith(home) else real


def file_hash(path: str) -> str:
    return "sha256:" + memory.sha256(Path(path).read_bytes())


def write_like(path: str, text: str, durable: bool = True) -> None:
    """Write text with the byte-order mark, encoding and line ends of the file that it replaces."""
    before = Path(path).read_bytes() if os.path.isfile(path) else b""
    encoding = json.detect_encoding(before)
    legible = before.decode(encoding, "ignore")
    if "\r\n" in legible:
        text = text.replace("\n", "\r\n")
    data = text.encode(encoding, "replace")
    if legible != before.decode(encoding, "replace"):
        if "\ufffd" in memory.decode(before):
            raise memory.Refusal(f"{path} cannot be changed without losing characters; save it as UTF-8")
        with suppress(UnicodeEncodeError):  # a character that Windows-1252 lacks makes the file UTF-8
            data = text.encode("cp1252")
    memory.write_file(path, data, durable=durable)


def write_changed(path: str, text: str, durable: bool = True) -> None:
    if not os.path.isfile(path) or Path(path).read_bytes() != text.encode("utf-8", "replace"):
        memory.write_file(path, text, durable=durable)


def remove_with_folders(path: str, root: str) -> None:
    """Remove a file, and the folders below `root` that this leaves empty."""
    memory.remove_file(path)
    folder = os.path.dirname(path)
    with suppress(OSError):  # at the first folder that holds something
        while len(folder) > len(root):
            os.rmdir(folder)
            folder = os.path.dirname(folder)


def remove_leftovers(paths: Iterable[str]) -> None:
    """Remove what a killed writer has left among some files, since no erasure would find the text in it."""
    for path in paths:
        if _LEFTOVER.fullmatch(os.path.basename(path)):
            memory.remove_file(path)
