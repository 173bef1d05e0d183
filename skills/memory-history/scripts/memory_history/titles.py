"""What a session or a request was about, in one line."""

from __future__ import annotations

import re

import memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

TITLE_BYTES = 100


def title_of(entries: Sequence[memory.Entry]) -> str:
    """The first thing asked for."""
    asked = (entry.text for entry in entries if entry.role in ("person", "relayed", "agent"))
    return memory.clip(memory.one_line(re.sub(r"#+ ", "", next(asked, ""))), TITLE_BYTES)
