"""The logs of other benchmarks, and posts that mix them with other text. The values are made up."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from patchforge.formats import kernel_trace, logs
from patchforge.formats.text import NoResult, Unreadable, read_text
from tests.helpers import SAMPLES, needs_samples, pf, pf_json
from tests.results.logs import table, written

LOGS = SAMPLES / "reports/logs"
FIGURES = {
    "batched-bench.log": {
        f"{test} sequences={count}": mean
        for count, means in ((1, (800, 40)), (4, (900, 120)), (8, (950, 200)))
        for test, mean in zip(("pp512", "tg128"), means, strict=True)
    },
    "sweep-bench.log": {"pp512": 1000, "tg128": 50, "pp512 @ d512": 900, "tg128 @ d512": 48}
    | {"pp512 @ d1024": 800, "tg128 @ d1024": 46},
    "server-timings.log": {"pp1000": 800, "tg200": 80, "pp3000": 600, "tg100": 50},
    "bench-verbose.log": {"pp512": 1000, "tg128": 50},
    "benchy.md": {"pp2048": 1000, "tg32": 50, "pp2048 @ d4096": 800, "tg32 @ d4096": 45},
    "mtp-prompts.txt": {"write_code generation": 60, "tell_story generation": 45, "short_answer generation": 55},
    "speed-bench.txt": {"coding prompt": 700, "coding generation": 60, "writing prompt": 650, "writing generation": 45},
    "mlx-lm-generate.txt": {"pp500": 1000, "tg100": 40},
    "mlx-lm-benchmark-older.txt": {"pp1024": 900, "tg64 prompt_tokens=1024": 35}
    | {"pp4096": 700, "tg64 prompt_tokens=4096": 30},
    "bench-then-notes-table.md": {"pp512": 1000, "tg128": 50},
    "bench-sycl.log": {"pp512": 600, "tg128": 30},
    "ik-bench-depth.md": {"tg128": 50, "tg128 @ d2048": 44},
    "ik-bench-depth.jsonl": {"tg128": 50, "tg128 @ d2048": 44},
}
BATCHED = "| PP | TG | B | N_KV | S_PP t/s | S_TG t/s |\n|--|--|--|--|--|--|\n| 64 | 8 | 2 | 144 | {} | 20 |\n"
REQUEST = (
    "slot print_timing: id  1 | task 7 |\n"
    "prompt eval time = 100.00 ms / 50 tokens ( 2.00 ms per token, 500.00 tokens per second)\n"
    "srv  log_server_r: request\n       eval time = {} ms / {} tokens ( 9.00 ms per token, {} tokens per second)\n"
)
OPS = "Testing 1 devices\nBackend 1/1: ROCm0\n{}  9/9 tests passed\n1/1 backends passed\nOK\n"
WHOLE_OPS = OPS.format("  ADD(n=1): OK\n" * 9)
PERF = "  ADD(n=1): 100 runs - 57.00 us/run - 1 kB/run\n"


def imported(path, code=0):
    return [pf_json("results", "show", it) for it in pf_json("import", "--keep-going", path, code=code)["ids"]]


def figures(text):
    return [(row.label, row.mean) for row in logs.read(text).bench.rows]


def ranked():
    rows = pf_json("results", "rank")["rows"]
    return {(row["model"], row["test"]): [(it["build"], it["mean"]) for it in row["ranking"]] for row in rows}


@needs_samples
class TestSamples:
    @pytest.mark.parametrize("name", FIGURES)
    def test_each_gives_its_figures_and_no_complaint(self, name):
        (result,) = imported(LOGS / name)
        assert [(it["test"], it["value"]) for it in result["samples"]] == [*FIGURES[name].items()]
        assert (result["conclusion"], result["notes"]) == ("done", [])

    @pytest.mark.parametrize("name", [*FIGURES, "bench-models-script.md", "compare-ops-table.md", "nix-two-builds.md"])
    def test_a_resaved_copy_reads_the_same(self, name):
        text = (LOGS / name).read_text()
        windows = text.replace("\n", "\r\n")
        copies = (
            windows.encode(),
            text.encode("utf-8-sig"),
            windows.encode("utf-16"),
            text.replace("\n", "\n\n").encode(),
        )
        for copy in copies:
            Path("copy").write_bytes(copy)
            ours, theirs = (
                [replace(it, line=0) for it in logs.read(own).bench.rows] for own in (read_text(Path("copy")), text)
            )
            assert ours == theirs

    @pytest.mark.parametrize(("name", "shares"), [("server-timings.log", [75, 50]), ("mtp-prompts.txt", [75, 50, 75])])
    def test_accepted_drafts_are_shown(self, name, shares):
        shown = pf("import", LOGS / name).stdout
        assert [int(line.split()[-1][:-1]) for line in shown.splitlines() if line.rstrip().endswith("%")] == shares

    def test_the_models_of_a_script_are_kept_apart(self):
        imported(LOGS / "bench-models-script.md")
        means = {key: mean for key, ((_, mean),) in ranked().items()}
        assert (means["demo-9b-GGUF", "tg32 sequences=2"], means["demo-2b-GGUF", "tg32 sequences=2"]) == (70, 250)
        assert (len(means), means["demo 9B Q4_0", "pp2048"], means["demo 2B Q4_0", "tg32"]) == (12, 820, 142)

    @pytest.mark.parametrize(
        ("name", "rankings"),
        [
            ("nix-two-builds.md", [[("7100", 1100), ("7000", 1000)]]),
            ("compare-ops-table.md", [[("tuned", 3), ("master", 2)], [("master", 40), ("tuned", 38)]]),
        ],
    )
    def test_two_builds_are_ranked(self, name, rankings):
        imported(LOGS / name)
        assert [*ranked().values()] == rankings

    @pytest.mark.parametrize("name", ["unrelated-cargo.log", "ops-diff-of-two-logs.diff"])
    def test_what_is_no_log_is_not_stored(self, name):
        assert "not recognised" in pf("import", "--keep-going", LOGS / name, code=2).stderr
        assert pf_json("results")["results"] == []

    def test_a_hole_is_no_pass(self):
        (result,) = imported(LOGS / "ops-nul-hole.log", code=1)
        assert result["conclusion"] == "failed" and "line 706 it has a hole of 3,880 NUL" in result["notes"][0]

    def test_the_same_cases_on_two_builds_are_two_results(self):
        files = [LOGS / f"ops-same-cases-{it}.log" for it in ("hip", "vulkan")]
        pf("import", *files, written("copy.log", files[0].read_text().replace("\n", "\r\n")))
        assert [run["label"] for run in pf_json("results")["results"]] == [it.name for it in files]

    def test_a_crash_keeps_its_rows_and_shows_the_assertion(self):
        (result,) = imported(LOGS / "bench-assert-then-backtrace.log", code=1)
        assert [it["value"] for it in result["samples"]] == [900, 45] and "kv % 256 == 0" in result["notes"][0]

    def test_the_device_of_sycl(self):
        assert imported(LOGS / "bench-sycl.log")[0]["machine"]["device"] == "Blue Card"

    def test_rocprofs_json(self, toy):
        kernels = pf_json(
            "profile", "moe-compact-grid", "--from", LOGS / "rocprofv3_results.json", "--phase", "prefill"
        )
        assert [(it["calls"], it["share_percent"]) for it in kernels["kernels"]] == [(2, 60), (1, 40)]


@pytest.mark.slow
def test_upstreams_published_benchmarks(snapshot):
    files = sorted((snapshot("0.3.38") / "benches").glob("*/*.md"))
    assert len(pf_json("import", *files)["rows"]) == 14 * (36 + 10)
    assert ranked()["gpt-oss-20b-GGUF", "tg32 sequences=32 prompt_tokens=4096"] == [
        ("11fb327bf", 473.59),
        ("b828e18c7", 426.94),
    ]


def test_jsonl_gives_what_the_table_gives():
    row = {"n_kv_max": 512, "flash_attn": 1, "pp": 64, "tg": 8, "pl": 2, "n_kv": 144, "speed_pp": 100, "speed_tg": 20}
    as_a_table = "main: n_kv_max = 512, flash_attn = 1\n" + BATCHED.format(100)
    assert [it.fields for it in logs.read(json.dumps(row)).bench.rows] == [
        it.fields for it in logs.read(as_a_table).bench.rows
    ]
    del row["pl"]
    assert figures(json.dumps(row)) == [("pp64 @ d144", 100), ("tg8 @ d144", 20)]


@pytest.mark.parametrize(
    ("first", "second", "told_by"),
    [
        ("", "", ("run=1", "run=2")),
        ("Before:\n", "With my change:\n", ("section=Before", "section=With my change")),
        (
            "main: n_kv_max = 9, flash_attn = 0\n",
            "main: n_kv_max = 9, flash_attn = 1\n",
            ("flash_attn=0", "flash_attn=1"),
        ),
    ],
)
def test_tables_that_may_be_of_other_code_are_not_averaged(first, second, told_by):
    found = figures(first + BATCHED.format(100) + second + BATCHED.format(300))[::2]
    assert [(label.replace(" sequences=2", ""), mean) for label, mean in found] == [
        (f"pp64 {told_by[0]}", 100),
        (f"pp64 {told_by[1]}", 300),
    ]


def test_llama_bench_has_rounds_only_where_the_build_and_the_title_agree():
    def labels(first, second, cut="nothing"):
        tables = (table({"pp1": mean}).partition(cut)[0] for mean in (1, 2))
        return [label for label, _ in figures("".join(map("".join, zip((first, second), tables, strict=True))))]

    assert labels("", "") == labels("Run 1:\n", "Run 2:\n") == ["pp1", "pp1"]
    assert labels("## master\n", "## PR\n") == ["pp1 section=master", "pp1 section=PR"]
    assert labels("", "", cut="build:") == ["pp1 run=1", "pp1 run=2"]


@pytest.mark.parametrize(
    ("first", "second", "sections"),
    [
        ("<details><summary><b>master</b></summary>", "<details><summary>PR</summary>", ["master", "PR"]),
        ("## Card A\n### Results", "## Card B\n### Results", ["Card A", "Card B"]),
        ("$ ~/x/mmq/bin/llama-bench -m a.gguf", "$ ~/x/wmma/bin/llama-bench -m a.gguf", ["mmq", "wmma"]),
        ("./llama-bench \\\n  -m /x/a.gguf", "./llama-bench -m b.gguf", ["a", "b"]),
    ],
)
def test_what_stands_above_a_table_tells_it_from_another(first, second, sections):
    rows = logs.read(f"{first}\n{table({'pp1': 1})}{second}\n{table({'pp1': 2})}").bench.rows
    assert [row.fields["section"] for row in rows] == sections


def test_timings_and_rows_with_remarks_are_kept_apart():
    assert figures(f"master:\n{PERF}PR:\n{PERF}") == [("n=1 section=master", 57), ("n=1 section=PR", 57)]
    text = "| model | test | t/s |\n| m | pp1 | 5 ± 0 | <-- master\n| m | pp1 | **7 ± 0** (+40%) | <-- PR\n"
    assert figures(text) == [("pp1 remark=master", 5), ("pp1 remark=PR", 7)]


def test_a_post_gives_all_that_it_holds():
    averages = "mlx_lm.benchmark --model x/m-4bit -p 64\nAverages: prompt_tps=90.0, generation_tps=9.0\n"
    log = logs.read(WHOLE_OPS + PERF + table({"pp1": 5}) + averages)
    assert (log.tests.counts["passed"], log.tests.problem) == (9, None)
    assert [(it.model, it.test, it.mean) for it in log.bench.rows] == [
        ("ADD", "n=1", 57),
        ("m-4bit", "pp64", 90),
        ("m-4bit", "tg1024", 9),
        ("demo 9B Q4_0", "pp1", 5),
    ]


@pytest.mark.parametrize("ending", ["Segmentation fault", "double free or corruption", "== ERROR SUMMARY: 12 errors"])
def test_a_crash_after_the_last_case_is_no_pass(ending):
    assert logs.read(WHOLE_OPS + ending).tests.problem == f"it reports: {ending}"


def test_a_model_or_a_device_is_not_guessed():
    def models(text):
        return [it.model for it in logs.read(text).bench.rows[::2]]

    first = "$ llama-batched-bench -m a.gguf\n" + BATCHED.format(1)
    assert models(f"{first}## Another\n{BATCHED.format(2)}### Qwen3-4B-Q8_0\n{BATCHED.format(3)}") == [
        "a",
        "",
        "Qwen3-4B-Q8_0",
    ]
    assert models(first.replace("a.gguf", '"$model"')) == [""]
    request = "".join(f"[41] {line}\n" for line in REQUEST.format("90.00", 10, "111.11").splitlines())
    assert models(f"[41] srv load_model: loading model 'a'\n[42] srv load_model: loading model 'b'\n{request}") == ["a"]
    elsewhere = table({"pp1": 2}, build="bbb").partition("\n")[2]
    assert [it.origin.device for it in logs.read(table({"pp1": 1}) + elsewhere).bench.rows] == ["Card A", ""]


def test_what_the_programs_really_print():
    assert figures('{"pp": 0, "tg": 8, "pl": 1, "speed_pp": -nan, "speed_tg": 20}') == [("tg8 sequences=1", 20)]
    twice = '{"model_type": "demo 9B Q4_0", "n_prompt": 1, "avg_ts": 5.001}\n' + table({"pp1": 5})
    assert figures(twice) == [("pp1", 5.001)]
    with pytest.raises(Unreadable, match="no case in it was checked"):
        logs.read("Testing 1 devices\n  ADD(n=1): SUPPORTED\n1/1 backends passed\n")


def test_each_run_has_the_model_and_build_above_it():
    run = "build: {} (c{}) with cc\n$ llama-batched-bench -m /x/{}.gguf\nprint_info: general.name = Other\n{}"
    rows = logs.read("".join(run.format(at, at, f"m{at}", BATCHED.format(at)) for at in (1, 2))).bench.rows
    assert [(it.model, it.origin.build, it.mean) for it in rows[::2]] == [("m1", "c1", 1), ("m2", "c2", 2)]


def test_requests_are_kept_apart_and_a_single_token_has_no_speed():
    text = REQUEST.format("90.00", 10, "111.11") + REQUEST.format("0.00", 1, "1000000.00")
    assert figures(text) == [("pp50 run=1", 500), ("tg10", 111.11), ("pp50 run=2", 500)]


def test_benchy_in_its_three_forms():
    markdown = (
        "| model | test | t/s (total) | t/s (req) | peak t/s |\n|--|--|--|--|--|\n"
        "| m | pp64 @ d9 (c2) | 100 ± 1 | 55 ± 1 | |\n| m | tg8 @ d9 (c2) | 20 ± 1 | 11 ± 1 | 24 ± 0 |\n"
    )
    csv = "model,test_name,t_s_mean,t_s_std\nm,pp64 @ d9 (c2),100,1\nm,tg8 @ d9 (c2),20,1\n"
    run = {"concurrency": 2, "context_size": 9, "prompt_size": 64, "response_size": 8}
    run |= {"pp_throughput": {"mean": 100, "std": 1}, "tg_throughput": {"mean": 20, "std": 1}}
    report = json.dumps({"latency_mode": "api", "model": "m", "max_concurrency": 2, "benchmarks": [run]}, indent=2)
    for text in (markdown, csv, report):
        assert figures(text) == [("pp64 @ d9 sequences=2", 100), ("tg8 @ d9 sequences=2", 20)]
        assert logs.read(text).bench.rows[1].fields["prompt_tokens"] == 64


def test_the_speed_scripts_json_and_its_comparison():
    summary = [{"accept_rate": None, "avg_pred_t_s": 60.0, "category": it} for it in ("qa", "overall")]
    assert figures(json.dumps({"config": {}, "summary": summary}, indent=2)) == [("qa generation", 60)]
    compared = "category  base_avg_pred_t/s  spec_avg_pred_t/s\n--------  -----  -----\nqa  40.00  70.00\nDone.\n"
    assert [(it.origin.build, it.mean) for it in logs.read(compared).bench.rows] == [
        ("baseline", 40),
        ("speculative", 70),
    ]


def test_the_summary_of_server_bench():
    text = "Average prompt length: 9.50 tokens\nAverage prompt speed: 700.00 tokens/s\n"
    text += "Average total generation speed: 80.00 tokens/s\nAverage generation speed per slot: 20.00 tokens/s / slot\n"
    assert figures(text) == [("mean prompt", 700), ("mean generation", 80)]


def test_bandwidth_under_a_heading_of_flops_is_not_called_flops():
    text = "| GGML op | Op parameters | TFLOPS a | TFLOPS b |\n| MUL_MAT | n=1 | 2 | 3 |\n| ADD | n=1 | 200 | 210 |\n"
    rows = logs.read(text + "| VIEW | n=1 | N/A | N/A |\n").bench.rows
    assert [it.unit for it in rows] == ["TFLOPS", "TFLOPS", "TFLOPS or GB/s", "TFLOPS or GB/s"]


@pytest.mark.parametrize(
    "other",
    [
        "| model | size | backend | ngl | fa | test | gain |\n|-|-|-|-|-|-|-|\n| m | 1 | ROCm | 9 | 1 | pp9 | 1.25 |\n",
        "+-------+------+\n| SMI 580   Driver 580 |\n|=======+======|\n| 0 Card | 5W |\n+-------+------+\n",
        '{"role": "user", "content": "half a reque\n',
        "@@ -1,2 +1,2 @@\n | model | test | t/s |\n | m | pp9 | 7 ± 0 |\n-| m | tg9 | 8 ± 0 |\n",
        "==========\nSegmentation fault\n| model | test | t/s |\n| m | pp9 | 7 |\n==========\n"
        "Prompt: 0 tokens, 0.0 tokens-per-sec\n",
    ],
    ids=["a table as wide", "a box", "other JSON", "a diff", "generated text"],
)
@pytest.mark.parametrize("is_above", [True, False])
def test_what_stands_beside_a_table_is_passed_over(other, is_above):
    own = table({"pp1": 5}).partition("\nbuild:")[0]
    log = logs.read(other + "Text.\n" + own if is_above else own + other).bench
    assert ([(it.test, it.mean) for it in log.rows], log.warnings) == ([("pp1", 5)], ())


def test_a_list_of_devices_may_be_as_wide_as_the_table():
    listing = "|ID| Device Type| Name|\n|--|--|--|\n| 0| [level_zero:gpu:0]| Card|\n"
    assert figures(f"| model | test | t/s |\n|-|-|-|\n{listing}| m | pp1 | 5 ± 0 |\n| m | tg1 | 2 ± 0 |\n") == [
        ("pp1", 5),
        ("tg1", 2),
    ]


def test_a_row_without_its_header_is_not_lost_in_silence():
    with pytest.raises(Unreadable, match="line 6: the file is cut short"):
        logs.read(table({"pp1": 5}) + "| m | pp9 | 7 ± 0 |\n")


@pytest.mark.parametrize(
    ("text", "is_a_failed_run"),
    [
        ("./llama-bench: error while loading shared libraries: libhipblas.so.3\n", True),
        ("bash: ./build/bin/llama-bench: No such file or directory\n", True),
        ("/src/ggml/src/ggml-cuda/mmq.cuh:9: fatal error\n", True),
        ("ggml_vulkan: Generating shaders\na.cpp:3:9: error: no member named 'x' in 'vk::Device'\n", False),
        ("HSA_OVERRIDE_GFX_VERSION=11.0.0\nRuntimeError: CUDA error: out of memory\n", False),
        ("ggml_cuda_init: found 1 ROCm devices:\nsrv  update_slots: all slots are idle\n", False),
        ("$ ./llama-cli -m a.gguf\nggml_cuda_init: found 1 ROCm devices:\nSegmentation fault\n", False),
        ("2c2\n<   ADD(n=1): FAIL\n---\n>   ADD(n=1): OK\n", False),
        (
            "llama_perf_context_print: prompt eval time = 9 ms / 9 tokens ( 1 ms per token, 5 tokens per second)\n",
            False,
        ),
    ],
)
def test_only_a_benchmarks_own_marks_make_a_failed_run(text, is_a_failed_run):
    with pytest.raises(NoResult) as raised:
        logs.read(text)
    assert bool(raised.value.crash) == is_a_failed_run


@pytest.mark.parametrize(("listed", "is_whole"), [(9, True), (8, False), (2, True)])
def test_cases_that_the_summary_counts_must_be_there(listed, is_whole):
    """Older versions count all the cases, although `-o` leaves most out."""
    assert (logs.read(OPS.format("  ADD(n=1): OK\n" * listed)).tests.problem is None) == is_whole


def test_a_hole_at_the_start_or_among_speeds():
    Path("ops").write_bytes(b"\0" * 4096 + OPS.format("  ADD(n=1): OK\n" * 9).encode())
    assert "a hole of 4,096" in pf_json("import", "ops", code=1)["problem"]
    Path("bench").write_text(table({"pp1": 5, "tg1": 2}).replace("| pp1", "| pp1" + "\0" * 50))
    assert "line 3: a hole of 50 NUL" in pf("import", "--keep-going", "bench", code=2).stderr


def test_each_process_of_rocprofs_json_numbers_its_own_kernels():
    def process(name, start):
        dispatch = {"start_timestamp": start, "end_timestamp": start + 5, "dispatch_info": {"kernel_id": 1}}
        return {
            "kernel_symbols": [{"kernel_id": 1, "kernel_name": name}],
            "buffer_records": {"kernel_dispatch": [dispatch]},
        }

    text = json.dumps({"rocprofiler-sdk-tool": [process("a", 10), process("b", 100)]})
    (path := Path("trace.json")).write_bytes(text.encode("utf-16"))
    trace = kernel_trace.read(path, [(50, 200)])
    assert ([*trace.kernels], [*trace.windows[0]]) == (["a", "b"], ["b"])
    path.write_text(text[:-9])
    with pytest.raises(Unreadable, match="not rocprofv3's whole JSON"):
        kernel_trace.read(path)
