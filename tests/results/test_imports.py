import csv
import io
import json
import os
import subprocess

import pytest

from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Imported
from patchforge.results.store import Store
from tests.formats.test_reports import REPORTS
from tests.helpers import pf, pf_json
from tests.results.logs import CRASH, table, written

FIRST_ROWS = table({"pp512": 100}).partition("\nbuild:")[0]


def labels(*filters):
    return [run["label"] for run in pf_json("results", "list", *filters)["results"]]


def compared(*files):
    return pf_json("results", "compare", *pf_json("import", *files)["ids"])


def test_a_repeat_adds_nothing_and_only_a_given_label_relabels():
    file = written("a.md", table({"pp512": 100}))
    pf("import", file)
    assert labels() == ["a.md"]
    assert "is now labelled rocm 7, and was a.md" in pf("import", file, "--label", "rocm 7").stderr
    assert "is stored already" in pf("import", file).stderr
    assert labels() == ["rocm 7"]
    assert all(word in pf("results").stdout for word in ("rocm 7", "demo 9B Q4_0", "aaa1111", "ROCm"))
    assert "one line of text" in pf("import", file, "--label", " ", code=2).stderr


@pytest.mark.parametrize("other", [{"build": "bbb2222"}, {"device": "Card B"}, {"ngl": 0}])
def test_equal_numbers_from_elsewhere_are_another_result(other):
    pf("import", written("a.md", table({"pp512": 100})), written("b.md", table({"pp512": 100}, **other)))
    assert labels() == ["a.md", "b.md"]


@pytest.mark.slow
def test_what_the_first_release_stored_is_corrected_and_not_doubled(released):
    names = ("bench-fa0-ub512.jsonl", "bench-later-table-adds-column.md", "bench-vulkan-dev1-only.md")
    files = [REPORTS / name for name in (*names, "ops-two-gpus.log", "ops-two-runs-first-crashes.log")]
    ids = json.loads(released("--json", "import", *files, code=1).stdout)["ids"]
    for _ in range(2):
        assert pf_json("import", *files, code=1)["ids"] == ids
        runs = pf_json("results")["results"]
        assert [run["id"] for run in runs] == ids
        assert (runs[2]["machine"]["device"], runs[4]["conclusion"]) == ("Big Card (NVIDIA)", "failed")


def test_keep_going_stores_crashes_and_lists_the_rest():
    files = [written(*it) for it in (("good.md", table({"pp1": 1})), ("a.log", CRASH), ("b.log", CRASH), ("x", "x"))]
    pf("import", *files[:2], code=2)
    pf("import", "--keep-going", "x", code=2)
    assert labels() == []
    for _ in range(2):
        assert [it["file"] for it in pf_json("import", "--keep-going", *files, code=1)["unreadable"]] == ["x"]
        assert [run["conclusion"] for run in pf_json("results")["results"]] == ["done", "failed", "failed"]
    assert "ErrorDeviceLost" in pf("results", "show").stdout


def test_a_file_of_stderr_goes_with_its_output():
    texts = {"a.stderr.log": CRASH.splitlines()[0], "a.md": table({"pp1": 1}), "b.jsonl": "", "b.stderr.log": CRASH}
    found = pf_json("import", "--keep-going", *(written(*it) for it in texts.items()), code=1)
    assert found["unreadable"] == []
    runs = pf_json("results")["results"]
    assert [(run["label"], run["conclusion"]) for run in runs] == [("a.md", "done"), ("b.jsonl", "failed")]


def test_filters_ignore_case_and_punctuation():
    pf("import", written("rocm-7_2.md", table({"pp1": 1}, model="gpt-oss 20B", device="Radeon 8060S")))
    pf("import", written("other.md", table({"pp1": 2}, build="bbb2222")))
    for it in (("--model", "GPT_OSS-20b"), ("--device", "radeon-8060s"), ("--label", "ROCm7.2"), ("--commit", "AAA")):
        assert labels(*it) == ["rocm-7_2.md"]
    assert labels("--label", "%") == []


def test_remove_takes_all_or_none():
    a, b = pf_json("import", written("a.md", table({"pp1": 1})), written("b.md", table({"pp1": 2})))["ids"]
    pf("results", "remove", a, "nothing", code=2)
    assert pf_json("results", "remove", b[:6], b)["removed"] == [b]
    pf("results", "remove", "", code=2)
    assert labels() == ["a.md"]
    pf("import", "b.md")
    assert len(pf_json("results", "show", b)["samples"]) == 1


def test_exports_carry_the_label_as_text(tmp_path):
    pf("import", REPORTS / "bench-fa0-ub512.jsonl", "--label", "=A1|<b>")

    def export(form):
        return pf("results", "export", "--format", form).stdout

    (row,) = csv.DictReader(io.StringIO(export("csv")))
    assert (row["label"], row["build"], row["backend"]) == ("'=A1|<b>", "abc1234", "ROCm")
    assert r"=A1\|&lt;b&gt;" in export("markdown")
    assert json.loads(export("llama-bench"))["label"] == "=A1|<b>"
    elsewhere = {"PATCHFORGE_HOME": str(tmp_path / "elsewhere")}
    assert pf_json("import", written("all.json", export("json")), env=elsewhere)["labels"] == ["=A1|<b>"]


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("later-table-adds-column.md", "later-table-adds-column-patched.md", [10, 10, 10]),
        ("same-test-repeated-a.md", "same-test-repeated-b.md", [2.0]),
        ("fa0-ub512.jsonl", "fa1-ub2048-cpu.jsonl", [40]),
        ("sweep-ub.jsonl", "single-ub512.jsonl", [10]),
    ],
)
def test_one_process_is_one_round(old, new, changes):
    found = compared(REPORTS / f"bench-{old}", REPORTS / f"bench-{new}")["comparisons"]
    assert [(round(it["change_percent"], 1), it["rounds"], it["verdict"]) for it in found] == [
        (change, 1, "inconclusive") for change in changes
    ]


def test_a_table_pasted_three_times_is_one_round_with_its_own_spread():
    ids = pf_json("import", *(written(f"{mean}.md", table({"pp512": mean}) * 3) for mean in (100, 102)))["ids"]
    text = " ".join(pf("results", "compare", *ids).stdout.split())
    assert "100.00 +/- 1.00 102.00 +/- 1.00 +2.0% inconclusive (one round; within the logs' own spread)" in text


def test_separate_runs_in_one_file_are_rounds():
    texts = ("".join(table({"pp512": mean + it}, ngl=ngl) for it in range(3)) for mean, ngl in ((100, 0), (900, 99)))
    found = compared(*map(written, "ab", texts))
    assert [(it["rounds"], it["verdict"]) for it in found["comparisons"]] == [(3, "faster")]
    assert found["notes"] == ["The arms differ in n_gpu_layers: 0 against 99."]


def test_compare_names_every_setting_that_differs():
    assert compared(REPORTS / "bench-fa0-ub512.jsonl", REPORTS / "bench-fa1-ub2048-cpu.jsonl")["notes"] == [
        "The arms differ in backend: ROCm against Vulkan.",
        "The arms differ in flash_attn: 0 against 1.",
        "The arms differ in n_ubatch: 512 against 2048.",
    ]


def test_stored_numbers_of_absurd_size_are_refused():
    samples = tuple(Sample("m", "pp1", value, round=at) for at, value in enumerate((1e-300, 1e300, 1)))
    Store().merge(Result(Run(id=name, details=Imported(), level="imported"), samples) for name in "ab")
    assert "which no benchmark gives" in pf("results", "compare", "a", "b", code=2).stderr
    assert [it["mean"] for it in pf_json("results", "rank")["rows"][0]["ranking"]] == [1]


def test_a_label_does_not_erase_those_of_an_export():
    pf("import", written("a.md", table({"pp512": 100})), written("b.md", table({"pp512": 200})))
    pf("results", "export", "-o", "all.json")
    assert "would erase" in pf("import", "all.json", "--label", "alice", code=2).stderr
    assert labels("--commit", "aaa1111222") == ["a.md", "b.md"]


@pytest.mark.parametrize("command", [("results", "export"), ("report",)])
def test_output_goes_through_a_link_or_a_pipe(command, isolated):
    pf("import", written("a.md", table({"pp512": 100})))
    (isolated / "link").symlink_to("real")
    pf(*command, "-o", "link")
    assert (isolated / "link").is_symlink() and "pp512" in (isolated / "real").read_text()
    os.mkfifo("pipe")
    with subprocess.Popen(["timeout", "60", "grep", "-c", "pp512", "pipe"], stdout=subprocess.PIPE) as reader:
        pf(*command, "-o", "pipe")
        assert int(reader.communicate()[0]) and (isolated / "pipe").is_fifo()


def test_every_run_counts_when_one_arm_has_more():
    files = [written(f"{mean}.md", table({"pp512": mean})) for mean in (90, 100, 110, 120)]
    *old, new = pf_json("import", *files)["ids"]
    for order in (old, old[::-1]):
        result = pf_json("results", "compare", ",".join(order), new)
        assert result["comparisons"][0]["change_percent"] == pytest.approx(20.4, abs=0.01)
        assert "All of them count" in result["notes"][-1]
    text = pf("results", "compare", ",".join(old), new).stdout
    assert "90.00-110" in text and "Only the baseline" not in text


@pytest.mark.parametrize(
    ("old", "new", "interval"),
    [
        ((1000, 1010, 990), (1100, 800, 1110, 810, 1090, 790), (-31.05, 27.63)),
        ((900, 1000, 1100), (918, 1021, 1122), (-28.3, 45.2)),
    ],
)
def test_the_order_of_imported_runs_makes_no_verdict(old, new, interval):
    old, new = (
        pf_json("import", *(written(f"{it}.md", table({"pp512": it})) for it in arm))["ids"] for arm in (old, new)
    )
    for order in (new, new[::-1], new[::2] + new[1::2]):
        (item,) = pf_json("results", "compare", ",".join(old), ",".join(order))["comparisons"]
        assert (item["verdict"], item["interval_percent"]) == ("inconclusive", pytest.approx(interval, abs=0.1))


@pytest.mark.parametrize("last_words", ["Segmentation fault (core dumped)", "✖ [vulkan] demo failed (exit 137)"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_crash_belongs_to_its_own_run_of_a_file(last_words, is_first):
    runs = [FIRST_ROWS + last_words + "\n", table({"pp512": 50})]
    pf("import", written("a.log", "".join(runs if is_first else runs[::-1])), code=1)
    ranked = pf_json("results", "rank")
    (whole,), (crashed,) = ranked["rows"][0]["ranking"], ranked["crashed"]
    assert (whole["mean"], whole["build"], crashed["cause"]) == (50, "aaa1111", last_words)
    assert pf_json("results", "show", crashed["id"])["samples"][0]["value"] == 100
    assert not pf_json("results", "show", whole["ids"][0])["notes"]


@pytest.mark.parametrize("text", [CRASH + table({"pp512": 50}), table({"pp512": 50}) + CRASH])
def test_a_run_with_no_figure_beside_a_whole_one_is_stored_as_failed(text):
    assert "ErrorDeviceLost" in pf("import", written("a.log", text)).stdout
    for _ in range(2):
        pf("import", "--keep-going", "a.log", code=1)
        assert [run["conclusion"] for run in pf_json("results")["results"]] == ["done", "failed"]


def test_a_log_that_was_imported_before_it_crashed_is_marked():
    for text, conclusion in ((FIRST_ROWS, "done"), (FIRST_ROWS + "Killed\n", "unfinished"), (FIRST_ROWS, "unfinished")):
        pf("import", written("a.log", text), code=int("Killed" in text))
        assert [run["conclusion"] for run in pf_json("results")["results"]] == [conclusion]


def test_an_export_that_is_stored_already_is_shown_with_its_stored_label():
    pf("import", written("a.md", table({"pp512": 100})))
    pf("results", "export", "-o", "all.json")
    pf("import", "a.md", "--label", "new")
    assert (pf_json("import", "all.json")["labels"], labels()) == (["new"], ["new"])


def test_no_chart_is_written_over_the_store(isolated):
    pf("import", written("a.md", table({"pp512": 100})), written("b.md", table({"pp512": 200})))
    chart = isolated / pf_json("report", "--plots", "charts")["files"][-1]
    chart.unlink()
    chart.symlink_to(Store().path)
    assert "the result store itself" in pf("report", "--plots", "charts", code=2).stderr
    assert labels() == ["a.md", "b.md"]


@pytest.mark.parametrize("command", [("results", "export"), ("report",)])
def test_an_output_keeps_its_mode_and_a_loop_of_links_is_named(command, isolated):
    pf("import", written("a.md", table({"pp512": 100})))
    (isolated / "private").touch(0o600)
    pf(*command, "-o", "private")
    assert (isolated / "private").stat().st_mode & 0o777 == 0o600
    (isolated / "loop").symlink_to("loop")
    assert "symbolic links" in pf(*command, "-o", "loop", code=2).stderr


def test_a_crash_after_a_figure_is_shown_and_not_ranked():
    files = (
        written("a.log", FIRST_ROWS + CRASH.partition("\n")[2]),
        written("b.md", table({"pp512": 9})),
        written("b.stderr.log", CRASH),
    )
    pf("import", *files, written("c.md", table({"pp512": 5}) + "No errors since the fix.\n"), code=1)
    conclusions = {run["label"]: run["conclusion"] for run in pf_json("results")["results"]}
    assert conclusions == {"a.log": "unfinished", "b.md": "unfinished", "c.md": "done"}
    ranked = pf_json("results", "rank")
    assert [it["mean"] for it in ranked["rows"][0]["ranking"]] == [5]
    assert sorted(it["label"] for it in ranked["crashed"]) == ["a.log", "b.md"]


def test_a_document_about_errors_is_no_crash():
    notes = written("notes.md", "# Building\n\nIf ggml_cuda gives an error, try this.\n")
    result = pf_json("import", "--keep-going", notes, written("a.md", table({"pp512": 1})), code=1)
    assert (labels(), len(result["unreadable"])) == (["a.md"], 1)


@pytest.mark.parametrize(
    "prefix", ["> ", "[12:30:01] ", "2026-03-01T12:30:01.123Z ", "Aug  1 10:00:00 box bench[12]: ", "bench-1  | "]
)
def test_a_quoted_or_timed_table_reads_as_a_plain_one(prefix):
    text = table({"pp512": 100})
    marked = "".join(prefix + line for line in text.splitlines(keepends=True))
    assert pf_json("import", written("a.md", marked))["ids"] == pf_json("import", written("b.md", text))["ids"]
