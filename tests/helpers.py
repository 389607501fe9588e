import functools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from patchforge.devices.backends import tool_named
from tests import preloaded

ROOT = Path(__file__).parent.parent
TOY = ROOT / "tests/toy"
SAMPLES = ROOT.parent / "shared/samples"
MMQ_CUH, MMQ_CU = "ggml/src/ggml-cuda/mmq.cuh", "ggml/src/ggml-cuda/mmq.cu"
MMQ_FILES = (MMQ_CUH, MMQ_CU, "ggml/src/ggml-cuda/common.cuh")
PATCHFORGE = [sys.executable, "-m", "patchforge"]

needs_hipcc = pytest.mark.needs("hipcc")
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public sample files are not here")


@functools.cache
def why_it_cannot_run(name):
    """A tool may be there and still not work, as rustup's `cargo` with no toolchain."""
    if not (path := tool_named(name).path):
        return f"needs {name}"
    finished = subprocess.run([path, "--version"], capture_output=True, text=True, errors="replace")
    return f"{name} cannot run: {finished.stderr.strip()[:200]}" if finished.returncode else None


def manual(page, start="", end=None):
    """The shell blocks of a page, between two of its phrases."""
    text = (ROOT / "docs" / page).read_text()
    return re.findall(r"(?s)```sh\n(.*?)```", text[text.index(start) : end and text.index(end)])


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def pf(*arguments, code=0, env=None, fresh=False):
    """Run the real command line, and insist on its exit code and on no traceback. `fresh` starts a new Python."""
    words, environment = list(map(str, arguments)), os.environ | (env or {})
    if fresh or not preloaded.can_run(environment):
        finished = subprocess.run(
            [*PATCHFORGE, *words], capture_output=True, text=True, errors="replace", env=environment
        )
    else:
        finished = preloaded.run(words, {name: os.fspath(value) for name, value in environment.items()})
    assert "Traceback" not in finished.stderr, finished.stderr
    assert finished.returncode in (code if isinstance(code, tuple) else (code,)), finished.stdout + finished.stderr
    return finished


def pf_json(*arguments, **options):
    return json.loads(pf("--json", *arguments, **options).stdout)


def start(*arguments, env=None):
    command = [*PATCHFORGE, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | (env or {})
    )


def status(folder, name=None, *more):
    patches = pf_json("status", "-C", folder, *more)["patches"]
    return next(item for item in patches if name in (None, item["name"]))


def state(folder, name=None, *more):
    return status(folder, name, *more)["state"]


def git(folder, *arguments, **options):
    command = ["git", "-c", "color.ui=never", "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout.decode().strip()


def commit_all(folder, message="work"):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", message)
    return folder


def cloned(folder):
    """What a colleague gets: the commits, and no apply record."""
    commit_all(folder)
    copy = folder.with_name(f"{folder.name}-{time.time_ns()}")
    git(folder, "clone", "-q", ".", copy)
    return copy


def contents(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in files
        if ".git" not in path.relative_to(folder).parts
    }


def edit(path, old, new):
    text = path.read_bytes().decode()
    assert old in text
    path.write_bytes(text.replace(old, new, 1).encode())


def write_script(path, commands):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
