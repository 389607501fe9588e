"""A round counts once, and only if its run lived and its code is current."""

import json
from pathlib import Path

import pytest

from tests.helpers import commit_all, edit, pf, pf_json
from tests.results.logs import table, written

MLX_LOG = "Timing with prompt_tokens=512, generation_tokens=128, batch_size=1.\n"
MLX_LOG += "".join(
    f"{row}:  prompt_tps=900.0, generation_tps={{0}}, peak_memory=4.0\n" for row in ("Trial 1", "Averages")
)


def ranked(*arguments):
    rows = pf_json("results", "rank", *arguments)["rows"]
    return [[(item["name"], item["rounds"], round(item["mean"])) for item in row["ranking"]] for row in rows]


def declare(isolated, text):
    with (isolated / "patchforge.toml").open("a") as settings:
        settings.write(f'[arms.plain]\n[arms.fast]\npatches = ["faster"]\n{text}')


def test_a_log_that_has_grown_adds_only_its_new_runs():
    for speeds in ((100, 102), (100, 102, 104)):
        pf("import", written("run.md", "".join(table({"pp512": speed}) for speed in speeds)))
    assert ranked() == [[("run", 3, 102)]]
    assert [pf("results", "export", "--format", it).stdout.count("pp512") for it in ("csv", "markdown")] == [3, 3]


def test_an_export_of_ones_own_is_no_second_round():
    row = {"build_commit": "aaa1111", "model_type": "demo", "n_prompt": 512, "n_gen": 0, "avg_ns": 7, "avg_ts": 101}
    pf("import", written("run.jsonl", json.dumps(row)))
    pf("results", "export", "--format", "llama-bench", "-o", "again.jsonl")
    pf("import", "again.jsonl")
    assert ranked() == [[("run", 1, 101)]]


def test_a_run_that_died_does_not_lead():
    died = table({"pp512": 900}).partition("\nbuild:")[0] + "Memory access fault by GPU node-1\nAborted (core dumped)\n"
    pf("import", "--keep-going", written("good.md", table({"pp512": 100})), written("bad.md", died), code=1)
    assert ranked() == [[("good", 1, 100)]]


def test_an_arm_that_crashed_is_not_exported(toy, isolated, tmp_path):
    declare(isolated, f"environment.TOY_HOOK = 'echo >> {tmp_path}/runs; [ $(wc -l < {tmp_path}/runs) -lt 4 ]'\n")
    pf("bench", "-C", toy, "--arm", "plain", "fast", "--rounds", 4, code=1)
    exported = pf("results", "export", "--format", "llama-bench").stdout.splitlines()
    assert {json.loads(line)["avg_ts"] for line in exported} == {100}


def test_an_arm_whose_code_has_changed_is_ranked_as_it_is_now(toy, isolated):
    declare(isolated, "")
    pf("bench", "-C", toy, "--arm", "plain", "fast", "--rounds", 3)
    edit(isolated / "patches/faster/patch.toml", "default = 120", "default = 50")
    pf("bench", "-C", toy, "--arm", "plain", "fast", "--rounds", 3, code=1)
    assert ranked("-C", toy) == [[("plain", 6, 100), ("fast", 3, 50)]]


def test_an_arm_of_an_earlier_commit_leads_no_test_that_was_not_run_again(toy, isolated):
    declare(isolated, "")
    pf("bench", "-C", toy, "--arm", "plain", "fast", "--rounds", 3)
    edit(toy / "main.c", "speed());", "speed() / 2);")
    pf("bench", "-C", commit_all(toy), "--arm", "plain", "fast", "--rounds", 3, "--", "-p", 128)
    assert ranked() == [[("fast", 3, 60), ("plain", 3, 50)]]


def test_a_flag_that_cmake_does_not_use_is_refused(toy, isolated):
    declare(isolated, 'flags = ["-DTOY_FASTT=ON"]\n')
    assert "TOY_FASTT" in pf("bench", "-C", toy, "--arm", "plain", "fast", code=2).stderr


@pytest.mark.parametrize("command", ["", "$ mlx_lm benchmark --model models/{}\n"])
def test_mlx_logs_of_other_models_share_no_row(command):
    for name, speed in (("small", 90), ("large", 10)):
        pf("import", written(f"{name}.log", command.format(name) + MLX_LOG.format(speed)))
    assert {len(row) for row in ranked()} == {1}


def test_runs_with_other_variables_are_not_averaged():
    runs = (f"$ ROCBLAS_USE_HIPBLASLT={on} llama-bench -m m.gguf\n{table({'pp512': 100 + 50 * on})}" for on in (0, 1))
    pf("import", written("run.md", "".join(runs)))
    assert [[item[1:] for item in row] for row in ranked()] == [[(1, 150), (1, 100)]]


@pytest.mark.parametrize("odd", [r"\u001b]0;title\u0007", r"\ud83d"])
def test_what_a_log_holds_leaves_as_plain_text(odd):
    row = f'{{"model_type": "demo {odd}", "n_prompt": 512, "n_gen": 0, "avg_ns": 1, "avg_ts": 100}}\n'
    shown = [pf("import", written("odd.jsonl", row)).stdout]
    shown += [pf("results", "export", "--format", form).stdout for form in ("csv", "markdown")]
    pf("report", "-o", "report.html")
    for text in (*shown, Path("report.html").read_text()):
        assert "demo" in text and "\x1b" not in text
    assert "\x1b" not in pf("import", written("died.log", "ROCm error: \x1b]0;title\x07 no memory\n"), code=2).stderr
