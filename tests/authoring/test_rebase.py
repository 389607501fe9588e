"""Carrying patches over upstream's changes: `rebase`, its conflicts, and `refresh`."""

import itertools
import shutil

import pytest

from tests.helpers import MMQ_CUH, ROOT, cloned, commit_all, contents, edit, git, pf, pf_json, state, status
from tests.patching.test_transaction import with_fault

KERNEL = """\
#include "kernel.h"

int speed(void) {
    return 100;
}

int scale(int x) {
    prepare(x);
    int factor = lookup(x);
    check(factor);
    trace(factor);
    return x * factor;
}

int add(int a, int b) {
    return a + b;
}
"""
HANDWRITTEN = """\
# Why this patch exists.
target = "toy"  # The only one.
summary = "Clamp the factor."

[parameters.limit]
description = "The largest factor."
choices = [8, 16]
default = 8

# Right after the lookup, before anything reads it.
[[edits]]
file = "kernel.c"
function = "scale"
action = "insert-after"
find = "int factor = lookup(x);"  # Upstream's name.
template = "clamp.c.j2"

# The second edit.
[[edits]]
file = "kernel.c"
function = "speed"
action = "replace"
find = "return $[100$];"
text = "{{ limit * 100 }}"
"""
CLAMP = "{# Keep it small. #}\nif (factor > {{ limit }}) {\n    factor = {{ limit }};\n}\n"


@pytest.fixture
def clamp(repo, isolated):
    folder = isolated / "patches/clamp"
    folder.mkdir()
    (folder / "patch.toml").write_text(HANDWRITTEN)
    (folder / "clamp.c.j2").write_text(CLAMP)
    assert outcomes(repo) == {"clamp": "unchanged"}
    pf("revert", "-C", repo)
    return folder


def make(repo, name, *changes, flags=()):
    for old, new in changes:
        edit(repo / "kernel.c", old, new)
    pf("new", name, "-C", repo, *flags)


def upstream(repo, *changes):
    pf("revert", "-C", repo)
    for old, new in changes:
        edit(repo / "kernel.c", old, new)
    return git(commit_all(repo, "upstream"), "rev-parse", "HEAD")


def outcomes(repo, *arguments, code=0):
    return {item["name"]: item["outcome"] for item in pf_json("rebase", "-C", repo, *arguments, code=code)["patches"]}


def resolve(repo, lines):
    text = (repo / "kernel.c").read_text()
    end = text.index("\n", text.index(">>>>>>> ")) + 1
    (repo / "kernel.c").write_text(text[: text.index("<<<<<<< HEAD")] + lines + text[end:])


def assert_fits_by_itself(repo, *names):
    """With no record and no merge, the folders give the files that the work tree has."""
    fresh = repo.with_name("fresh")
    shutil.rmtree(fresh, ignore_errors=True)
    git(repo, "clone", "-q", "--depth=1", repo.as_uri(), fresh)
    pf("apply", "-C", fresh, *names)
    assert contents(fresh) == contents(repo)


@pytest.mark.parametrize(
    "change",
    [
        ("int scale(int x)", "int scaled(int x)"),
        ("    return x * factor;", "    log(x);\n    check(factor);\n    return x * factor;"),
    ],
    ids=["renamed-function", "ambiguous-anchor"],
)
def test_what_git_merges_is_refitted_to_the_same_bytes(repo, isolated, change):
    make(repo, "mine", ("check(factor);", "check(factor, x);"))
    head = upstream(repo, change)
    assert "patchforge rebase mine" in pf("apply", "-C", repo, code=3).stderr
    assert outcomes(repo) == {"mine": "refitted"}
    assert (repo / "kernel.c").read_text() == KERNEL.replace("check(factor);", "check(factor, x);").replace(*change)
    assert state(repo, "mine") == "applied"
    assert_fits_by_itself(repo)
    assert f'base = "{head}"' in (isolated / "patches/mine/patch.toml").read_text()
    assert outcomes(repo) == {"mine": "unchanged"}


def test_a_renamed_file_is_followed(repo):
    (repo / "util.c").write_text(KERNEL)
    commit_all(repo)
    edit(repo / "util.c", "return 100", "return 7")
    pf("new", "mine", "-C", repo)
    pf("revert", "-C", repo)
    git(repo, "mv", "util.c", "tools.c")
    commit_all(repo)
    assert outcomes(repo) == {"mine": "refitted"}
    assert "return 7" in (repo / "tools.c").read_text()
    assert_fits_by_itself(repo)


@pytest.fixture
def stopped(repo):
    """A stack of three whose middle one meets upstream's change."""
    make(repo, "first", ("a + b", "b + a"))
    make(repo, "second", ("return 100", "return 120"), flags=["--requires", "first"])
    make(repo, "third", ("return 120", "return 120 + bonus()"))
    upstream(repo, ("return 100", "return 300"))
    edit(repo / "kernel.c", "    prepare(x);", "    prepare(x); // mine")
    return repo


def test_a_conflict_is_resolved_in_the_files(stopped, isolated):
    folders = contents(isolated / "patches")
    assert outcomes(stopped, code=3) == {"first": "unchanged", "second": "conflict"}
    assert (
        "<<<<<<< HEAD\n    return 300;\n=======\n    return 120;\n>>>>>>> second\n"
        in (stopped / "kernel.c").read_text()
    )
    assert contents(isolated / "patches") == folders
    assert "kernel.c:4 still has a conflict marker" in pf("rebase", "--continue", "-C", stopped, code=3).stderr
    assert pf_json("status", "-C", stopped)["rebasing"]
    resolve(stopped, "    return 320;\n")
    assert "rebase is under way" in pf("revert", "-C", stopped, code=2).stderr
    (stopped / "main.c").write_text("// part of the resolution\n" + (stopped / "main.c").read_text())
    went_on = outcomes(stopped, "--continue", "--add", "main.c", code=3)
    assert went_on == {"first": "unchanged", "second": "refitted", "third": "conflict"}
    resolve(stopped, "    return 320 + bonus();\n")
    assert outcomes(stopped, "--continue") == {"first": "unchanged", "second": "refitted", "third": "refitted"}
    assert {item["state"] for item in pf_json("status", "-C", stopped)["patches"]} == {"applied"}
    edit(stopped / "kernel.c", " // mine", "")
    assert_fits_by_itself(stopped)
    pf("revert", "-C", stopped)
    assert git(stopped, "status", "--porcelain") == ""


def test_abort_keeps_edits_elsewhere_and_backs_up_the_resolution(stopped, isolated):
    before, folders = contents(stopped), contents(isolated / "patches")
    outcomes(stopped, code=3)
    assert "rebase is under way" in pf("rebase", "-C", stopped, code=2).stderr
    resolve(stopped, "    return 320;\n")
    edit(stopped / "kernel.c", "trace(factor);", "trace(factor); // later")
    backup = pf_json("rebase", "--abort", "-C", stopped)["backup"]
    assert contents(stopped) == before | {"kernel.c": before["kernel.c"].replace(b"e(factor);", b"e(factor); // later")}
    assert "return 320" in (stopped / backup / "kernel.c").read_text()
    assert contents(isolated / "patches") == folders
    pf("rebase", "--abort", "-C", stopped, code=2)


def test_abort_takes_out_markers_that_were_committed(stopped):
    before = contents(stopped)
    outcomes(stopped, code=3)
    git(stopped, "commit", "-am", "markers and all")
    pf("rebase", "--continue", "-C", stopped, code=3)
    pf("rebase", "--abort", "-C", stopped)
    assert contents(stopped) == before


def test_a_rebase_that_was_stashed_is_not_continued_and_abort_leaves_the_files(stopped):
    outcomes(stopped, code=3)
    git(stopped, "stash")
    pf("rebase", "--continue", "-C", stopped, code=3)
    assert "left as it is" in pf("rebase", "--abort", "-C", stopped).stderr
    assert git(stopped, "status", "--porcelain") == ""


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["start", "--continue", "--abort"])
def test_a_kill_at_every_write(stopped, isolated, stage):
    shutil.rmtree(isolated / "patches/third")
    if stage != "start":
        outcomes(stopped, code=3)
        resolve(stopped, "    return 320;\n")

    def seen():
        return pf_json("status", "-C", stopped), contents(stopped), contents(isolated / "patches")

    before = seen()
    for step in itertools.count(1):
        finished = with_fault("kill", step, "rebase", "-C", stopped, *[stage] * (stage != "start"))
        if finished.returncode != -9:
            break
        if seen() != before:  # Only the tidying up was cut short.
            break
    assert step > 5
    assert pf_json("status", "-C", stopped)["rebasing"] == (stage == "start")
    assert ("return 320" in (stopped / "kernel.c").read_text()) == (stage == "--continue")


@pytest.mark.parametrize("changed_since", [False, True])
def test_a_patch_that_upstream_merged_is_reported_and_then_left_alone(repo, changed_since):
    change = ("    check(factor);\n", "    check(factor);\n    count_launch(factor, 1);\n")
    make(repo, "mine", change)
    make(repo, "top", ("a + b", "b + a"), flags=["--requires", "mine"])
    commit = upstream(repo, change)
    if changed_since:
        edit(repo / "kernel.c", "(factor, 1)", "(factor, 2)")
        commit_all(repo)
    first, second = pf_json("rebase", "-C", repo)["patches"]
    assert (first["outcome"], second["outcome"]) == ("merged", "unchanged")
    assert commit[:7] in first["detail"]
    assert (repo / "kernel.c").read_text().count("count_launch") == 1
    assert state(repo, "mine") == "superseded"
    pf("revert", "-C", repo)
    assert git(repo, "status", "--porcelain") == ""


def test_a_patch_that_upstream_merged_in_part_keeps_the_rest(repo, isolated):
    part = ("    check(factor);\n", "    check(factor);\n    count_launch(factor, 1);\n")
    make(repo, "mine", part, ("return 100", "return 120"))
    git(repo, "stash")
    upstream(repo, part)
    assert state(repo, "mine") == "drifted"
    assert "merged it in part, at kernel.c:11" in pf("rebase", "-C", repo).stdout
    assert (repo / "kernel.c").read_text() == KERNEL.replace(*part).replace("return 100", "return 120")
    assert "count_launch" not in (isolated / "patches/mine/patch.toml").read_text()
    assert_fits_by_itself(repo)


def test_a_handwritten_patch_changes_in_its_anchors_alone(repo, clamp):
    head = upstream(repo, ("int scale(", "int scaled("))
    assert outcomes(repo) == {"clamp": "refitted"}
    expected = HANDWRITTEN.replace('"scale"', '"scaled"').replace("one.\n", f'one.\nbase = "{head}"\n')
    assert contents(clamp) == {"patch.toml": expected.encode(), "clamp.c.j2": CLAMP.encode()}


def test_a_resolution_moves_the_anchors_of_templates(repo, clamp):
    upstream(repo, ("lookup(x)", "lookup(x, 0)"), ("return 100", "return 300"))
    answer = pf_json("rebase", "-C", repo, code=3)["patches"][0]
    assert (answer["conflicts"][0], answer["detail"].count("expected")) == ("kernel.c:4", 2)
    resolve(repo, "    return 800;\n")
    resolve(repo, "    int factor = lookup(x, 0);\n    if (factor > 8) {\n        factor = 8;\n    }\n")
    assert outcomes(repo, "--continue") == {"clamp": "refitted"}
    text = (clamp / "patch.toml").read_text()
    expected = HANDWRITTEN.replace("lookup(x)", "lookup(x, 0)").replace("$[100", "$[300")
    assert "".join(line for line in text.splitlines(True) if not line.startswith("base")) == expected
    pf("apply", "-C", repo, "--set", "limit=16")
    assert "factor = 16;" in (repo / "kernel.c").read_text()


def test_a_template_that_must_change_is_named_and_left_to_its_author(repo, clamp):
    upstream(repo, ("int factor = lookup(x);", "int gain = lookup(x);"))
    outcomes(repo, code=3)
    resolve(repo, "    int gain = lookup(x);\n    if (gain > 8) {\n        gain = 8;\n    }\n")
    assert "the template clamp.c.j2 must change" in pf("rebase", "--continue", "-C", repo, code=3).stderr
    assert (clamp / "clamp.c.j2").read_text() == CLAMP
    (clamp / "clamp.c.j2").write_text(CLAMP.replace("factor", "gain"))
    assert outcomes(repo, "--continue") == {"clamp": "refitted"}
    assert_fits_by_itself(repo)


@pytest.mark.parametrize("kind", ["commit", "folder"])
def test_a_base_that_is_not_at_hand_is_asked_for(repo, isolated, tmp_path, kind):
    make(repo, "mine", ("check(factor);", "check(factor, x);"))
    old = shutil.copytree(repo, tmp_path / "old", ignore=shutil.ignore_patterns(".git"))
    (old / "kernel.c").write_text(KERNEL)
    upstream(repo, ("int scale(", "int scaled("))
    if kind == "folder":
        git(repo, "clone", "-q", "--depth=1", repo.as_uri(), tmp_path / "shallow")
        repo = tmp_path / "shallow"
    else:
        edit(isolated / "patches/mine/patch.toml", "base = ", "# base = ")
        shutil.rmtree(repo / ".git/patchforge")
    assert "--base" in pf("rebase", "-C", repo, code=3).stderr
    assert git(repo, "status", "--porcelain") == ""
    assert outcomes(repo, "--base", old if kind == "folder" else "HEAD~") == {"mine": "refitted"}


def test_a_stack_can_be_rebased_one_patch_at_a_time(repo):
    make(repo, "low", ("check(factor);", "check(factor, 1);"))
    make(repo, "high", ("check(factor, 1);", "check(factor, 2);"))
    upstream(repo, ("int scale(", "int scaled("))
    assert outcomes(repo, "low") == {"low": "refitted"}
    assert outcomes(repo, "high") == {"low": "unchanged", "high": "refitted"}
    assert_fits_by_itself(repo)


def test_a_file_that_upstream_deleted_is_a_conflict(repo):
    (repo / "util.c").write_text(KERNEL)
    commit_all(repo)
    edit(repo / "util.c", "return 100", "return 7")
    pf("new", "mine", "-C", repo)
    git(repo, "rm", "-qf", "util.c")
    commit_all(repo)
    assert outcomes(repo, code=3) == {"mine": "conflict"}
    pf("rebase", "--continue", "-C", repo, code=3)
    (repo / "util.c").unlink()
    edit(repo / "kernel.c", "return 100", "return 7")
    assert outcomes(repo, "--continue") == {"mine": "refitted"}
    assert_fits_by_itself(repo)


def test_a_resolution_in_other_words_and_another_file_is_not_called_merged(repo):
    make(repo, "mine", ("return 100", "return 7"))
    upstream(repo, ("return 100", "return base_speed()"))
    outcomes(repo, code=3)
    resolve(repo, "    return base_speed();\n")
    (repo / "main.c").write_text("int base_speed(void) { return 7; }\n" + (repo / "main.c").read_text())
    assert "you have edited main.c" in pf("rebase", "--continue", "-C", repo, code=3).stderr
    assert outcomes(repo, "--continue", "--add", "main.c") == {"mine": "refitted"}
    assert_fits_by_itself(repo)


def test_a_crlf_checkout_is_merged_in_its_own_line_ends(repo, tmp_path):
    make(repo, "mine", ("    check(factor);\n", "    check(factor);\n    one(x);\n    two(x);\n"))
    upstream(repo, ("int scale(", "int scaled("))
    git(repo, "clone", "-q", "-c", "core.autocrlf=true", ".", tmp_path / "windows")
    assert outcomes(tmp_path / "windows") == {"mine": "refitted"}
    pf("apply", "-C", repo)
    assert contents(tmp_path / "windows")["kernel.c"] == contents(repo)["kernel.c"].replace(b"\n", b"\r\n")


def test_a_shipped_patch_is_copied_before_it_is_refitted(llama, isolated):
    shipped = contents(ROOT / "templates/moe-compact-grid")
    statement = "    const dim3 block_nums_xy_tiling(nty, ntx, ntzw);\n"
    edit(
        llama / MMQ_CUH,
        "    const int nty  = ",
        f"    if (false) {{\n    int unrelated;\n{statement}    }}\n\n    const int nty  = ",
    )
    commit_all(llama)
    assert state(llama) == "drifted"
    assert "--patches" in pf("rebase", "-C", llama, "--base", "HEAD~").stderr
    copy = contents(isolated / "patches/moe-compact-grid")
    assert [name for name in shipped if copy[name] != shipped[name]] == ["patch.toml"]
    assert contents(ROOT / "templates/moe-compact-grid") == shipped
    assert state(llama, None, "--patches", "patches") == "applied"


@pytest.fixture
def stack(repo):
    make(repo, "low", ("    check(factor);\n", "    check(factor);\n    count(1);\n    count(2);\n"))
    make(repo, "high", ("count(2);", "count(2, x);"))
    make(repo, "apart", ("a + b", "b + a"))
    return repo


def test_refresh_takes_edits_into_the_bottom_of_a_stack(stack, isolated):
    apart = contents(isolated / "patches/apart")
    edit(stack / "kernel.c", "    count(1);\n", "    count(0);\n")
    edit(stack / "kernel.c", "int scale(", "int scaled(")
    (stack / "new.h").write_text("int count(int);\n")
    (stack / "kernel.c.orig").write_text("left by a merge tool")
    files = contents(stack)
    assert pf_json("refresh", "low", "-C", stack, "--add", "new.h")["refitted"] == ["high"]
    assert (contents(stack), contents(isolated / "patches/apart")) == (files, apart)
    assert {item["state"] for item in pf_json("status", "-C", stack)["patches"]} == {"applied"}
    (stack / "kernel.c.orig").unlink()
    assert_fits_by_itself(stack)
    pf("revert", "high", "apart", "-C", stack)
    expected = KERNEL.replace("check(factor);\n", "check(factor);\n    count(0);\n    count(2);\n")
    assert (stack / "kernel.c").read_text() == expected.replace("scale(", "scaled(")
    assert not pf_json("refresh", "low", "-C", stack)["changed"]


def test_refresh_leaves_the_edits_of_other_patches_lines(stack):
    edit(stack / "kernel.c", "b + a", "b + a + 0")
    assert "refresh apart" in pf("refresh", "low", "-C", stack, code=3).stderr
    edit(stack / "kernel.c", "count(1)", "count(0)")
    assert "refresh apart" in pf("refresh", "low", "-C", stack).stderr
    assert (state(stack, "low"), state(stack, "apart")) == ("applied", "modified")
    pf("refresh", "apart", "-C", stack)
    assert_fits_by_itself(stack)


def test_refresh_needs_the_patch_applied(stack):
    pf("revert", "-C", stack)
    edit(stack / "kernel.c", "return 100", "return 7")
    assert "not applied" in pf("refresh", "low", "-C", stack, code=3).stderr


def test_refresh_edits_a_template_around_its_placeholders(repo, clamp):
    pf("apply", "-C", repo)
    edit(repo / "kernel.c", "if (factor > 8) {\n", "if (factor >= 8) {\n        warn(x);\n")
    pf("refresh", "clamp", "-C", repo)
    assert (clamp / "clamp.c.j2").read_text() == CLAMP.replace(
        "> {{ limit }}) {\n", ">= {{ limit }}) {\n    warn(x);\n"
    )
    edit(repo / "kernel.c", "factor = 8;", "factor = 9;")
    folder = contents(clamp)
    assert "clamp.c.j2 must change" in pf("refresh", "clamp", "-C", repo, code=3).stderr
    assert contents(clamp) == folder


def test_markers_that_a_patch_itself_holds_are_no_conflict(repo):
    left_over = "<<<<<<< HEAD\n    return 110;\n=======\n    return 120;\n>>>>>>> 1912f81 (a commit)\n"
    make(repo, "mine", ("    return 100;\n", left_over))
    assert state(repo, "mine") == "applied"
    upstream(repo, ("return 100", "return 300"))
    assert pf_json("rebase", "-C", repo, code=3)["patches"][0]["conflicts"] == ["kernel.c:4"]
    edit(repo / "kernel.c", ">>>>>>> mine\n", "")
    assert "still has a conflict marker" in pf("rebase", "--continue", "-C", repo, code=3).stderr
    edit(repo / "kernel.c", "<<<<<<< HEAD\n    return 300;\n=======\n", "")
    assert outcomes(repo, "--continue") == {"mine": "refitted"}


def test_a_refitted_patch_is_as_small_as_a_new_one_and_is_found_without_a_record(repo, isolated):
    block = "#if VERSION >= 7\n#define A 1\n#define B 2\n#else\n#define A 3\n#define B 4\n#endif\n"
    edit(repo / "kernel.c", "\nint speed", f"\n{block}\nint speed")
    make(commit_all(repo), "mine", (block, "#define A     1\n#define B     2\n"))
    upstream(repo, ("VERSION >= 7", "VERSION >= 6"))
    assert "part of the change" not in status(repo, "mine")["reason"]
    outcomes(repo, code=3)
    resolve(repo, "#define A     1\n#define B     2\n")
    outcomes(repo, "--continue")
    assert (isolated / "patches/mine/patch.toml").read_text().count("[[edits]]") == 1
    shutil.rmtree(repo / ".git/patchforge")
    pf("revert", "-C", repo)
    assert git(repo, "status", "--porcelain") == ""


def test_patches_come_back_with_their_parameters_until_reverted_by_name(llama, isolated):
    pf("apply", "-C", llama, "--set", "tile_width=2")
    edit(llama / MMQ_CUH, "#pragma once\n", "#pragma once\n#define MINE 1\n")
    pf("new", "mine", "-C", llama)
    files, own = contents(llama), ["--patches", isolated / "patches"]
    pf("revert", "-C", llama, *own)
    assert list(outcomes(llama, *own)) == ["moe-compact-grid", "mine"]
    assert contents(llama) == files
    pf("revert", "moe-compact-grid", "-C", llama, *own)
    assert list(outcomes(llama, *own)) == ["mine"]


def test_patches_that_add_lines_at_one_place_keep_their_order(repo):
    make(repo, "one", ("    prepare(x);\n", "    prepare(x);\n    first_step(x);\n"))
    make(repo, "two", ("    first_step(x);\n", "    first_step(x);\n    second_step(x);\n"))
    assert_fits_by_itself(repo)


def test_refresh_keeps_a_created_file_that_git_ignores(repo, isolated):
    (repo / "build.sh").write_text("make\n")
    make(repo, "mine", ("return 100", "return 120"), flags=["--add", "build.sh"])
    (repo / ".git/info/exclude").write_text("build*\n")
    pf("export", "-C", repo, "--out", repo / "series")
    edit(repo / "kernel.c", "return 120", "return 130")
    assert pf_json("refresh", "mine", "-C", repo)["files"] == ["build.sh", "kernel.c"]


ADDED = ("    check(factor);\n", "    check(factor);\n    reset_state(x);\n")


def test_the_line_under_a_condition_is_no_merge_and_is_not_doubled_silently(repo):
    make(repo, "mine", ADDED)
    upstream(repo, (ADDED[0], f"{ADDED[0]}#if 0\n    reset_state(x);\n#endif\n"))
    assert "upstream has added its lines itself" in pf("apply", "-C", repo, code=3).stderr
    assert outcomes(repo, code=3) == {"mine": "conflict"}


def test_an_unpushed_commit_is_not_upstream(repo, isolated):
    mine = cloned(repo)
    edit(mine / "kernel.c", *ADDED)
    pf("new", "mine", "--commit", "HEAD", "-C", commit_all(mine))
    assert "your own commit" in pf("rebase", "-C", mine).stdout
    assert "merged" not in (isolated / "patches/mine/patch.toml").read_text()


def test_a_merged_patch_that_upstream_reverts_comes_back(repo):
    make(repo, "mine", ADDED)
    upstream(repo, ADDED)
    assert outcomes(repo) == {"mine": "merged"}
    git(repo, "revert", "--no-edit", "HEAD")
    assert (outcomes(repo), state(repo, "mine")) == ({"mine": "unchanged"}, "applied")


def test_a_resolution_may_not_undo_the_patch_below(stopped):
    outcomes(stopped, code=3)
    git(stopped, "checkout", "kernel.c")
    edit(stopped / "kernel.c", "return 300", "return 320")
    assert "the lines of first" in pf("rebase", "--continue", "-C", stopped, code=3).stderr


def test_a_stashed_conflict_is_not_taken_for_upstreams_side(repo):
    make(repo, "mine", ("return 100", "return 120"))
    upstream(repo, ("return 100", "return 300"))
    outcomes(repo, code=3)
    git(repo, "stash")
    assert "stashed" in pf("rebase", "--continue", "-C", repo, code=3).stderr
    git(repo, "stash", "pop")
    resolve(repo, "    return 300;\n")
    assert outcomes(repo, "--continue") == {"mine": "merged"}


def test_abort_removes_the_copy_of_a_shipped_patch(llama, isolated):
    edit(llama / MMQ_CUH, "block_nums_xy_tiling(nty, ntx, ntzw);", "block_nums_xy_tiling(ntx, nty, ntzw);")
    outcomes(commit_all(llama), "--base", "HEAD~", code=3)
    assert (isolated / "patches/moe-compact-grid/patch.toml").exists()
    pf("rebase", "--abort", "-C", llama)
    assert not (isolated / "patches/moe-compact-grid").exists()


def test_a_patch_whose_edits_are_all_switched_off(repo, clamp):
    edit(clamp / "patch.toml", 'action = "replace"', 'when = "false"\naction = "replace"')
    edit(clamp / "patch.toml", 'action = "insert-after"', 'when = "false"\naction = "insert-after"')
    assert outcomes(repo) == {"clamp": "unchanged"}


def test_a_refitted_edit_is_not_built_from_pieces_of_the_old_one(repo, isolated):
    """A backport: the patch changes lines that the older tree lacks, so the resolution brings them whole."""
    git(repo, "tag", "older")
    edit(repo / "kernel.c", "    check(factor);\n", "    check(factor);\n    one(x);\n    two(x);\n    three(x);\n")
    make(commit_all(repo), "mine", ("    two(x);\n", "    two(x);\n    between(x);\n"))
    git(repo, "checkout", "-qf", "older")
    outcomes(repo, code=3)
    resolve(repo, "    one(x);\n    two(x);\n    between(x);\n    three(x);\n")
    outcomes(repo, "--continue")
    assert (isolated / "patches/mine/patch.toml").read_text().count("[[edits]]") == 1
    assert state(cloned(repo), "mine") == "applied"


def test_a_new_file_that_a_stash_left_behind_is_no_edit(repo):
    (repo / "new.h").write_text("int count(int);\n")
    make(repo, "mine", ADDED)
    files = contents(repo)
    git(repo, "stash")
    assert "not applied" in pf("refresh", "mine", "-C", repo, code=3).stderr
    assert (outcomes(repo), contents(repo)) == ({"mine": "unchanged"}, files)


def test_a_removed_line_that_upstream_moved_is_no_merge(repo):
    make(repo, "mine", ("    trace(factor);\n", ""))
    upstream(repo, ("    trace(factor);\n", ""), ("    prepare(x);\n", "    trace(factor);\n    prepare(x);\n"))
    assert pf_json("rebase", "-C", repo, code=3)["patches"][0]["conflicts"] == ["kernel.c:8"]
    edit(repo / "kernel.c", "    trace(factor);\n", "")
    assert outcomes(repo, "--continue") == {"mine": "refitted"}


def test_refresh_does_not_freeze_one_site_of_a_counted_edit(repo, clamp):
    edit(clamp / "patch.toml", 'function = "speed"', "count = 2")
    edit(clamp / "patch.toml", "return $[100$];", "int $name($[int$] $first")
    edit(clamp / "patch.toml", "{{ limit * 100 }}", "int{{ limit }}_t")
    pf("apply", "-C", repo)
    edit(repo / "kernel.c", "int8_t a", "char a")
    assert "edit 2 must change" in pf("refresh", "clamp", "-C", repo, code=3).stderr
