"""llama.cpp's own tests on the emulator, on the pinned snapshot."""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import SAMPLES, edit, git, manual, needs_samples, pf, pf_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("with_clang")]


def test_the_walkthrough_reaches_a_verdict_and_a_broken_moe_map_does_not(snapshot, isolated):
    """One test, since two would each compile ggml at the same time."""
    blocks = manual("start.md", end="To change the patch")
    script = re.sub(r"(?m)^patchforge checkout .*", f"git clone -q {snapshot('0.3.34')} llama.cpp", "\n".join(blocks))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    finished = subprocess.run(
        ["bash", "-e"], input=script, text=True, capture_output=True, env=os.environ | {"PATH": path}
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "grid-limit: passed\n  evidence: emulated on the CPU; patched path seen to execute" in finished.stdout
    assert re.search(r"mmq.cuh +ran +\d+", finished.stdout)

    git(isolated / "llama.cpp", "checkout", "-q", ".")
    command = ("test", "moe-compact-grid", "-C", "llama.cpp", "--backend", "emulator", "--sample", "12")
    cases = ("--", "-p", "type_a=q4_0")
    result = pf_json(*command, *cases)
    assert (result["execution"], result["subject"]["measuring"]) == ("seen", None)
    assert result["suites"]["patched"]["passed"] - result["emulated"]["derived"] == 12
    assert {fault["kind"] for fault in result["emulated"]["upstream_faults"]} == {"bad read", "conversion"}
    assert pf_json(*command, "--mutation", "search-off-by-one", *cases, code=1)["new_failures"]
    cut_short = pf_json(*command[:-2], "--budget", "0.001", *cases)["emulated"]
    assert cut_short["left_out"] > 30 and "mul_mat_q<GGML_TYPE_Q4_0, " in "".join(cut_short["instances_left_out"])
    assert_that_cases_of_other_sizes_and_values_bite(isolated / "llama.cpp")


def assert_that_cases_of_other_sizes_and_values_bite(tree):
    kernel, command = (
        tree / "ggml/src/ggml-cuda/clamp.cu",
        ("test", "-C", tree, "--backend", "emulator", "--baseline=HEAD"),
    )
    edit(kernel, "dst[i] = ", "dst[i] = k % 2 && k > 20 ? (T) 7.0f : ")
    assert pf_json(*command, "--case", "CLAMP(type=f32,ne=[64,1,1,1])")["suites"]["patched"]["passed"] == 1
    found = pf_json(*command, "--case", "CLAMP(type=f32,ne=[301,3,1,1])", code=1)["emulated"]
    assert math.prod(json.loads(sizes := re.search(r"\[.*\]", found["smallest_failure"])[0])) < 42
    assert f"new test_clamp(GGML_TYPE_F32, {{{sizes[1:-1].replace(',', ', ')}}}, " in found["smallest_failure_line"]
    assert "Did you mean 'ne'" in pf_json(*command, "--case", "CLAMP(nee=[1,1,1,1])", code=2)["error"]

    def errors_of_the_last(*sizes):
        cases = [word for size in sizes for word in ("--case", f"CLAMP(type=f32,ne=[{size},1,1,1])")]
        return [it["detail"] for it in pf_json(*command, *cases, code=1)["cases"] if it["outcome"] == "failed"]

    # A case's inputs do not depend on what ran before it.
    assert errors_of_the_last(21) == errors_of_the_last(2, 21)

    edit(kernel, "k % 2 && k > 20", "(float) x[i] > 300")
    failures = pf_json(*command, "-o", "CLAMP", code=1)["new_failures"]
    assert failures and all("values=large" in name for name in failures)

    # This error is small enough for such values to excuse it, but the baseline does not have it.
    edit(kernel, "(T) 7.0f", "(T) 0.3f")
    cases = pf_json(*command, "--case", "CLAMP(type=f32,values=large)", code=1)["cases"]
    assert any(case["detail"].endswith("and the baseline's 0") for case in cases)
    assert "The inputs are: a" in pf_json(*command, "--case", "CLAMP(values=x:9)", code=1)["cases"][0]["detail"]


INPUTS = {
    "failed": "host-device-function host-device-macro launch-bounds asm-after-nop-wrong has-builtin "
    "half-accumulator row-padding-read odd-row-count",
    "undecided": "host-only-macro",
    "passed": "device-only-function asm-after-waitcnt-right dpp permlane asm-exp",
    None: "sdot4 constexpr-warp-size",
}


@needs_samples
@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "conclusion"), [(it, key) for key, names in INPUTS.items() for it in names.split()])
def test_each_planted_bug_gets_its_result(snapshot, tmp_path, name, conclusion):
    where = ("-C", snapshot("0.3.38"), "--patches", tmp_path)
    pf("new", name, "--from", SAMPLES / f"reports/emulator/{name}.patch", *where)
    result = pf_json("test", name, *where, "--backend", "emulator", code=int(conclusion != "passed"))
    assert result.get("conclusion") == conclusion


@pytest.mark.exhaustive
def test_a_sample_reaches_the_mxfp4_kernels_and_a_broken_look_up_fails(snapshot):
    command = ("test", "mxfp4-mmvq", "-C", snapshot("0.3.38"), "--backend", "emulator", "--sample", "3")
    result = pf_json(*command)
    # Three of each operation and the patch's own two, less one that upstream skips as it runs.
    assert (result["execution"], result["suites"]["patched"]["passed"] - result["emulated"]["derived"]) == ("seen", 10)
    assert all("=mxfp4" in case["name"] for case in result["cases"] if case["outcome"] != "unsupported")
    assert pf_json(*command, "--mutation", "amd-table-entry-wrong", code=1)["new_failures"]
