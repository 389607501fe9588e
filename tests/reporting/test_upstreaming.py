"""`drift`, `pr` and `report`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import MMQ_CUH, MMQ_FILES, ROOT, cloned, commit_all, contents, edit, git, pf, pf_json

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def test_drift_names_each_commit_at_which_the_state_changed(mmq_repo, snapshot):
    repo, heads = mmq_repo("0.3.16"), []

    def advance(version=None):
        for path in MMQ_FILES if version else ():
            shutil.copy(snapshot(version) / path, repo / path)
        heads.append(git(commit_all(repo, f"step {len(heads)}"), "rev-parse", "HEAD"))

    for version in ("0.3.17", None, None, "0.3.36"):
        advance(version)
    edit(repo / MMQ_CUH, "jt = blockIdx.y;", "jt = blockIdx.x;")
    advance()
    advance("0.3.38")
    (repo / MMQ_CUH).write_text("the work tree is not what is read")

    found = pf_json("drift", "moe-compact-grid", "-C", repo, "HEAD", code=3)
    states = [(item["state"], item["commits"]) for item in found["stretches"]]
    assert states == [("too-old", 1), ("applicable", 4), ("drifted", 1), ("superseded", 1)]
    assert (found["visited"], found["stopped"]["first"]) == (5, heads[5])
    stopped = pf_json("drift", "moe-compact-grid", "-C", repo, f"{heads[1]}..{heads[4]}", code=3)["stopped"]
    assert stopped["first"] == heads[4] and "jt = blockIdx.y" in stopped["reason"]
    pf("drift", "moe-compact-grid", "-C", repo, f"{heads[1]}..{heads[3]}")
    pf("drift", "moe-compact-grid", "-C", repo, "nope..HEAD", code=2)


def test_drift_sees_a_state_that_changes_in_an_included_header(toy, isolated):
    with (isolated / "patches/faster/patch.toml").open("a") as manifest:
        manifest.write(
            '[facts]\nsolved = { file = "kernel.c", includes = true, find = "ALREADY_FAST" }\n'
            '[[conditions]]\nstate = "superseded"\nwhen = "solved"\nreason = "upstream is fast"\n'
        )
    (toy / "kernel.c").write_text('#include "tuning.h"\n' + (toy / "kernel.c").read_text())
    commit_all(toy)
    (toy / "tuning.h").write_text("#define ALREADY_FAST\n")
    solved = git(commit_all(toy), "rev-parse", "HEAD")
    assert pf_json("drift", "faster", "-C", toy, "HEAD", code=3)["stopped"]["first"] == solved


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


def open_items(toy, tmp_path, *more):
    items = pf_json("pr", "faster", "-C", toy, "--out", tmp_path / "pr", *more, code=1)["readiness"]
    assert all("patchforge" in item["command"] for item in items)
    return {item["name"]: item["detail"] for item in items if not item["ok"]}


def test_each_item_of_the_readiness_list_can_fail(toy, tmp_path, isolated):
    manifest = isolated / "patches/faster/patch.toml"
    assert open_items(toy, tmp_path) == {"test evidence": "missing", "bench evidence": "missing"}
    pf("test", "-C", toy)
    pf("bench", "-C", toy, "--no-guard")
    assert list(open_items(toy, tmp_path)) == ["benchmarks guarded"]
    pf("bench", "-C", toy)
    assert pf_json("pr", "faster", "-C", toy, "--out", tmp_path / "pr")["ready"]

    pf("bench", "-C", toy, "--set", "speed=50", code=1)
    slower = open_items(toy, tmp_path, "--set", "speed=50")
    assert "-50.0%" in slower["no regression"] and slower["test evidence"].startswith("stale")
    assert open_items(toy, tmp_path, "--set", "switch=true")["no measuring switch"] == "TOY_FAST"
    edit(manifest, 'target = "toy"', 'target = "toy"\ngate = "[\'gfx115*\']"')
    assert "gfx115*" in open_items(toy, tmp_path)["bench evidence"]

    (toy / ".editorconfig").write_text("[*.{c,h}]\nindent_style = space\n")
    (toy / ".clang-format").write_text("ColumnLimit: 40\n")
    edit(manifest, "#include <stdio.h>", "\\t// caf\\u00e9 \\n// " + "long " * 9 + "line")
    lines = open_items(toy, tmp_path)
    assert "kernel.c:1" in lines["ASCII only"] and "trailing" in lines["no whitespace errors"]
    assert re.search("a tab.*over 40 columns", lines["the checkout's format rules"])


def test_the_folder_the_branch_and_the_authors_own_words(toy, tmp_path, snapshot):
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
    assert text.index("## Overview") < text.index("| m.gguf | +20.0%") < text.index("## Requirements")
    assert "AI usage disclosure: **TODO (author)" in text and text.count("TODO (author)") == 2
    assert "build/bin/toy bench -p 512" in text and "patchforge" not in text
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
    assert {item["detail"] for item in items if not item["ok"]} == {"missing"}


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_report_in_a_browser(toy, isolated, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    name = "<img src=x onerror=alert(1)>$x$.gguf"
    model = shutil.copy(isolated / "m.gguf", isolated / name)
    for _ in range(2):
        pf("bench", "-C", commit_all(toy), "-m", model)
    pf("report", "-o", tmp_path / "report.html", "--plots", tmp_path / "plots")
    assert len(list((tmp_path / "plots").glob("*.svg"))) == 3
    with playwright.sync_playwright() as driver:
        browser, colours = driver.chromium.launch(executable_path=CHROMIUM), set()
        for scheme, width in (("light", 1200), ("dark", 1200), ("light", 360)):
            page, requests = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}), []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto((tmp_path / "report.html").as_uri())
            assert (len(requests), page.locator("img").count(), page.locator("svg").count()) == (1, 0, 3)
            assert name in page.inner_text("body")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            colours.add(page.evaluate("getComputedStyle(document.querySelector('svg text')).fill"))
        assert len(colours) == 2
        browser.close()


def test_the_walkthrough_runs_as_written(llama, isolated):
    """The stages that build llama.cpp are tested elsewhere, so only their command lines are parsed here."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL)
    script = re.sub(r"(?m)^patchforge checkout .*", f"git clone -q {llama} llama.cpp", "\n".join(blocks))
    script = re.sub(r"(?m)^(patchforge (?:test|bench) [^#\n]*).*", r"\1 --help >/dev/null", script)
    (isolated / "patchforge.toml").unlink()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    finished = subprocess.run(
        ["bash", "-e"], input=script, text=True, capture_output=True, env=os.environ | {"PATH": path}
    )
    assert "OPEN  bench evidence: missing" in finished.stdout, finished.stderr
    assert "grid-limit: conflict" in finished.stdout and "grid-limit: refitted" in finished.stdout
    for path in ("pr/change.diff", "series/0001-grid-limit.patch"):
        added = re.findall(r"(?m)^\+ .*", (isolated / path).read_text())
        assert added == ["+    GGML_ASSERT(ntzw <= 65535);"]
    assert json.loads(pf("status", "-C", "llama.cpp", "--json").stdout)["patches"][-1]["state"] == "applied"


def test_the_walkthrough_runs_every_stage_on_a_small_upstream(toy, isolated):
    """The download and the hand edit are the toy's. Like a GPU edit on a CPU, this one reaches no binary."""
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL))
    script = re.sub(r"(?m)^patchforge checkout .*\n.*\n.*", f"git clone -q {toy} llama.cpp", script)
    edits = iter(["1i #include <stddef.h>", "s/stddef/limits/", "s/int speed(void)/int speed()/"])
    script = re.sub(r"(?m)^sed -i 's/.*", lambda _: f"sed -i '{next(edits)}' llama.cpp/kernel.c", script)
    script = re.sub(r"(?m)^(sed .*mmq.cuh|patchforge rebase --continue .*)", "", script)
    script = re.sub(r"(?m)^patchforge (rebase|export)", r"patchforge \1 grid-limit", script)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    finished = subprocess.run(
        ["bash", "-e"],
        input=script,
        text=True,
        capture_output=True,
        env=os.environ | {"PATH": path},
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert re.search(r"m.gguf +pp512 .* not exercised", finished.stdout)
    assert "OPEN  test evidence: from" in finished.stdout and (isolated / "pr/PR.md").exists()
    assert "+#include <limits.h>" in git(isolated / "llama.cpp", "show", "grid-limit")
