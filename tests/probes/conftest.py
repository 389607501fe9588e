import shutil

import pytest

from tests.helpers import TOY, commit_all


@pytest.fixture
def tree(tmp_path, isolated):
    config = isolated / "patchforge.toml"
    config.write_text('patches = ["patches"]\n[bench]\nmodels = ["m.gguf"]\n' + config.read_text())
    (isolated / "patches").mkdir()
    (isolated / "m.gguf").write_bytes(b"GGUF")
    return commit_all(shutil.copytree(TOY / "probed", tmp_path / "upstream"))
