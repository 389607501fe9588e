"""The guard, with real processes and locks. Only the driver's list of GPU processes is made up."""

import fcntl
import shutil
import subprocess

import pytest

from tests.helpers import PATCHFORGE, edit, pf, pf_json, start, wait_until


@pytest.fixture
def gpu_processes(pretend_gfx1151):
    return pretend_gfx1151 / "proc"


@pytest.fixture
def stranger(tmp_path):
    started = []

    def launch(name):
        started.append(subprocess.Popen([shutil.copy(shutil.which("sleep"), tmp_path / name), "600"]))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def test_the_commands_status_passes_through(gpu_processes):
    assert pf_json("guard", "--", "sh", "-c", "echo noise; exit 7", code=7)["guarded"]


def test_a_foreign_gpu_process_is_named_and_ends_in_75(gpu_processes, stranger, tmp_path):
    (gpu_processes / str(stranger("ollama").pid)).mkdir()
    assert "ollama (pid" in pf("guard", "--max-wait", "1", "--", "touch", tmp_path / "ran", code=75).stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("on_ours", "on_the_other", "code"), [(0, 4096, 0), (4096, 4096, 75), (0, 0, 75)])
def test_a_process_on_another_amd_gpu_is_not_foreign(pretend_two_gpus, stranger, on_ours, on_the_other, code):
    entry = pretend_two_gpus / "proc" / str(stranger("trainer").pid)
    entry.mkdir()
    (entry / "vram_111").write_text(f"{on_ours}\n")
    (entry / "vram_222").write_text(f"{on_the_other}\n")
    pf("guard", "--max-wait", "0", "--", "true", code=code)


def test_descendants_and_dead_processes_are_not_foreign(gpu_processes):
    (gpu_processes / "4194303").mkdir()
    assert pf_json("guard", "--", "sh", "-c", f"mkdir {gpu_processes}/$$; sleep 1.2")["attempts"] == 1


@pytest.mark.slow
def test_a_disturbed_command_is_repeated_and_then_given_up(gpu_processes, stranger, isolated):
    entry = gpu_processes / str(stranger("python").pid)
    edit(isolated / "patchforge.toml", "[guard]", "[guard]\nattempts = 2")
    message = pf("guard", "--", "sh", "-c", f"mkdir {entry}; sleep 1.5; rmdir {entry}", code=75).stderr
    assert message.count("left out") == 2


@pytest.mark.slow
def test_a_round_that_a_compiler_disturbs_is_marked_left_out_and_repeated(toy, stranger, tmp_path, isolated):
    calls = tmp_path / "calls"
    hook = f"echo >> {calls}; [ $(wc -l < {calls}) != 4 ] || sleep 3"
    edit(isolated / "patchforge.toml", "no-such-compiler", "rival")
    bench = start("bench", "--json", "-C", toy, env={"TOY_HOOK": hook})
    wait_until(lambda: calls.exists() and len(calls.read_text()) == 4)
    rival = stranger("rival")
    wait_until(lambda: len(calls.read_text()) == 5)
    rival.kill()
    rival.wait()
    bench.communicate()
    result = pf_json("results", "show")
    assert [sample["contended"] for sample in result["samples"][::2]] == [False, True, False, False]
    assert result["comparisons"][0]["rounds"] == 3


def test_one_holder_at_a_time_and_a_killed_one_frees_the_lock(gpu_processes, tmp_path, isolated):
    held, done = tmp_path / "held", tmp_path / "done"
    holder = start("guard", "--", "sh", "-c", f"touch {held}; until [ -e {done} ]; do sleep 0.1; done")
    wait_until(held.exists)
    assert "which holds" in pf("guard", "--max-wait", "0", "--", "true", code=75).stderr
    with (isolated / "mlxcel.lock").open() as theirs, pytest.raises(BlockingIOError):
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert (isolated / "patchforge-kfd-1.lock").stat().st_mode & 0o777 == 0o666
    holder.kill()
    holder.wait()
    pf("guard", "--max-wait", "0", "--", "true")
    done.touch()
    holder.communicate()


def test_mlxcels_guard_keeps_ours_out(isolated):
    with (isolated / "mlxcel.lock").open("w") as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)
        pf("guard", "--max-wait", "0", "--", "true", code=75)


def test_guards_nest():
    pf("guard", "--", *PATCHFORGE, "guard", "--max-wait", "0", "--", "true")


def test_where_it_cannot_see_it_says_so(gpu_processes):
    gpu_processes.rmdir()
    assert "unguarded" in pf("guard", "--", "true").stderr
    assert pf_json("guard", "--", "true")["guarded"] is False


def test_a_foreign_nvidia_process(stranger, tmp_path, monkeypatch):
    smi = tmp_path / "nvidia-smi"
    answers = f'*apps*) echo {stranger("trainer").pid};; *) echo "GPU-1, 9.0, 580.1, 1 MiB, NVIDIA H200";;'
    smi.write_text(f'#!/bin/sh\ncase "$1" in {answers} esac\n')
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert "trainer (pid" in pf("guard", "--max-wait", "0", "--", "true", code=75).stderr
