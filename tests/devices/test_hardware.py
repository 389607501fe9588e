"""Which GPU a run would use. Only the driver's listing is made up."""

import shutil

import pytest

from patchforge.devices.backends import tool_named
from tests.helpers import pf_json


@pytest.mark.slow
@pytest.mark.parametrize(
    ("environment", "architectures"),
    [
        ({}, ["gfx1151", "gfx1201"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-ABCDEF0123456789,0"}, ["gfx1201", "gfx1151"]),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"}, ["gfx1201"]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, ["gfx1201"]),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, ["gfx1151"]),
        ({"HIP_VISIBLE_DEVICES": ""}, []),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
        ({"HSA_OVERRIDE_GFX_VERSION_1": "11.0.0"}, ["gfx1100", "gfx1201"]),
        ({"HSA_OVERRIDE_GFX_VERSION": "9.0.10"}, ["gfx90a", "gfx90a"]),
    ],
)
def test_amd_gpus_are_seen_as_the_runtime_sees_them(pretend_two_gpus, environment, architectures):
    found = pf_json("doctor", env=environment)["gpus"]
    assert [gpu["architecture"] for gpu in found if gpu["backend"] == "hip"] == architectures


@pytest.mark.slow
def test_a_benchmark_that_could_spread_over_several_gpus_says_so(toy, pretend_two_gpus):
    def notes(**environment):
        return " ".join(pf_json("bench", "-C", toy, "--backend", "hip", env=environment)["notes"])

    assert "2 GPUs were visible" in notes()
    assert "visible" not in notes(ROCR_VISIBLE_DEVICES="0")


@pytest.mark.slow
def test_a_benchmark_that_fell_back_to_the_cpu_is_not_recorded_as_the_gpus(toy, pretend_gfx1151):
    failed = pf_json("bench", "-C", toy, "--backend", "hip", env={"TOY_NO_GPU": "1"}, code=2)
    assert "ran on the CPU" in failed["error"]
    stored = pf_json("results", "show")
    assert (stored["samples"], stored["level"], stored["executed"]) == ([], "compiled", None)
    assert pf_json("bench", "-C", toy, "--backend", "cpu", env={"TOY_NO_GPU": "1"})["samples"]


@pytest.mark.slow
@pytest.mark.skipif(not tool_named("nvcc").path or bool(shutil.which("nvidia-smi")), reason="needs nvcc and no GPU")
def test_a_gpu_that_cannot_be_opened_is_not_blamed_on_the_kernels(fork, tmp_path, monkeypatch):
    smi = tmp_path / "nvidia-smi"
    smi.write_text('#!/bin/sh\ncase "$1" in *query-gpu*) echo "GPU-1, 9.0, 580.1, 1 MiB, NVIDIA H200";; esac\n')
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert "the runtime cannot use it" in pf_json("check", "-C", fork, "--backend", "cuda", code=2)["error"]
    assert pf_json("results")["results"] == []
