"""Puts a home that a release wrote, with its repositories, in a world's folder.

In a fixture a leading dot is spelled `dot-`. A link is a file NAME.link that holds its target, and a git repository is
NAME.export, from `git fast-export`. The signing key is 32 zero bytes. Of the installed pack only a few files are kept.

Format 1 names some files after a path, and counts bytes in files that hold one. Moving a home means following those,
so this module knows format 1, and must never learn a later one: what it leaves is what the release would have left.
"""

import hashlib
import json
import os
import zlib

from world import ROOT

FIXTURES = ROOT / "tests/fixtures"
PLACE = b"/home/dev"  # the folder that held the home and the repositories
MADE = 1_773_482_400  # 2026-03-14T10:00:00Z
NAMING_PLACES = ("projects.json", "install.json", "memory", "remote", "base", "*.link", "queue/*.json")
HOST_FILES = (".claude/*", ".codex/*", ".gemini/*")
NAMING_SESSIONS = ("receipts/*.json", "queue/*/*.json", "prompted.json", "projects/*/*.jsonl", "guards.json")
TRANSCRIPTS = ".claude/projects/-home-dev-shop"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def unpack(world, name):
    """Returns the world, with the fixture of that name in it."""
    fixture = FIXTURES / name
    has_transcripts = (fixture / "home/dot-claude/projects").exists()
    copy_files(world, fixture, NAMING_PLACES + HOST_FILES + NAMING_SESSIONS * has_transcripts)
    (world.store / "state/pool/contributor.key").chmod(0o600)
    world.git("remote", "add", "origin", "https://example.com/dev/shop.git")
    if has_transcripts:
        world.git("fetch", "-q", "--update-head-ok", world.root / "shop.git", "main:main")
        world.git("reset", "-q")
        follow_transcripts(world)
    return world


def moved(data, world):
    return data.replace(PLACE, bytes(world.root))


def copy_files(world, fixture, naming_places):
    """The install's receipt follows each file that the move changes."""
    receipt, new_hashes = world.store / "install.json", {}
    for source in (path for path in fixture.rglob("*") if path.is_file()):
        path = world.root / str(source.relative_to(fixture)).replace("dot-", ".")
        path.parent.mkdir(parents=True, exist_ok=True)
        data = source.read_bytes()
        if any(map(path.match, naming_places)):
            data = moved(data, world)
            new_hashes[sha256(source.read_bytes())] = sha256(data)
        if path.suffix == ".link":
            path.with_suffix("").symlink_to(data.decode().strip())
        elif path.suffix == ".export":
            world.git("init", "-q", "--bare", "-b", "main", path.with_suffix(""))
            world.git("fast-import", "--quiet", stdin=data, cwd=path.with_suffix(""))
        else:
            path.write_bytes(data)
            os.utime(path, (MADE, MADE))
    for old_hash, new_hash in new_hashes.items():
        receipt.write_text(receipt.read_text().replace(old_hash, new_hash))


def follow_transcripts(world):
    """The transcripts are older than the worker's last look at the hosts, so only the bookkeeping leads to them."""
    for transcript in (world.home / TRANSCRIPTS).iterdir():
        os.utime(transcript, (MADE - 60, MADE - 60))
        was = bytes(transcript).replace(bytes(world.root), PLACE)
        for folder in ("receipts", "queue/model", "queue/capture"):
            name_for = (lambda path: f"{zlib.crc32(path):08x}") if "capture" in folder else lambda x: sha256(x)[:24]
            for path in list((world.store / folder).glob(f"{name_for(was)}*")):
                path = path.rename(path.with_name(path.name.replace(name_for(was), name_for(bytes(transcript)))))
                if folder == "receipts":
                    follow_receipt(world, path, transcript)


def follow_receipt(world, path, transcript):
    receipt, data, info = json.loads(path.read_text()), transcript.read_bytes(), transcript.stat()
    was = data.replace(bytes(world.root), PLACE)
    if receipt["stamp"].endswith(f".{len(was):x}"):  # it has not grown since
        receipt["stamp"] = f"{info.st_mtime_ns:x}.{info.st_ctime_ns:x}.{info.st_size:x}"
    receipt["offset"] = len(moved(was[: receipt["offset"]], world))
    receipt["opening"] = sha256(data.partition(b"\n")[0][:200])[:16]
    path.write_text(json.dumps(receipt))
