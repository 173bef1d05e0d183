"""Starting Python is most of what a skill's command costs, so these tests run theirs in forks of one loaded process."""

import contextlib

import pytest
from faults import Forked
from world import World


class QuickWorld(Forked):
    """A hook gets a process of its own, as does a call with bytes on stdin or with variables, such as TZ."""

    def run(self, *arguments, **options):
        is_special = arguments[0] == "hook" or isinstance(options.get("stdin"), bytes) or options.get("env")
        if is_special or not self.server:
            return World.run(self, *arguments, **options)
        return super().run(*arguments, wakes_worker=True, **options)


@pytest.fixture(scope="session")
def fork_server(tmp_path_factory, pack):
    with Forked(tmp_path_factory.mktemp("server"), pack).serving() as host:
        yield host.server


@pytest.fixture
def world(tmp_path, pack, fork_server):
    made = QuickWorld(tmp_path, pack)
    made.server = fork_server
    yield made
    with contextlib.suppress(AssertionError, OSError):
        made.settle(timeout=10)


@pytest.fixture
def own_processes(world):
    """For a test of a real start, or of an order that must not follow the hash seed, which forks share."""
    world.server = None
