"""A patch takes only the files that the user meant."""

import os
import subprocess

import pytest

from tests.authoring.test_rebase import make, outcomes, resolve, upstream
from tests.helpers import commit_all, contents, edit, git, pf, pf_json

STRAYS = {".env": "TOKEN=private\n", "bench.log": "private figures\n", "scratch.c": "int private_test;\n"}


def held(isolated):
    return b"".join(contents(isolated / "patches").values()).decode()


def start(command, repo):
    """Leaves an edit in kernel.c for the command to take."""
    if command != "new":
        make(repo, "mine", ("return 100", "return 120"))
    if command == "rebase":
        upstream(repo, ("return 100", "return 300"))
        outcomes(repo, code=3)
        resolve(repo, "    return 320;\n")
    edit(repo / "kernel.c", "a + b", "b + a")
    return ["rebase", "--continue"] if command == "rebase" else [command, "mine"]


@pytest.mark.parametrize("command", ["new", "refresh", "rebase"])
def test_stray_files_are_listed_and_left(repo, isolated, command):
    arguments = start(command, repo)
    for name, text in STRAYS.items():
        (repo / name).write_text(text)
    said = pf(*arguments, "-C", repo).stderr
    assert all(name in said for name in STRAYS)
    assert "private" not in held(isolated)
    pf("revert", "-C", repo)
    assert git(repo, "status", "--porcelain").splitlines() == [f"?? {name}" for name in STRAYS]


@pytest.mark.parametrize("command", ["new", "refresh", "rebase"])
def test_a_file_that_is_staged_named_or_included_is_taken(repo, isolated, command):
    arguments = start(command, repo)
    for name in ("staged.txt", "named.txt", "included.h"):
        (repo / name).write_text(f"// the text of {name}\n")
    git(repo, "add", "staged.txt")
    edit(repo / "kernel.c", '"kernel.h"\n', '"kernel.h"\n#include "included.h"\n')
    pf(*arguments, "-C", repo, "--add", "named.txt")
    assert held(isolated).count("// the text of") == 3


@pytest.mark.parametrize("command", ["refresh", "rebase"])
def test_edits_in_an_unrelated_tracked_file_are_listed_and_left(repo, isolated, command):
    arguments = start(command, repo)
    edit(repo / "main.c", "abort();", "abort(); // private")
    assert "main.c" in pf(*arguments, "-C", repo).stderr
    assert "private" not in held(isolated)
    pf("revert", "-C", repo)
    assert git(repo, "status", "--porcelain") == "M main.c"


def test_a_large_untracked_file_stays_out_of_gits_objects(repo):
    arguments = start("refresh", repo)
    (repo / "model.gguf").write_bytes(os.urandom(2 << 20))
    assert pf_json(*arguments, "-C", repo)["files"] == ["kernel.c"]
    assert sum(path.stat().st_size for path in repo.glob(".git/objects/**/*") if path.is_file()) < 1 << 20


@pytest.mark.parametrize("operation", ["merge", "cherry-pick"])
@pytest.mark.parametrize("command", ["new", "refresh"])
def test_nothing_is_taken_during_a_git_operation(repo, isolated, command, operation):
    for branch in (["-b", "theirs"], ["main"]):
        git(repo, "checkout", "-q", *branch)
        (repo / "NOTES").write_text(branch[-1])
        commit_all(repo)
    arguments, before = start(command, repo), held(isolated)
    subprocess.run(["git", "-C", repo, operation, "theirs"], capture_output=True)
    git(repo, "add", "NOTES")
    assert f"`git {operation}` is under way" in pf(*arguments, "-C", repo, code=2).stderr
    assert held(isolated) == before


def test_an_include_brings_in_the_header_that_it_finds_and_no_copy(repo):
    (repo / "known.h").write_text("int known;\n")
    (repo / ".gitignore").write_text("local.h\n")
    (commit_all(repo) / "backup").mkdir()
    for name in ("backup/known.h", "backup/local.h", "local.h"):
        (repo / name).write_text("int other;\n")
    edit(repo / "kernel.c", '"kernel.h"\n', '"kernel.h"\n#include "known.h"\n#include "local.h"\n')
    pf("new", "mine", "-C", repo)
    assert pf_json("revert", "-C", repo)["files"] == ["kernel.c", "local.h"]


def test_a_squashed_merge_counts_as_under_way(repo):
    git(repo, "checkout", "-qb", "theirs")
    edit(repo / "kernel.c", "prepare(x)", "prepare(x, 0)")
    git(commit_all(repo), "checkout", "-q", "main")
    git(repo, "merge", "--squash", "theirs")
    assert "--squash` is under way" in pf("new", "mine", "-C", repo, code=2).stderr


def test_a_discarded_patch_is_not_built_on(toy):
    for file, old, new in (("kernel.c", "100", "101"), ("kernel.c", "a + b", "b + a"), ("main.c", ": 3;", ": 4;")):
        edit(toy / file, old, new)
    pf("new", "first", "-C", toy)
    git(toy, "checkout", "-q", ".")
    edit(toy / "kernel.c", "a + b", "a + b + 0")
    assert "main.c" not in (made := pf("new", "second", "-C", toy)).stdout and "requires" not in made.stderr
