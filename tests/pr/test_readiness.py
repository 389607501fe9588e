"""Each item of the readiness list, open for each of its reasons. Only the GPU's listing is made up."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import (
    commit_all,
    edit,
    git,
    pf,
    pf_json,
    start,
    wait_until,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toy_on_a_gpu")]

OF_BENCHMARKS = ["bench evidence", "benchmarks guarded", "no regression"]


def open_items(toy, tmp_path, *more):
    items = pf_json("pr", "faster", "-C", toy, "--out", tmp_path / "pr", *more, code=1)["readiness"]
    assert all("patchforge" in item["command"] for item in items)
    return {item["name"]: item["detail"] for item in items if not item["ok"]}


@pytest.mark.quick
def test_each_item_of_the_readiness_list_can_fail(toy, tmp_path, isolated):
    manifest = isolated / "patches/faster/patch.toml"
    assert list(open_items(toy, tmp_path)) == ["test evidence", *OF_BENCHMARKS]
    pf("test", "-C", toy)
    pf("bench", "-C", toy, "--no-guard")
    assert list(open_items(toy, tmp_path)) == ["benchmarks guarded"]
    pf("bench", "-C", toy)
    assert pf_json("pr", "faster", "-C", toy, "--out", tmp_path / "pr")["ready"]

    pf("bench", "-C", toy, "--set", "speed=50", code=1)
    slower = open_items(toy, tmp_path, "--set", "speed=50")
    assert "-50.0%" in slower["no regression"] and slower["test evidence"].startswith("stale")
    assert open_items(toy, tmp_path, "--set", "switch=true")["no measuring switch"] == "TOY_FAST"
    edit(manifest, 'target = "toy"', 'target = "toy"\ngate = "[\'gfx12*\']"')
    assert "gfx12*" in open_items(toy, tmp_path)["bench evidence"]

    (toy / ".editorconfig").write_text("[*.{c,h}]\nindent_style = space\n")
    (toy / ".clang-format").write_text("ColumnLimit: 40\n")
    edit(manifest, "#include <stdio.h>", "\\t// caf\\u00e9 \\n// " + "long " * 9 + "line")
    lines = open_items(toy, tmp_path)
    assert "kernel.c:1" in lines["ASCII only"] and "trailing" in lines["no whitespace errors"]
    assert re.search("a tab.*over 40 columns", lines["the checkout's format rules"])


def is_ready(toy, tmp_path):
    return pf_json("pr", "faster", "-C", toy, "--out", tmp_path / "pr")["ready"]


def test_evidence_from_a_cpu_counts_only_for_a_patch_that_is_meant_for_it(toy, tmp_path, isolated):
    pf("run", "-C", toy, "--backend", "cpu")
    items = open_items(toy, tmp_path)
    assert list(items) == ["test evidence", *OF_BENCHMARKS] and "on a GPU" in items["test evidence"]
    edit(isolated / "patches/faster/patch.toml", "tune_with", 'backends = ["cpu"]\ntune_with')
    assert is_ready(toy, tmp_path)


def test_code_that_was_not_seen_to_run_is_not_ready(toy, tmp_path, isolated):
    edit(isolated / "patches/faster/patch.toml", "launches=1", "launches=0")
    pf("run", "-C", toy, code=1)
    items = open_items(toy, tmp_path)
    assert list(items) == ["test evidence", *OF_BENCHMARKS] and "did not run" in items["bench evidence"]


def test_a_crash_on_one_workload_stays_open_until_that_workload_passes(toy, tmp_path):
    edit(
        toy / "main.c", "    if (strcmp(argv[1]", 'if (getenv("BROKEN") && speed() != 100) abort();\nif (strcmp(argv[1]'
    )
    pf("run", "-C", toy)
    pf("bench", "-C", toy, "-p", "4096", env={"BROKEN": "1"}, code=1)
    pf("bench", "-C", toy)
    assert open_items(toy, tmp_path)["bench evidence"].startswith("failed on AMD gfx1151")
    assert "It stopped: the benchmark of the patched arm crashed" in (tmp_path / "pr/PR.md").read_text()
    pf("bench", "-C", toy, "-p", "4096")
    assert is_ready(toy, tmp_path)


@pytest.mark.parametrize(("command", "mistake", "code"), [("bench", ["-p", "x"], 2), ("test", ["-o", "none"], 1)])
def test_what_both_arms_fail_is_open_only_until_something_else_is_run(toy, tmp_path, command, mistake, code):
    pf("run", "-C", toy)
    pf(command, "-C", toy, *mistake, code=code)
    assert list(open_items(toy, tmp_path)) == [f"{command} evidence"]
    pf(command, "-C", toy)
    assert is_ready(toy, tmp_path)


@pytest.mark.parametrize(("speeds", "margin"), [("40, 60, 85", "1"), ("90, 100, 115", "1"), ("70, 70, 70", "50")])
def test_a_loss_that_is_not_ruled_out_is_open(toy, tmp_path, speeds, margin):
    turn = f'FILE * f = fopen("{tmp_path}/calls", "a"); fputc(0, f); int now = (int[]){{{speeds}}}[ftell(f) % 3];'
    edit(toy / "main.c", "    if (strcmp(argv[1]", f"{turn}\n    if (strcmp(argv[1]")
    edit(toy / "main.c", ", speed());", ", speed() == 100 ? 100 : now);")
    edit(toy / "main.c", "fputc(0, f);", "if (speed() != 100) fputc(0, f);")
    pf("test", "-C", toy)
    pf("bench", "-C", toy, "--margin", margin)
    assert list(open_items(toy, tmp_path)) == ["no regression"]
    if speeds.startswith("90"):
        settle(toy, tmp_path, "no regression")
        assert pf_json("results", "show")["comparisons"][0]["rounds"] == 6


def test_stopping_a_benchmark_does_not_hide_its_slow_rounds(toy, tmp_path):
    edit(toy / "main.c", ", speed());", ", speed() != 100 && atoi(argv[argc - 1]) == 8 ? 50 : speed());")
    calls = tmp_path / "calls"
    hook = f"echo >> {calls}; while [ $(wc -l < {calls}) = 6 ]; do sleep 0.1; done"
    bench = start("bench", "-C", toy, "-p", "8", env={"TOY_HOOK": hook})
    wait_until(lambda: calls.exists() and len(calls.read_text()) == 6)
    bench.send_signal(signal.SIGINT)
    bench.communicate()
    pf("run", "-C", toy)
    assert "pp8 -50.0%" in open_items(toy, tmp_path)["no regression"]


def settle(toy, tmp_path, name, code=0):
    """Run the command that the list gives for an open item."""
    items = pf_json("pr", "faster", "-C", toy, "--out", tmp_path / "pr", code=1)["readiness"]
    (command,) = (item["command"] for item in items if item["name"] == name and not item["ok"])
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    finished = subprocess.run(["sh", "-c", command], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert finished.returncode == code, command + finished.stderr


def crash_while(toy, flag, condition):
    crash = f'if (fopen("{flag}", "r") && speed() != 100 && {condition}) abort();'
    edit(toy / "main.c", "    if (strcmp(argv[1]", f"{crash}\n    if (strcmp(argv[1]")
    flag.touch()


@pytest.mark.parametrize(
    ("work", "environment", "condition"),
    [
        (["test", "-o", "MUL", "-D", "X=1"], {}, 'strcmp(argv[argc - 1], "MUL") == 0'),
        (["test"], {"GGML_ODD": "a b"}, 'getenv("GGML_ODD")'),
        (["test", "--baseline", "HEAD", "-o", "MUL"], {}, 'strcmp(argv[argc - 1], "MUL") == 0'),
        (["bench", "-p", "8"], {}, "atoi(argv[argc - 1]) == 8"),
    ],
)
def test_only_the_same_work_closes_a_failure_and_the_list_gives_its_command(
    toy, tmp_path, work, environment, condition
):
    crash_while(toy, tmp_path / "broken", condition)
    commit_all(toy)
    pf(work[0], "faster", "-C", toy, *work[1:], env=environment, code=1)
    pf("run", "-C", toy)
    (tmp_path / "broken").unlink()
    settle(toy, tmp_path, f"{work[0]} evidence")
    assert is_ready(toy, tmp_path) and "the same work on this diff: 1 failed" in (tmp_path / "pr/PR.md").read_text()


@pytest.mark.quick
def test_a_change_to_other_files_does_not_close_a_failure(toy, tmp_path):
    crash_while(toy, tmp_path / "broken", 'strcmp(argv[argc - 1], "MUL") == 0')
    pf("test", "-C", toy, "-o", "MUL", code=1)
    (toy / "notes.txt").touch()
    git(toy, "add", "notes.txt")
    pf("run", "-C", toy)
    assert "on other sources" in open_items(toy, tmp_path)["no other failure"]
    (tmp_path / "broken").unlink()
    settle(toy, tmp_path, "no other failure")
    assert is_ready(toy, tmp_path)


def test_a_diff_that_builds_only_with_its_witness_fails_until_it_builds(toy, tmp_path, isolated):
    manifest = isolated / "patches/faster/patch.toml"
    edit(manifest, "{{ speed }}", "{{ speed }} + ZERO")
    edit(manifest, "#include <stdlib.h>", f'#include <stdlib.h>\\n#include \\"{tmp_path}/zero.h\\"')
    edit(
        manifest,
        "[[mutations]]",
        '[[witness]]\nfile = "kernel.c"\naction = "insert-before"\ntext = "#define ZERO 0"\n[[mutations]]',
    )
    (tmp_path / "zero.h").touch()
    assert "the witness-free patched arm failed to build" in pf("test", "-C", toy, code=1).stderr
    assert open_items(toy, tmp_path)["no other failure"].startswith("build failed")
    (tmp_path / "zero.h").write_text("#define ZERO 0\n")
    settle(toy, tmp_path, "no other failure")
    assert "no other failure" not in open_items(toy, tmp_path)


def test_a_short_run_does_not_outweigh_a_longer_one_that_was_slower(toy, tmp_path):
    edit(toy / "main.c", ", speed());", ', speed() != 100 && getenv("UNLUCKY") ? 80 : speed());')
    pf("bench", "-C", toy, "--rounds", "5", env={"UNLUCKY": "1"}, code=1)
    pf("run", "-C", toy)
    assert "-20.0%" in open_items(toy, tmp_path)["no regression"]
    pf("bench", "-C", toy, "--rounds", "5")
    assert is_ready(toy, tmp_path) and "1 slower" in (tmp_path / "pr/PR.md").read_text()


def test_the_patchs_own_operations_must_all_have_run(toy, tmp_path, isolated):
    edit(isolated / "patches/faster/patch.toml", "tune_with", 'operations = ["ADD", "MUL"]\ntune_with')
    pf("test", "-C", toy, "-o", "ADD")
    pf("test", "-C", toy, "-o", "MUL", "--", "-p", "a filter")
    assert open_items(toy, tmp_path)["test evidence"].startswith("MUL of")
    pf("test", "-C", toy, "-o", "MUL")
    assert "test evidence" not in open_items(toy, tmp_path)


def test_a_folder_inside_the_checkout_does_not_make_its_own_evidence_stale(toy):
    pf("run", "-C", toy)
    assert is_ready(toy, toy) and is_ready(toy, toy)
