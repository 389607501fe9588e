"""The folder that `pr` writes."""

import shutil

import pytest

from tests.helpers import cloned, commit_all, contents, edit, git, pf, pf_json


@pytest.mark.parametrize("is_applied", [False, True])
def test_the_folder_holds_a_prerequisites_diff_too(fork, tmp_path, is_applied):
    by_hand = cloned(fork)
    if is_applied:
        pf("apply", "-C", fork)
    pf("pr", "mxfp4-word-path", "-C", fork, "--out", tmp_path / "pr", code=1)
    for name in ("needs-mxfp4-scale-type.diff", "change.diff"):
        git(by_hand, "apply", tmp_path / "pr" / name)
    pf("apply", "-C", fork)
    assert contents(by_hand) == contents(fork)


def test_the_folder_the_branch_and_the_authors_own_words(toy, toy_on_a_gpu, tmp_path, snapshot):
    (toy / ".github").mkdir()
    shutil.copy(snapshot("0.3.36") / ".github/pull_request_template.md", toy / ".github")
    edit(commit_all(toy) / "main.c", "abort();", "abort( );")
    git(toy, "add", "main.c")
    pf("run", "-C", toy)
    before, out = (contents(toy), git(toy, "status", "--porcelain", "--branch")), tmp_path / "pr"
    pf("pr", "faster", "-C", toy, "--out", out, "--branch", "topic", code=2)
    pf("pr", "faster", "-C", toy, "--out", out, "--branch", "topic", "-m", "My own words")
    assert (contents(toy), git(toy, "status", "--porcelain", "--branch")) == before
    assert git(toy, "show", "--format=%s", "--name-only", "topic").split("\n\n") == ["My own words", "kernel.c"]
    git(toy, "apply", "--reverse", "--check", out / "change.diff")

    text = (out / "PR.md").read_text()
    assert text.index("## Overview") < text.index("| +20.0% |") < text.index("## Requirements")
    assert "AI usage disclosure: **TODO (author)" in text and text.count("TODO (author)") == 2
    assert "build-patched/toy bench -p 512" in text and "patchforge" not in text
    assert next((out / "plots").iterdir()).read_bytes().startswith(b"\x89PNG")
    (out / "PR.md").write_text("My prose")
    pf("pr", "faster", "-C", toy, "--out", out)
    assert ((out / "PR.md").read_text(), (out / "PR.new.md").read_text()) == ("My prose", text)


def test_a_skip_verdict_gives_only_a_comment(mlxcel, tmp_path):
    (tmp_path / "stats.csv").write_text("Name,Calls,TotalDurationNs\nother_kernel(),1,100\n")
    pf("profile", "mxfp4-word-path", "--from", tmp_path / "stats.csv")
    pf("pr", "mxfp4-word-path", "-C", mlxcel, "--out", tmp_path / "pr")
    assert [path.name for path in (tmp_path / "pr").glob("[!.]*")] == ["COMMENT.md"]
    assert "0.00% of GPU time" in (tmp_path / "pr/COMMENT.md").read_text()


@pytest.mark.parametrize("patch", ["moe-compact-grid", "mxfp4-word-path"])
def test_the_shipped_diffs_meet_their_upstreams_line_rules(snapshot, fork, tmp_path, patch):
    (fork / ".clang-format").write_text("ColumnLimit: 80\n")
    checkout = snapshot("0.3.34") if patch == "moe-compact-grid" else fork
    items = pf_json("pr", patch, "-C", checkout, "--out", tmp_path / "pr", code=1)["readiness"]
    assert {
        item["detail"]
        for item in items
        if not item["ok"] and item["name"] not in ("benchmarks guarded", "no regression")
    } == {"missing"}


def test_files_that_are_no_longer_generated_go_unless_they_were_edited(mlxcel, tmp_path):
    out = tmp_path / "pr"
    pf("pr", "mxfp4-word-path", "-C", mlxcel, "--out", out, code=1)
    (out / "PR.md").write_text("My prose")
    (tmp_path / "stats.csv").write_text("Name,Calls,TotalDurationNs\nother_kernel(),1,100\n")
    pf("profile", "mxfp4-word-path", "--from", tmp_path / "stats.csv")
    pf("pr", "mxfp4-word-path", "-C", mlxcel, "--out", out)
    assert sorted(path.name for path in out.glob("[!.]*")) == ["COMMENT.md", "PR.md"]
