import contextlib
import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchforge.formats import backend_ops, speeds, suites
from patchforge.formats.outputs import read_divergence, read_logit_trace
from patchforge.formats.text import MAX_BYTES
from patchforge.support.errors import BadInput
from tests.helpers import SAMPLES, needs_samples, pf, pf_json

rows = st.lists(
    st.fixed_dictionaries(
        {
            "model_type": st.sampled_from(["llama 7B Q4_0", "qwen3moe 30B.A3B Q4_K - Medium", "a, b; c", "modèle"]),
            "n_prompt": st.sampled_from([128, 4096]),
            "n_gen": st.just(0),
            "avg_ts": st.integers(1, 10**7).map(lambda hundredths: hundredths / 100),
            "stddev_ts": st.just(0.25),
        }
    ).map(lambda row: dict(sorted(row.items()))),
    min_size=1,
    max_size=4,
)


def as_csv(items, separator=",", decimal="."):
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=separator, quoting=csv.QUOTE_ALL if decimal == "." else csv.QUOTE_MINIMAL)
    writer.writerow(items[0])
    writer.writerows(
        [str(v).replace(".", decimal) if isinstance(v, float) else v for v in item.values()] for item in items
    )
    return stream.getvalue()


def as_sql(items):
    inserts = (
        f"INSERT INTO llama_bench ({', '.join(item)}) VALUES ({', '.join(map(repr, map(str, item.values())))});"
        for item in items
    )
    return "CREATE TABLE IF NOT EXISTS llama_bench (\n  avg_ts REAL\n);\n\n" + "\n".join(inserts) + "\n"


def as_markdown(items):
    body = "".join(f"| {item['model_type']} | pp{item['n_prompt']} | {item['avg_ts']:.2f} ± 0.25 |\n" for item in items)
    return f"| model | test | t/s |\n| --- | --: | --: |\n{body}"


WRITERS = [
    as_csv,
    as_sql,
    as_markdown,
    lambda items: json.dumps(items, indent=2),
    lambda items: "".join(json.dumps(item) + "\n" for item in items),
    lambda items: "sep=;\n" + as_csv(items, ";", ",") + ";;;;\nTotal;1;512;128;1\n",
    lambda items: as_csv(items, "\t").replace("avg_ts", "AVG_TS"),
]


def values(text):
    return [(row.model, row.test, row.mean, row.stddev) for row in speeds.read(text).rows]


def expected(items):
    return [(item["model_type"], f"pp{item['n_prompt']}", item["avg_ts"], 0.25) for item in items]


@given(rows, rows, st.sampled_from(WRITERS), st.sampled_from(["\n", "\r\n"]))
def test_every_format_reads_the_same_among_log_lines(first, second, write, newline):
    text = f"ggml_cuda_init: found 1 ROCm devices:\n\n{write(first)}\nbuild: abc (1)\n{write(second)}"
    assert values(text.replace("\r\n", "\n").replace("\n", newline)) == expected(first + second)


@given(rows, st.sampled_from(WRITERS[:5]), st.data())
def test_a_cut_file_never_gives_a_wrong_row(items, write, data):
    text = write(items)
    with contextlib.suppress(BadInput):
        found = values(text[: data.draw(st.integers(0, len(text)))])
        assert found == expected(items)[: len(found)]


@given(st.text('{}[]",:|;\n\t 0123456789.-±abOKFAIL()=#', max_size=200), st.sampled_from(WRITERS), rows)
def test_noise_gives_a_result_or_a_message(noise, write, items):
    for read in (speeds.read, backend_ops.read, read_logit_trace, suites.read_unittest, suites.read_cargo_test):
        for text in (noise, write(items) + noise):
            try:
                assert read(text) is not None
            except BadInput as error:
                assert str(error).startswith("line ")


TABLE = as_markdown([{"model_type": "m", "n_prompt": 512, "avg_ts": 12.5}])


@pytest.mark.parametrize(
    "data",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.encode("cp1252"),
        TABLE.encode().decode("cp437").encode("utf-16"),
    ],
    ids=["bom", "powershell", "ansi", "powershell-oem"],
)
def test_encodings(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    assert [(row["mean"], row["stddev"]) for row in pf_json("import", tmp_path / "file")["rows"]] == [(12.5, 0.25)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "line 1: the file is empty"),
        (b"\x7fELF\0\1\2\3" * 40, "binary"),
        (b"name,age\nx,3\n", "not recognised"),
        (TABLE.encode()[:-4], "line 3: the file is cut short"),
        (b"n_prompt;n_gen;avg_ts\n512;0;1,234\n", "line 2: the speed is '1,234'"),
        (b'{"patchforge_results": 1, "results": [{"run": {"kind": "profile", "level": "ran"}}]}', "damaged"),
        (b'{"patchforge_results": 2}', "newer patchforge"),
        (None, "over the limit"),
    ],
)
def test_a_bad_file_is_explained_and_nothing_is_stored(tmp_path, data, cause):
    (tmp_path / "good").write_text(TABLE)
    with (tmp_path / "bad").open("wb") as stream:
        stream.truncate(MAX_BYTES + 1) if data is None else stream.write(data)
    assert cause in pf("import", tmp_path / "good", tmp_path / "bad", code=2).stderr
    assert pf_json("results")["results"] == []


def test_rows_of_one_test_are_told_apart_by_their_settings():
    text = "| model | fa | test | t/s |\n| m | 0 | pp 512 | 1 ± 0 |\n| m | 1 | pp 512 | 2 ± 0 |\n"
    assert [row.label for row in speeds.read(text).rows] == ["pp512 fa=0", "pp512 fa=1"]


def test_a_case_cut_off_by_a_crash_is_a_failure():
    log = backend_ops.read("  ADD(n=1): \x1b[1;32mOK\x1b[0m\n  ADD(n=2): driver says hello\nOK\n  ADD(n=3): ")
    assert ([case.outcome for case in log.cases], log.problem) == (
        ["passed", "passed", "failed"],
        "the run never finished",
    )


@pytest.mark.parametrize(
    ("candidate", "code", "text"),
    [
        ("0\t0\t7\t0.1\t7,9\t1.0,0.9\n", 0, "0 of them decided"),
        ("0\t0\t7\t0.1\t9,7\t1.0,0.9\n", 1, "7 became 9"),
        ("0\t0\t7\t0.1\t7,9\tnan,nan\n", 1, "1 of them decided"),
        ("0\t0\t8\t0.1\t7,9\t1.0,0.9\n", 2, "another position or target"),
        ("0\t0\t7\t0.1\t7,9\t1.0", 2, "line 1: 2 ids and 1 logits"),
    ],
)
def test_logits(tmp_path, candidate, code, text):
    (tmp_path / "old").write_text("# model\tm\n0\t0\t7\t0.1\t7,9\t2.3,0.3\n")
    (tmp_path / "new").write_text(candidate)
    finished = pf("logits", tmp_path / "old", tmp_path / "new", code=code)
    assert text in finished.stdout + finished.stderr


@needs_samples
class TestSamples:
    @pytest.mark.parametrize(
        ("name", "count", "first"),
        [
            ("depth.log", 2, ("pp2048 @ d65536", 371.47, 2.43)),
            ("2026-08.jsonl", 9, ("pp2048", 106.986761, 0.173429)),
            ("log-lines.jsonl", 6, ("pp512", 5007.643797, 0)),
        ],
    )
    def test_llama_bench(self, name, count, first):
        found = pf_json("import", SAMPLES / "llama-bench" / name)["rows"]
        assert (len(found), (found[0]["test"], found[0]["mean"], found[0]["stddev"])) == (count, first)

    def test_build_and_gpu(self):
        found = pf_json("import", SAMPLES / "llama-bench/depth.log")
        assert (found["build"], found["architecture"]) == ("0253fb21f", "gfx1151")

    @pytest.mark.parametrize(
        ("name", "quote"), [("crashed.log", "ErrorDeviceLost"), ("header-only.log", "failed to load model")]
    )
    def test_runs_with_no_row(self, name, quote):
        assert quote in pf("import", SAMPLES / "llama-bench" / name, code=2).stderr

    def test_one_sample_an_arm_is_inconclusive(self):
        ids = pf_json("import", SAMPLES / "llama-bench/arm-hip.jsonl", SAMPLES / "llama-bench/arm-rocwmma.jsonl")["ids"]
        result = pf_json("results", "compare", *ids)
        first = result["comparisons"][0]
        assert (round(first["change_percent"], 2), first["verdict"], result["alternated"]) == (
            2.84,
            "inconclusive",
            False,
        )
        assert len(result["comparisons"]) == 10

    @pytest.mark.parametrize(
        ("name", "counts"),
        [("broken-map", (773, 17, 0)), ("failures", (2, 2, 1)), ("crashed", (2, 0, 0)), ("nothing-ran", (0, 0, 0))],
    )
    def test_backend_ops(self, name, counts):
        found = pf_json("import", SAMPLES / "test-backend-ops" / f"{name}.log", code=1)
        assert (found["passed"], found["failed"], found["unsupported"], found["ok"]) == (*counts, False)

    def test_logits(self):
        found = pf_json("logits", SAMPLES / "logits/reference.tsv", SAMPLES / "logits/candidate.tsv", code=1)
        assert (found["decided_positions"], found["decided_mismatches"]) == (2, 1)


def test_perplexity_without_its_summary_says_how_much_it_covers():
    row = "   2     521.9959 ±    1.5463      -0.00000 ±    0.00002"
    row += "       0.00300 ±    0.00000     0.000 ±  0.000 %     97.500 ±  0.000 %"
    figures = read_divergence(row)
    assert (figures["mean_kl_divergence"], figures["same_top_token_percent"]) == (0.003, 97.5)
    assert figures["over_the_first_chunks"] == 2


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("test_add (suite.Ops.test_add) ... ok\n\n------\nRan 1 test in 0.1s\n\nOK\n", "unittest"),
        ("running 1 test\ntest ops::add ... ok\n\ntest result: ok. 1 passed; 0 failed\n", "cargo-test"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "  \r\n"])
def test_import_reads_every_format_that_a_target_can_name(tmp_path, text, name, line_end):
    (tmp_path / "log").write_text(text.replace("\n", line_end))
    result = pf_json("import", tmp_path / "log")
    assert (result["format"], result["passed"], result["ok"]) == (name, 1, True)


ONE_PROGRAM = "running 1 test\ntest add ... ok\n\ntest result: ok. 1 passed; 0 failed\n\n"
ONE_MODULE = "test_add (a.Ops.test_add) ... ok\n\n------\nRan 1 test in 0.1s\n\nOK\n"


@pytest.mark.parametrize(
    "text",
    [
        ONE_PROGRAM + "     Running tests/gpu.rs\n",
        ONE_PROGRAM + "     Running tests/gpu.rs\n\nrunning 3 tests\ntest mul ... ok\n",
        ONE_PROGRAM + "error: test failed, to rerun pass `--test gpu`\n",
        ONE_MODULE + "test_mul (b.Ops.test_mul) ... ok\n",
    ],
)
def test_a_suite_that_stops_after_its_first_part_is_no_pass(tmp_path, text):
    (tmp_path / "log").write_text(text)
    assert pf_json("import", tmp_path / "log", code=1)["ok"] is False


@pytest.mark.parametrize(
    "text",
    [
        "main.c:3: error: expected a semicolon\n",
        "llama-bench gave an error yesterday\n",
        "void ggml_add(float * gradv) {\n    GGML_ASSERT(gradv);\n}\n",
        "/src/ggml-cuda.cu:12:3: error: expected a semicolon\n",
    ],
)
def test_a_text_with_an_error_is_no_crashed_benchmark(tmp_path, text):
    (tmp_path / "make.log").write_text(text)
    assert "not recognised" in pf("import", "--keep-going", tmp_path / "make.log", code=2).stderr
    assert pf_json("results")["results"] == []
