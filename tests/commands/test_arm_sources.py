"""An arm is the checkout as its own build would see it, and a verdict is about that code."""

import os
import subprocess

import pytest

from tests.helpers import PATCHFORGE, commit_all, edit, git, pf, pf_json

OPTIONAL_HEADER = '#if __has_include("{0}")\n#include "{0}"\n#else\n#define SPEED 100\n#endif\n'
SHORTCUT = """\
[[edits]]
file = "kernel.c"
function = "add"
action = "insert-before"
find = "return a + b;"
text = "if (a == {0}) {{\\n    return b + a;\\n}}"

[[witness]]
file = "kernel.c"
action = "insert-before"
find = "return b + a;"
text = '{{ int dprintf(int, const char *, ...); dprintf(2, "patchforge-witness launches=1\\n"); }}'
"""


@pytest.fixture
def write_patch(toy, isolated):
    def write(body, name="mine"):
        (isolated / "patches" / name).mkdir()
        (isolated / "patches" / name / "patch.toml").write_text(f'target = "toy"\nsummary = "A change."\n{body}')
        return isolated / "patches" / name / "patch.toml"

    return write


def read_speed_from(toy, header):
    text = (toy / "kernel.c").read_text().replace("return 100", "return SPEED")
    (toy / "kernel.c").write_text(OPTIONAL_HEADER.format(header) + text)


def speeds(toy, *arguments):
    arms = pf_json("build", "-C", toy, *arguments)["arms"]
    printed = (subprocess.check_output([f"{arm['binaries']}/toy", "bench", "1"]) for arm in arms)
    return [int(text.split()[-1].strip(b"}")) for text in printed]


def test_a_baseline_from_a_ref_has_its_submodules(toy, write_patch, tmp_path):
    (tmp_path / "fast").mkdir()
    (tmp_path / "fast/fast.h").write_text("#define SPEED 150\n")
    git(toy, "submodule", "add", commit_all(tmp_path / "fast"), "fast")
    read_speed_from(toy, "fast/fast.h")
    write_patch(SHORTCUT.format(2))
    assert speeds(commit_all(toy), "mine", "--baseline", "HEAD") == [150, 150]


@pytest.mark.parametrize("kind", ["ignored", "large", "linked"])
def test_a_file_that_the_build_reads_is_in_both_arms(toy, write_patch, tmp_path, kind):
    read_speed_from(toy, "local.h")
    (toy / ".gitignore").write_text("local.h\n" * (kind == "ignored"))
    commit_all(toy)
    place = tmp_path / "outside.h" if kind == "linked" else toy / "local.h"
    place.write_text("#define SPEED 150\n" + " " * (33 << 20) * (kind == "large"))
    if kind == "linked":
        (toy / "local.h").symlink_to("../outside.h")
    comment = '[[edits]]\nfile = "local.h"\naction = "insert-before"\ntext = "// A comment.\\n"\n'
    write_patch(comment if kind == "ignored" else SHORTCUT.format(2))
    assert speeds(toy, "mine") == [150, 150]


def test_a_patch_through_a_link_is_in_one_arm(toy):
    (toy / "src").mkdir()
    git(toy, "mv", "kernel.c", "src")
    (toy / "kernel.c").symlink_to("src/kernel.c")
    edit(toy / "CMakeLists.txt", "kernel.c", "src/kernel.c")
    pf("apply", "-C", commit_all(toy))
    assert speeds(toy) == [100, 120]


def test_a_step_that_always_runs_is_never_taken_from_the_cache(toy, write_patch, tmp_path):
    read_speed_from(toy, "made.h")
    with (toy / "CMakeLists.txt").open("a") as script:
        script.write(f"add_custom_target(made COMMAND cat {tmp_path}/speed > made.h BYPRODUCTS made.h)\n")
        script.write("add_dependencies(toy made)\ninclude_directories(${CMAKE_BINARY_DIR})\n")
    write_patch(SHORTCUT.format(2))
    for speed in (150, 200):
        (tmp_path / "speed").write_text(f"#define SPEED {speed}\n")
        assert speeds(toy, "mine") == [speed, speed]


def test_text_that_is_older_than_its_template_is_not_tested(toy, write_patch):
    manifest = write_patch(SHORTCUT.format(2))
    pf("apply", "mine", "-C", toy)
    edit(manifest, "a == 2", "a == 1")
    assert "mine is outdated" in pf("test", "mine", "-C", toy, code=3).stderr


def test_the_users_own_uncommitted_breakage_fails(toy):
    pf("apply", "-C", toy)
    edit(toy / "kernel.c", "a + b", "a + b + (a > 0)")
    result = pf_json("test", "-C", toy, code=1)
    assert (result["conclusion"], len(result["uncommitted_failures"])) == ("failed", 2)


@pytest.mark.parametrize(("size", "conclusion", "code"), [(2, "passed", 0), (100, "undecided", 1)])
def test_code_that_the_cases_never_reach_has_not_passed(toy, write_patch, size, conclusion, code):
    write_patch(SHORTCUT.format(size))
    assert pf_json("test", "mine", "-C", toy, code=code)["conclusion"] == conclusion


def test_a_gpu_patch_does_not_pass_on_the_cpu(toy, write_patch):
    (toy / "scale.cu").write_text("__global__ void scale(float * x) {\n    x[0] *= 2.0f;\n}\n")
    write_patch('backends = ["hip"]\n[[edits]]\nfile = "scale.cu"\naction = "replace"\nfind = "2.0f"\ntext = "?"\n')
    result = pf_json("test", "mine", "-C", commit_all(toy), code=1)
    assert (result["conclusion"], result["execution"]) == ("undecided", "not-run")


@pytest.mark.parametrize("command", [["--json", "test", "--mutation", "wrong-sum"], ["pr", "faster", "--out", "pr"]])
def test_a_closed_pipe_keeps_the_exit_code(toy, command):
    reader, writer = os.pipe()
    os.close(reader)
    finished = subprocess.run([*PATCHFORGE, *command, "-C", toy], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (finished.returncode, b"Traceback" in finished.stderr) == (1, False)


def test_an_optional_header_outside_the_checkout_is_refused(toy, write_patch, tmp_path):
    read_speed_from(toy, "../tuning.h")
    (tmp_path / "tuning.h").write_text("#define SPEED 150\n")
    write_patch(SHORTCUT.format(2))
    assert "lies outside the checkout" in pf("build", "mine", "-C", toy, code=2).stderr


def test_a_source_that_the_build_finds_in_a_folder_is_built(toy):
    edit(
        toy / "CMakeLists.txt",
        "add_executable(toy main.c kernel.c)",
        "aux_source_directory(. ALL)\nadd_executable(toy ${ALL})",
    )
    (commit_all(toy) / "more.c").write_text("#error broken\n")
    assert "more.c" in pf("build", "-C", toy, code=1).stderr
