"""Checkouts that the first release patched, with the text that it really wrote."""

import shutil

import pytest

from tests.helpers import ROOT, cloned, commit_all, contents, edit, git, pf, pf_json, state, status
from tests.standins import OLD_OVERLAY, OVERLAY, QMM, write_mlx
from tests.templates.test_mlx_patches import PADDED, TUNED, WORD_PATH


@pytest.fixture
def old_mlxcel(tmp_path):
    repo = write_mlx(tmp_path / "mlxcel", overlay=True)
    (repo / OLD_OVERLAY).parent.mkdir()
    (repo / OVERLAY).rename(repo / OLD_OVERLAY)
    return commit_all(repo)


@pytest.mark.slow
@pytest.mark.parametrize("with_record", [True, False], ids=["record", "clone"])
@pytest.mark.parametrize(
    ("checkout", "settings"),
    [("fork", []), ("fork", TUNED), ("fork", [*PADDED, "--set", "kernels=batched"]), ("old_mlxcel", [])],
)
def test_it_is_recognised_updated_and_reverted(request, released, checkout, settings, with_record):
    repo = request.getfixturevalue(checkout)
    before, fresh = contents(repo), cloned(repo)
    pf("apply", "-C", fresh, *settings)
    released("apply", "-C", repo, *settings)
    assert contents(repo) != contents(fresh)
    repo = repo if with_record else cloned(repo)
    found = status(repo, WORD_PATH)
    assert (found["state"], found["parameters"]) == ("outdated", status(fresh, WORD_PATH)["parameters"])

    updated = shutil.copytree(repo, repo.with_name("updated"))
    pf("apply", "-C", updated, *settings)
    assert contents(updated) == contents(fresh)
    for folder in (repo, updated):
        pf("revert", "-C", folder, *["--force"] * (not with_record))
        assert contents(folder) == before


def test_it_is_found_after_upstream_moved_the_files(released, old_mlxcel):
    released("apply", "-C", old_mlxcel)
    commit_all(old_mlxcel)
    git(old_mlxcel, "mv", OLD_OVERLAY, OVERLAY.rstrip("/"))
    assert state(old_mlxcel, WORD_PATH) == "outdated"
    pf("apply", "-C", old_mlxcel)
    assert (state(old_mlxcel, WORD_PATH), (old_mlxcel / OLD_OVERLAY).exists()) == ("applied", False)


@pytest.mark.parametrize("with_record", [True, False], ids=["record", "clone"])
def test_edited_lines_are_kept_unless_forced(released, fork, with_record):
    before = contents(fork)
    released("apply", "-C", fork)
    repo = fork if with_record else cloned(fork)
    edit(repo / QMM, "float dot = 0.0f;", "float dot = -0.0f;")
    assert state(repo, WORD_PATH) == "modified"
    pf("apply", "-C", repo, code=3)
    pf("revert", "--force", "-C", repo)
    assert contents(repo) == before


@pytest.mark.slow
@pytest.mark.exhaustive
def test_check_runs_the_form_that_is_there_and_finds_its_faults(released, fork, with_clang):
    released("apply", "-C", fork, "--set", "kernels=shared")
    result = pf_json("check", "-C", fork)
    assert ("earlier form" in result["notes"][0], len(result["mutations"])) == (True, 4)

    released("apply", "-C", fork, "--set", "kernels=shared", *TUNED)

    def failures(**options):
        return [
            case for case in pf_json("check", "-C", fork, code=1, **options)["cases"] if case["outcome"] == "failed"
        ]

    found = failures(env={"PATCHFORGE_CLANG": "none"})
    assert found and all("a view of x" in case["name"] and "misaligned" in case["detail"] for case in found)
    # A block of six columns leaves half a group's shared sums unwritten, which Clang's emulator starts as NaN.
    found = failures()
    assert found and all("6 columns a block" in case["name"] and "nan" in case["detail"] for case in found)


def test_an_earlier_form_must_lie_inside_the_patch(fork, tmp_path):
    own = shutil.copytree(ROOT / "templates" / WORD_PATH, tmp_path / "own" / WORD_PATH)
    edit(own / "patch.toml", '"earlier/1"', '".."')
    assert "`earlier` names .." in pf("status", "-C", fork, "--patches", own.parent, code=2).stderr
