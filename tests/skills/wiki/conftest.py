import compileall

import pytest
from world import copy_pack


@pytest.fixture(scope="session")
def pack(tmp_path_factory):
    """A pack with the skill's bytecode in it, since compiling the scripts anew is half the cost of a short command."""
    made = copy_pack(tmp_path_factory.mktemp("wiki-pack") / "memory")
    compileall.compile_dir(made / "skills/memory-wiki/scripts", quiet=1)
    return made
