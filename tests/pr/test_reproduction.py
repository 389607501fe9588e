"""The commands in PR.md, run as a maintainer would: in a fresh clone, with no patchforge and none of its files."""

import json
import re
import shutil

import pytest

from tests.helpers import commit_all, edit, pf, pf_json
from tests.pr.reproducing import reproduce

pytestmark = pytest.mark.slow

MEASURING = """
[measuring]
description = "both arms report twice their speed, and the patched one 2 more"
backends = ["cpu"]
both_arms = [{ file = "main.c", action = "replace", find = "1], $|speed())", text = "2 * " }]
patched_arm = [{ file = "kernel.c", function = "speed", action = "replace", find = "$[return$]", text = "return 1 +" }]
"""
PREREQUISITE = """
target = "toy"
summary = "Report 7 more."
edits = [{ file = "main.c", action = "replace", find = "speed()$|);", text = " + 7" }]
"""


def speeds_in(output):
    return [json.loads(line)["avg_ts"] for line in output.splitlines() if line.startswith("{")]


def medians(result):
    return [result["comparisons"][0][arm]["median"] for arm in ("baseline", "patched")]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], [100, 120]),
        (["--measuring", "both"], [200, 242]),
        (["--measuring", "patched"], [100, 242]),
        (["--baseline-set", "speed=50"], [50, 120]),
        (["--baseline", "HEAD~"], [80, 120]),
        (["--on-off"], [100, 120]),
        (["-D", "CMAKE_C_FLAGS=-DSHIFT=3"], [103, 123]),
    ],
)
def test_the_commands_give_the_tables_figures(toy, isolated, tmp_path, arguments, expected):
    with (isolated / "patches/faster/patch.toml").open("a") as manifest:
        manifest.write(MEASURING.replace('"cpu"', '"cuda"'))
    edit(toy / "main.c", "speed());", "speed() + SHIFT);")
    edit(isolated / "patches/faster/patch.toml", "$|speed())", "$|speed()")
    edit(toy / "main.c", "int add(", "#ifndef SHIFT\n#define SHIFT 0\n#endif\nint add(")
    for old, new in (("100", "80"), ("80", "100")):
        edit(toy / "kernel.c", old, new)
        commit_all(toy)
    assert medians(pf_json("bench", "faster", "-C", toy, *arguments)) == expected
    settings = ["--set", "switch=true"] * ("--on-off" in arguments)
    pf("pr", "faster", "-C", toy, "--out", tmp_path / "pr", *settings, code=1)
    assert speeds_in(reproduce(toy, tmp_path / "pr")) == expected


@pytest.mark.parametrize("is_committed", [False, True])
def test_prerequisites_other_edits_and_a_committed_patch_are_accounted_for(toy, isolated, tmp_path, is_committed):
    (isolated / "patches/below").mkdir()
    (isolated / "patches/below/patch.toml").write_text(PREREQUISITE)
    edit(isolated / "patches/faster/patch.toml", "tune_with", 'requires = ["below"]\ntune_with')
    if is_committed:
        pf("apply", "-C", toy)
        commit_all(toy)
    (toy / "untracked.h").write_text("#define THOUSAND 1000\n")
    edit(toy / "main.c", "int speed", '#include "untracked.h"\nint speed')
    edit(toy / "main.c", "argv[argc - 1], speed()", "argv[argc - 1], THOUSAND + speed()")
    pf("test", "faster", "-C", toy)
    assert medians(pf_json("bench", "faster", "-C", toy)) == [1107, 1127]
    pf("pr", "faster", "-C", toy, "--out", tmp_path / "pr", code=1)
    output = reproduce(toy, tmp_path / "pr")
    assert (speeds_in(output), output.count("3/3 tests passed")) == ([107, 127], 2)
    texts = {file.name: file.read_text() for file in (tmp_path / "pr").glob("*.*") if file.name != "READINESS.md"}
    assert "other edits, which are not attached (files: 2)" in texts["PR.md"]
    assert not any(word in text for text in texts.values() for word in ("THOUSAND", str(tmp_path.parent)))


def test_a_synthetic_model_is_written_again_and_a_users_own_is_asked_for(toy, isolated, tmp_path):
    """The target has the released form, with shapes and no script of its own."""
    target = isolated / "patches/targets/toy.toml"
    shape = "experts = 2\nexperts_used = 1\nlayers = 1\nheads = 1\nkv_heads = 1\n"
    sizes = "".join(f"{name} = 32\n" for name in ("width", "expert_width", "head_width", "vocabulary"))
    target.write_text(f"{target.read_text()}[models.tiny]\n{shape}{sizes}")
    edit(target, '"bench", "@arguments"', '"bench", "{{ model }}", "@arguments"')
    edit(toy / "main.c", "speed());", 'fopen(argv[2], "r") ? speed() : -1);')
    own = shutil.copy(isolated / "m.gguf", isolated / "it's $mine.gguf")
    pf("bench", "-C", commit_all(toy), "-m", "synthetic:tiny-skewed", "-m", own)
    pf("pr", "faster", "-C", toy, "--out", tmp_path / "pr", code=1)
    text = (tmp_path / "pr/PR.md").read_text()
    assert not re.search(f"{isolated}|{toy}|patchforge", text) and "mine.gguf too" in text
    shutil.copy(own, tmp_path / "pr")
    assert speeds_in(reproduce(toy, tmp_path / "pr")) == [100, 100, 120, 120]
    (cached,) = (isolated / "home/cache/models").glob("*.gguf")
    assert (tmp_path / "pr-clone/tiny-skewed.gguf").read_bytes() == cached.read_bytes()
