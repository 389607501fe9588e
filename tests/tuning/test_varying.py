"""`tune --vary` makes a literal of the user's patch a parameter, and `-o` sweeps it with no harness."""

import shlex
import shutil

import pytest

from patchforge.authoring.varying import vary
from patchforge.patching.project import Project
from tests.helpers import ROOT, contents, edit, git, pf, pf_json, state


@pytest.fixture
def mine(toy, newer_toy_target):
    edit(toy / "kernel.c", "return 100;", "return 120;")
    edit(toy / "kernel.c", "return a + b;", "const int scale = 1, spare = 120;\n    return a + scale * b;")
    pf("new", "mine", "-C", toy)
    return toy


def varied(checkout, *codes, **settings):
    with Project(checkout).planning() as plan:
        vary(plan, "mine", codes, settings)
    return Project(checkout).catalog.named("mine").manifest.parameters


def test_the_patch_stays_applied_and_takes_each_value(mine):
    before = contents(mine)
    assert varied(mine, "return {speed=50, 120,150};")["speed"].choices == (50, 120, 150)
    assert varied(mine, "spare={120,7}")["spare"].default == 120
    assert (contents(mine), state(mine, "mine")) == (before, "applied")
    pf("apply", "mine", "-C", mine, "--set", "speed=150", "--set", "spare=7")
    assert "return 150;" in (text := (mine / "kernel.c").read_text()) and "spare = 7;" in text


def test_a_literal_after_a_brace_takes_each_value(toy):
    edit(toy / "kernel.c", "return 100;", "const int sizes[] = {256, 1};\n    return sizes[0];")
    pf("new", "mine", "-C", toy)
    varied(toy, "{{first=256,512}, 1", ", {second=1,-1}}")
    assert state(toy, "mine") == "applied"
    pf("apply", "mine", "-C", toy, "--set", "first=512", "--set", "second=-1")
    assert "sizes[] = {512, -1};" in (toy / "kernel.c").read_text()


def test_a_literal_of_another_branch_is_found_by_its_setting_and_line_ends_stay(toy, isolated):
    edit(toy / "kernel.c", "return 100;", "return 120;")
    pf("new", "mine", "-C", toy)
    pf("revert", "mine", "-C", toy)
    manifest = isolated / "patches/mine/patch.toml"
    text = manifest.read_text().replace("120", "{{ '1e-3f +' if other }} {% if other %}2e-3f{% else %}120{% endif %}")
    manifest.write_text(text + '[parameters.other]\ndescription = "Another."\ndefault = false\n', newline="\r\n")
    assert varied(toy, "{small=2e-3f,2e-4f}", other="true")["small"].choices == ("2e-3f", "2e-4f")
    assert manifest.read_bytes().count(b"\n") == manifest.read_bytes().count(b"\r\n")


def test_operations_are_not_tuned_on_the_cpu(mine):
    arguments = ("tune", "mine", "-C", mine, "--vary", "return {120,150}", "-o", "ADD")
    assert "compare it with itself" in pf(*arguments, code=2).stderr


@pytest.mark.slow
def test_a_search_may_start_from_upstreams_own_code(toy, newer_toy_target, pretend_gfx1151):
    edit(toy / "kernel.c", "return a + b;", "return a + b + (speed() > 200);")
    git(toy, "commit", "-qam", "Have the tests call speed")
    edit(toy / "kernel.c", "return 100;", "return (100);")
    pf("new", "mine", "-C", toy)
    result = pf_json("tune", "mine", "-C", toy, "--backend", "hip", "--vary", "({speed=100,150})")
    assert result["best"] == {"speed": 150}
    assert (result["executed"], result["execution"]) == (None, "unknown")
    (listed,) = (line for line in pf("results").stdout.splitlines() if result["id"] in line)
    assert "seen to execute" not in listed


def test_a_value_that_would_undo_the_patch_is_left_out(toy):
    edit(toy / "kernel.c", "return 100;", "return 120;")
    pf("new", "mine", "-C", toy)
    pf("revert", "mine", "-C", toy)
    assert varied(toy, "{100,120,150}")["value"].choices == (120, 150)
    assert state(toy, "mine") == "applicable"


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("mine", "return 120", "has no list of values"),
        ("mine", "{120,150}", "matches 2 literals"),
        ("mine", "return {130,150}", "must hold the value"),
        ("mine", "{speed=120,150}, spare", "matches 0 literals"),
        ("mine", "return {layout=120,150}", "has a meaning already"),
        *(
            ("mine", f"return {{{it}=120,150}}", "would not give the same code")
            for it in ("true", "none", "not", "self", "range")
        ),
        ("mine", "return {120,120}", "two or more"),
        ("mine", "", "has no list of values"),
        ("mine", "scale = {1,2}, spare = {120,7}", "several lists"),
    ],
)
def test_a_literal_that_cannot_be_told_changes_nothing(mine, isolated, name, code, cause):
    before = contents(isolated / "patches")
    good = ("--vary", "int {kind=scale,factor} =")
    assert cause in pf("tune", name, "-C", mine, "--vary", code, *good, "-o", "ADD", code=2).stderr
    assert cause in pf("tune", name, "-C", mine, *good, "--vary", code, "-o", "ADD", code=2).stderr
    assert contents(isolated / "patches") == before


@pytest.mark.slow
@pytest.mark.parametrize("work", [("--backend", "hip", "-o", "ADD"), ("--backend", "hip")])
def test_a_fast_wrong_variant_does_not_win(toy, newer_toy_target, pretend_gfx1151, isolated, work):
    # Several lines go into a template file, which the same command renders before and after it is varied.
    edit(toy / "kernel.c", "int speed(void) {", "static int limit(void) {\n    return 120;\n}\n\nint speed(void) {")
    edit(toy / "kernel.c", "return 100;", "return limit();")
    edit(toy / "kernel.c", "return a + b;", "return a + b + (speed() > 200);")
    pf("new", "mine", "-C", toy)
    assert any("return 120;" in it.read_text() for it in isolated.glob("patches/mine/*.j2"))
    command = ("tune", "mine", "-C", toy, "--vary", "return {speed=120,150,300};", *work)
    result = pf_json(*command)
    assert (result["best"], [case["name"] for case in result["cases"]]) == ({"speed": 150}, ["speed=300"])
    assert pf_json(*command)["best"] == {"speed": 150}
    pf(*shlex.split(result["apply"])[1:])
    assert "return 150;" in (toy / "kernel.c").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("work", [("-o", "ADD"), ("--model", "model.bin")])
def test_a_variant_that_is_wrong_only_at_the_timed_sizes_does_not_win(
    toy, newer_toy_target, pretend_gfx1151, isolated, work
):
    shutil.copytree(ROOT / "tests/toy/larger", isolated / "patches/targets/larger")
    hooks = (ROOT / "tests/toy/larger/hooks.txt").read_text()
    edit(isolated / "patches/targets/toy.toml", "[layouts.build]", f"{hooks}[layouts.build]")
    (isolated / "model.bin").write_text("weights")
    edit(toy / "kernel.c", "return 100;", "return 120;")
    edit(toy / "kernel.c", "return a + b;", "return a + b + (speed() > 200 && a > 5);")
    pf("new", "mine", "-C", toy)
    result = pf_json("tune", "mine", "-C", toy, "--vary", "return {speed=120,150,300};", "--backend", "hip", *work)
    assert (result["best"], [case["name"] for case in result["cases"]]) == ({"speed": 150}, ["speed=300"])


@pytest.mark.slow
def test_the_benchmarks_filter_does_not_spare_a_leader_any_test(toy, newer_toy_target, pretend_gfx1151, isolated):
    for old in ("\"{{ only or '' }}\"]", '"{{ only }}"]'):
        edit(isolated / "patches/targets/toy.toml", old, f'{old[:-1]}, "@arguments"]')
    edit(toy / "main.c", "0 : 3;", '0 : strcmp(argv[argc - 1], "one") == 0 ? 1 : 3;')
    git(toy, "commit", "-qam", "Add a filter")
    edit(toy / "kernel.c", "return 100;", "return 120;")
    edit(toy / "kernel.c", "return a + b;", "return a + b + (speed() > 200 && a > 1);")
    pf("new", "mine", "-C", toy)
    command = ("tune", "mine", "-C", toy, "--vary", "return {speed=120,300};", "--backend", "hip", "-o", "ADD", "--")
    result = pf_json(*command, "one")
    assert (result["best"], [case["name"] for case in result["cases"]]) == ({"speed": 120}, ["speed=300"])
    assert "other cases of ADD" in result["cases"][0]["detail"] and "No variant was surely" in result["notes"][-1]
    assert "in the baseline either" in pf(*command, "none", code=1).stderr
