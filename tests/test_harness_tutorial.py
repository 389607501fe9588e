"""The harness of docs/testing.md, run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from patchforge.build.assemblers import amd_assembler
from tests.conftest import CACHE
from tests.helpers import edit, manual, pf_json

NAME = "clamp-stride"


def run_the_page():
    """What each block printed."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = []
    for block in manual("testing.md", "## Write a harness"):
        finished = subprocess.run(["bash", "-e"], input=block, text=True, capture_output=True, env=environment)
        assert finished.returncode == 0, block + finished.stdout + finished.stderr
        printed.append(finished.stdout)
    return printed


def check(code):
    result = pf_json("check", NAME, "--backend", "emulator", "-C", "llama.cpp", code=code)
    return {case["name"] for case in result["cases"] if case["outcome"] == "failed"}


def test_the_tutorial_proves_its_patch_and_fails_a_broken_one(snapshot, isolated):
    snapshot("0.3.34")  # Its download serves the page's `checkout`.
    (isolated / "home/cache/downloads").symlink_to(CACHE / "cache/downloads")

    *_, cases, mutation, assembly, _, witness = run_the_page()
    assert "7 passed, 0 failed" in cases and "nothing shows that this check can fail" in cases
    assert re.search(r"stride-too-long .*257 values", mutation)
    if isinstance(amd_assembler("gfx1151"), str):
        assert "Not compiled for gfx1151" in assembly
    else:
        assert "8 passed, 0 failed" in assembly and assembly.count("op_clamp_kernel<") == 2
    assert re.search(r"ok +check evidence", witness)
    assert "PATCHFORGE_WITNESS" not in (isolated / "pr/change.diff").read_text()

    manifest = isolated / "patches" / NAME / "patch.toml"
    # Only an upstream build takes the witness. As a plain edit it is lifted, so it must fit and compile.
    edit(manifest, "[[witness]]", "[[edits]]")
    assert "PATCHFORGE_WITNESS" in str(pf_json("apply", NAME, "-C", "llama.cpp", "--dry-run"))
    pf_json("apply", NAME, "-C", "llama.cpp")
    assert check(code=0) == set()

    edit(manifest.with_name("01-op_clamp_kernel.cu.j2"), "j < k;", "j < k - 1;")
    pf_json("apply", NAME, "-C", "llama.cpp")
    assert {"1 values", "100000 values"} <= check(code=1)
