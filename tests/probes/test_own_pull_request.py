"""From a hand edit to a pull request's folder, with no C++ or TOML written for it."""

import pytest

from tests.helpers import edit, git, pf, pf_json
from tests.probes.test_automatic_witness import KERNEL, OPS, patch, run

pytestmark = pytest.mark.slow


def open_items(tree, code=1):
    items = pf_json("pr", "mine", "-C", tree, "--out", "pr", code=code)["readiness"]
    return [item["name"] for item in items if not item["ok"]]


@pytest.mark.usefixtures("assembler", "pretend_gfx1151")
def test_a_kernel_s_edit_is_ready_once_every_piece_is_there(tree, isolated):
    edit(tree / "tests/main.cpp", "decode_speed() + 0", "int(scale_on_gpu(10))")
    git(tree, "commit", "-qam", "Decode on the GPU")
    patch(tree, KERNEL, ("return 2;", "return 3;"))
    of_benchmarks = ["bench evidence", "benchmarks guarded", "no regression"]
    assert open_items(tree) == ["asm evidence", "test evidence", "quality evidence", *of_benchmarks]

    (isolated / "text.txt").write_text("word " * 300)
    pf("asm", "-C", tree)
    run(tree, "test", "--model", "m.gguf", "--text", "text.txt", backend="hip")
    run(tree, "bench", backend="hip")
    assert open_items(tree, code=0) == []
    shown, _, folded = (isolated / "pr/PR.md").read_text().partition("<details>")
    assert shown.index("| tg128 |") < shown.index("#### Tests") < shown.index("#### Outputs")
    assert "Evidence:" not in shown and "scale&lt;LARGE, float&gt;" in folded


@pytest.mark.parametrize("brings_its_case", [False, True])
def test_a_fix_shows_its_cases_and_needs_no_benchmark(tree, isolated, brings_its_case):
    edit(tree / OPS, "n * TWO / 2", f"n * TWO / 2 % {3 if brings_its_case else 2}")
    git(tree, "commit", "-qam", "A bug")
    if brings_its_case:
        edit(tree / "tests/main.cpp", "n < 3; ++n) {\n#ifdef", "n < 4; ++n) {\n#ifdef")
    patch(tree, OPS, ("/ 2 % ", "/ 2 % 10"))
    assert run(tree)["fixed"] == [case := f"SCALE(n={3 if brings_its_case else 2})"]
    assert open_items(tree, code=0) == []
    assert f"| Fails before, and passes with the patch |\n| --- |\n| {case} |" in (isolated / "pr/PR.md").read_text()


def test_a_crash_is_fixed_and_a_looser_test_fixes_nothing(tree):
    edit(tree / OPS, "return n * TWO / 2;", "return n == 1 ? (__builtin_abort(), 0) : n * TWO / 2 % 2;")
    git(tree, "commit", "-qam", "Two bugs")
    edit(tree / "tests/main.cpp", "scale(n) == n", "scale(n) <= n")
    patch(tree, OPS, ("n == 1 ?", "n == 11 ?"))
    assert run(tree)["fixed"] == ["SCALE(n=1)"]
