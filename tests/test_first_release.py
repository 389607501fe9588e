"""What the first release wrote still opens, and what it answered is still answered. It runs from git's history."""

import json
import shutil
from unittest.mock import ANY

import pytest

from tests.helpers import ROOT, contents, edit, exhaustive, git, pf, pf_json, state

pytestmark = pytest.mark.slow

QUALITY = {
    "kl-divergence": "Mean PPL(Q) : 9.0\\nMean PPL(base) : 9.0\\nMean KLD: 0.0\\nSame top p: 100.0",
    "logit-trace": "0;0;5;1.0;5,6;9.0,1.0",
}
# These say when, where and with what a command ran, so two runs differ in them.
OF_ONE_RUN = {"id", "ids", "started", "fingerprint", "log", "seconds", "binaries", "compiler", "sensors", "notes"}
# The command now spells every parameter, and the emulator's compiler has one more flag.
CHANGED = {"apply", "flags"}


def assert_holds(new, old, ignored=(), where=""):
    """All that `old` has is in `new`, with the same value."""
    if isinstance(old, dict):
        if "new_failures" in old:  # The arms' counts have moved, as the changelog says.
            new = new | new["suites"]
        for key, value in old.items():
            assert key in new, f"{where}.{key} is gone"
            if key not in ignored:
                assert_holds(new[key], value, ignored, f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, (ours, theirs) in enumerate(zip(new, old, strict=True)):
            assert_holds(ours, theirs, ignored, f"{where}[{index}]")
    else:
        assert new == old, where


@pytest.fixture
def commands(toy_on_a_gpu, isolated, request):
    """One for each kind of result, with its exit code."""
    toy = toy_on_a_gpu
    with (isolated / "patches/faster/patch.toml").open("a") as manifest:
        manifest.write('[profile]\nkernels = [{ name = "add" }]\nprefill_only = ["add"]\n')
    with (isolated / "patches/targets/toy.toml").open("a") as target:
        words = f'["printf", "{QUALITY[request.param]}"]'
        target.write(f'[layouts.quality]\nkind = "{request.param}"\nbaseline = {words}\npatched = {words}\n')
    (isolated / "stats.csv").write_text("Name,Calls,TotalDurationNs\nadd(int),1,100\nother(),2,300\n")
    (isolated / "bench.md").write_text("| model | test | t/s |\n| - | - | - |\n| m | pp512 | 12.5 ± 0.1 |\n")
    (isolated / "ops.log").write_text("  ADD(n=1): OK\n  ADD(n=2): FAIL\n  1/2 tests passed\n0/1 backends passed\n")
    return [
        (["build", "-C", toy], 0),
        (["check", "-C", toy, "--backend", "emulator"], 0),
        (["test", "-C", toy, "-m", "m.gguf", "--text", toy / "main.c"], 0),
        (["test", "-C", toy, "--mutation", "wrong-sum"], 1),
        (["bench", "-C", toy, "--rounds", "4", "-p", "64"], 0),
        (["bench", "-C", toy, "--set", "speed=50"], 1),
        (["bench", "-C", toy, "--on-off"], 0),
        (["bench", "-C", toy, "--a-a"], 0),
        (["bench", "-C", toy, "--baseline-set", "speed=101"], 0),
        (["tune", "faster", "-C", toy], 0),
        (["profile", "faster", "--from", "stats.csv"], 0),
        (["profile", "faster", "--from", "stats.csv", "--decode-from", "stats.csv"], 1),
        (["import", "bench.md"], 0),
        (["import", "bench.md", "ops.log"], 1),
    ]


@pytest.mark.parametrize("commands", [exhaustive("kl-divergence"), "logit-trace"], indirect=True)
def test_every_answer_keeps_its_keys_and_every_stored_result_opens_whole(commands, released, isolated, monkeypatch):
    def theirs(*arguments, **options):
        return json.loads(released("--json", *arguments, **options).stdout)

    monkeypatch.setenv("PATCHFORGE_HOME", str(isolated / "old"))
    answers = [theirs(*arguments, code=code) for arguments, code in commands]
    listed = theirs("results")
    shown = [theirs("results", "show", run["id"]) for run in listed["results"]]
    table = released("results", "export", "--format", "csv").stdout
    released("results", "export", "-o", "exported.json")
    assert len({run["kind"] for run in listed["results"]}) == 7

    def assert_all_open():
        assert_holds(pf_json("results"), listed)
        assert_holds([pf_json("results", "show", result["id"]) for result in shown], shown)
        assert_holds(pf_json("results", "export", "--private"), json.loads((isolated / "exported.json").read_text()))
        rows = zip(pf("results", "export", "--format", "csv").stdout.splitlines(), table.splitlines(), strict=True)
        assert all(ours.startswith(f"{old},") for ours, old in rows)
        assert [run["conclusion"] for run in pf_json("results")["results"]].count("slower") == 1
        pf("report")

    assert_all_open()
    monkeypatch.setenv("PATCHFORGE_HOME", str(isolated / "imported"))
    pf("import", "exported.json")
    assert_all_open()

    monkeypatch.setenv("PATCHFORGE_HOME", str(isolated / "new"))
    # Nothing ran in a check with no harness, `printf` runs no patched code, and the first trace shows no phase.
    undecided = {1, 2, 10}
    ours = [pf_json(*arguments, code=code or int(at in undecided)) for at, (arguments, code) in enumerate(commands)]
    ours, answers = ([it for at, it in enumerate(both) if at not in undecided] for both in (ours, answers))
    for answer in (*ours, *answers):  # More than two arms now rotate, where they were reversed.
        answer.get("samples", []).sort(key=lambda sample: (sample["round"], sample["arm"]))
        if answer.get("subject", {}).get("baseline", "") == "the patch with speed=101":
            answer["subject"]["arm_sources"]["baseline"] = "now has the witness too"
    assert_holds(ours, answers, OF_ONE_RUN | CHANGED)
    pf("results", "export", "-o", "ours.json")
    monkeypatch.setenv("PATCHFORGE_HOME", str(isolated / "behind"))
    released("import", "ours.json")


def test_a_test_that_it_passed_wrongly_settles_nothing(toy_on_a_gpu, released):
    toy = toy_on_a_gpu
    released("run", "-C", toy)
    assert pf_json("pr", "faster", "-C", toy, "--out", "pr")["ready"]
    unsupported = 'if (n && speed() != 100) { printf("  ADD(n=%d): not supported\\n", n); ++passed; continue; }'
    edit(toy / "main.c", "const int ok =", f"{unsupported}\nconst int ok =")
    released("run", "-C", toy)
    items = pf_json("pr", "faster", "-C", toy, "--out", "pr", code=1)["readiness"]
    assert [item["name"] for item in items if not item["ok"]] == ["test evidence"]


@pytest.fixture
def released_files(isolated):
    """Its own patch folders and targets, as a user's copy of them."""
    git(ROOT, "archive", "1df8d68", "-o", isolated / "released.tar", "templates", "targets")
    shutil.unpack_archive(isolated / "released.tar", isolated / "released")
    shutil.move(isolated / "released/targets", isolated / "released/templates")
    return isolated / "released/templates"


def test_its_manifests_targets_harnesses_and_check_results_still_work(llama, released, released_files):
    before, own = contents(llama), ("--patches", released_files)
    released("apply", "-C", llama)
    assert state(llama) == state(llama, None, *own) == "applied"
    old = json.loads(released("--json", "check", "-C", llama, "--backend", "emulator").stdout)
    assert_holds(pf_json("results", "show", old["id"]), old)
    for kernel in old["assembly"]["kernels"] if old["assembly"] else ():  # It counted a barrier as a call.
        kernel |= {arm: dict.fromkeys(kernel[arm], ANY) for arm in ("baseline", "patched") if kernel[arm]}
    assert_holds(pf_json("check", "-C", llama, "--backend", "emulator", *own), old, OF_ONE_RUN | CHANGED | {"by"})
    assert pf_json("bench", "--kernel", "--backend", "emulator", "-C", llama, *own)["passed"]
    pf("pr", "moe-compact-grid", "-C", llama, "--out", llama.parent / "pr", code=1)
    assert "takes out the arithmetic" in (llama.parent / "pr/PR.md").read_text()
    pf("revert", "-C", llama)
    assert contents(llama) == before


def test_its_targets_still_read_phase_marks(released, released_files, isolated):
    name = "qmv_warp_shared_kernel<float, unsigned char, 4, 32, false, 16>()"
    (isolated / "t.csv").write_text(f'Kernel_Name,Start_Timestamp,End_Timestamp\nother(),0,90\n"{name}",100,110\n')
    (isolated / "t.log").write_text("[phase] decode_start boottime_ns=95\n[phase] measured_end boottime_ns=200\n")
    assert pf_json("profile", "mxfp4-word-path", "--from", "t.csv", "--patches", released_files)["share_percent"] == 100
