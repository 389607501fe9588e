import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import git, manual, pf

pytestmark = pytest.mark.slow


def test_the_walkthrough_runs_as_written(llama, isolated):
    """The stages that build llama.cpp are tested elsewhere, so only their command lines are parsed here."""
    blocks = manual("start.md")
    script = re.sub(r"(?m)^patchforge checkout .*", f"git clone -q {llama} llama.cpp", "\n".join(blocks))
    script = re.sub(r"(?m)^(patchforge (?:test|bench) )", r">/dev/null \1--help ", script)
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
    script = "\n".join(manual("start.md"))
    script = re.sub(r"(?m)^patchforge checkout .*\n.*\n.*", f"git clone -q {toy} llama.cpp", script)
    edits = iter(["1i #include <stddef.h>", "s/stddef/limits/", "s/int speed(void)/int speed()/"])
    script = re.sub(r"(?m)^sed -i 's/.*", lambda _: f"sed -i '{next(edits)}' llama.cpp/kernel.c", script)
    resolution = "sed -i '/^<<<<<<< /,/^=======$/d; /^>>>>>>> /d; s/speed(void)/speed()/' llama.cpp/kernel.c"
    script = re.sub(r"(?m)^.* --backend emulator .*", "", re.sub(r"(?m)^sed .*mmq.cuh", resolution, script))
    script = re.sub(r"(?m)^patchforge (rebase|export) -C", r"patchforge \1 grid-limit -C", script)
    script = re.sub(r"(?m)^patchforge (test|bench) .*", r"\g<0> || echo \1 exits $?", script)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    finished = subprocess.run(
        ["bash", "-e"],
        input=script,
        text=True,
        capture_output=True,
        env=os.environ | {"PATH": path},
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "test exits 1" in finished.stdout and "bench exits 1" in finished.stdout
    assert re.search(r"m.gguf +pp512 .* not exercised", finished.stdout)
    assert "OPEN  test evidence: from" in finished.stdout and (isolated / "pr/PR.md").exists()
    assert "+#include <limits.h>" in git(isolated / "llama.cpp", "show", "grid-limit")
