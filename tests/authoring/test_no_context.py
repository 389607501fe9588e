"""A diff with no context gives the tree that `patch` gives, or is refused."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchforge.authoring.patch_files import read_patches
from patchforge.support.errors import BadInput
from patchforge.workspace.trees import Folder
from tests.helpers import SAMPLES, commit_all, contents, needs_samples, pf

lines = st.lists(st.sampled_from(["}\n", "\n", "a;\n", "b;\n", "-- c\n"]), min_size=1, max_size=9).map("".join)


@needs_samples
@pytest.mark.parametrize("name", ["insert", "among-others", "replace"])
def test_the_samples(tmp_path, name):
    ours, theirs = (
        shutil.copytree(SAMPLES / "reports/patches/base", tmp_path / it, copy_function=shutil.copyfile) for it in "ab"
    )
    diff = SAMPLES / f"reports/diffs/zero-context-{name}.patch"
    (home := tmp_path / "mine").mkdir()
    subprocess.run(["patch", "-p1", "-i", diff], cwd=theirs, check=True)
    pf("new", "mine", "--from", diff, "-C", commit_all(ours), "--patches", home)
    pf("apply", "mine", "-C", ours, "--patches", home)
    assert contents(ours) == contents(theirs)


@settings(max_examples=40)
@given(lines, lines)
def test_any_edit(tmp_path_factory, old, new):
    folder = tmp_path_factory.mktemp("diff")
    for side, text in (("a", old), ("b", new)):
        (folder / side).mkdir()
        (folder / side / "f.c").write_text(text)
    (folder / "p").write_bytes(subprocess.run(["diff", "-rU0", "a", "b"], cwd=folder, capture_output=True).stdout)
    if old != new:
        assert read_patches(folder / "p", Folder(folder / "a")).changesets[0].files["f.c"].after == new


def test_a_hunk_goes_by_its_old_line_when_an_earlier_one_was_cut_out(tmp_path):
    (tmp_path / "f.c").write_text("a\nsame\nb\nc\nsame\n")
    (tmp_path / "p").write_text("--- a/f.c\n+++ b/f.c\n@@ -2 +5 @@\n-same\n+new\n@@ -3,0 +7 @@\n+x\n")
    assert read_patches(tmp_path / "p", Folder(tmp_path)).changesets[0].files["f.c"].after == "a\nnew\nb\nx\nc\nsame\n"
    (tmp_path / "p").write_text("--- a/f.c\n+++ b/f.c\n@@ -4 +4 @@\n-same\n+new\n")
    with pytest.raises(BadInput, match="fits only at other lines"):
        read_patches(tmp_path / "p", Folder(tmp_path))
    assert read_patches(tmp_path / "p", Folder(tmp_path), fuzz=True).notices


@pytest.mark.parametrize(
    ("hunks", "cause"),
    [
        ("@@ -900,0 +901 @@\n+int x;\n", "their place is unknown"),
        ("@@ -90 +90 @@\n-FIRST\n+int y;\n@@ -91,0 +92 @@\n+int x;\n", "their place is unknown"),
    ],
)
def test_an_insertion_whose_place_is_in_doubt_is_refused(toy, tmp_path, hunks, cause):
    first = (toy / "kernel.c").read_text().partition("\n")[0]
    (tmp_path / "p").write_text("--- a/kernel.c\n+++ b/kernel.c\n" + hunks.replace("FIRST", first))
    assert cause in pf("new", "mine", "--from", tmp_path / "p", "-C", toy, "--fuzz", code=2).stderr
