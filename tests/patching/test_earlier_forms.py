"""Checkouts that a release patched, with the text that it really wrote."""

import shutil

import pytest

from patchforge.measure.arms import ComparisonFlags
from patchforge.measure.preparing import prepare
from patchforge.patching.catalog import spell
from patchforge.patching.project import Project
from tests.helpers import ROOT, cloned, commit_all, contents, edit, git, pf, pf_json, state, status
from tests.standins import OLD_OVERLAY, OVERLAY, QMM, write_mlx
from tests.templates.test_mlx_patches import WORD_PATH

TUNED = ["--set", "words=4", "--set", "decode=paired", "--set", "activations=direct", "--set", "columns=4"]
PADDED = ["--set", "words=2", "--set", "activations=padded", "--set", "in_flight=2"]


@pytest.fixture
def old_mlxcel(tmp_path):
    repo = write_mlx(tmp_path / "mlxcel", overlay=True)
    (repo / OLD_OVERLAY).parent.mkdir()
    (repo / OVERLAY).rename(repo / OLD_OVERLAY)
    return commit_all(repo)


@pytest.mark.slow
@pytest.mark.parametrize("with_record", [True, False], ids=["record", "clone"])
@pytest.mark.parametrize(
    ("release", "checkout", "settings", "kept"),
    [
        ("released", "fork", [], []),
        ("released", "fork", [*PADDED, "--set", "kernels=batched"], ["--set", "kernels=batched"]),
        ("released", "old_mlxcel", TUNED, []),
        ("last_released", "fork", PADDED, []),
        ("last_released", "mlxcel", [], []),
    ],
)
def test_it_is_recognised_updated_and_reverted(request, release, checkout, settings, kept, with_record):
    repo = request.getfixturevalue(checkout)
    before, fresh = contents(repo), cloned(repo)
    pf("apply", "-C", fresh, *kept)
    request.getfixturevalue(release)("apply", "-C", repo, *settings)
    repo = repo if with_record else cloned(repo)
    found = status(repo, WORD_PATH)
    assert (found["state"], f"`{' '.join(['apply', *kept])}`" in found["reason"]) == ("outdated", True)
    recognised = {f"{name}={spell(value)}" for name, value in found["parameters"].items()}
    assert recognised >= set(settings[1::2])

    updated = shutil.copytree(repo, repo.with_name("updated"))
    pf("apply", "-C", updated, *kept)
    assert contents(updated) == contents(fresh)
    for folder in (repo, updated):
        pf("revert", "-C", folder, *["--force"] * (not with_record))
        assert contents(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "with_record"), [([], True), (TUNED, False)])
def test_an_earlier_stack_is_updated_whole_with_the_prerequisite_that_it_gained(
    last_released, tmp_path, settings, with_record
):
    repo = commit_all(write_mlx(tmp_path / "fork", gathering=True))
    before, fresh = contents(repo), cloned(repo)
    pf("apply", "mxfp4-rows", "-C", fresh)
    last_released("apply", "-C", repo, *settings)
    last_released("apply", "mxfp4-rows", "-C", repo, "--set", "tiles_from=3")
    repo = repo if with_record else cloned(repo)
    assert (state(repo, "mxfp4-few-rows"), state(repo, "mxfp4-rows")) == ("applicable", "outdated")
    assert "earlier form of mxfp4-rows" in pf("check", "mxfp4-rows", "-C", repo, code=3).stderr

    for name in (WORD_PATH, "mxfp4-few-rows", "mxfp4-rows"):
        updated = shutil.copytree(repo, repo.with_name(name))
        done = pf("apply", name, "-C", updated)
        assert "mxfp4-rows: replaced" in done.stdout and "has words=1" not in done.stderr
        assert contents(updated) == contents(fresh)
    pf("revert", "--force", "-C", repo)
    assert contents(repo) == before


@pytest.fixture
def earlier_stack(last_released, tmp_path):
    repo = commit_all(write_mlx(tmp_path / "fork", gathering=True))
    last_released("apply", "-C", repo, "--set", "kernels=shared")
    last_released("apply", "mxfp4-rows", "-C", repo, "--set", "tiles_from=5", "--set", "row_words=4")
    return repo


@pytest.mark.slow
@pytest.mark.parametrize("commands", [["rebase"], ["revert", "rebase"], ["apply mxfp4-few-rows"]], ids=" ".join)
def test_an_update_keeps_what_was_chosen_and_names_what_is_gone(earlier_stack, commands):
    warnings = [pf(*command.split(), "-C", earlier_stack).stderr for command in commands]
    assert len(commands) > 1 or "does not offer row_words=4" in warnings[0]
    assert status(earlier_stack, WORD_PATH)["parameters"] == {"kernels": ["shared"], "words": 4}
    assert status(earlier_stack, "mxfp4-rows")["parameters"] == {"tiles_from": 5}


@pytest.mark.slow
def test_a_committed_earlier_stack_is_exported_in_todays_form(earlier_stack, tmp_path):
    exported = pf("export", "-C", commit_all(earlier_stack), "--out", tmp_path / "series")
    assert "an earlier form of mxfp4-rows is committed" in exported.stderr
    assert any("try_mxfp4_tiles" in file.read_text() for file in (tmp_path / "series").glob("*.patch"))


@pytest.mark.slow
def test_edits_to_an_earlier_form_and_a_withdrawn_setting_get_advice_that_works(earlier_stack, isolated):
    edit(earlier_stack / QMM, "kMxfp4Threads = 128;", "kMxfp4Threads = 64;")
    assert "make them anew" in pf("apply", "-C", earlier_stack, code=3).stderr
    pf("apply", "--force", "-C", earlier_stack)
    (isolated / "patchforge.toml").write_text('[parameters.mxfp4-word-path]\ndecode = "paired"\n')
    assert "[parameters.mxfp4-word-path] in your configuration" in pf("apply", "-C", earlier_stack, code=2).stderr


def test_an_edited_earlier_form_is_measured_as_that_form(last_released, fork):
    last_released("apply", "-C", fork)
    edit(fork / QMM, "float dot = 0.0f;", "float dot = -0.0f;")
    with prepare(Project(fork), ComparisonFlags()) as experiment:
        assert f"earlier form of {WORD_PATH}" in str(experiment.notes)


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
