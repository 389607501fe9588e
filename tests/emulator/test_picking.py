"""Which cases run first."""

import pytest

from patchforge.cases.listed import Listed
from patchforge.emulator.ranking import Candidate, ranked
from patchforge.emulator.reach import Focus
from patchforge.emulator.survey import Route
from patchforge.workspace.targets import Emulation
from tests.emulator.commands import emulate, patched, refused
from tests.helpers import commit_all, edit

SETTINGS = Emulation("", "", (), "compute", r"(\w+)", case_kinds=r"type=\w+", sizes=("n",))
WIDE = """template <int factor>
static __global__ void wide_kernel(const int * x, int * y) {
    y[threadIdx.x] = factor * x[threadIdx.x];
}

void scale(const int * x, int * y, int n) {
    if (n > 64) {
        wide_kernel<2><<<1, n>>>(x, y);
        return;
    }"""


def candidate(parameters, size, kernel, *, reaches=True, focus=Focus()):  # noqa: B008
    return Candidate(Listed("ADD", parameters, ("ADD",), size), Route(frozenset([kernel]), reaches), SETTINGS, focus)


def order(*candidates, done=()):
    return [(it.case.parameters, is_new) for it, is_new in ranked(candidates, done, ())]


def test_each_instance_comes_first_with_its_cheapest_case_and_other_code_comes_last():
    cheap, dearer, dear = (candidate(f"n={size}", size, kernel) for size, kernel in ((1, "a"), (2, "a"), (9, "b")))
    elsewhere = candidate("n=0", 0, "c", reaches=False)
    assert order(dear, elsewhere, dearer, cheap) == [("n=1", True), ("n=9", True), ("n=2", False), ("n=0", True)]
    assert order(dear, dearer, done=[cheap]) == [("n=9", True), ("n=2", False)]


def test_the_type_that_the_changed_code_names_comes_first():
    focus = Focus(surroundings=("_load_tiles_q4_k_",))
    usual, named = (candidate(f"type={it}", size, it, focus=focus) for it, size in (("q4_0", 1), ("q4_K", 9)))
    assert order(usual, named) == [("type=q4_K", True), ("type=q4_0", True)]


@pytest.fixture
def with_two_kernels(tiny):
    edit(tiny / "gpu/scale.cu", "void scale(const int * x, int * y, int n) {", WIDE)
    return commit_all(tiny)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "failure"),
    [
        ("factor * x", "(factor + 1) * x", "SCALE(n=100)"),
        ("y[i] = 2 * x", "y[i] = 3 * x", "SCALE(n=64)"),
        ("<<<1, n>>>", "<<<1, n - 1>>>", "SCALE(n=100)"),
    ],
    ids=["the dearer case's kernel", "the cheaper case's kernel", "a launch"],
)
def test_a_sample_of_one_takes_the_case_that_the_change_bears_on(with_two_kernels, old, new, failure):
    patched(with_two_kernels, "scale.cu", old, new)
    assert emulate(with_two_kernels, "--sample", "1", code=1)["new_failures"] == [failure]


@pytest.mark.slow
def test_an_instance_that_a_sample_leaves_out_is_named(with_two_kernels):
    edit(with_two_kernels / "gpu/scale.cu", "factor * x", "factor * 1 * x")
    patched(with_two_kernels, "scale.cu", "y[i] = 2 * x", "y[i] = 2 * 1 * x")
    assert emulate(with_two_kernels, "--sample", "1")["emulated"]["instances_left_out"] == ["wide_kernel<2>"]
    assert emulate(with_two_kernels)["emulated"]["instances_left_out"] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--budget", "5", "--sample", "2"], "Leave out --budget"),
        (["--model", "nowhere.gguf"], "does not exist"),
        (["--case", "SCALE(n=3)", "-o", "SUM"], "--case names all that runs"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(tiny, arguments, cause):
    assert cause in refused(tiny, *arguments)


@pytest.mark.slow
def test_a_few_new_cases_do_not_make_up_for_many_that_go(tiny):
    def cases(sizes):
        return "".join(f'{{"SCALE", OP_SCALE, {n}}}, ' for n in sizes)

    edit(tiny / "tests/expected.h", '{"SUM"', cases(range(1, 9)) + '{"SUM"')
    commit_all(tiny)
    edit(tiny / "tests/expected.h", cases(range(1, 9)), cases(range(11, 15)))
    patched(tiny, "scale.cu", "2 * x[i]", "x[i] + x[i]")
    result = emulate(tiny, "--sample", "4", "-o", "SCALE", code=1)
    assert result["missing_cases"] and not result["new_failures"]


@pytest.mark.parametrize(("reaches", "first"), [(False, "POOL_2D"), (True, "ADD")])
def test_a_label_above_the_change_counts_where_no_launch_reaches_it(reaches, first):
    focus = Focus(surroundings=("_case_ggml_op_pool_2d_return_",))
    candidates = [
        Candidate(Listed(name, "n=1", (name,), size), Route(frozenset(), reaches), SETTINGS, focus)
        for name, size in (("ADD", 1), ("POOL_2D", 100))
    ]
    assert next(ranked(candidates, [], ())).candidate.case.operation == first
