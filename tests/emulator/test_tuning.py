"""`tune PATCH` on the emulator, for a patch with no harness."""

import pytest

from tests.emulator.commands import DOUBLING, patched
from tests.helpers import edit, pf, pf_json

pytestmark = pytest.mark.slow


def outcomes(result):
    return {case["name"]: case["outcome"] for case in result["cases"]}


def test_each_variant_meets_the_upstreams_tests_and_a_second_run_goes_on(tiny, isolated):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + 1 * x[i];")
    command = ("tune", "mine", "-C", tiny, "--backend", "emulator", "--vary", "+ {factor=1,1.0f,3,banana} *")
    first = pf_json(*command, "--budget", "0")
    assert (first["conclusion"], outcomes(first)) == ("unfinished", {"defaults": "passed"})
    assert first["execution"] == "seen"
    second = pf_json(*command, "--budget", "0", code=(0, 1))
    assert second["id"] == first["id"] and len(second["cases"]) == 2
    assert outcomes(pf_json(*command, code=1)) == {
        "defaults": "passed",
        "factor=1.0f": "passed",
        "factor=3": "failed",
        "factor=banana": "failed",
    }


def test_variants_of_a_line_that_no_case_runs_do_not_pass(tiny):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + 1 * x[i];")
    command = ("tune", "mine", "-C", tiny, "--backend", "emulator", "--vary", "+ {1,3} *", "-o", "SUM")
    result = pf_json(*command, code=1)
    assert (set(outcomes(result).values()), result["execution"]) == ({"failed"}, "unknown")


def test_a_variant_does_not_pass_by_the_patchs_other_lines(tiny):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];\n    if (n < 0) {\n        y[i] = 5;\n    }")
    result = pf_json("tune", "mine", "-C", tiny, "--backend", "emulator", "--vary", "= {stored=5,6};", code=1)
    assert outcomes(result) == {"defaults": "passed", "stored=6": "failed"}
    assert "no test ran the lines that stored changes" in result["cases"][-1]["detail"]


def test_a_patch_on_top_is_in_neither_arm(tiny):
    patched(tiny, "scale.cu", DOUBLING, f"const int two = 2;\n    {DOUBLING}")
    edit(tiny / "gpu/scale.cu", DOUBLING, f"{DOUBLING}\n    y[i] = two * x[i];")
    pf("new", "top", "-C", tiny, "--requires", "mine")
    result = pf_json("test", "mine", "-C", tiny, "--backend", "emulator", "-o", "SCALE")
    assert "top is in neither arm" in " ".join(result["notes"])


def test_a_search_is_not_resumed_once_the_patch_has_changed(tiny, isolated):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + 1 * x[i];")
    command = ("tune", "mine", "-C", tiny, "--backend", "emulator", "--budget", "0")
    first = pf_json(*command, "--vary", "+ {factor=1,3,4} *")
    edit(isolated / "patches/mine/patch.toml", "{{ factor }}", "{{ factor if factor < 3 else 1 }}")
    assert pf_json(*command)["id"] != first["id"]
