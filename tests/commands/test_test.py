"""`test`, on a tiny real CMake project."""

import json

import pytest

from patchforge.workspace.targets import load_targets
from tests.helpers import commit_all, edit, pf, pf_json


def test_new_failures_are_told_from_shared_ones(toy):
    edit(toy / "kernel.c", "    return a + b;", "    b += a == 0;\n    return a + b;")
    own = pf_json("test", "-C", toy, code=1)
    assert (own["conclusion"], own["uncommitted_failures"]) == ("failed", ["ADD(n=0)"])
    commit_all(toy)
    (toy / "main.c").write_text((toy / "main.c").read_text() + "// A harmless edit.\n")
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
@pytest.mark.slow
def test_a_run_that_proves_nothing_fails(toy, arguments, hook, cause):
    assert (
        cause in pf_json("test", "-C", toy, *arguments, env={"TOY_HOOK": hook}, code=1)["suites"]["patched"]["problem"]
    )


def only_when_patched(toy, old, new):
    edit(toy / "main.c", old, f"if (speed() != 100) {{ {new} }}\n{old}")


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("abort();", "crashed"), ("return 134;", "status 134"), ("return 23;", "status 23"), ("for (;;);", "timed out")],
)
@pytest.mark.slow
def test_a_shared_failure_does_not_excuse_how_the_patched_arm_ends(toy, ending, cause):
    edit(toy / "kernel.c", "return a + b;", "return a + b + (a == 0);")
    only_when_patched(toy, "return passed != cases;", f"fflush(stdout); {ending}")
    result = pf_json("test", "-C", toy, "--timeout", "1" if "for" in ending else "60", code=1)
    assert (result["shared_failures"], result["new_failures"]) == (["ADD(n=0)"], [])
    assert cause in result["suites"]["patched"]["problem"] and result["suites"]["baseline"]["problem"] is None


@pytest.mark.parametrize(
    ("printed", "key", "code"),
    [
        ('printf("  ADD(n=%d): not supported [CPU]\\n", n);', "newly_unsupported", 1),
        ("", "missing_cases", 1),
        ('printf("  ADD(n=%d,renamed=1): OK\\n", n);', "missing_cases", 0),
    ],
)
@pytest.mark.slow
def test_cases_that_the_patch_takes_away_fail_it(toy, printed, key, code):
    only_when_patched(toy, "const int ok =", f"if (n) {{ {printed} ++passed; continue; }}")
    assert pf_json("test", "-C", toy, code=code)[key] == ["ADD(n=1)", "ADD(n=2)"]
    assert "ADD(n=2)" in pf("results", "show").stdout


@pytest.mark.slow
def test_a_second_failure_under_a_shared_name_is_new(toy):
    edit(toy / "main.c", 'n, ok ? "OK"', '0, ok ? "OK"')
    edit(toy / "kernel.c", "    return a + b;", "    b += a == 0;\n    return a + b;")
    assert pf_json("test", "-C", toy, "--mutation", "wrong-sum", code=1)["new_failures"] == ["ADD(n=0)"]


@pytest.mark.slow
def test_a_patch_says_which_operations_test_it(toy, isolated):
    command = load_targets()["llama.cpp"].layouts[0].test.command[2:]
    words = json.dumps([word.replace("{{ device }}", "CPU") for word in command])[1:-1]
    edit(isolated / "patches/targets/toy.toml", """"{{ only or '' }}\"""", words)

    def arguments(*more):
        return pf_json("test", "-C", toy, *more)["commands"][0][4:]

    assert arguments() == []
    edit(isolated / "patches/faster/patch.toml", "tune_with", 'operations = ["ADD", "MUL"]\ntune_with')
    assert arguments() == ["-o", "ADD,MUL"]
    assert arguments("-o", "SUB") == arguments("--", "-o", "SUB") == ["-o", "SUB"]


@pytest.mark.parametrize(("patched", "conclusion"), [("9.0,1.0", "passed"), ("nan,nan", "failed"), (None, "failed")])
@pytest.mark.slow
def test_outputs_are_compared_and_a_crash_there_is_stored(toy, isolated, patched, conclusion):
    def printing(logits):
        script = f"{{{{ bin }}}}/toy test >&2; printf '0;0;5;1.0;5,6;{logits}'"
        return json.dumps(["sh", "-c", script] if logits else ["false"])

    with (isolated / "patches/targets/toy.toml").open("a") as target:
        target.write(f'[layouts.quality]\nkind = "logit-trace"\nbaseline = {printing("9.0,1.0")}\n')
        target.write(f"patched = {printing(patched)}\n")
    pf("test", "-C", toy, "-m", "m.gguf", "--text", toy / "main.c", code=int(conclusion == "failed"))
    stored = pf_json("results", "show")
    assert (stored["kind"], stored["conclusion"]) == ("quality", conclusion)
