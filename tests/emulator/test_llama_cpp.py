"""llama.cpp's own tests on the emulator, on the pinned snapshot."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import git, manual, pf_json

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
    assert (result["execution"], result["suites"]["patched"]["passed"], result["subject"]["measuring"]) == (
        "seen",
        12,
        None,
    )
    assert {fault["kind"] for fault in result["emulated"]["upstream_faults"]} == {"bad read", "conversion"}
    assert pf_json(*command, "--mutation", "search-off-by-one", *cases, code=1)["new_failures"]


@pytest.mark.exhaustive
def test_a_sample_reaches_the_mxfp4_kernels_and_a_broken_look_up_fails(snapshot):
    command = ("test", "mxfp4-mmvq", "-C", snapshot("0.3.38"), "--backend", "emulator", "--sample", "3")
    result = pf_json(*command)
    assert (result["execution"], result["suites"]["patched"]["passed"]) == ("seen", 11)
    assert all("=mxfp4" in case["name"] for case in result["cases"] if case["outcome"] != "unsupported")
    assert pf_json(*command, "--mutation", "amd-table-entry-wrong", code=1)["new_failures"]
