"""Vulkan: real shaders on the real lavapipe, and a loader of our own for the GPUs that CI lacks."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from patchforge.devices.vulkan import Vulkan
from patchforge.measure.guard import holding
from tests.helpers import TOY, commit_all, edit, pf, pf_json, write_script

GLSLC = shutil.which("glslc")
LAVAPIPE = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None)
SHADERS = "ggml/src/ggml-vulkan/vulkan-shaders"
RADV, AMDVLK, NVIDIA = "Radeon 8060S (RADV GFX1151)", "Radeon 8060S", "NVIDIA H100"
SOFTWARE = "llvmpipe, software on the CPU"
VULKAN = ("--backend", "vulkan")

pytestmark = pytest.mark.skipif(
    not (GLSLC and LAVAPIPE and Path("/usr/include/vulkan/vulkan.h").exists()),
    reason="needs glslc, Vulkan's headers and lavapipe",
)


@pytest.fixture(scope="session")
def pretended_sdk(tmp_path_factory):
    sdk = tmp_path_factory.mktemp("sdk")
    (sdk / "lib").mkdir()
    source = Path(__file__).with_name("vulkan_loader.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", sdk / "lib/libvulkan.so.1"], check=True)
    return sdk


@pytest.fixture
def pretend(pretended_sdk, monkeypatch):
    """Takes the letters of vulkan_loader.c."""
    monkeypatch.setenv("VULKAN_SDK", str(pretended_sdk))
    return lambda letters: monkeypatch.setenv("PRETEND_DEVICES", letters)


@pytest.fixture
def toy_on_vulkan(toy, isolated):
    edit(isolated / "patches/targets/toy.toml", "hip = {}", "hip = {}, vulkan = {}")
    return toy


@pytest.fixture
def shaders(tmp_path, isolated, monkeypatch):
    """An upstream of one shader, on lavapipe."""
    monkeypatch.delenv("VULKAN_SDK", raising=False)
    monkeypatch.setenv("VK_DRIVER_FILES", str(LAVAPIPE))
    config = isolated / "patchforge.toml"
    config.write_text('patches = ["patches"]\n' + config.read_text())
    (isolated / "patches").mkdir()
    return commit_all(shutil.copytree(TOY / "vulkan", tmp_path / "upstream"))


def made_patch(checkout, name, file, old, new):
    edit(checkout / SHADERS / file, old, new)
    pf("new", name, "-C", checkout)
    pf("revert", name, "-C", checkout)
    return name


@pytest.mark.parametrize(
    ("letters", "selection", "taken"),
    [
        ("lanr", None, [NVIDIA, RADV]),
        ("ra", None, [RADV]),
        ("on", None, [NVIDIA]),
        ("lv", None, ["Virtio"]),
        ("l", None, [SOFTWARE]),
        ("", None, []),
        ("ral", "1", [AMDVLK]),
        ("ral", "2, 0", [SOFTWARE, RADV]),
        ("ral", "1,x,0", [AMDVLK]),
        ("ral", "0,3", []),
        ("l", "", []),
    ],
)
def test_devices_are_taken_as_ggml_takes_them(pretend, letters, selection, taken):
    pretend("n")
    chosen = {} if selection is None else {"GGML_VK_VISIBLE_DEVICES": selection}
    backend = Vulkan().started_with({"PRETEND_DEVICES": letters, **chosen})
    assert [device.name for device in backend.visible_devices()] == taken
    assert not any(device.is_software for device in backend.devices())


@pytest.mark.parametrize(
    ("letters", "environment", "advice"),
    [
        ("", {}, "mesa-vulkan-drivers"),
        ("!", {}, "A Vulkan driver is broken"),
        ("rl", {"GGML_VK_VISIBLE_DEVICES": "7"}, f"0 is {RADV}; 1 is {SOFTWARE}"),
    ],
)
def test_without_a_device_the_error_says_why(toy_on_vulkan, pretend, letters, environment, advice):
    pretend(letters)
    assert advice in pf("test", "-C", toy_on_vulkan, *VULKAN, env=environment, code=2).stderr


@pytest.mark.parametrize("command", [("check",), ("bench", "--kernel"), ("tune", "mxfp4-word-path")])
def test_lifted_kernels_are_refused(fork, pretend, command):
    pretend("r")
    assert "has no lifted kernels" in pf(*command, "-C", fork, *VULKAN, code=2).stderr


@pytest.mark.slow
def test_a_gpu_that_hip_lists_too_is_one_gpu(toy_on_vulkan, pretend, pretend_gfx1151, isolated):
    pretend("ral")
    edit(pretend_gfx1151 / "topology/nodes/1/properties", "simd_count", "drm_render_minor 128\nsimd_count")
    bench = ("bench", "-C", toy_on_vulkan, *VULKAN, "--max-wait", 1)
    result = pf_json(*bench, env={"RADV_PERFTEST": "nogttspill"})
    assert (result["machine"]["device"], result["machine"]["architecture"]) == (RADV, "gfx1151")
    assert result["machine"]["memory_limits"]["gpu"] == "512 MiB"
    assert result["environment"]["RADV_PERFTEST"] == "nogttspill"
    assert result["guarded"] is False and "unused" not in " ".join(result["notes"])
    assert [gpu["backend"] for gpu in pf_json("doctor")["gpus"]] == ["hip"]

    with holding(isolated / "patchforge-kfd-1.lock", shared=False, wait=pytest.fail):
        assert "patchforge-kfd-1.lock" in pf(*bench, code=75).stderr
    (pretend_gfx1151 / f"proc/{os.getpid()}").mkdir()
    assert f"(pid {os.getpid()})" in pf(*bench, code=75).stderr


@pytest.mark.slow
def test_a_gpu_that_cuda_lists_too_has_its_sensors(toy_on_vulkan, pretend, tmp_path, monkeypatch):
    pretend("n")
    write_script(
        tmp_path / "bin/nvidia-smi",
        f'case "$1" in *uuid*) echo "GPU-{"b" * 8}-bbbb-bbbb-bbbb-{"b" * 12}, 9.0, 580.1, 1 MiB, H100";;\n'
        '*pstate*) echo "P0, 1980 MHz, 2619 MHz, 41, 90 W, 700 W";; esac',
    )
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    result = pf_json("bench", "-C", toy_on_vulkan, *VULKAN)
    assert result["machine"]["architecture"] == "sm_90"
    assert result["samples"][0]["sensors"]["clocks.sm"] == "1980 MHz"
    assert result["guarded"] is False and "unused" not in " ".join(result["notes"])


@pytest.mark.slow
def test_a_gpu_that_only_vulkan_lists_is_offered_and_not_taken_unasked(toy_on_vulkan, pretend):
    pretend("rl")
    found = pf_json("doctor")
    assert ([gpu["name"] for gpu in found["gpus"]], found["backend"]) == ([RADV], "cpu")
    assert f"{RADV} went unused, because the backend is cpu. `--backend vulkan` uses it." in found["advice"]
    result = pf_json("bench", "-C", toy_on_vulkan, *VULKAN)
    assert not result["guarded"] and "does not list the GPU's processes" in " ".join(result["notes"])


@pytest.mark.slow
def test_each_arm_runs_once_untimed_while_the_driver_compiles(toy_on_vulkan, pretend, tmp_path):
    pretend("r")
    result = pf_json("bench", "-C", toy_on_vulkan, *VULKAN, env={"TOY_HOOK": f"echo >> {tmp_path}/starts"})
    untimed = (tmp_path / "starts").read_text().count("\n") - len(result["samples"])
    assert untimed == len(("baseline", "patched", "the witness's probe"))


@pytest.mark.slow
def test_doctor_does_not_take_lavapipe_for_a_gpu(shaders):
    found = pf_json("doctor")
    [device] = found["vulkan"]["devices"]
    assert device["is_software"] and device["name"].endswith("software on the CPU") and found["vulkan"]["compiles"]
    assert "vulkan" not in [found["backend"], *(gpu["backend"] for gpu in found["gpus"])]
    assert bool(found["gpus"]) or not next(it["possible"] for it in found["evidence"] if it["level"] == "ran")


@pytest.mark.slow
def test_a_changed_shader_is_built_and_run(shaders):
    same = made_patch(shaders, "same", "scale.comp", "values[i] * factor()", "values[i] + values[i]")
    passed = pf_json("test", same, "-C", shaders, *VULKAN)
    assert passed["machine"]["device"].endswith("software on the CPU") and "glslc" in passed["compiler"]
    assert "gpu" not in passed["machine"]["memory_limits"]
    assert {case["outcome"] for case in passed["cases"]} == {"passed"}

    included = made_patch(shaders, "included", "factor.glsl", "2.0", "3.0")
    failed = pf_json("test", included, "-C", shaders, *VULKAN, code=1)
    assert {(case["arm"], case["outcome"]) for case in failed["cases"]} == {
        ("baseline", "passed"),
        ("patched", "failed"),
    }

    typo = made_patch(shaders, "typo", "scale.comp", "factor()", "factro()")
    said = pf("test", typo, "-C", shaders, *VULKAN, code=1).stderr
    assert "the patched arm failed to build" in said and "scale.comp:11: error" in said


@pytest.mark.slow
def test_it_says_which_changed_lines_were_in_a_dispatched_shader(shaders):
    edit(shaders / SHADERS / "scale.comp", "local_size_x = 1", "local_size_x = 1, local_size_y = 1")
    edit(shaders / SHADERS / "factor.glsl", "0.5", "0.25")
    patch = made_patch(shaders, "both", "factor.glsl", "2.0", "2.0 + gl_LocalInvocationID.x")
    result = pf_json("test", patch, "-C", shaders, *VULKAN)
    states = [(Path(it["file"]).name, it["first"], it["state"]) for it in result["lines"]]
    assert states == [("factor.glsl", 2, "used"), ("factor.glsl", 6, "not-run"), ("scale.comp", 6, "used")]
    assert "in a dispatched shader" in pf("results", "show").stdout


@pytest.mark.slow
def test_another_glslc_builds_again(shaders, tmp_path):
    patch = made_patch(shaders, "same", "factor.glsl", "2.0", "1.0 + 1.0")
    build = ("build", patch, "-C", shaders, *VULKAN)
    sdk = {"VULKAN_SDK": str(tmp_path / "sdk")}
    write_script(tmp_path / "sdk/bin/glslc", f'exec {GLSLC} "$@"')
    assert [[arm["cached"] for arm in pf_json(*build, env=sdk)["arms"]] for _ in "12"] == [[False] * 2, [True] * 2]
    write_script(tmp_path / "sdk/bin/glslc", f'exec {GLSLC} -O "$@"')
    assert "because of a change to " + str(tmp_path / "sdk/bin/glslc") in pf(*build, env=sdk).stderr


@pytest.mark.slow
def test_lavapipe_is_timed_as_software_and_is_no_evidence_for_a_pull_request(shaders, tmp_path):
    patch = made_patch(shaders, "same", "scale.comp", "values[i] * factor()", "values[i] + values[i]")
    with (Path("patches") / patch / "patch.toml").open("a") as manifest:
        manifest.write(
            '\n[[witness]]\nfile = "main.c"\nfunction = "doubled"\naction = "insert-before"\nfind = "return values;"\n'
            "text = 'fputs(\"patchforge-witness runs=1\\n\", stderr);'\n"
        )
    assert "ran on the CPU" in pf("bench", patch, "-C", shaders, *VULKAN, env={"TOY_NO_GPU": "1"}, code=2).stderr
    results = pf_json("run", patch, "-C", shaders, *VULKAN)["results"]
    assert [(result["kind"], result["executed"]) for result in results[1:]] == [("test", True), ("bench", True)]
    assert list(results[-1]["models"]) == ["synthetic:moe-small"]
    items = pf_json("pr", patch, "-C", shaders, "--out", tmp_path / "pr", code=1)["readiness"]
    for item in (item for item in items if item["name"] in ("test evidence", "bench evidence")):
        assert not item["ok"] and "software on the CPU" in item["detail"]
    assert sum(item["name"].endswith("evidence") and "software" in item["detail"] for item in items) == 2


@pytest.mark.slow
def test_a_shaders_literal_is_tuned_and_a_wrong_value_dropped(shaders, isolated):
    (isolated / "m.gguf").write_bytes(b"GGUF")
    made_patch(shaders, "mine", "scale.comp", "* factor();", "* factor() + 0.0;")
    result = pf_json("tune", "mine", "-C", shaders, *VULKAN, "--model", "m.gguf", "--vary", "+ {added=0.0,0.00,1.0};")
    assert [case["name"] for case in result["cases"]] == ["added=1.0"]
    assert {it["variant"] for it in result["ranking"] if it["final"]} == {"defaults", "added=0.00"}
