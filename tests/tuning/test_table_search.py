"""`tune --model`, from the first build to the pull request."""

import shlex

import pytest

from tests.helpers import contents, edit, pf, pf_json

pytestmark = pytest.mark.slow


def tune(tabled, *more, **options):
    return pf_json("tune", "-C", tabled, "--backend", "hip", "--model", "m.gguf", *more, **options)


def settings(result):
    return {entry["key"]["n"]: entry["setting"] or entry["remark"] for entry in result["entries"]}


def test_the_winners_become_a_patch_that_is_ready_and_leaves_nothing_to_gain(tabled, isolated):
    before, result = contents(tabled), tune(tabled, "--out", "mine")
    found = settings(result)
    assert contents(tabled) == before
    # At 8 tokens the fastest width loses for the small matrix, and at 64 all others are wrong.
    assert (found[1], found[8], found[16]) == ("width=4", "width=2", "no gain") and "failed with it" in found[64]
    why = {case["name"].partition(": ")[2]: case["detail"] for case in result["cases"]}
    assert "bad width" in why["width=3"] and "the timer stopped" in why["width=8"]

    pf(*shlex.split(result["apply"])[1:])
    rows = "    CASE( 1, 4);\n    CASE( 8, 2);\n    CASE(16, 1);\n    CASE(64, 1);\n"
    assert rows in (tabled / "gpu/product.cpp").read_text()
    where = ("tuned-m", "-C", tabled, "--patches", "mine")
    speeds = {
        it["test"]: round(it["change_percent"]) for it in pf_json("bench", *where, "--backend", "hip")["comparisons"]
    }
    assert speeds == {"pp1": 300, "pp8": 100}
    assert pf_json("pr", *where, "--out", "pr")["ready"]
    assert "+300.0% in pp1" in (isolated / "pr/PR.md").read_text() and list(isolated.glob("pr/plots/search-*.png"))

    again = tune(tabled, "--out", "mine", "--", "-p", "1,8,16")
    assert not again["apply"] and "slower for m=64 n=8" in settings(again)[8]
    assert [it.name for it in (isolated / "mine").iterdir()] == ["tuned-m"]


def test_a_gain_that_the_benchmark_does_not_show_is_not_written(tabled, isolated):
    result = tune(tabled, "--", "-p", "1", env={"TABLED_FLAT": "1"})
    assert "showed no gain" in settings(result)[1] and not (isolated / "patches/tuned-m").exists()


def test_an_entry_that_no_test_case_takes_is_not_written(tabled):
    edit(tabled / "main.cpp", "for (int n : {1, 8, 16, 64})", "for (int n : {1, 2, 16, 64})")
    found = settings(tune(tabled, "--", "-p", "1,8"))
    assert found[1] == "width=4" and "no case of the tests" in found[8]


def test_a_noisy_benchmark_gets_more_rounds_and_the_patch_asks_for_as_many(tabled, isolated):
    pf(*shlex.split(tune(tabled, "--", "-p", "1", env={"TABLED_NOISE": str(isolated / "runs")})["apply"])[1:])
    (item,) = pf_json("bench", "tuned-m", "-C", tabled, "--backend", "hip")["comparisons"]
    assert item["rounds"] == 20


def test_a_killed_search_goes_on_where_it_stopped(tabled, isolated):
    count = f"echo >> {isolated}/answers"
    killing = f"{count}; [ $(wc -l < {isolated}/answers) != 30 ] || kill -9 $(ps -o ppid= -p $PPID)"
    arguments = ("tune", "-C", tabled, "--backend", "hip", "--model", "m.gguf", "--", "-p", "1,8")
    pf(*arguments, env={"TABLED_HOOK": killing}, fresh=True, code=-9)
    resumed = tune(tabled, "--", "-p", "1,8")
    assert settings(resumed) == {1: "width=4", 8: "width=2"}
    assert [run["kind"] for run in pf_json("results")["results"]].count("tune") == 1
    looks = [it["arm"] for it in resumed["samples"] if it["round"] == 0]
    assert len(looks) == len(set(looks))


def test_a_spent_budget_is_no_claim_that_there_is_no_gain(tabled):
    result = tune(tabled, "--budget", "0")
    assert result["conclusion"] == "unfinished" and "budget ended before 4 entries" in result["notes"][-1]
    assert "No gain" not in pf("results", "show").stdout


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give --model"),
        (["--model", "m.gguf", "-o", "ADD"], "are for a patch"),
        (["faster", "--out", "here"], "--out is for launch tables"),
        (["--model", "m.gguf", "--on", "ssh://a", "--on", "ssh://b"], "Give --on once"),
        (["--model", "m.gguf", "--out", "patchforge.toml/below"], "Name another folder"),
        (["--model", "m.gguf", "--backend", "cpu"], "has no launch tables"),
        (["--model", "m.gguf", "--backend", "emulator"], "does not describe launch tables"),
    ],
)
def test_what_cannot_be_tuned_is_refused(toy, arguments, cause):
    assert cause in pf("tune", "-C", toy, *arguments, code=2).stderr
