"""Logs in the forms that people post. The values are made up."""

import json
from pathlib import Path

import pytest

from patchforge.formats import backend_ops, kernel_trace, logs, speeds
from patchforge.formats.text import NoResult, Unreadable
from tests.helpers import pf, pf_json

REPORTS = Path(__file__).parent / "reports"
HEADER = "| model | backend | test | t/s |\n| - | - | - | - |\n"


def report(name):
    return (REPORTS / name).read_text()


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("ops-perf-console.log", [10, 30]),
        ("ops-perf.sql", [10, 30]),
        ("bench-override-tensor-regex.md", [410]),
        ("bench-compare-script-table.md", [1000, 1200, 50, 50.5]),
        ("mlx-lm-benchmark.txt", [1005, 41]),
    ],
)
def test_figures_are_imported_and_are_no_pass(name, figures):
    assert [row["mean"] for row in pf_json("import", REPORTS / name)["rows"]] == figures
    assert {run["conclusion"] for run in pf_json("results")["results"]} == {"done"}


@pytest.mark.parametrize(
    ("name", "builds"),
    [
        ("bench-before-and-after-in-one-paste.md", {"aaa1111": [1000], "bbb2222": [1300]}),
        ("bench-compare-script-table.md", {"master": [1000, 50], "my-branch": [1200, 50.5]}),
    ],
)
def test_each_build_in_a_file_is_a_result(name, builds):
    shown = [pf_json("results", "show", it) for it in pf_json("import", REPORTS / name)["ids"]]
    assert {it["subject"]["commit"]: [sample["value"] for sample in it["samples"]] for it in shown} == builds
    assert [it["label"] for it in shown] == [f"{name} ({build})" for build in builds]


def test_builds_may_be_named_above_their_tables():
    text = "".join(f"build: {name}\n{HEADER}| m | CPU | pp1 | 1 ± 0 |\n" for name in ("aaa", "bbb"))
    assert [row.origin.build for row in speeds.read(text).rows] == ["aaa", "bbb"]


def test_each_table_has_the_device_of_its_own_backend():
    text = (
        f"  Device 0: Card A, gfx1151 (0x1151), VMM: no\n{HEADER}| m | ROCm | pp1 | 1 ± 0 |\n"
        f"ggml_vulkan: 0 = Card B (radv) | uma: 1\n{HEADER}| m | Vulkan | pp1 | 1 ± 0 |\n| m | CPU | pp1 | 1 ± 0 |\n"
    )
    assert [row.origin.device for row in speeds.read(text).rows] == ["Card A", "Card B (radv)", ""]


def test_the_device_is_the_one_that_was_chosen():
    assert speeds.read(report("bench-vulkan-dev1-only.md")).facts["device"] == "Big Card (NVIDIA)"
    row = {"n_prompt": 1, "avg_ts": 2, "backends": "CUDA", "gpu_info": "Small, Big"}
    choices = ({"devices": "CUDA1"}, {"split_mode": "none", "main_gpu": 1}, {"devices": "auto"})
    assert [speeds.read(json.dumps(row | it)).facts["device"] for it in choices] == ["Big", "Big", "Small, Big"]


def test_a_column_that_only_later_tables_have_is_a_setting():
    assert [row.variant for row in speeds.read(report("bench-later-table-adds-column.md")).rows] == [
        "fa=default n_ubatch=default",
        "fa=1 n_ubatch=default",
        "fa=1 n_ubatch=2048",
    ]


def test_bars_in_a_tensor_override_stay_in_their_cell():
    (row,) = speeds.read(report("bench-override-tensor-regex.md")).rows
    assert row.fields["ot"] == r"blk\.[0-7]\.ffn_(up|gate)_exps=CPU"


def test_the_compare_script_spells_depths_without_spaces():
    text = report("bench-compare-script-table.md").replace("pp512", "pp512@d4096")
    assert speeds.read(text).rows[0].test == "pp512 @ d4096"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (report("bench-two-ts-columns.md"), "line 1: two columns of speeds have one heading"),
        (f"{HEADER}| m | CPU | pp1 | 1e300 ± 0 |\n", "line 3: the speed is 1e.300, which no benchmark gives"),
        (report("ops-test.csv").replace('"test"', '"perf"'), "holds no times"),
        (report("ops-test.csv").replace('"test"', '"support"'), "no case in it was checked or timed"),
        ("INSERT INTO other (a) VALUES ('1');\n", "not recognised"),
    ],
    ids=["two-columns", "extreme", "perf-csv", "support-csv", "other-sql"],
)
def test_what_cannot_be_read_says_why(text, cause):
    with pytest.raises(Unreadable, match=cause):
        logs.read(text)


def test_a_document_that_mentions_an_error_is_no_crash():
    with pytest.raises(NoResult) as raised:
        logs.read("Some notes.\n" * 20 + "An error is printed.\n")
    assert raised.value.crash == ""


@pytest.mark.parametrize("ending", ["Aborted (core dumped)\n", "  ADD(n=2): "])
def test_a_good_run_does_not_make_up_for_a_crash_before_it(ending):
    good = "Testing 1 devices\n  ADD(n=1): OK\n  1/1 tests passed\n1/1 backends passed\nOK\n"
    assert backend_ops.read(good + good).problem is None
    assert backend_ops.read(f"Testing 1 devices\n  ADD(n=1): OK\n{ending}{good}").problem == "the run never finished"


def test_two_runs_of_which_the_first_crashed_are_no_pass():
    assert pf_json("import", REPORTS / "ops-two-runs-first-crashes.log", code=1)["ok"] is False


def test_a_failure_names_its_gpu():
    found = pf_json("import", REPORTS / "ops-two-gpus.log", code=1)
    assert (found["passed"], found["failed"]) == (5, 1)
    assert "on ROCm1 (Card B): [MUL_MAT_ID] NMSE" in pf("results", "show").stdout


def test_cases_as_csv(tmp_path):
    found = pf_json("import", REPORTS / "ops-test.csv", code=1)
    assert (found["passed"], found["failed"]) == (1, 1)
    (tmp_path / "cut.csv").write_text("".join(report("ops-test.csv").splitlines(keepends=True)[:2]))
    assert "UNDECIDED" in pf("import", tmp_path / "cut.csv", code=1).stdout


def test_columns_of_cases_may_stand_in_any_order():
    text = "op_params,supported,error_message,test_mode,op_name\nn=1,TRUE,test failed,test,ADD\nn=2,0,,test,ADD\n"
    assert logs.read(text).tests.counts == {"passed": 0, "failed": 1, "unsupported": 1}


def test_a_log_may_hold_checks_and_timings():
    log = logs.read(report("ops-two-gpus.log") + report("ops-perf-console.log"))
    assert (log.tests.counts["passed"], [row.mean for row in log.bench.rows]) == (5, [10, 30])


def test_each_run_of_mlx_lm_is_read_alone():
    text = report("mlx-lm-benchmark.txt")
    rows = logs.read(text + text.replace("512", "2048").replace("=1000.", "=990.")).bench.rows
    assert [(row.test, row.mean) for row in rows[::2]] == [("pp512", 1005), ("pp2048", 1000)]


@pytest.mark.parametrize("name", ["hipLaunchKernel", "hsa_signal_wait", "MEMORY_COPY_HOST_TO_DEVICE", "HIP_API"])
def test_a_profile_without_kernels_is_refused(tmp_path, name):
    (tmp_path / "stats.csv").write_text(report("rocprof-api-only_hip_api_stats.csv").replace("hipLaunchKernel", name))
    with pytest.raises(Unreadable, match="no kernel is in it"):
        kernel_trace.read(tmp_path / "stats.csv")


@pytest.mark.parametrize("chunk", [1, 1 << 20])
def test_a_dispatch_counts_once_however_many_counters_it_has(monkeypatch, chunk):
    monkeypatch.setattr(kernel_trace, "_CHUNK_CHARS", chunk)
    kernels = kernel_trace.read(REPORTS / "rocprof-counter-collection.csv").kernels
    assert [(usage.calls, usage.total_ns) for usage in kernels.values()] == [(1, 600_000), (1, 400_000)]
