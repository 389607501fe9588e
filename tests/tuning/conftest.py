import shutil

import pytest

from patchforge.devices import llvm
from tests.helpers import ROOT, commit_all


@pytest.fixture
def tabled(tmp_path, isolated, toy, pretend_gfx1151, with_clang, monkeypatch):
    """An upstream with one launch table, whose times are made up, since noise and faults cannot be had on demand."""
    shutil.copytree(ROOT / "tests/toy/tabled/targets", isolated / "patches/targets", dirs_exist_ok=True)
    (isolated / "m.gguf").write_text("GGUF")
    monkeypatch.setenv("CXX", llvm.find().clang)
    return commit_all(shutil.copytree(ROOT / "tests/toy/tabled/upstream", tmp_path / "tabled"))
