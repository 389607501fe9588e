"""The comparison of a model's outputs, at several batch sizes."""

import pytest

from tests.helpers import edit, pf, pf_json, write_script

pytestmark = pytest.mark.slow

QUALITY = """
[layouts.quality]
kind = "kl-divergence"
batches = [512, 4, 1]
baseline = ["sh", "-c", 'echo "$0" > "$1"', "{{ batch }}", "{{ reference }}"]
patched = ["{{ target_folder }}/perplexity", "{{ bin }}/toy", "{{ batch }}", "{{ reference }}"]
"""
# Prints the figures in $AT_4, or in $NOISE if the reference is of another batch size. The toy runs at the small ones.
PERPLEXITY = """
[ "$2" = 512 ] || "$1" test > /dev/null
if [ "$(cat "$3")" = "$2" ]; then figures=$(printenv "AT_$2"); else figures=$NOISE; fi
printf 'Mean PPL(Q) : 9.0\\nMean PPL(base) : 9.0\\nMean KLD: %s\\nSame top p: %s\\n' ${figures:-0.0 100.0}"""


@pytest.fixture
def comparing(toy, isolated):
    with (isolated / "patches/targets/toy.toml").open("a") as target:
        target.write(QUALITY)
    write_script(isolated / "patches/targets/perplexity", PERPLEXITY)
    return "-C", toy, "--model", "m.gguf", "--text", toy / "main.c"


def test_each_batch_size_is_judged_against_the_baselines_own_noise(comparing):
    for figures, conclusion in [
        ({"AT_1": "0.0009 98.5"}, "passed"),
        ({"AT_1": "0.004 96.0"}, "failed"),
        ({"AT_1": "0.004 96.0", "NOISE": "0.003 97.0"}, "passed"),
        ({"AT_4": "0.007 96.0", "NOISE": "0.003 97.0"}, "failed"),
        ({"AT_512": "0.004 90.0", "NOISE": "0.003 97.0"}, "failed"),
        ({"AT_4": "nan 100.0", "NOISE": "0.003 97.0"}, "failed"),
        ({"AT_1": "0.004 96.0", "NOISE": "nan 0.0"}, "failed"),
        ({"AT_1": "0.3 70.0", "NOISE": "0.2 80.0"}, "undecided"),
    ]:
        pf("test", *comparing, env=figures, code=int(conclusion != "passed"))
        assert pf_json("results", "show")["conclusion"] == conclusion, figures


def test_run_compares_them_and_says_at_which_sizes_the_patched_code_ran(comparing):
    results = pf_json("run", *comparing, env={"AT_4": "0.0005 99.0"})["results"]
    assert [result["kind"] for result in results] == ["check", "test", "quality", "bench"]
    assert [(it["batch"], it["execution"], it["figures"]["mean_kl_divergence"]) for it in results[2]["batches"]] == [
        (512, "not-run", 0),
        (4, "seen", 0.0005),
        (1, "seen", 0),
    ]
    shown = pf("results", "show", results[2]["id"]).stdout
    assert "did not run" in shown and "0.0005" in shown
    assert pf_json("run", *comparing, env={"AT_1": "0.5 50.0"}, code=1)["results"][-1]["kind"] == "quality"


def test_the_outputs_may_come_from_another_model_than_the_speeds(comparing, toy, isolated):
    (isolated / "small.gguf").write_bytes(b"GGUF")
    *_, outputs, bench = pf_json("run", *comparing, "--text-model", "small.gguf")["results"]
    assert (list(outputs["models"]), list(bench["models"])) == (["small.gguf"], ["m.gguf"])


def test_run_says_what_the_comparison_needs_before_it_touches_the_checkout(comparing, toy, isolated):
    assert "is not a file" in pf("run", "-C", toy, "--text", "missing.txt", code=2).stderr
    edit(isolated / "patches/targets/toy.toml", "[[layouts]]", "[models.tiny]\n[[layouts]]")
    refused = pf("run", "-C", toy, "--model", "synthetic:tiny", "--text", toy / "main.c", code=2)
    assert "needs a real model" in refused.stderr
    assert pf_json("status", "-C", toy)["patches"][0]["state"] == "applicable"
    assert "outputs are not compared" in pf("run", "-C", toy).stderr
