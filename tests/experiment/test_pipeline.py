"""build, test, bench and results, on a tiny real CMake project."""

import csv
import io
import json
import signal

import psutil
import pytest

from tests.helpers import commit_all, contents, edit, git, pf, pf_json, start, wait_until


def builds(toy, *more):
    return [(arm["cached"], arm["compiled"]) for arm in pf_json("build", "-C", toy, *more)["arms"]]


def test_builds_are_cached_by_sources_and_flags_and_leave_the_checkout_alone(toy):
    before = contents(toy)
    assert builds(toy) == [(False, 2), (False, 1)]
    assert builds(toy) == [(True, 0), (True, 0)]
    assert contents(toy) == before
    pf("apply", "-C", toy)
    assert builds(toy) == [(True, 0), (True, 0)]
    assert builds(toy, "--set", "speed=150") == [(True, 0), (False, 1)]
    assert builds(toy, "-DCMAKE_C_FLAGS=-O1") == [(False, 2), (False, 1)]
    edit(toy / "main.c", "abort();", "abort( );")
    assert [cached for cached, _ in builds(toy)] == [False, False]


def test_a_failed_build_shows_the_first_error_and_the_log(toy):
    edit(toy / "kernel.c", "a + b", "a + undeclared")
    message = pf("build", "-C", toy, code=1).stderr
    assert "kernel.c:6" in message and "undeclared" in message
    with open(message.split("The whole log is ")[1].strip()) as log:
        assert "undeclared" in log.read()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_no_child(toy, tmp_path, number):
    started = tmp_path / "started"
    with (toy / "CMakeLists.txt").open("a") as cmake:
        cmake.write(f"add_custom_target(slow ALL sh -c \"trap '' TERM; touch {started}; sleep 600\" VERBATIM)\n")
    build = start("build", "-C", toy)
    wait_until(started.exists)
    children = psutil.Process(build.pid).children(recursive=True)
    build.send_signal(number)
    build.communicate()
    assert build.returncode == 130
    assert len(children) >= 3
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children), 10)


def test_new_failures_are_told_from_shared_ones(toy):
    edit(toy / "kernel.c", "    return a + b;", "    b += a == 0;\n    return a + b;")
    shared = pf_json("test", "-C", toy)
    assert (shared["shared_failures"], shared["new_failures"], len(shared["cases"])) == (["ADD(n=0)"], [], 6)
    broken = pf_json("test", "-C", toy, "--mutation", "wrong-sum", code=1)
    assert (broken["shared_failures"], broken["new_failures"]) == (["ADD(n=0)"], ["ADD(n=2)"])


@pytest.mark.parametrize(
    ("arguments", "hook", "cause"),
    [
        ([], "false", "crashed"),
        (["--timeout", "0.3"], "sleep 60", "timed out"),
        (["-o", "none"], "true", "no case ran"),
    ],
)
def test_a_run_that_proves_nothing_fails(toy, arguments, hook, cause):
    assert cause in pf_json("test", "-C", toy, *arguments, env={"TOY_HOOK": hook}, code=1)["patched"]["problem"]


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
def test_kinds_of_comparison(toy, arguments, change, verdict, code):
    result = pf_json("bench", "-C", toy, *arguments, code=code)
    assert (round(result["comparisons"][0]["change_percent"]), result["comparisons"][0]["verdict"]) == (change, verdict)
    assert (len(set(result["subject"]["arm_sources"].values())) == 1) == (arguments[0] in ("--on-off", "--a-a"))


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


def test_results_are_listed_filtered_marked_stale_and_exported(toy, isolated, tmp_path):
    model = (isolated / "m.gguf").rename(isolated / "=cmd|<b>[red].gguf")
    pf("test", "-C", toy)
    bench = pf_json("bench", "-C", toy, "-m", model)
    assert [run["kind"] for run in pf_json("results")["results"]] == ["test", "bench"]
    assert [run["id"] for run in pf_json("results", "list", "--model", "CMD")["results"]] == [bench["id"]]
    assert "=cmd|<b>[red].gguf" in pf("results", "show", bench["id"][:6]).stdout
    assert pf_json("results", "-C", toy)["stale"] == {}
    pf("apply", "-C", toy, "--set", "speed=150")
    assert pf_json("results", "-C", toy)["stale"][bench["id"]] == "another diff"

    def export(form):
        return pf("results", "export", "--kind", "bench", "--format", form).stdout

    assert {row["model"] for row in csv.DictReader(io.StringIO(export("csv")))} == {"'=cmd|<b>[red].gguf"}
    assert r"=cmd\|&lt;b&gt;\[red\].gguf" in export("markdown")
    (tmp_path / "all.json").write_text(export("json"))
    elsewhere = {"PATCHFORGE_HOME": str(tmp_path / "elsewhere")}
    for _ in range(2):
        pf("import", tmp_path / "all.json", env=elsewhere)
    assert pf_json("results", "show", env=elsewhere) == bench
    assert len(pf_json("results", env=elsewhere)["results"]) == 1


def test_run_says_that_nothing_ran_for_a_patch_with_no_harness(toy):
    check, tests, bench = pf_json("run", "-C", toy)["results"]
    assert (check["level"], check["passed"]) == ("rendered", None)
    assert "Nothing ran" in check["notes"][0]
    assert tests["passed"] and bench["comparisons"][0]["verdict"] == "faster"
