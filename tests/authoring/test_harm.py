"""Carrying a patch doubles, moves and loses no line, and says `merged` only on upstream's word."""

import pytest

from tests.authoring.test_rebase import KERNEL, make, outcomes, resolve, upstream
from tests.helpers import cloned, commit_all, contents, edit, git, pf

RETURN = "    return x * factor;\n"
SPEED = ("return 100", "return 120")
IN_ANY_FUNCTION = """\
target = "toy"
summary = "Scale twice."
parameters.times = { description = "How often.", choices = [1, 2], default = 2 }

[[edits]]
file = "kernel.c"
action = "insert-before"
find = "trace(factor);"
text = "x *= {{ times }};"
"""


def manifest(isolated):
    return (isolated / "patches/mine/patch.toml").read_text()


@pytest.mark.parametrize("place", [RETURN, "    check(factor);\n"], ids=["same place", "elsewhere"])
def test_a_line_that_upstream_took_is_not_doubled(repo, place):
    make(repo, "mine", (RETURN, f"    x *= 2;\n    factor *= 3;\n{RETURN}"))
    upstream(repo, (place, f"    x *= 2;\n{place}"))
    pf("apply", "-C", repo, code=3)
    assert outcomes(repo, code=3) == {"mine": "conflict"}
    assert "<<<<<<<" in (repo / "kernel.c").read_text()


def test_an_edit_does_not_follow_its_anchor_into_another_function(repo, isolated):
    (isolated / "patches/mine").mkdir()
    (isolated / "patches/mine/patch.toml").write_text(IN_ANY_FUNCTION)
    outcomes(repo)
    upstream(repo, ("trace(factor);", "trace(factor, 0);"), ("    return a + b;", "    trace(factor);\n    return a;"))
    assert "would land in add" in pf("apply", "-C", repo, code=3).stderr
    assert outcomes(repo, code=3) == {"mine": "conflict"}
    assert "x *= 2" not in (repo / "kernel.c").read_text().partition("int add")[2]


def test_the_part_that_upstream_took_leaves_an_applied_patch(repo, tmp_path):
    taken = (RETURN, f"    x *= 2;\n{RETURN}")
    make(repo, "mine", SPEED, taken)
    git(repo, "stash")
    edit(repo / "kernel.c", *taken)
    git(commit_all(repo), "stash", "pop")
    assert outcomes(repo) == {"mine": "refitted"}
    pf("export", "-C", repo, "--out", tmp_path / "series")
    pf("revert", "-C", repo)
    assert git(repo, "status", "--porcelain") == ""


def test_no_anchor_comes_to_rest_on_a_passing_edit(repo):
    make(repo, "mine", (RETURN, f"    x *= 2;\n{RETURN}"))
    patched = contents(repo)
    pf("revert", "-C", repo)
    edit(repo / "kernel.c", "check(factor)", "check(factor, DEBUG)")
    edit(repo / "kernel.c", "int scale(int x)", "int scale(int x, int debug)")
    outcomes(repo)
    git(repo, "checkout", ".")
    pf("apply", "-C", repo)
    assert contents(repo) == patched


@pytest.fixture
def stopped(repo):
    make(repo, "mine", SPEED, ("trace(factor)", "trace(factor, x)"))
    upstream(repo, ("return 100", "return 300"))
    outcomes(repo, code=3)
    return repo


@pytest.mark.parametrize("restoring", [["reset", "--hard"], ["checkout", "kernel.c"]])
def test_files_that_git_restored_are_no_resolution(stopped, isolated, restoring):
    git(stopped, *restoring)
    assert "git has restored kernel.c" in pf("rebase", "--continue", "-C", stopped, code=3).stderr
    assert "merged" not in manifest(isolated)


def test_abort_after_an_unrelated_commit_takes_the_markers_out(stopped):
    (stopped / "NOTES").write_text("Notes.\n")
    git(stopped, "add", "NOTES")
    git(stopped, "commit", "-m", "Notes")
    pf("rebase", "--abort", "-C", stopped)
    assert git(stopped, "status", "--porcelain") == ""


def test_abort_keeps_an_edit_beside_a_patched_line(stopped):
    edit(stopped / "kernel.c", "check(factor)", "my_work(factor)")
    pf("rebase", "--abort", "-C", stopped)
    expected = KERNEL.replace("return 100", "return 300").replace("check(factor)", "my_work(factor)")
    assert (stopped / "kernel.c").read_text() == expected


def test_a_branch_on_the_users_fork_is_not_upstream(repo, isolated, tmp_path):
    for remote in ("origin", "fork"):
        git(repo, "clone", "-q", "--bare", ".", tmp_path / remote)
        git(repo, "remote", "add", "--fetch", remote, tmp_path / remote)
    git(repo, "checkout", "-qb", "topic")
    make(repo, "mine", SPEED)
    git(commit_all(repo), "push", "-q", "--set-upstream", "fork", "topic")
    assert "your own commit" in pf("rebase", "-C", repo).stdout
    assert "merged" not in manifest(isolated)


def test_refresh_does_not_undo_an_edit_of_the_folder(repo, isolated):
    make(repo, "mine", SPEED, ("trace(factor)", "trace(factor, x)"))
    edit(isolated / "patches/mine/patch.toml", '"120"', '"150"')
    edit(repo / "kernel.c", "trace(factor, x)", "trace(factor, x, 1)")
    assert "would undo" in pf("refresh", "mine", "-C", repo, code=3).stderr
    assert '"150"' in manifest(isolated)


def test_a_committed_patch_is_exported_as_refreshed(repo, tmp_path):
    make(repo, "mine", SPEED, ("trace(factor)", "trace(factor, x)"))
    edit(commit_all(repo) / "kernel.c", "trace(factor, x)", "trace(factor, x, 1)")
    pf("refresh", "mine", "-C", repo)
    pf("export", "-C", repo, "--out", tmp_path / "series")
    assert "+    trace(factor, x, 1);" in (tmp_path / "series/0001-mine.patch").read_text()


@pytest.mark.parametrize("file", ["loop.h", r"a\u0000b"])
def test_a_path_that_cannot_be_read_gets_a_message(repo, isolated, file):
    (repo / "loop.h").symlink_to("loop.h")
    (isolated / "patches/mine").mkdir()
    (isolated / "patches/mine/patch.toml").write_text(IN_ANY_FUNCTION.replace("kernel.c", file))
    assert pf("apply", "-C", repo, code=(2, 3)).stderr.startswith("patchforge: ")


def test_apply_does_not_take_a_lookalike_for_the_line_that_upstream_changed(repo):
    make(repo, "mine", ("lookup(x)", "lookup(2 * x)"))
    later = "    if (is_cpu) {\n        int factor = lookup(x);\n    }\n"
    upstream(repo, ("lookup(x)", "lookup(x, 0)"), (RETURN, later + RETURN))
    assert "would land on similar code" in pf("apply", "-C", repo, code=3).stderr


def test_abort_leaves_a_new_file_that_the_user_has_edited(repo):
    (repo / "new.h").write_text("int one;\n")
    make(repo, "mine", SPEED, flags=["--add", "new.h"])
    upstream(repo, ("return 100", "return 300"))
    outcomes(repo, code=3)
    edit(repo / "new.h", "one", "my_work")
    assert "new.h" in pf("rebase", "--abort", "-C", repo).stderr
    assert "my_work" in (repo / "new.h").read_text()


def test_giving_way_to_ones_own_commit_is_not_upstreams_word(repo, isolated):
    mine = cloned(repo)
    make(mine, "mine", SPEED)
    upstream(mine, ("return 100", "return 300"))
    outcomes(mine, code=3)
    resolve(mine, "    return 300;\n")
    assert "your own commit" in pf("rebase", "--continue", "-C", mine).stdout
    assert "merged" not in manifest(isolated)
