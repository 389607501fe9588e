"""A first run on an AMD machine. The driver's listing and ROCm's folders are made up; the tools are real."""

import json
import os
import shutil
import subprocess

import pytest

from patchforge.devices.backends import tool_named
from patchforge.devices.machine_faults import fault_of, first_error
from patchforge.support import process
from patchforge.workspace.targets import load_targets
from tests.helpers import edit, needs_hipcc, pf, pf_json, write_script
from tests.standins import QMM

pytestmark = pytest.mark.slow

needs_clang = pytest.mark.needs("clang-hip")


@pytest.fixture
def without_rocm(pretend_gfx1151, tmp_path, monkeypatch):
    """A GPU, and a PATH with all but ROCm's programs."""
    folder = tmp_path / "path"
    folder.mkdir()
    for directory in reversed(os.get_exec_path()):
        for name in os.listdir(directory) if os.path.isdir(directory) else ():
            if not name.startswith("hip"):
                (folder / name).unlink(missing_ok=True)
                (folder / name).symlink_to(os.path.join(directory, name))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("ROCM_PATH")
    if any(name.startswith("rocm") for name in os.listdir("/opt")):
        pytest.skip("this machine has ROCm under /opt")


@pytest.fixture
def wheels(without_rocm, toy, tmp_path):
    """A venv whose hipconfig points into site-packages, and an upstream that needs a library from there."""
    venv = tmp_path / "venv"
    root = venv / "lib/site-packages/_rocm_sdk_devel"
    write_script(venv / "bin/hipcc", "echo HIP version: 7.1.0")
    write_script(venv / "bin/hipconfig", f'echo unpacking; [ "$1" = -R ] && echo {root} || echo {root}/lib/llvm/bin')
    (root / "lib/cmake/hip").mkdir(parents=True)
    (root / "include/hip").mkdir(parents=True)
    (root / "lib/cmake/hip/hip-config.cmake").write_text(f"link_libraries(-L{root}/lib -Wl,--no-as-needed -lwheel)\n")
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", root / "lib/libwheel.so"], check=True)
    check = f'if(NOT "$ENV{{ROCM_PATH}}" STREQUAL "{root}")\nmessage(FATAL_ERROR "ROCM_PATH")\nendif()\n'
    edit(toy / "CMakeLists.txt", "add_executable", f"find_package(hip CONFIG REQUIRED)\n{check}add_executable")
    return venv, root


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "ROCM_PATH", "PATCHFORGE_PYTHON"])
def test_rocm_from_wheels_configures_and_loads(wheels, toy, variable):
    venv, _ = wheels
    named = {variable: str(venv / "bin/python" if variable == "PATCHFORGE_PYTHON" else venv)}
    if variable == "ROCM_PATH":  # The wheels' own folder has these programs too.
        named = {variable: str(wheels[1])}
        shutil.copytree(venv / "bin", wheels[1] / "bin")
    result = pf_json("test", "-C", toy, "--backend", "hip", env=named)
    assert (result["passed"], result["compiler"].partition("; ")[0]) == (True, "HIP version: 7.1.0")


def test_what_rocm_lacks_is_named_and_no_failure_is_stored(wheels, toy):
    venv, root = wheels
    test, active = ("test", "-C", toy, "--backend", "hip"), {"VIRTUAL_ENV": str(venv)}
    found = pf_json("doctor", env=active)
    assert found["rocm"]["packages"] == {"hip": True, "hipblas": False, "rocblas": False}
    assert "libhipblas-dev" in str(found["advice"])

    pf("build", *test[1:], env=active)
    (root / "lib/libwheel.so").unlink()
    for command in ("test", "bench"):
        assert "libwheel.so: cannot open" in pf_json(command, *test[1:], env=active, code=2)["error"]
    edit(toy / "CMakeLists.txt", "find_package(hip ", "find_package(hipblas PATHS /nowhere NO_DEFAULT_PATH ")
    assert "with hipBLAS and rocBLAS" in pf_json(*test, env=active, code=2)["error"]
    assert pf_json("results")["results"] == []


def test_a_message_that_only_the_patched_arm_gives_is_the_patchs_failure(toy, isolated):
    say_and_die = "int speed(void) __attribute__((constructor)); int puts(const char *); void exit(int);"
    edit(toy / "kernel.c", "int speed", f"{say_and_die}\nint speed")
    manifest = isolated / "patches/faster/patch.toml"
    manifest.write_text(
        manifest.read_text() + '[[edits]]\nfile = "kernel.c"\nfunction = "speed"\naction = "insert-before"\n'
        'find = "return"\ntext = \'puts("hipErrorOutOfMemory"); exit(1);\'\n'
    )
    assert pf_json("test", "-C", toy, code=1)["passed"] is False
    assert "the patched arm exited" in pf_json("bench", "-C", toy, code=1)["error"]


def test_a_stale_variable_is_the_first_advice(wheels):
    found = pf_json("doctor", env={"VIRTUAL_ENV": str(wheels[0]), "HIP_PATH": "/gone"})
    assert (found["advice"][0].startswith("HIP_PATH is /gone"), "libhipblas" in str(found["advice"])) == (True, False)


def test_a_gpu_without_its_compiler_is_mentioned_first_and_in_every_result(without_rocm, toy):
    finished = pf("--json", "run", "-C", toy)
    assert finished.stderr.startswith("warning: AMD gfx1151 went unused, because hipcc was not found")
    assert finished.stdout.count("set ROCM_PATH") == 3
    assert "went unused" in pf_json("doctor")["advice"][0]


@pytest.mark.parametrize(
    ("arguments", "environment", "note"),
    [
        (["--backend", "cpu"], {}, "AMD gfx1201 went unused, because the backend is cpu"),
        (["--backend", "hip"], {"HIP_VISIBLE_DEVICES": "1"}, "gfx1151 went unused, because HIP_VISIBLE_DEVICES hides"),
        (["--backend", "hip"], {}, "AMD gfx1201 went unused, because only the first GPU"),
        ([], {"ROCR_VISIBLE_DEVICES": ""}, "gfx1201 went unused, because ROCR_VISIBLE_DEVICES hides it"),
    ],
)
def test_other_idle_gpus_are_mentioned(toy, pretend_two_gpus, arguments, environment, note):
    assert note in str(pf_json("test", "-C", toy, *arguments, env=environment)["notes"])


def test_an_amd_gpu_without_the_compute_driver_is_mentioned(tmp_path):
    (tmp_path / "drm/renderD128/device").mkdir(parents=True)
    (tmp_path / "drm/renderD128/device/vendor").write_text("0x1002\n")
    assert "/dev/kfd" in pf_json("doctor", env={"PATCHFORGE_KFD_DIR": str(tmp_path / "kfd/kfd")})["advice"][0]


@pytest.fixture
def real_hipcc(pretend_gfx1151, monkeypatch):
    """The machine's hipcc, for a GPU that every ROCm knows and that cannot be opened."""
    if os.path.exists("/dev/kfd"):
        pytest.skip("needs a machine without an AMD GPU")
    monkeypatch.delenv("ROCM_PATH")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")


@needs_hipcc
def test_doctor_says_at_which_step_a_hip_program_stops(real_hipcc, tmp_path):
    def trial(**environment):
        found = pf_json("doctor", env=environment)
        assert not found["evidence"][-1]["possible"]
        return found["trials"]["hip"]

    closed = trial()
    assert (closed["steps"], "groups render and video" in closed["fault"]) == (["compiles", "links", "starts"], True)
    assert trial(HIPCC_LINK_FLAGS_APPEND="-lno-such-library")["steps"] == ["compiles"]
    headless = trial(HIPCC_COMPILE_FLAGS_APPEND="-nostdinc++")
    assert (headless["steps"], "install libstdc++-" in headless["fault"]) == ([], True)
    assert "does not know this GPU" in trial(HSA_OVERRIDE_GFX_VERSION="99.0.0")["fault"]


@needs_hipcc
def test_a_crash_of_both_arms_is_the_machines_if_the_test_program_fails_too(real_hipcc, toy):
    crash = {"TOY_HOOK": "false"}
    assert "a small test program" in pf_json("test", "-C", toy, "--backend", "hip", env=crash, code=2)["error"]
    assert pf_json("results")["results"] == []


@needs_hipcc
def test_check_blames_no_kernel_for_the_machine(real_hipcc, fork, tmp_path):
    def error(**environment):
        return pf_json("check", "-C", fork, "--set", "kernels=shared", env=environment, code=2)["error"]

    # No known message: only the small test program shows that this is not the kernels' doing.
    (tmp_path / "broken.h").write_text("#error a broken installation\n")
    assert "the machine's fault" in error(HIPCC_COMPILE_FLAGS_APPEND=f"-include {tmp_path}/broken.h")
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libgone.so"], check=True)
    assert "libgone.so: cannot open" in error(HIPCC_LINK_FLAGS_APPEND=f"-L{tmp_path} -Wl,--no-as-needed -lgone")
    assert pf_json("results")["results"] == []


@needs_clang
def test_rocms_own_clang_is_preferred_and_a_broken_one_passed_over(wheels):
    venv, root = wheels
    own = root / "lib/llvm/bin/clang++"
    write_script(own, '[ "$1" = --version ] && echo AMD clang version 22.0.0 || exit 1')
    found = pf_json("doctor", env={"VIRTUAL_ENV": str(venv)})
    assert [tool["path"] for tool in found["tools"] if tool["name"] == "clang-hip"] == [str(own)]
    assert [proof["possible"] for proof in found["evidence"] if proof["level"] == "compiled"] == [True]


@needs_clang
@pytest.mark.exhaustive
def test_amd_assembly_that_fails_is_the_patchs_fault_only_if_the_baseline_compiles(fork):
    def check(code):
        result = pf_json("check", "-C", fork, "--backend", "emulator", code=code)
        return result["notes"], [case["name"] for case in result["cases"] if case["outcome"] == "failed"]

    refusal = "\n#ifdef __HIP__\n#error not for AMD\n#endif\n"
    pf("apply", "-C", fork, "--set", "kernels=noshared")
    edit(fork / QMM, "    float dot = 0.0f;\n", f"    float dot = 0.0f;{refusal}")
    notes, failures = check(1)
    assert ("may take other branches" in notes[0], failures) == (True, ["gfx1151 assembly"])
    edit(fork / QMM, "  switch (code % 16) {\n", f"  switch (code % 16) {{{refusal}")
    notes, failures = check(0)
    assert ("Not compiled for gfx1151: the baseline arm" in notes[0], failures) == (True, [])


def test_the_cause_of_a_failed_compiler_test_is_shown(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.16)\nproject(any CXX)\n")
    configure = [tool_named("cmake").require(), "-S", tmp_path, "-B", tmp_path / "build"]
    finished = subprocess.run([*configure, "-DCMAKE_CXX_FLAGS=-include absent.h"], capture_output=True, text=True)
    assert "absent.h: No such file" in first_error(finished.stdout + finished.stderr)


@pytest.mark.parametrize(
    ("usage", "backend", "arguments", "added"),
    [
        ("-mmp, --mmap <0|1>", "hip", [], ["-mmp", "0"]),
        ("-lm, --load-mode <none|mmap>\\n-mmp, --mmap (DEPRECATED)", "hip", [], ["-lm", "none"]),
        ("--mmap-like", "hip", [], []),
        ("-lm, --load-mode\\n-mmp, --mmap", "hip", ["--mmap", "1"], ["--mmap", "1"]),
        ("-mmp, --mmap <0|1>", "cpu", [], []),
    ],
)
def test_mmap_is_turned_off_by_the_flag_that_the_tree_has(toy, pretend_gfx1151, usage, backend, arguments, added):
    offered = load_targets()["llama.cpp"].layouts[0].bench.defaults_if_offered
    entries = ", ".join(f'[{list(spellings)}, "{value}"]' for spellings, value in offered)
    edit(
        pretend_gfx1151.parent / "patches/targets/toy.toml",
        "defaults =",
        f"defaults_if_offered = [{entries}], defaults =",
    )
    edit(
        toy / "main.c",
        "    if (getenv(",
        f'    if (!strcmp(argv[argc - 1], "--help")) return puts("{usage}");\n    if (getenv(',
    )
    (command,) = pf_json("bench", "-C", toy, "--backend", backend, "--", *arguments, "-p", "8")["commands"]
    assert command[2:-2] == added


@pytest.mark.parametrize(("perplexity", "passed", "code"), [("13.77", True, 0), ("1565.98", None, 1), ("nan", None, 1)])
def test_two_arms_that_agree_on_garbage_have_not_passed(toy, isolated, perplexity, passed, code):
    printed = f"Mean PPL(Q) : {perplexity}\\nMean PPL(base) : {perplexity}\\nMean KLD: 0.0\\nSame top p: 100.0"
    program = ["sh", "-c", f"echo patchforge-witness launches=1 >&2; printf '{printed}'"]
    with (isolated / "patches/targets/toy.toml").open("a") as target:
        target.write(
            f'[layouts.quality]\nkind = "kl-divergence"\nbaseline = ["true"]\npatched = {json.dumps(program)}\n'
        )
    _, outputs = pf_json("test", "-C", toy, "-m", "m.gguf", "--text", toy / "main.c", code=code)["results"]
    assert outputs["passed"] is passed
    items = pf_json("pr", "faster", "-C", toy, "--out", "pr", code=1)["readiness"]
    assert ["undecided" in item["detail"] for item in items if item["name"] == "quality evidence"] == [not passed]


def test_outputs_are_compared_with_equal_batch_sizes():
    quality = load_targets()["llama.cpp"].layouts[0].quality
    assert {
        words[words.index(flag) + 1] for words in (quality.baseline, quality.patched) for flag in ("-b", "-ub")
    } == {"{{ batch }}"}


@needs_clang
@pytest.mark.parametrize("layout", load_targets()["mlx"].layouts, ids=lambda layout: layout.name)
def test_any_clang_takes_the_flag_that_mlx_passes_for_amds(layout):
    command = [tool_named("clang-hip").path, "-parallel-jobs=2", "-fsyntax-only", "-x", "c++", "/dev/null"]
    subprocess.run(command, env=os.environ | layout.backends["hip"].environment, check=True)


@needs_clang
def test_rocm_without_hipcc_is_found_by_amdclang(without_rocm, tmp_path):
    root = tmp_path / "rocm"
    write_script(root / "lib/llvm/bin/amdclang++", f'echo "$@" >> {tmp_path}/calls; exit 1')
    (root / "bin").mkdir()
    (root / "bin/amdclang++").symlink_to("../lib/llvm/bin/amdclang++")
    (root / "include/hip").mkdir(parents=True)
    numbers = {"MAJOR": 10, "MINOR": 2, "PATCH": 7}
    (root / "include/hip/hip_version.h").write_text(
        "".join(f"#define HIP_VERSION_{k} {v}\n" for k, v in numbers.items())
    )
    found = pf_json("doctor", env={"ROCM_PATH": str(root)})
    assert (found["rocm"]["root"], found["rocm"]["clang"]) == (str(root), str(root / "bin/amdclang++"))
    assert "HIP version: 10.2.7" in str(found["tools"]) and "amdrocm-blas-dev" in str(found["advice"])
    assert f"--rocm-path={root} -isystem{root}/include" in (tmp_path / "calls").read_text()


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        ("/usr/include/rocwmma/rocwmma.hpp:29:10: fatal error: 'internal/accessors.hpp' file not found", "ROCm 7.0"),
        (
            '/r/rocwmma/internal/config.hpp:88:15: error: static assertion failed: "Unsupported architecture"',
            "ROCm 7.0",
        ),
        ("Could NOT find BLAS (missing: BLAS_LIBRARIES)", "libopenblas-dev"),
        ("mlx/backend/cpu/lapack.h:15:10: fatal error: lapack.h: No such file or directory", "liblapacke-dev"),
        ("rocBLAS error: Cannot read /venv/lib/rocblas/library/TensileLibrary.dat", "device-gfx1151"),
    ],
)
def test_a_missing_part_of_mlx_s_needs_is_the_machine_s_fault(said, advice):
    assert advice in str(fault_of(process.run(["sh", "-c", 'echo "$0" >&2; exit 1', said])))
