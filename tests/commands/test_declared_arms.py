"""`bench --arm`, `-o` and `--budget`, on a tiny real CMake project."""

import shutil

import pytest

from tests.helpers import commit_all, contents, edit, git, pf, pf_json, write_script

pytestmark = pytest.mark.usefixtures("newer_toy_target")

KERNEL = """#include <stdlib.h>
#ifndef BONUS
#define BONUS 0
#endif
int extra(void) { return BONUS + (getenv("TOY_EXTRA") ? atoi(getenv("TOY_EXTRA")) : 0); }
"""


@pytest.fixture
def declare(toy, isolated):
    edit(toy / "main.c", "int speed(void);", KERNEL + "int speed(void);")
    edit(toy / "main.c", "argv[argc - 1], speed());", "argv[argc - 1], speed() + extra());")
    git(commit_all(toy), "tag", "base")

    def declare(text):
        with (isolated / "patchforge.toml").open("a") as config:
            config.write(text)

    return declare


def ranking(result, row=0):
    return [(item["label"], item["place"], round(item["mean"])) for item in result["rows"][row]["ranking"]]


@pytest.mark.slow
def test_arms_differ_in_what_they_declare_and_are_ranked(toy, declare):
    edit(toy / "kernel.c", "100", "90")
    git(commit_all(toy), "tag", "slow")
    edit(toy / "kernel.c", "90", "100")
    commit_all(toy)
    pf("apply", "faster", "-C", toy)
    declare("""
        [arms.stock]
        [arms."also stock"]
        [arms."old/1.0"]
        ref = "slow"
        [arms.patched]
        patches = ["faster"]
        [arms.tuned]
        ref = "base"
        patches = ["faster"]
        settings = { speed = 150 }
        [arms.flag]
        flags = ["-DCMAKE_C_FLAGS=-DBONUS=10"]
        [arms.variable]
        environment = { TOY_EXTRA = 5, MY_API_KEY = "private" }
    """)
    before, labels = contents(toy), ["stock", "also stock", "old/1.0", "patched", "tuned", "flag", "variable"]
    result = pf_json("bench", "--arm", *labels[:4], "-C", toy, "--arm=tuned,flag", "variable", code=1)
    assert ranking(result) == [
        ("tuned", 1, 150),
        ("patched", 2, 120),
        ("flag", 3, 110),
        ("variable", 4, 105),
        ("stock", 5, 100),
        ("also stock", 5, 100),
        ("old/1.0", 7, 90),
    ]
    assert (result["arms"], result["conclusion"], contents(toy)) == (labels, "slower", before)
    assert [sample["arm"] for sample in result["samples"][::7]] == labels[:5]
    assert result["declared"]["tuned"]["executions"] == {"m.gguf": "seen"}
    assert result["declared"]["old/1.0"]["commit"] == git(toy, "rev-parse", "slow")
    assert "private" not in str(result)
    assert pf_json("results", "show")["rows"] == result["rows"]
    assert pf_json("pr", "faster", "-C", toy, "--out", toy.parent / "pr", code=1)
    assert result["id"] not in "".join(file.read_text() for file in (toy.parent / "pr").glob("*.md"))


def test_an_applied_patch_that_no_arm_names_stays_in_and_is_shown(toy, declare):
    pf("apply", "faster", "-C", toy, "--set", "speed=150")
    declare('[arms.mine]\n[arms.upstream]\nref = "HEAD"\n')
    result = pf_json("bench", "--arm", "upstream", "mine", "-C", toy)
    assert ranking(result) == [("mine", 1, 150), ("upstream", 2, 100)]
    assert [result["declared"][arm]["patches"] for arm in ("mine", "upstream")] == [["faster speed=150"], []]


@pytest.mark.slow
def test_arms_that_fail_are_shown_and_the_rest_go_on(toy, declare, tmp_path):
    declare(f"""
        [arms.broken]
        flags = ["-DCMAKE_C_FLAGS=-DBONUS=)"]
        [arms.sound]
        [arms.late]
        environment = {{ TOY_EXTRA = 50, TOY_HOOK = "mkdir {tmp_path}/once" }}
        [arms.absent]
        rocm = "nowhere"
        [arms.quick]
        environment = {{ TOY_EXTRA = 20 }}
    """)
    result = pf_json("bench", "--arm", "broken", "sound", "late", "absent", "quick", "-C", toy, code=1)
    assert ranking(result) == [("quick", 1, 120), ("sound", 2, 100)]
    assert (result["rows"][0]["reference"], result["conclusion"]) == ("sound", "failed")
    assert {it["arm"]: it["model"] for it in result["dropouts"]} == {"broken": None, "absent": None, "late": "m.gguf"}
    shown = pf("results", "show").stdout
    assert shown.count("not built") == 2 and "late crashed on m.gguf" in shown and "has no bin/hipcc" in shown
    assert pf_json("results", "rank")["rows"][0]["ranking"][0]["label"] == "quick"
    assert pf_json("bench", "--arm", "broken", "-C", toy, code=1)["level"] != "ran"


def test_the_arms_that_are_left_take_equal_turns(toy, declare, tmp_path):
    hooks = (f'[arms.{arm}]\nenvironment = {{ TOY_HOOK = "printf {arm} >> {tmp_path}/order" }}' for arm in "xy")
    declare("\n".join(('[arms.broken]\nflags = ["-DCMAKE_C_FLAGS=-DBONUS=)"]', *hooks)))
    progress = pf("bench", "--arm", "broken", "x", "y", "--rounds", "6", "-C", toy, code=1).stderr
    assert (tmp_path / "order").read_text().endswith("xyyx" * 3) and "broken first" not in progress


def test_an_arms_flag_takes_the_place_of_the_shared_one(toy, declare):
    declare('[arms.a]\n[arms.b]\narguments = ["-x", -1, "-p", 64]\n')
    result = pf_json("bench", "--arm", "a", "b", "-C", toy, "--", "-y", "1", "-p", "32")
    assert [command[2:] for command in result["commands"]] == [
        ["-y", "1", "-p", "32"],
        ["-y", "1", "-x", "-1", "-p", "64"],
    ]
    assert "no figure" in pf("results", "show").stdout


@pytest.mark.slow
def test_each_arm_builds_and_runs_with_its_own_rocm(toy_on_a_gpu, declare, isolated, tmp_path, monkeypatch):
    toy, seen = toy_on_a_gpu, tmp_path / "seen"
    for version in (6, 7):
        (isolated / f"rocm{version}/lib").mkdir(parents=True)
        (isolated / f"rocm{version}/bin").mkdir()
        (isolated / f"rocm{version}/bin/hipcc").symlink_to(shutil.which("true"))
        write_script(isolated / f"rocm{version}/bin/toy-bonus", f"printf {version}0")
    finding = "find_program(ASKED toy-bonus)\nexecute_process(COMMAND ${ASKED} OUTPUT_VARIABLE BONUS)\n"
    edit(toy / "CMakeLists.txt", "add_executable", finding + "add_compile_definitions(BONUS=${BONUS})\nadd_executable")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/another/rocm/lib")
    monkeypatch.setenv("TOY_HOOK", f'echo "$ROCM_PATH $LD_LIBRARY_PATH" >> {seen}')
    declare('[arms.six]\nrocm = "rocm6"\n[arms.seven]\nrocm = "rocm7"\n')
    assert ranking(pf_json("bench", "--arm", "six", "seven", "-C", toy)) == [("seven", 1, 170), ("six", 2, 160)]
    for line in seen.read_text().splitlines():
        root, folders = line.split()
        assert folders.split(":")[1:] == [f"{root}/lib", "/another/rocm/lib"]


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        ("", ["b"], "there is no arm 'b'"),
        ("", ["a", "a"], "named twice"),
        ("", ["a", "--baseline", "HEAD"], "Leave out"),
        ("", ["a", "-o", "ADD", "-m", "m.gguf"], "with no model"),
        ('ref = "nope"', ["a"], "the arm 'a': "),
        ('patches = ["fasterr"]', ["a"], "Did you mean 'faster'"),
        ('patches = ["faster"]\nsettings = { speed = 7 }', ["a"], "speed"),
        ("settings = { speed = 150 }", ["a"], "has no patch"),
        ('[arms.b]\nbackend = "rocm"', ["a"], "`arms.b.backend` cannot be 'rocm'"),
        ('environment = { "A=B" = "1" }', ["a"], "name of a variable"),
        ("[parameters.nope]", ["a"], "'nope'"),
        ("[arms.rocm6.4]", ["a"], "put the name in quotes"),
    ],
)
def test_a_slip_is_named_before_anything_is_built(toy, declare, isolated, table, arguments, message):
    declare(f"[arms.a]\n{table}\n")
    assert message in pf("bench", "-C", toy, "--arm", *arguments, code=2).stderr
    assert not (isolated / "home/cache/builds").exists()


def test_an_operation_is_timed_with_no_model(toy, isolated):
    (isolated / "m.gguf").unlink()
    result = pf_json("bench", "-C", toy, "-o", "ADD")
    (item,) = result["comparisons"]
    assert (item["model"], item["test"], item["unit"], item["verdict"]) == ("ADD", "n=1", "us", "faster")
    assert (item["patched"]["median"], result["executed"], result["models"]) == (10, True, {})
    assert "timed no case" in pf("bench", "-C", toy, "-o", "NONE", code=2).stderr


def test_an_arm_that_gives_no_figure_is_not_said_to_crash(toy, declare):
    declare("[arms.a]\n")
    assert "a gave no result on operations" in pf("bench", "-C", toy, "--arm", "a", "-o", "NONE", code=1).stdout


def test_a_ranking_says_that_an_arms_patches_did_not_run(toy, declare, isolated):
    edit(isolated / "patches/faster/patch.toml", 'if (getenv("PATCHFORGE_WITNESS"))', "if (0)")
    declare('[arms.a]\n[arms.b]\npatches = ["faster"]\n')
    assert "its patches did NOT run" in pf("bench", "-C", toy, "--arm", "a", "b").stdout
    assert pf_json("results", "rank")["rows"][0]["ranking"][0]["name"] == "b (its patches did NOT run)"


def test_an_output_format_after_o_still_reaches_the_benchmark(toy):
    edit(toy / "main.c", "argv[argc - 1], speed()", '"512", speed()')
    assert pf_json("bench", "-C", toy, "--", "-o", "jsonl")["commands"][0][-2:] == ["-o", "jsonl"]


def test_a_budget_adds_rounds_until_the_verdict_settles(toy, declare, tmp_path):
    counting = f'FILE * file = fopen("{tmp_path}/count", "a"); fputc(0, file); return ftell(file) * 7 % 11 + '
    edit(toy / "main.c", "return BONUS + ", counting)
    declare("[arms.a]\n[arms.b]\nenvironment = { TOY_EXTRA = 5 }\n")
    command = ("bench", "--arm", "a", "b", "-C", toy)
    spent = pf_json(*command, "--budget", "0")
    assert [(it["rounds"], it["verdict"]) for it in spent["comparisons"]] == [(5, "inconclusive")]
    settled = pf_json(*command, "--resume", "--budget", "600")
    (item,) = settled["comparisons"]
    assert (settled["id"], item["verdict"]) == (spent["id"], "faster") and 5 < item["rounds"] < 60


@pytest.mark.slow
def test_a_timed_operation_does_not_stand_in_for_a_model_in_a_pull_request(toy_on_a_gpu):
    pf("test", "-C", toy_on_a_gpu)
    pf("bench", "-C", toy_on_a_gpu, "-o", "ADD")
    assert "and no model" in pf("pr", "faster", "-C", toy_on_a_gpu, "--out", "pr", code=1).stdout
    pf("bench", "-C", toy_on_a_gpu)
    assert pf_json("pr", "faster", "-C", toy_on_a_gpu, "--out", "pr")["ready"]
