"""`tune PATCH` on the emulator, for a patch with no harness."""

import pytest

from tests.emulator.commands import DOUBLING, patched
from tests.helpers import edit, pf_json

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


def test_a_search_is_not_resumed_once_the_patch_has_changed(tiny, isolated):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + 1 * x[i];")
    command = ("tune", "mine", "-C", tiny, "--backend", "emulator", "--budget", "0")
    first = pf_json(*command, "--vary", "+ {factor=1,3,4} *")
    edit(isolated / "patches/mine/patch.toml", "{{ factor }}", "{{ factor if factor < 3 else 1 }}")
    assert pf_json(*command)["id"] != first["id"]
