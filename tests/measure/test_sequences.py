"""`bench --sequences`. tests/targets/test_llama_cpu.py runs the real llama-batched-bench."""

from pathlib import Path

import pytest

from tests.helpers import edit, pf, pf_json

PROGRAM = """[layouts.sequences_bench]
command = ["{{ bin }}/toy", "batched", "@sequences", "@sequences"]
reader = "llama-batched-bench"
repeats_to_warm_up = true
"""


@pytest.fixture
def batching(toy, isolated):
    edit(isolated / "patches/targets/toy.toml", "[layouts.build]", f"{PROGRAM}[layouts.build]")
    return toy


def test_each_number_of_sequences_is_compared_and_drawn(batching, tmp_path):
    (tmp_path / "flag").touch()  # The first run loses its last line, as the real program may.
    result = pf_json("bench", "-C", batching, "--sequences", "8,1,2", env={"TOY_FLAG": str(tmp_path / "flag")})
    assert [(it["test"], it["verdict"]) for it in result["comparisons"]] == [
        (f"tg8 sequences={count}", "faster") for count in (1, 2, 8)
    ]
    assert {it["value"] for it in result["samples"] if it["arm"] == "baseline"} == {100, 200, 800}
    assert "--sequences=1,2,8" in result["repeat"]
    assert "tg8 against sequences" in Path(pf_json("report")["files"][0]).read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["1,200"], "left out 200 sequences"), (["1,x"], "'x' is not a valid"), (["2", "--kernel"], "times whole models")],
)
def test_what_cannot_be_timed_says_why(batching, arguments, cause):
    assert cause in pf("bench", "-C", batching, "--sequences", *arguments, code=2).stderr
