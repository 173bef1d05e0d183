"""An agent's sandbox, in which the memory's home can be read and not written."""

import os
import subprocess
from contextlib import contextmanager

import pytest

MOUNT = 'mount --bind -o ro "$0" "$0" && PATH="$1" && shift && exec "$@"'


@contextmanager
def read_only_home(world):
    """Within the block, `world` runs every program so. Permissions do not bind root, so root gets a mount."""
    execute, paths = world.execute, [] if os.getuid() == 0 else [world.store, *world.store.rglob("*")]
    if not paths:
        wrapper = ["env", "PATH=/usr/bin:/bin", "unshare", "--mount", "sh", "-c", MOUNT, world.store, world.bin]
        if subprocess.run([*wrapper, "true"], env=world.env, capture_output=True).returncode:
            pytest.skip("root cannot make a read-only mount here")
        world.execute = lambda argv, **options: execute([*wrapper, *argv], **options)
    modes = {path: path.stat().st_mode for path in paths}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield
    finally:
        world.execute = execute
        for path, mode in modes.items():
            path.chmod(mode)
