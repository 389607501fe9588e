"""Which snapshot `run` takes when it is given no checkout."""

import shutil

import pytest

from patchforge.commands.run import snapshot_for
from patchforge.measure.arms import ComparisonFlags
from patchforge.patching.project import Project
from tests.helpers import pf


@pytest.fixture
def cached(snapshot, isolated):
    folder = isolated / "home/cache/snapshots"
    folder.mkdir(parents=True)
    for version in ("0.3.21", "0.3.34", "0.3.36", "0.3.38"):
        (folder / f"llama.cpp-{version}").symlink_to(snapshot(version))


@pytest.mark.parametrize(
    ("names", "asked", "expected"),
    [
        ((), None, "0.3.38"),
        (("mxfp4-mmvq",), None, "0.3.38"),
        (("moe-compact-grid",), None, "0.3.36"),
        (("mxfp4-mmvq", "moe-compact-grid"), None, "0.3.36"),
        (("moe-compact-grid",), "0.3.21", "0.3.21"),
        ((), "pinned", "0.3.34"),
    ],
)
def test_it_is_the_newest_that_fits_unless_one_is_named(cached, isolated, names, asked, expected):
    assert snapshot_for(Project(None), ComparisonFlags(names), asked).name == f"llama.cpp-{expected}"


def test_a_setting_stands_for_its_patch(cached):
    assert snapshot_for(Project(None), ComparisonFlags(settings={"tile_width": "2"}), None).name == "llama.cpp-0.3.36"


@pytest.mark.slow
def test_a_snapshot_keeps_nothing_of_an_earlier_run_but_the_users_own_work(toy, isolated):
    with (isolated / "patches/targets/toy.toml").open("a") as target:
        target.write('[snapshots]\npackage = "none"\nfolder = "none"\npinned = "1"\n')
    tree = shutil.copytree(toy, isolated / "home/cache/snapshots/toy-1", ignore=shutil.ignore_patterns("logs"))
    for settings, speed in ((["--set", "speed=150"], "150"), ([], "120")):
        pf("run", "faster", *settings)
        assert f"return {speed};" in (tree / "kernel.c").read_text()
    (tree / "notes.txt").write_text("mine")
    assert "holds work of your own" in pf("cache", "prune").stdout
    (tree / "notes.txt").unlink()
    pf("cache", "prune")
    assert not tree.exists()


def test_a_named_snapshot_that_does_not_fit_is_an_error(cached):
    assert "superseded" in pf("run", "moe-compact-grid", "--snapshot", "0.3.38", code=3).stderr
    assert "too-old" in pf("run", "mxfp4-mmvq", "--snapshot", "0.3.21", code=3).stderr


def test_a_superseded_patch_is_named_and_passed_over(snapshot):
    applied = pf("apply", "--dry-run", "-C", snapshot("0.3.38"))
    assert "moe-compact-grid" in applied.stderr and "superseded" in applied.stderr
    assert "load_block_mxfp4" in applied.stdout


def test_a_snapshot_and_a_checkout_exclude_each_other(toy):
    assert "Leave one out" in pf("run", "-C", toy, "--snapshot", "0.3.38", code=2).stderr
