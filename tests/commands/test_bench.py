"""`bench`, on a tiny real CMake project."""

import json
import shutil
import signal

import pytest

from tests.helpers import commit_all, edit, git, pf, pf_json, start, wait_until


def test_bench_alternates_passes_arguments_and_records_provenance(toy):
    result = pf_json(
        "bench",
        "-C",
        toy,
        "--rounds",
        "4",
        "-DUNUSED=1",
        "-j1",
        "-p",
        "64",
        env={"GGML_X": "1", "LLAMA_API_KEY": "private"},
    )
    assert [sample["arm"][0] for sample in result["samples"]] == list("bppbbppb")
    (comparison,) = result["comparisons"]
    assert (comparison["test"], comparison["verdict"]) == ("pp64", "faster")
    assert comparison["change_percent"] == pytest.approx(20)
    assert (result["executed"], result["guarded"], result["alternated"]) == (True, True, True)
    assert result["subject"]["commit"] == git(toy, "rev-parse", "HEAD")
    assert "+    return 120;" in result["subject"]["diff"] and "WITNESS" not in result["subject"]["diff"]
    assert result["environment"]["GGML_X"] == "1" and "private" not in json.dumps(result)
    assert result["compiler"] and result["machine"]["kernel"] and result["models"]["m.gguf"]["bytes"] == 4


@pytest.mark.parametrize(
    ("arguments", "change", "verdict", "code"),
    [
        (["--set", "speed=50"], -50, "slower", 1),
        (["--set", "speed=101", "--margin", "2"], 1, "parity", 0),
        (["--on-off"], 20, "faster", 0),
        (["--a-a"], 0, "parity", 0),
        (["--set", "speed=150", "--baseline-set", "speed=120"], 25, "faster", 0),
    ],
)
@pytest.mark.slow
def test_kinds_of_comparison(toy, arguments, change, verdict, code):
    result = pf_json("bench", "-C", toy, *arguments, code=code)
    assert (round(result["comparisons"][0]["change_percent"]), result["comparisons"][0]["verdict"]) == (change, verdict)
    assert (len(set(result["subject"]["arm_sources"].values())) == 1) == (arguments[0] in ("--on-off", "--a-a"))


@pytest.mark.slow
def test_another_commit_as_baseline_with_and_without_a_patch(toy):
    edit(toy / "kernel.c", "100", "80")
    git(commit_all(toy), "tag", "old")
    edit(toy / "kernel.c", "80", "100")
    commit_all(toy)
    for names, change in (([], 25), (["faster"], 50)):
        assert pf_json("bench", *names, "-C", toy, "--baseline", "old")["comparisons"][0][
            "change_percent"
        ] == pytest.approx(change)
    assert pf_json("test", "-C", toy, "--baseline", "old")["passed"]
    assert "no commit 'nope'" in pf("bench", "-C", toy, "--baseline", "nope", code=2).stderr
    assert git(toy, "status", "--porcelain") == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_an_interrupted_bench_keeps_its_rounds_and_resumes(toy, tmp_path, number):
    calls = tmp_path / "calls"
    hook = f"echo >> {calls}; while [ $(wc -l < {calls}) = 6 ]; do sleep 0.1; done"  # The probe, then two rounds.
    bench = start("bench", "-C", toy, env={"TOY_HOOK": hook})
    wait_until(lambda: calls.exists() and len(calls.read_text()) == 6)
    bench.send_signal(number)
    bench.communicate()
    calls.write_text("\n" * 7)
    kept = pf_json("results", "show")
    assert (kept["finished"], len(kept["samples"])) == (False, 4)
    resumed = pf_json("bench", "-C", toy, "--resume")
    assert (resumed["id"], resumed["finished"], len(resumed["samples"])) == (kept["id"], True, 6)
    pf("bench", "-C", toy, "--resume", "--set", "speed=150", code=2)


def test_a_model_that_never_reaches_the_patch_gets_no_verdict(toy, isolated):
    shutil.copy(isolated / "m.gguf", isolated / "dense.gguf")
    edit(isolated / "patches/targets/toy.toml", '"bench", "@arguments"', '"bench", "{{ model }}", "@arguments"')
    edit(toy / "main.c", ", speed());", ', strstr(argv[2], "dense") ? 100 : speed());')
    result = pf_json("bench", "-C", toy, "-m", "dense.gguf", "-m", "m.gguf")
    assert {item["model"]: item["verdict"] for item in result["comparisons"]} == {
        "dense.gguf": None,
        "m.gguf": "faster",
    }
    assert result["executions"] == {"dense.gguf": "not-run", "m.gguf": "seen"}


@pytest.mark.parametrize(
    ("fault", "conclusion"),
    [
        ("if (speed() != 100) abort();", "failed"),
        ("if (speed() != 100) return 0;", "failed"),
        ("abort();", "unfinished"),
    ],
)
@pytest.mark.slow
def test_a_benchmark_that_breaks_down_is_stored_and_blamed_on_the_patch_only_if_the_baseline_works(
    toy, fault, conclusion
):
    edit(toy / "main.c", "    if (strcmp(argv[1]", f"{fault}\n    if (strcmp(argv[1]")
    assert "patched arm" in pf_json("bench", "-C", toy, code=1)["error"]
    stored = pf_json("results", "show")
    assert (stored["conclusion"], stored["finished"], stored["breakdown"]["arm"]) == (conclusion, False, "patched")


@pytest.mark.slow
def test_a_test_that_only_the_baseline_reports_fails_the_benchmark(toy):
    row = r"""if (speed() == 100) puts("{\"n_prompt\": 0, \"n_gen\": 8, \"avg_ts\": 5}");"""
    edit(toy / "main.c", "        return 0;", f"{row}\n        return 0;")
    assert "Only the baseline gave a figure for m.gguf tg8" in pf("bench", "-C", toy, code=1).stdout


@pytest.mark.parametrize(
    "command",
    [
        ["bench", "--margin"],
        ["bench", "--timeout"],
        ["bench", "--idle"],
        ["tune", "faster", "--budget"],
        ["profile", "faster", "--threshold"],
        ["apply", "--threshold"],
        ["logits", "m.gguf", "m.gguf", "--gap"],
    ],
)
def test_nan_is_no_value_for_a_flag(toy, command):
    assert "not a number" in pf(*command, "nan", "-C", toy, code=2).stderr


@pytest.mark.parametrize("margin", ["nan", "inf", "-1.0"])
def test_a_configured_margin_must_be_an_amount(toy, isolated, margin):
    edit(isolated / "patchforge.toml", "[bench]", f"[bench]\nmargin_percent = {margin}")
    assert "margin_percent" in pf("bench", "-C", toy, code=2).stderr


@pytest.mark.slow
def test_a_fallback_to_the_cpu_that_spares_the_baseline_is_the_patchs(toy, toy_on_a_gpu):
    edit(toy / "main.c", 'getenv("TOY_NO_GPU")', "speed() != 100")
    pf("bench", "-C", toy, code=1)
    assert pf_json("results", "show")["conclusion"] == "failed"


@pytest.mark.slow
def test_a_patch_names_the_work_that_reaches_it_and_the_user_has_the_last_word(toy, isolated):
    def work(*more):
        return [(it["model"], it["test"]) for it in pf_json("bench", "-C", toy, *more)["comparisons"]]

    with (isolated / "patches/faster/patch.toml").open("a") as manifest:
        manifest.write('[reached_by]\nmodels = ["its.gguf"]\narguments = ["-p", "4"]\n')
    (isolated / "its.gguf").write_bytes(b"GGUF")
    assert work() == [("m.gguf", "pp4")]
    edit(isolated / "patchforge.toml", 'models = ["m.gguf"]', "")
    assert work() == [("its.gguf", "pp4")]
    assert work("--model", "m.gguf", "--", "-p", "7") == [("m.gguf", "pp7")]
