"""What `pool` and `sync` each have in the home: records that last, a cache that need not, and a lock for both."""

from __future__ import annotations

import dataclasses
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

import memory
from memory_pool.git import Mirror

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

R = TypeVar("R", bound="DataclassInstance")

FORMAT = 1  # of every record in the home
# Has no `.json`: `forget --hard` blanks a lesson's words in every such file, and an address may hold one of them.
REMOTE = "remote"


@dataclasses.dataclass(frozen=True)
class Home:
    command: str

    def state(self, *parts: str) -> str:
        return os.path.join(memory.skill_home(self.command), *parts)

    def cache(self, *parts: str) -> str:
        return memory.home("cache", self.command, *parts)

    def mirror(self) -> Mirror:
        return Mirror(self.cache("mirror.git"))

    def drop_mirror(self) -> None:
        remove_folder(self.cache("mirror.git"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        memory.prepare_home()
        with memory.lock(memory.home("locks", self.command)):
            yield


POOL = Home("pool")
SYNC = Home("sync")


def load(kind: type[R], path: str, remedy: str) -> R:
    """A record from its file. Fields that a later version has added are passed over."""
    saved = memory.read_json(path)
    version = saved.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise memory.Refusal(f"{path} was written by a newer memory.py; upgrade this one")
    wanted = {field.name: str(field.type).partition("[")[0] for field in dataclasses.fields(kind)}
    for name, type_name in {"format": "int", **wanted}.items():
        if type(saved.get(name)).__name__ != type_name:
            raise memory.Refusal(f"{path} has no valid `{name}`; {remedy}")
    return kind(**{name: saved[name] for name in wanted})


def save(record: DataclassInstance, path: str) -> None:
    memory.write_json(path, {"format": FORMAT, **dataclasses.asdict(record)})


def remove_folder(folder: str) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
