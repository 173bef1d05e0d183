import contextlib
import os
from pathlib import Path

import pytest
from faults import Forked, QuickWorld
from world import World, copy_pack

from memory import HOSTS

# Starting Python is most of what a command costs, so the tests in these folders run theirs in forks of one process.
IN_FORKS = {"capture", "groundwork", "learning", "recall", "search", "skills", "upkeep"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the shape tests, and those that need no pack to run")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def is_quick(item):
    """Whatever runs the product as a program needs the fixture `pack`, if only through `world`."""
    return item.path.name == "test_shape.py" or "pack" not in item.fixturenames


@pytest.fixture(scope="session")
def pack(tmp_path_factory):
    return copy_pack(tmp_path_factory.mktemp("pack") / "memory")


@pytest.fixture(scope="session")
def fault_server(tmp_path_factory, pack):
    with Forked(tmp_path_factory.mktemp("server"), pack).serving() as host:
        yield host.server


@pytest.fixture
def forked(tmp_path, pack, fault_server):
    made = Forked(tmp_path, pack)
    made.server = fault_server
    return made


@pytest.fixture
def world(tmp_path, pack, request):
    if request.path.relative_to(Path(__file__).parent).parts[0] in IN_FORKS:
        made = QuickWorld(tmp_path, pack)
        made.server = request.getfixturevalue("fault_server")
    else:
        made = World(tmp_path, pack)
    yield made
    with contextlib.suppress(AssertionError, OSError):
        made.settle(timeout=10)


@pytest.fixture
def own_processes(world):
    """For a test of a real start or a sandbox, or of an order that must not follow the hash seed, which forks share."""
    world.server = None


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    """Tests that import memory.py see the same scratch home as `world`, and no host's folder."""
    monkeypatch.setenv("HOME", str(tmp_path.resolve() / "home"))
    prefixes = ["CLAUDECODE", *(f"{host.upper()}_" for host in HOSTS)]
    for name in list(os.environ):
        if name.startswith(("MEMORY_", "XDG_", "ANTHROPIC", "OPENAI", *prefixes)) and "TEST" not in name:
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def data():
    """The folder of other people's data, which is never committed."""
    folder = os.environ.get("MEMORY_TEST_DATA")
    if not folder:
        pytest.skip("MEMORY_TEST_DATA does not name the folder of public test data")
    return Path(folder).resolve()
