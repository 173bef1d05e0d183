"""A PDF's text, from Poppler's `pdftotext`."""

from __future__ import annotations

import os
import shutil

import memory

TIMEOUT = 120  # seconds; a book takes a few
_PACKAGES = "`apt install poppler-utils`, `dnf install poppler-utils` or `brew install poppler`"


def is_pdf(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(5) == b"%PDF-"


def pdf_text(path: str) -> str:
    """The text, with a heading for each page of several, so that a passage can be found in the original."""
    program = shutil.which("pdftotext")
    if not program:
        raise memory.Refusal(f"{path} is a PDF, and reading one takes pdftotext; install it with {_PACKAGES}")
    try:
        ran = memory.run_program([program, "-enc", "UTF-8", os.path.abspath(path), "-"], timeout=TIMEOUT)
    except memory.Failure as error:
        raise memory.Refusal(f"{path} could not be read: {error}") from None
    if ran.status:
        cause = memory.clip(memory.scrub(ran.err.strip().rpartition("\n")[2]), 200) or f"exit status {ran.status}"
        raise memory.Refusal(f"pdftotext could not read {path}: {cause}")
    pages = [(number, text) for number, text in enumerate(ran.out.split("\f"), 1) if text.strip()]
    if not pages:
        raise memory.Refusal(f"{path} holds no text; if it is a scan, run it through OCR first, such as ocrmypdf")
    if len(pages) == 1:
        return pages[0][1]
    return "".join(f"## Page {number}\n\n{text}\n\n" for number, text in pages)
