import shutil
from pathlib import Path

import pytest

from patchforge.devices import llvm
from tests.helpers import commit_all

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def compiled(tmp_path_factory, worker_id):
    """One cache for all the tests and their workers, since the runtime takes longer to compile than any kernel here."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "emulator-cache"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def with_clang(compiled, isolated):
    if isinstance(missing := llvm.find(), str):
        pytest.skip(missing)
    (isolated / "home/cache").mkdir(parents=True, exist_ok=True)
    (isolated / "home/cache/units").symlink_to(compiled)


@pytest.fixture
def tiny(tmp_path, isolated, with_clang):
    """A GPU backend of four kernels, with a target of its own."""
    (isolated / "patches").mkdir()
    (isolated / "patches/targets").symlink_to(HERE / "targets")
    config = isolated / "patchforge.toml"
    config.write_text('patches = ["patches"]\n' + config.read_text())
    return commit_all(shutil.copytree(HERE / "upstream", tmp_path / "tiny"))
