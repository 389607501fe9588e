"""Stacks in every command: from commits and patch files, through `status` and `drift`, out to a series."""

import shutil
import subprocess
import tomllib

import pytest

from tests.helpers import SAMPLES, cloned, commit_all, contents, edit, git, needs_samples, pf, pf_json, state

AUTHOR = "Zoë Example <zoe@example.org>"
STEPS = [
    ("return 100;", "warm_up(1);\n    warm_up(2);\n    return 101;"),
    ("return 101;", "return 102;"),
    ("warm_up(1);", "warm_up(0);"),
    ("    warm_up(2);\n", ""),
]
NAMES = ["series-1", "series-2", "series-3", "series"]


def states(repo):
    return [item["state"] for item in pf_json("status", "-C", repo)["patches"]]


@pytest.fixture
def stack(toy, isolated):
    """Four commits, each on the lines of the last, as patches on a checkout of the commit below them."""
    shutil.rmtree(isolated / "patches/faster")
    git(toy, "checkout", "-qb", "topic")
    for number, (old, new) in enumerate(STEPS, 1):
        edit(toy / "kernel.c", old, new)
        (toy / "main.c").chmod(0o755)
        message = f"Step {number}\n\nWhy, in two\nlines."
        git(toy, "commit", "-qam", message, "--author", AUTHOR, "--date", f"2026-01-0{number}T10:00:00+01:00")
    git(toy, "checkout", "-q", "main")
    assert [item["name"] for item in pf_json("new", "series", "--commit", "main..topic", "-C", toy)["patches"]] == NAMES
    return toy


def test_a_stack_goes_in_and_out_with_or_without_records(stack):
    before = contents(stack)
    assert states(stack) == ["applicable"] * 4
    pf("apply", "series", "-C", stack)
    assert git(stack, "diff", "--raw", "topic") == ""
    assert "revert series series-3 series-2 series-1" in pf("revert", "series-1", "-C", stack, code=2).stderr
    git(stack, "stash")
    assert states(stack) == ["applicable"] * 4
    git(stack, "stash", "pop")
    for repo in (cloned(stack), stack):
        assert states(repo) == ["applied"] * 4
        assert pf("revert", "--force", "-C", repo).stderr.count(git(repo, "log", "-1", "--format=%h (%s)")) >= 2
        assert contents(repo) == before
        assert not (repo / "main.c").stat().st_mode & 0o111
        assert states(repo) == ["applicable"] * 4


def test_a_prerequisite_is_replaced_beneath_the_patch_that_edits_it(toy, isolated):
    pf("apply", "-C", toy)
    edit(toy / "kernel.c", "#include <stdio.h>", "#include <stddef.h>")
    assert "requires it" in pf("new", "top", "-C", toy).stderr
    pf("apply", "faster", "--set", "speed=150", "-C", toy)
    assert states(toy) == ["applied"] * 2
    assert all(text in (toy / "kernel.c").read_text() for text in ("return 150;", "<stddef.h>"))


def test_the_diff_of_one_patch_of_a_stack_is_its_own(stack, tmp_path):
    pf("apply", "-C", stack)
    pf("pr", "series-2", "-C", stack, "--out", tmp_path / "pr", code=1)
    changed = [line for line in (tmp_path / "pr/change.diff").read_text().splitlines() if line[1:2] == " " != line[0]]
    assert [line for line in changed if line[0] in "+-"] == ["-    return 101;", "+    return 102;"]


@pytest.mark.slow
def test_a_hundred_patches_in_one_file_keep_a_small_record(toy, isolated):
    functions = (f"int f{n}(int a) {{\n    int x = a * {n};\n    return x + {n};\n}}\n\n" for n in range(1000))
    (toy / "kernel.c").write_text("".join(functions))
    before = contents(commit_all(toy))
    for number in range(1, 101):
        requires = f'requires = ["p{number - 1}"]' if number > 1 else ""
        (isolated / f"patches/p{number}").mkdir()
        (isolated / f"patches/p{number}/patch.toml").write_text(
            f'target = "toy"\nsummary = "s"\n{requires}\n[[edits]]\nfile = "kernel.c"\nfunction = "f{9 * number}"\n'
            f'action = "insert-before"\nfind = "return x"\ntext = "x += {number};"\n'
        )
    pf("apply", "p100", "-C", toy)
    assert (toy / "kernel.c").read_text().count("x += ") == 100
    assert (toy / ".git/patchforge/applied.json").stat().st_size < 200_000
    pf("revert", "p100", "-C", toy)
    assert contents(toy) == before


def test_drift_names_the_patch_of_a_stack_that_stopped_fitting(stack):
    start = git(stack, "rev-parse", "HEAD")
    edit(stack / "kernel.c", "a + b", "b + a")
    commit_all(stack, "harmless")
    assert pf_json("drift", f"{start}..", "-C", stack)["fits"]
    edit(stack / "kernel.c", "return 100", "return 300")
    commit_all(stack, "in the way")
    for names in ([], ["series"], NAMES):
        stopped = pf_json("drift", *names, f"{start}..", "-C", stack, code=3)["stopped"]
        assert (stopped["patch"], stopped["subject"], stopped["state"]) == ("series-1", "in the way", "drifted")
        pf("apply", *names, "-C", stack, code=3)


def test_drift_exits_3_for_patches_that_fit_only_apart(toy):
    edit(toy / "kernel.c", "return 100", "return 7")
    pf("new", "rival", "-C", toy)
    pf("drift", "rival", "HEAD", "-C", toy)
    assert "overlap" in pf("drift", "faster", "rival", "HEAD", "-C", toy, code=3).stdout


def test_a_condition_that_another_patch_brings_about_is_no_overlap(toy, isolated):
    edit(toy / "kernel.c", "return a + b;", "return b + a;")
    pf("new", "swapped", "-C", toy)
    with (isolated / "patches/faster/patch.toml").open("a") as manifest:
        manifest.write('[facts.in_order]\nfile = "kernel.c"\nfind = "a + b"\n')
        manifest.write('[[conditions]]\nstate = "drifted"\nwhen = "not in_order"\nreason = "the sum is swapped"\n')
    assert "the sum is swapped" in pf("apply", "faster", "-C", toy, code=3).stderr


def test_new_takes_only_the_edits_beside_applied_patches(toy, isolated):
    pf("apply", "-C", toy)
    assert "no change" in pf("new", "mine", "-C", toy, code=2).stderr
    edit(toy / "kernel.c", "a + b", "b + a")
    pf("new", "mine", "-C", toy)
    manifest = tomllib.loads((isolated / "patches/mine/patch.toml").read_text())
    assert (len(manifest["edits"]), manifest.get("requires"), manifest["base"]) == (1, None, git(toy, "rev-parse", "@"))
    pf("revert", "faster", "-C", toy)
    assert git(toy, "diff", "--numstat") == "1\t1\tkernel.c"


def test_a_range_with_a_merge_is_refused_with_one_that_works(stack):
    git(commit_all(stack), "merge", "--no-edit", "topic")
    merge = git(stack, "rev-parse", "HEAD")
    assert f"{merge[:9]}..HEAD" in pf("new", "all", "--commit", "HEAD~2..", "-C", stack, code=2).stderr


@pytest.mark.parametrize("checked_out", ["main", "topic"])
def test_an_export_gives_the_commits_back(stack, tmp_path, checked_out):
    git(stack, "checkout", "-q", checked_out)
    answer = pf_json("export", "-C", stack, "--out", tmp_path / "out")
    assert (tmp_path / "out/series").read_text().split() == answer["files"]
    assert git(stack, "status", "--porcelain") == ""
    git(stack, "checkout", "-q", "--detach", "main")
    git(stack, "am", *(tmp_path / "out" / name for name in answer["files"]))
    log = ("log", "-4", "--format=%T %an %ae %aI %B")
    assert git(stack, *log) == git(stack, *log, "topic")


def test_an_export_has_the_applied_parameters_and_never_drops_edits(toy, tmp_path):
    pf("apply", "-C", toy, "--set", "speed=150")
    pf("export", "-C", toy, "--out", tmp_path / "out")
    text = (tmp_path / "out/0001-faster.patch").read_text()
    assert "+    return 150;" in text and "From: Test <test@example.org>" in text
    edit(toy / "kernel.c", "150", "151")
    assert "refresh faster" in pf("export", "-C", toy, "--out", tmp_path / "out", code=3).stderr


@needs_samples
@pytest.mark.parametrize(
    ("name", "tool"),
    [
        ("patch-edit-then-rename.patch", "git am $0"),
        ("queue", "git am $0/*.patch"),
        ("patch-p0.patch", "patch -p0 <$0"),
        ("patch-last-newline-lost.patch", "patch -p1 --no-backup-if-mismatch <$0"),
        ("patch-needs-fuzz.patch", "patch -p1 --no-backup-if-mismatch <$0"),
    ],
)
def test_patches_as_people_publish_them(tmp_path, name, tool):
    source, own = SAMPLES / "reports/patches" / name, tmp_path / "own"
    repo = shutil.copytree(source.with_name("base"), tmp_path / "repo", copy_function=shutil.copyfile)
    reference = cloned(repo)
    subprocess.run(["sh", "-c", tool, source], cwd=reference, check=True, capture_output=True)
    arguments = ["new", "theirs", "--from", source, "-C", repo, "--out", own]
    if "fuzz" in name:
        assert "--fuzz" in pf(*arguments, code=2).stderr
        assert "fuzz put a hunk at" in pf(*arguments, "--fuzz").stderr
    else:
        pf(*arguments)
    pf("apply", "theirs", "-C", repo, "--patches", own)
    assert contents(repo) == contents(reference)
    assert state(repo, "theirs", "--patches", own) == "applied"


def test_a_patch_cannot_take_the_name_of_the_targets_folder(toy):
    edit(toy / "kernel.c", "a + b", "b + a")
    assert "your own targets" in pf("new", "targets", "-C", toy, code=2).stderr


def test_drift_over_a_backward_range_judges_its_end(toy):
    edit(toy / "kernel.c", "return 100", "return 300")
    commit_all(toy)
    git(toy, "revert", "--no-edit", "HEAD")
    assert "is ahead of" in pf("drift", "HEAD..HEAD~", "-C", toy, code=3).stderr


def test_patches_that_undo_each_other_are_not_in_a_clean_checkout(toy, isolated, tmp_path):
    shutil.rmtree(isolated / "patches/faster")
    git(toy, "checkout", "-qb", "topic")
    for command in (
        "echo 1 >tmp.h; echo // >>main.c",
        "echo 2 >>tmp.h",
        "rm tmp.h",
        "chmod +x main.c",
        "chmod -x main.c",
    ):
        subprocess.run(command, shell=True, cwd=toy, check=True)
        commit_all(toy)
    git(toy, "checkout", "-q", "main")
    pf("new", "series", "--commit", "main..topic", "-C", toy)
    assert states(toy) == ["applicable"] * 5
    assert len(pf_json("export", "-C", toy, "--out", tmp_path / "out")["files"]) == 5
    assert {item["outcome"] for item in pf_json("rebase", "-C", toy)["patches"]} == {"unchanged"}
    assert (git(toy, "diff", "--raw", "topic"), (toy / "tmp.h").exists()) == ("", False)


def test_moving_a_patched_file_builds_on_that_patch(toy):
    (toy / "util.c").write_text("int one;\nint two;\n")
    edit(commit_all(toy) / "util.c", "two", "three")
    pf("new", "low", "-C", toy)
    (toy / "util.c").rename(toy / "tools.c")
    assert pf_json("new", "move", "-C", toy)["patches"][0]["requires"] == ["low"]
    pf("revert", "-C", toy)
    assert git(toy, "status", "--porcelain") == ""


def test_a_branch_that_needs_a_prerequisite_names_it(stack, tmp_path):
    arguments = ["series-2", "-C", stack, "--out", tmp_path / "pr"]
    assert "builds on series-1" in pf("pr", *arguments, "--branch", "b", "-m", "B", code=2).stderr
    pf("pr", *arguments, code=1)
    git(stack, "apply", tmp_path / "pr/needs-series-1.diff")
    git(stack, "apply", tmp_path / "pr/change.diff")
    assert git(stack, "diff", "--raw", "topic~2") == ""
