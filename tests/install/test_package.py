"""The wheel, the sdist and a git URL, each installed away from the checkout; and the skills' validity."""

import shutil
import sys
import zipfile

import pytest
from installing import HOOK_FILES, fire
from world import ROOT, World, agent, copy_pack, user

pytestmark = pytest.mark.package


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    """A repository of the working tree with fresh sums, and its sdist and wheel in dist/."""
    root = tmp_path_factory.mktemp("build")
    world = World(root, copy_pack(root / "source"))
    world.repo = world.pack
    for name in ("pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, world.repo)
    world.git("init", "-q")
    world.commit({})
    world.execute([sys.executable, "-m", "build", "--no-isolation"])  # the wheel is built from the sdist
    return world


def test_the_wheel_is_the_pack_and_requires_nothing(builder):
    (path,) = builder.repo.glob("dist/*-py3-none-any.whl")
    with zipfile.ZipFile(path) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    names = ["SHA256SUMS", *(line[66:] for line in (builder.repo / "SHA256SUMS").read_text().splitlines())]
    pack = {
        f"memory/{name}".replace("/memory.py", "/__init__.py"): (builder.repo / name).read_bytes() for name in names
    }
    assert {name: data for name, data in files.items() if ".dist-info/" not in name} == pack
    (metadata,) = (data.decode() for name, data in files.items() if name.endswith("/METADATA"))
    required = [line.partition(": ")[2] for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    assert sorted(required) == [
        "blake3; extra == 'all'",
        "blake3; extra == 'fast'",
        "sentence-transformers; extra == 'all'",
        "sentence-transformers; extra == 'semantic'",
    ]


@pytest.mark.parametrize("route", ["whl", "tar.gz", "git"])
def test_the_installed_package_runs_the_loop_verify_and_the_skills(builder, world, route):
    source = f"git+{builder.repo.as_uri()}" if route == "git" else next(builder.repo.glob(f"dist/*.{route}"))
    venv, wheels = world.root / "a venv", world.root / "wheels"
    pip, offline = [sys.executable, "-m", "pip"], ["--no-index", "--disable-pip-version-check", "--no-cache-dir"]
    world.execute([sys.executable, "-m", "venv", "--without-pip", venv])
    world.execute([*pip, "wheel", *offline, "--no-build-isolation", "-w", wheels, source])
    world.execute([*pip, "--python", venv, "install", *offline, *wheels.iterdir()])
    world.memory = [venv / "bin/memory"]

    world.transcript(user("From now on always use pnpm, never npm."), agent("Understood."))
    assert world.run("verify").stdout.endswith(" 0 failed\n")
    assert "agents are told of 1 lesson" in world.run("install").stdout
    assert "pnpm" in world.injected("SessionStart")
    world.settle()
    (world.repo / "notes.md").write_text("- Prices are kept in cents.\n")
    assert world.json("import", "--from", "markdown", "notes.md")["imported"] == 1
    for skill in ("project", "wiki", "pool", "sync", "measure", "coach"):
        assert "usage:" in world.run(skill, "--help").stdout
    assert not (world.store / "errors.log").exists()

    shutil.rmtree(venv)
    assert "cents" in fire(world, world.home / HOOK_FILES["claude"])


@pytest.mark.parametrize("skill", [".", *sorted(f"skills/{path.name}" for path in (ROOT / "skills").iterdir())])
def test_every_skill_is_a_valid_agent_skill(pack, skill):
    from skills_ref import validate

    assert validate(pack / skill) == []
