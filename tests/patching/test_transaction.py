"""A checkout is wholly before or wholly after, whatever stops the writing."""

import itertools
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, commit_all, contents, edit, pf, start, state
from tests.standins import QMM, write_mlx


def with_fault(fault, step, *arguments):
    command = [sys.executable, ROOT / "tests/faulty.py", fault, str(step), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["apply", "revert"])
@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_fault_at_every_step(fork, command, fault):
    if command == "revert":
        pf("apply", "-C", fork)
    before, state_before = contents(fork), state(fork)
    seen_torn = False
    for step in itertools.count(1):
        finished = with_fault(fault, step, command, "-C", fork)
        if finished.returncode == 0:
            break
        seen_torn |= contents(fork) != before
        assert finished.returncode == (-9 if fault == "kill" else 2), finished.stderr
        assert fault == "kill" or "No space left" in finished.stderr
        assert (state(fork), contents(fork)) == (state_before, before)
    assert step > 5
    assert seen_torn == (fault == "kill")
    assert contents(fork) != before


@pytest.mark.slow
def test_recovery_keeps_an_edit_made_after_the_kill(fork):
    before = contents(fork)
    for step in itertools.count(1):
        with_fault("kill", step, "apply", "-C", fork)
        if (fork / QMM).read_bytes() != before[QMM]:
            break
        state(fork)
    edit(fork / QMM, "namespace mlx::core {", "namespace mlx::core { // mine")
    assert state(fork) == "applicable"
    assert contents(fork) == {**before, QMM: before[QMM].replace(b"core {", b"core { // mine", 1)}


def test_a_really_full_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        fork = commit_all(write_mlx(tmp_path / "fork"))
        before, codes = contents(fork), []
        for spare_pages in range(0, 80, 6):
            free = os.statvfs(tmp_path)
            (tmp_path / "ballast").write_bytes(bytes((free.f_bavail - spare_pages) * free.f_frsize))
            attempt = start("apply", "-C", fork)
            assert "Traceback" not in attempt.communicate()[1]
            codes.append(attempt.returncode)
            (tmp_path / "ballast").unlink()
            if attempt.returncode == 0:
                break
            assert contents(fork) == before
        assert (set(codes), state(fork)) == ({0, 2}, "applied")
    finally:
        subprocess.run(["umount", tmp_path], check=True)


def test_runs_at_once_take_turns(fork):
    before = contents(fork)
    runs = [start("apply", "-C", fork, "--set", f"kernels={name}") for name in ("shared", "batched", "noshared") * 2]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0] * 6
    assert state(fork, "mxfp4-word-path") == "applied"
    assert (fork / QMM).read_text().count("if constexpr (is_mxfp4<") == 1
    pf("revert", "-C", fork)
    assert contents(fork) == before
