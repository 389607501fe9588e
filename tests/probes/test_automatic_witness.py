"""A hand edit gets its witness with nothing written for it."""

import pytest

from tests.helpers import edit, pf, pf_json

OPS, SPEED, KERNEL = "ggml/src/ggml-cpu/ops.cpp", "ggml/src/ggml-cpu/speed.c", "ggml/src/ggml-cuda/scale.cu"


def patch(tree, file, *edits, name="mine"):
    for old, new in edits:
        edit(tree / file, old, new)
    pf("new", name, "-C", tree)


def run(tree, command="test", *words, backend="cpu", **options):
    return pf_json(command, "-C", tree, "--backend", backend, *words, **options)


def seen(tree, result):
    """Each changed line's text, with its state and tests."""
    return {
        (tree / it["file"]).read_text().split("\n")[line - 1].strip(): (it["state"], *it["tests"])
        for it in result["lines"]
        for line in range(it["first"], it["last"] + 1)
    }


def test_each_changed_line_has_its_state_and_its_operations(tree):
    expected = {
        ("#define ONE 1", "#define ONE (1)"): ("used", "SCALE"),
        ("#define TWO 2", "#define TWO 3"): ("not-run",),
        ("static const int unused_table[] = {1, 2};", "static const int unused_table[] = {1, 3};"): ("unknown",),
        ("return total + 1;", "return total + 1 + (total > 9);"): ("ran", "ADD"),
        ("return total - 1;", "return total - 2;"): ("not-run",),
        ("n = n % 100;", "n = n % 99;"): ("not-run",),
        ("n = n + 0;", "n = n - 0;"): ("ran", "ADD"),
        ("if (n < 0) { n = -n; }", "if (n < 0) { n = 0; }"): ("not-run",),
        ("case 77:", "case 78:"): ("not-run",),
        ("return n * by;", "return n + by;"): ("not-run",),
        ("} while (n > 1000);", "} while (n > 999);"): ("ran", "ADD"),
        ("        3;", "        4;"): ("unknown",),
    }
    patch(tree, OPS, *expected)
    result = run(tree)
    assert (result["conclusion"], result["execution"]) == ("passed", "seen")
    assert seen(tree, result) == {new.strip(): state for (_, new), state in expected.items()}
    assert "patchforge" not in (tree / OPS).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "execution"),
    [
        ("n % 100", "n % 99", "not-run"),
        ("        n = n % 500;\n", "", "seen"),
        ("        case 77:\n            break;\n", "        case 77:\n            return 5 * n + 1;\n", "seen"),
        ("return 7;", "return 8;", "unknown"),
        ("#ifdef __NO_SUCH_CPU__", "#ifndef __NO_SUCH_CPU__", "seen"),
        ("int add(int n) {", "#define NOBODY 1\nint add(int n) {", "not-run"),
    ],
)
def test_a_patch_of_which_nothing_ran_has_not_passed(tree, old, new, execution):
    patch(tree, OPS, (old, new))
    result = run(tree, code=int(execution != "seen"))
    assert (result["execution"], result["conclusion"]) == (execution, "passed" if execution == "seen" else "undecided")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("n = n % 500;", "n  =  n\n%500;"),
        ("n = n % 500;", "n = n % 500;\n#ifdef __NO_SUCH_CPU__\n    wrong\n#endif"),
        ("#ifdef __NO_SUCH_CPU__", "#if defined(__NO_SUCH_CPU__) || defined(__NOR_THIS__)"),
        ("#ifdef __NO_SUCH_CPU__\n    n = n % 600;\n#endif\n", ""),
        ("n = n % 500;", "n = n % 500;\n        if (n < -5) {\n            return 0;\n        }"),
    ],
    ids=["spaces", "another platform's code", "its condition", "its removal", "a path that is never taken"],
)
def test_what_changes_nothing_that_ran_is_no_witness(tree, old, new):
    patch(tree, OPS, (old, new), ("n % 100", "n % 99"))
    assert run(tree, code=1)["conclusion"] == "undecided"


@pytest.mark.slow
def test_what_cannot_be_watched_is_no_pass(tree):
    patch(
        tree, "CMakeLists.txt", ("set(CMAKE_CXX_STANDARD 17)", "set(CMAKE_CXX_STANDARD 17)\nadd_compile_options(-O0)")
    )
    result = run(tree, code=1)
    assert (result["execution"], result["conclusion"]) == ("unknown", "undecided")


@pytest.mark.slow
def test_a_new_test_case_and_a_failing_one_are_no_witness(tree):
    edit(tree / "tests/main.cpp", "int n = 0; n < 3; ++n) {\n#ifdef", "int n = 0; n < 4; ++n) {\n#ifdef")
    patch(tree, OPS, ("total + 1", "total + 1 + (total > 9)"))
    assert run(tree)["execution"] == "seen"
    assert run(tree, env={"TOY_BREAK_ADD": "1"}, code=1)["execution"] == "unknown"


@pytest.mark.slow
def test_one_patch_s_run_says_nothing_of_another(tree):
    patch(tree, OPS, ("n % 100", "n % 99"), name="idle")
    patch(tree, OPS, ("total + 1", "total + 1 + (total > 9)"), name="busy")
    assert "The code of idle did not run" in run(tree, code=1)["notes"][0]
    assert seen(tree, run(tree, "test", "busy")) == {"return total + 1 + (total > 9);": ("ran", "ADD")}


@pytest.mark.slow
@pytest.mark.parametrize(("change", "verdict"), [("+ 5", None), ("- 5", "slower")])
def test_a_gain_in_a_test_that_ran_none_of_it_is_not_credited(tree, isolated, change, verdict):
    edit(tree / "tests/main.cpp", "decode_speed() + 0", f"decode_speed() {change}")
    patch(tree, SPEED, ("100", "120"))
    result = run(tree, "bench", code=int(verdict is not None))
    assert {it["test"]: it["verdict"] for it in result["comparisons"]} == {"pp512": "faster", "tg128": verdict}
    assert seen(tree, result) == {"return 120;": ("ran", "m.gguf pp512")}
    logs = isolated.rglob(f"bench-{result['id']}-*.log")
    assert {log.stem.rpartition("-")[2] for log in logs if "patchforge-probe" in log.read_text()} == {"probed"}


@pytest.mark.slow
def test_probes_that_do_not_build_leave_it_unknown(tree):
    patch(
        tree,
        OPS,
        ("int scale(int n) {", "int scale(int n) {\n    int patchforge_tell = 0;\n    n += n > 9 + patchforge_tell;"),
    )
    result = run(tree, code=1)
    assert result["execution"] == "unknown" and "probed patched arm failed to build" in result["notes"][0]


@pytest.mark.slow
@pytest.mark.usefixtures("assembler", "pretend_gfx1151")
class TestKernels:
    """The real compiler says which kernels change. The processor stands in for the GPU that runs them."""

    def test_a_constant_counts_through_the_instances_that_it_changes(self, tree):
        expected = {
            ("case LARGE: return 2;", "case LARGE: return 3;"): ("used", "WIDE_SCALE"),
            ("static __device__ const int bonus[2] = {0, 5};", "static __device__ const int bonus[2] = {0, 6};"): (
                "not-run",
            ),
            ("x[7] = sum;", "x[7] = sum + 0;"): ("ran", "SCALE", "WIDE_SCALE"),
        }
        patch(tree, KERNEL, *expected)
        assert seen(tree, run(tree, backend="hip")) == {new: state for (_, new), state in expected.items()}

    def test_a_constant_of_an_instance_that_never_ran_has_not_passed(self, tree):
        patch(tree, KERNEL, ("return 4;", "return 5;"))
        assert run(tree, backend="hip", code=1)["execution"] == "not-run"

    def test_a_gpu_that_does_not_answer_leaves_it_unknown(self, tree):
        patch(tree, KERNEL, ("sum += x[i];", "sum += x[i] + i * x[i];"))
        assert run(tree, backend="hip")["execution"] == "seen"
        assert run(tree, backend="hip", env={"TOY_MUTE_GPU": "1"}, code=1)["execution"] == "unknown"
