"""`bench --kernel` and kernel tuning: their programs compile for every backend, and the passing path runs."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from patchforge.build.harnesses import HarnessCompiler
from patchforge.devices.backends import BACKENDS
from patchforge.kernels.harness import LiftedHarness
from patchforge.kernels.timing import compile_benchmark
from patchforge.measure.arms import ComparisonFlags
from patchforge.measure.preparing import prepare
from patchforge.patching.project import Project
from tests.helpers import ROOT, edit, needs_hipcc, pf, pf_json, start, status, write_script
from tests.standins import QMM
from tests.templates.test_mlx_patches import WORD_PATH

pytestmark = pytest.mark.slow
TWO_VARIANTS = ["--set", "kernels=shared"]


@pytest.fixture
def gpu_on_the_cpu(pretend_gfx1151, isolated):
    write_script(isolated / "bin/hipcc", f'exec {sys.executable} {ROOT}/tests/hipcc_on_the_cpu.py "$@"')


@pytest.mark.parametrize("checkout", ["fork", "llama"])
@pytest.mark.parametrize(
    ("backend", "architecture"),
    [
        pytest.param("hip", "gfx1030", marks=needs_hipcc),
        pytest.param("cuda", "sm_90", marks=pytest.mark.needs("nvcc")),
    ],
)
def test_the_benchmark_compiles_and_links_for_a_gpu(request, checkout, backend, architecture):
    with prepare(Project(request.getfixturevalue(checkout)), ComparisonFlags()) as experiment:
        harness = LiftedHarness.of(experiment, experiment.required_patches()[0])
    program = compile_benchmark(harness, HarnessCompiler.of(BACKENDS[backend], architecture))
    assert f"{backend}GraphLaunch" in subprocess.run(["nm", program], capture_output=True, text=True).stdout


@pytest.mark.parametrize(("checkout", "shapes"), [("fork", 7), ("llama", 8)])
def test_the_emulator_runs_every_shape_and_gives_no_speed(request, checkout, shapes, tmp_path):
    result = pf_json("bench", "--kernel", "--backend", "emulator", "-C", request.getfixturevalue(checkout))
    assert (result["level"], result["passed"], len(result["cases"])) == ("emulated", True, 2 * shapes)
    assert result["samples"] == result["comparisons"] == []
    pf("report", "-o", tmp_path / "report.html")
    assert "gives no speed" in (tmp_path / "report.html").read_text()


def test_a_benchmark_that_reads_out_of_bounds_fails_on_the_emulator(fork):
    pf("apply", "-C", fork)
    assert "no shape" in pf("bench", "--kernel", "--backend", "emulator", "-C", fork, "--", "none", code=1).stderr
    edit(fork / QMM, "* groups + g) * 32;", "* groups + g) * 32 - 32;")
    result = pf_json("bench", "--kernel", "--backend", "emulator", "-C", fork, code=1)
    (failure,) = (case for case in result["cases"] if case["outcome"] == "failed")
    assert failure["arm"] == "patched"
    assert re.search(
        "bad read|buffer-overflow|insufficient space", failure["detail"]
    )  # Any sanitizer may see it first.


@pytest.mark.exhaustive
def test_tuning_on_the_emulator_checks_each_variant_and_picks_none(fork, tmp_path):
    own = shutil.copytree(ROOT / "templates" / WORD_PATH, tmp_path / "own" / WORD_PATH)
    edit(own / "group_path.hip.j2", "scales[at]", "scales[at - g]")
    search = ["tune", WORD_PATH, "-C", fork, "--backend", "emulator", *TWO_VARIANTS]
    good, bad = pf_json(*search), pf_json(*search, "--patches", own.parent, code=1)
    assert (good["level"], good["passed"], good["ranking"], good["apply"]) == ("emulated", True, [], None)
    assert [case["outcome"] for case in (*good["cases"], *bad["cases"])] == ["passed", "passed", "failed", "passed"]


def test_timings_become_rounds_and_comparisons(fork, gpu_on_the_cpu):
    bench = start("--json", "bench", "--kernel", "-C", fork, "--", "noshared")
    result = json.loads(bench.communicate()[0])
    assert bench.returncode == (result["conclusion"] == "slower")  # These times are a busy CPU's.
    assert [(item["test"], item["rounds"]) for item in result["comparisons"]] == [
        ("4096x64", 3),
        ("4096x128", 3),
        ("4096x256", 3),
    ]
    assert {sample["fields"]["bytes"] for sample in result["samples"]} == {4096 * k * 17 // 32 for k in (64, 128, 256)}
    assert result["execution"] == "unknown"
    assert "Geometric means: noshared" in pf("results", "show").stdout


def test_kernel_tuning_ranks_the_variants_and_its_command_applies_the_best(fork, gpu_on_the_cpu):
    result = pf_json("tune", WORD_PATH, "-C", fork, *TWO_VARIANTS, "--", "shared 4096x2880")
    assert (result["finished"], result["cases"], len(result["ranking"])) == (True, [], 2)
    assert all(item["final"] for item in result["ranking"])
    pf(*shlex.split(result["apply"])[1:])
    assert status(fork, WORD_PATH)["parameters"] == result["best"]
