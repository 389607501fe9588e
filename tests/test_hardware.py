"""Which GPU a run would use. Only the driver's listing is made up."""

import pytest

from tests.helpers import pf_json


@pytest.mark.parametrize(
    ("environment", "architectures"),
    [
        ({}, ["gfx1151", "gfx1201"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-ABCDEF0123456789,0"}, ["gfx1201", "gfx1151"]),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "0"}, ["gfx1201"]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, ["gfx1201"]),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, ["gfx1151"]),
        ({"HIP_VISIBLE_DEVICES": ""}, ["gfx1151", "gfx1201"]),
        ({"HSA_OVERRIDE_GFX_VERSION_1": "11.0.0"}, ["gfx1100", "gfx1201"]),
        ({"HSA_OVERRIDE_GFX_VERSION": "9.0.10"}, ["gfx90a", "gfx90a"]),
    ],
)
def test_amd_gpus_are_seen_as_the_runtime_sees_them(pretend_two_gpus, environment, architectures):
    found = pf_json("doctor", env=environment)["gpus"]
    assert [gpu["architecture"] for gpu in found if gpu["backend"] == "hip"] == architectures


def test_a_benchmark_that_could_spread_over_several_gpus_says_so(toy, pretend_two_gpus):
    def notes(**environment):
        return " ".join(pf_json("bench", "-C", toy, "--backend", "hip", env=environment)["notes"])

    assert "2 GPUs were visible" in notes()
    assert "visible" not in notes(ROCR_VISIBLE_DEVICES="0")
