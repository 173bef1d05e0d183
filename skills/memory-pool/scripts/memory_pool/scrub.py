"""What may not stand in a pool: secrets, personal data, the names of machines and projects, and business matters.

There are two bars. `objections` is what every pool file must clear; it is precise, since it judges other people's
lessons. `objections_to_sending` is what our own text must clear as well; it errs towards keeping things at home, and
covers all that komi-learn's readers would drop. Every repetition is bounded, so that no pattern is worse than linear.
"""

from __future__ import annotations

import getpass
import os
import platform
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

import memory

SECRET = "a secret"
BUSINESS = "confidential business content"
HIDDEN = "invisible characters"
PERSONAL = "personal data"
MACHINE = "a machine's name, address or home folder"
KOMI = "text that komi-learn's readers take for a secret or a phone number"
MIN_NAME_LENGTH = 3  # a shorter name would be found in too many texts that do not mean it


def _phrases(text: str) -> str:
    """A pattern for whole phrases, given between semicolons. A space stands for spaces or a hyphen."""
    phrases = (r"[\s-]{1,20}".join(phrase.split()) for phrase in text.split(";"))
    return rf"(?i)(?<![^\W_])(?:{'|'.join(phrases)})(?![^\W\d_])"


_OCTET = r"\.\d{1,3}"
_BARRED = (
    (PERSONAL, r"(?<![\w.%+-])[\w.%+-]{1,64}@[A-Za-z0-9.-]{1,100}\.[A-Za-z]{2,10}\b(?<!git@github\.com)"),
    (PERSONAL, r"(?<![\w.])(?:\+\d{1,3}(?:[ .-]?\(?\d{2,4}\)?){3,5}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4})\b"),
    (PERSONAL, r"\b(?:\d{3}-\d\d-\d{4}|[3-6]\d{3}(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})\b"),
    (PERSONAL, r"\b\d{1,5}\s{1,20}[A-Z][a-z]{1,20}\s{1,20}(?:Street|Avenue|Road|Lane|Drive|Blvd|St|Ave|Rd|Ln|Dr)\b"),
    (MACHINE, r"(?:/home/|/Users/|/root/|(?i:\b[a-z]:\\Users\\))\w[^\s/\\]{0,99}"),
    (MACHINE, rf"\b(?:10{_OCTET}|192\.168|172\.(?:1[6-9]|2\d|3[01])){_OCTET}{_OCTET}\b"),
    (MACHINE, rf"https?://(?!127\.|0\.)\d{{1,3}}(?:{_OCTET}){{3}}|\b(?:[0-9a-fA-F]{{1,4}}:){{4,7}}[0-9a-fA-F]{{0,4}}\b"),
    (MACHINE, r"(?i)https?://[\w-]{1,100}\.(?:internal|intranet|local|corp|lan)\b|\b[\w-]{1,100}\.onion\b"),
    (BUSINESS, _phrases("""
        cap table; term sheet; option pool; seed round; series [a-d] (?:round|funding); (?:pre|post) money;
        fully diluted; liquidation preference; vesting (?:schedule|cliff); equity (?:grant|stake); company valuation;
        (?:annual|monthly) recurring revenue; (?:net|gross) revenue; cash runway; monthly burn; salary (?:band|range);
        acquisition (?:offer|talks); under nda; trade secret; unreleased (?:product|roadmap)""")),
)  # fmt: skip
_KEPT_AT_HOME = (
    (SECRET, r"\b(?:[psr]k[-_](?:[a-z]{4})?[-_]?[A-Za-z0-9]{16}|AC[0-9a-f]{32}|hf_\w{20}|AIza[\w-]{20})"),
    (SECRET, r"ya29\.[\w-]{10}|github_pat_[\w-]{20}|://[^\s:/@]{1,100}:[^\s:/@]{1,100}@"),
    (PERSONAL, r"[\w.%+-]{1,64}@[\w.-]{1,100}\.[A-Za-z]{2}\w{0,20}"),
    (MACHINE, r"(?:/home/|/Users/|/root/|(?i:\b[a-z]:\\Users\\))[^\s/]{1,99}|https?://\[[\w:]{1,100}\]"),
    (MACHINE, rf"\b\d{{1,3}}(?:{_OCTET}){{3}}\b|\b(?:10|127)(?:{_OCTET}){{2}}\b"),
    (MACHINE, r"(?i)(?<![\w.-])(?:[\w-]{1,63}\.){1,5}(?:internal|intranet|corp|lan|local)(?![\w(]|\.\w)"),
    (KOMI, r"""(?i)\b(?:passw(?:or)?d|bearer|(?:client[_-]?)?secret|(?:auth[_-]?)?token|a(?:pi|ccess)[_-]?key)"""
           r"""\s{0,99}[:=]\s{0,99}["']?[^\s"']{6}"""),
    (KOMI, r"\b\d{2,25}(?:[\s.()-]{1,3}\d{2,20}){2}|\d{4}[\s.()-]{0,3}\d\d|\d\d[\s.()-]{1,3}\d{4}|(?:\d[ -]{0,2}){13}"),
    (BUSINESS, r"\b(?:ARR|MRR|SAFE\s{1,20}(?:agreement|financing|note|round))\b|\$\d[\d,]{0,20}\s{0,9}(?i:k|/y|base)"),
    (BUSINESS, _phrases(r"""
        captable; (?:pre|post)money; fullydiluted; rsus?; 409a; stock options?; par value; valuation; equity; vesting;
        (?:authorized|founder'?s?|outstanding|treasury|unissued|(?:un)?vested) shares?;
        shares? (?:authorized|granted|issued|outstanding|vested|of common|of preferred|to the founder);
        \d{1,3}\s?% (?:of the company|stake|ownership); founder (?:gets?|holds?|keeps?|owns?|receives?|retains?);
        fundrais\w{1,9}; series [a-d] (?:financing|investment); convertible note; angel investors?; venture capital;
        cap raise; friends and family; revenues?; net income; profit (?:last|of|was); (?:gross|profit) margins?;
        months? of (?:cash|runway); burn rate; we'?(?:re?)? burn(?:ing)?; \w{0,20}salar(?:y|ies);
        (?:employee|engineer|executive|founder|hire) comp(?:ensation)?\w{0,9}; \w{0,20}comp (?:band|package|range)s?;
        acquisition target; merger; due diligence; exit (?:strategy|the company);
        (?:acqui|buy|purchas|sell|sold)\w{0,20} (?:the |our )?(?:business|company|startup);
        moat; nda; business confidential; stripe atlas; carta; pulley; delaware c-?corp; incorporation defaults?""")),
)  # fmt: skip
_PLACEHOLDERS = {PERSONAL: "[personal]", MACHINE: "[machine]"}
_SPELLING_MARKS = "\n\r\t\u200c\u200d\u200e\u200f"  # invisible, but scripts and emoji need them
# Names that give nobody away, and that a lesson could hardly do without.
_COMMONPLACE = """
    admin api app backend bin build client code core data demo dev docs frontend home lib localhost main project repo
    root runner scripts server site src test tests tmp tools ubuntu user web work
    bitbucket.org codeberg.org github.com gitlab.com
    """


def objections(text: str) -> list[str]:
    """Why a text may not stand in a pool. The reasons quote nothing of it."""
    found = []
    if memory.scrub(text) != text:
        found.append(SECRET)
    if not text.isprintable() and any(_is_hidden(character) for character in set(text)):
        found.append(HIDDEN)
    found += [reason for reason, pattern in _BARRED if re.search(pattern, text)]
    return list(memory.unique(found))


def objections_to_sending(text: str, names: Iterable[str]) -> list[str]:
    """Why a text of ours may not leave this machine."""
    plain = unicodedata.normalize("NFKC", text)  # look-alike letters must not get a name through
    spellings = "\n".join(memory.unique([text, plain]))
    found = objections(spellings)
    found += [reason for reason, pattern in _KEPT_AT_HOME if re.search(pattern, spellings)]
    if memory.MASK in text:
        found.append(SECRET)
    found += [f"the name {name!r}" for name in names if re.search(_name(name), spellings)]
    return list(memory.unique(found))


def without_specifics(text: str, names: Sequence[str]) -> str:
    """Placeholders instead of personal data, machines and names."""
    for reason, pattern in _BARRED + _KEPT_AT_HOME:
        if reason in _PLACEHOLDERS:
            text = re.sub(pattern, _PLACEHOLDERS[reason], text)
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(_name(name), "[name]", text)
    return text


def private_names() -> list[str]:
    """What this person, this machine and every project on it are called."""
    names = [platform.node().partition(".")[0], os.path.basename(os.path.expanduser("~"))]
    names.append(memory.git(".", "config", "user.name").strip())
    with suppress(KeyError, OSError):
        names.append(getpass.getuser())
    for project in [memory.find_project(), *memory.all_projects()]:
        names += [project.name, os.path.basename(project.root)]
        for mark in project.marks:
            if mark.startswith("remote:"):
                names += mark.removeprefix("remote:").split("/")
    public = {*_COMMONPLACE.split(), *(name.lower() for name in memory.setting("pool.public_names"))}
    found = {name.lower() for name in names if len(name) >= MIN_NAME_LENGTH} - public
    return sorted(name for name in found.union(memory.setting("pool.private_names")) if re.search(r"[^\W_]", name))


def _name(name: str) -> str:
    """`acme-shop` also as `Acme Shop`, `AcmeShop` and in `acme_shop_db`."""
    words = r"[\W_]{0,3}".join(re.findall(r"[^\W_]+", name))
    return rf"(?<![A-Za-z0-9])(?i:{words})(?![a-z])"


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs") and character not in _SPELLING_MARKS
