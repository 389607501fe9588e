import shutil
from pathlib import Path

import pytest

from tests.helpers import commit_all

HERE = Path(__file__).parent


@pytest.fixture
def tiny(tmp_path, isolated, with_clang):
    """A GPU backend of four kernels, with a target of its own."""
    (isolated / "patches").mkdir()
    (isolated / "patches/targets").symlink_to(HERE / "targets")
    config = isolated / "patchforge.toml"
    config.write_text('patches = ["patches"]\n' + config.read_text())
    return commit_all(shutil.copytree(HERE / "upstream", tmp_path / "tiny"))
