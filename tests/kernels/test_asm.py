"""`asm` with real compilers, on a llama.cpp of a few lines and on the real one."""

import re
import shutil
from pathlib import Path

import pytest

from patchforge.cxx.symbols import enumerators
from patchforge.devices.amd_compilers import FETCH_COMMAND, amd_compilers
from patchforge.kernels.renames import former_names
from tests.helpers import commit_all, edit, git, pf, pf_json
from tests.templates.test_mmvq_patch import CUDA

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("assembler")]
SMALL = Path(__file__).parent / "asm"
ON_EACH = pytest.mark.parametrize("gpu", ["gfx1151", pytest.param("sm_90", marks=pytest.mark.needs("nvcc"))])
# An array that is too large for registers.
SPILLING = (
    "float sum = 0;",
    "float sum = 0, all[4096]; for (int i = 0; i < n; ++i) all[i] = x[i]; sum = all[codes[0]];",
)


@pytest.fixture
def repo(tmp_path):
    return commit_all(shutil.copytree(SMALL, tmp_path / "llama.cpp"))


def asm(repo, *words, code=0):
    return pf_json("asm", "-C", repo, *words, code=code)


def names(result):
    return sorted(kernel["name"] for kernel in result["kernels"])


@ON_EACH
def test_an_uncommitted_edit_changes_the_instances_that_hold_it(repo, gpu):
    edit(repo / CUDA / "sum.cu", "sum += x[i];", "sum += x[i]*x[i + n] + x[i + 2*n];")
    result = asm(repo, "--arch", gpu)
    assert (names(result), result["conclusion"]) == (["sum<TYPE_PLAIN>"], "passed")
    assert [(it["files"], it["unchanged"]) for it in result["architectures"]] == [(1, 2)]
    old, new = (result["kernels"][0][arm] for arm in ("baseline", "patched"))
    assert old.keys() >= {"vgprs", "sgprs", "spills", "scratch", "lds", "occupancy", "instructions"}
    assert new["instructions"] > old["instructions"] > 5 and new["vgprs"] > 1
    if gpu == "gfx1151":
        assert (old["loop_loads"], new["loop_loads"], new["occupancy"]) == (1, 3, 16)
        assert re.search(r"clang version \d+.* HIP \d+\.\d", result["compiler"])

    diff = asm(repo, "--arch", gpu, "--show", "type_plain")["diff"]
    assert re.search(r"(?m)^\+(global_load|ld\.global)", diff) and not re.search(r"\bv\d|%r\d|BB\d", diff)


@ON_EACH
def test_moved_lines_and_new_strings_change_no_other_kernel(repo, gpu):
    first = '__global__ void first() { printf("first"); }\n\n\n'
    edit(repo / CUDA / "sum.cu", "template <type T>", first + "template <type T>")
    assert names(asm(repo, "--arch", gpu)) == ["first"]


@ON_EACH
def test_a_table_counts_through_the_kernels_that_read_it(repo, gpu):
    edit(repo / CUDA / "mmq.cuh", "8, 12", "8, 13")
    result = asm(repo, "--arch", gpu)
    assert (names(result), result["architectures"][0]["files"]) == (["sum<TYPE_CODED>"], 2)


@ON_EACH
def test_new_scratch_fails_and_old_scratch_does_not(repo, gpu):
    edit(repo / CUDA / "sum.cu", *SPILLING)
    result = asm(repo, "--arch", gpu, code=1)
    assert (result["kernels"][0]["baseline"]["scratch"], result["kernels"][0]["patched"]["scratch"] > 16000) == (
        0,
        True,
    )
    assert "WORSE" in pf("results", "show").stdout

    git(repo, "commit", "-qam", "Spill")
    edit(repo / CUDA / "sum.cu", "template <type T>", "template <type T, int SCALE = 2>")
    edit(repo / CUDA / "sum.cu", "= sum;", "= SCALE*sum;")
    renamed = {it["former_name"]: it["name"] for it in asm(repo, "--arch", gpu)["kernels"]}
    assert renamed == {f"sum<TYPE_{it}>": f"sum<TYPE_{it}, 2>" for it in ("PLAIN", "CODED")}


def append(repo, *lines, file="copy.cu", commit=False):
    with (repo / CUDA / file).open("a") as stream:
        stream.write("\n".join(lines) + "\n")
    if commit:
        git(repo, "add", "-A")
        git(repo, "commit", "-qm", "More")


def with_scratch(size, head="k(float * x, int n)"):
    return (
        f"__global__ void {head} {{ volatile float a[{size}]; for (int i = 0; i < n; ++i) a[i] = x[i]; *x = a[n/2]; }}"
    )


def test_a_parameter_in_front_does_not_hide_new_scratch(repo):
    kernel = with_scratch("N == 2 ? 2048 : 512")
    append(repo, f"template <int N> {kernel}", "void f() { k<1><<<1, 1>>>(0, 0); k<2><<<1, 1>>>(0, 0); }", commit=True)
    for old, new in (("<int N>", "<int M, int N>"), ("k<1>", "k<2, 1>"), ("k<2>", "k<2, 2>"), ("512", "1024")):
        edit(repo / CUDA / "copy.cu", old, new)
    assert {it["name"]: it["former_name"] for it in asm(repo, code=1)["kernels"]} == {"k<2, 1>": "k<1>"}


def test_overloads_are_told_apart_by_their_parameters():
    renamed = former_names(["o(int*, int, int)", "o(float*, int, int)"], ["o(float*, int)", "o(int*, int)"])
    assert renamed == {"o(int*, int, int)": {"o(int*, int)"}, "o(float*, int, int)": {"o(float*, int)"}}


def test_a_new_file_is_compiled_and_a_moved_kernel_is_not_new(repo):
    append(repo, '#include "mmq.cuh"', with_scratch(512), file="new.cu")
    assert names(asm(repo, code=1)) == ["k"]
    append(repo, commit=True)
    git(repo, "mv", f"{CUDA}/new.cu", f"{CUDA}/moved.cu")
    assert [it["baseline"] == it["patched"] for it in asm(repo)["kernels"]] == [True]


@ON_EACH
@pytest.mark.parametrize(
    ("old", "new"), [("first[0] = second[0]", "second[0] = first[0]"), ("(256)", "(512)"), ("BY 2", "BY 3")]
)
def test_other_variables_bounds_and_headers_are_a_change(repo, gpu, old, new):
    append(repo, "#define BY 2", file="by.inc")
    kernel = "__global__ void __launch_bounds__(256) k() { first[0] = second[0]*BY; }"
    append(
        repo, '#define BY_FILE "by.inc"', "#include BY_FILE", "__device__ int first[4], second[4];", kernel, commit=True
    )
    edit(repo / CUDA / ("by.inc" if "BY" in old else "copy.cu"), old, new)
    assert names(asm(repo, "--arch", gpu)) == ["k"]


@ON_EACH
def test_the_stack_of_a_function_that_calls_itself_counts(repo, gpu):
    callee = "__device__ __noinline__ int r(int * x, int n) { return n < 2 ? x[n] : r(x, n - 1)*r(x, n - 2); }"
    append(repo, callee, "__global__ void k(int * x) { x[0] = r(x, x[1]); }")
    assert asm(repo, "--arch", gpu, code=1)["kernels"][0]["patched"]["scratch"] > 0


def test_a_macro_may_be_zero(repo):
    append(repo, "#ifndef BIG", "#define BIG 1", "#endif", "#if !BIG", with_scratch(512), "#endif")
    assert (names(asm(repo)), names(asm(repo, "-D", "BIG=0", code=1))) == ([], ["k"])


def test_other_edits_are_not_put_down_to_an_applied_patch(repo, isolated):
    assert "no uncommitted edit" in asm(repo, code=2)["error"]
    (patches := isolated / "patches").mkdir()
    edit(repo / CUDA / "sum.cu", "sum += x[i];", "sum -= x[i];")
    pf("new", "harmless", "-C", repo, "--patches", patches)
    append(repo, with_scratch(512))
    assert asm(repo, "--patches", patches, code=1)["subject"]["patches"] == []
    assert "copy.cu. That is not compared" in str(asm(repo, "harmless", "--patches", patches)["notes"])


def test_with_no_name_a_prerequisite_is_part_of_the_change(repo, isolated):
    (patches := isolated / "patches").mkdir()
    append(repo, with_scratch(512))
    pf("new", "below", "-C", repo, "--patches", patches)
    edit(repo / CUDA / "sum.cu", "sum += x[i];", "sum -= x[i];")
    pf("new", "above", "--requires", "below", "-C", repo, "--patches", patches)
    assert asm(repo, "above", "--patches", patches)["subject"]["prerequisites"] == ["below"]
    assert [it["name"] for it in asm(repo, "--patches", patches, code=1)["subject"]["patches"]] == ["below", "above"]


def test_it_tells_which_gpus_a_change_touches(repo):
    edit(repo / CUDA / "sum.cu", "    y[threadIdx.x] =", "#ifdef __gfx1100__\nsum *= 3;\n#endif\n    y[threadIdx.x] =")
    result = asm(repo, "--arch", "gfx906,gfx1100", "--arch", "gfx1151")
    assert ({it["architecture"] for it in result["kernels"]}, len(result["architectures"])) == ({"gfx1100"}, 3)


def test_what_was_not_compared_is_no_pass(repo):
    edit(repo / CUDA / "mmq.cuh", "8, 12", "8, 13")
    assert [asm(repo, "--file", "sum.cu")[key] for key in ("conclusion", "left_out")] == ["done", 1]
    assert "--file matches none" in asm(repo, "--file", "absent.cu", code=2)["error"]

    edit(repo / CUDA / "copy.cu", "__global__", "#include <absent.h>\n__global__")
    broken = asm(repo, code=1)
    assert (broken["conclusion"], "absent.h" in broken["errors"][0]) == ("failed", True)
    git(repo, "commit", "-qm", "Break it", f"{CUDA}/copy.cu")
    assert asm(repo, code=1)["conclusion"] == "undecided"
    edit(repo / CUDA / "copy.cu", "#include <absent.h>", "")
    assert asm(repo, "--file", "copy.cu", code=1)["conclusion"] == "undecided"

    git(repo, "commit", "-qam", "The rest")
    (repo / "include/llama.h").write_text("int more;\n")
    assert asm(repo, "--baseline", "HEAD")["conclusion"] == "done"


def test_a_patch_with_new_scratch_holds_back_its_pull_request(repo, isolated):
    where = ("-C", repo, "--patches", isolated / "patches")
    (isolated / "patches").mkdir()
    edit(repo / CUDA / "sum.cu", *SPILLING)
    pf("new", "spill", *where)
    pf("asm", *where, code=1)
    items = {it["name"]: it for it in pf_json("pr", "spill", *where, "--out", "pr", code=1)["readiness"]}
    assert "patchforge asm spill" in items["asm evidence"]["command"] and "failed" in items["asm evidence"]["detail"]
    for page in ("PR.md", "report.html"):
        assert "TYPE_PLAIN" in (isolated / "pr" / page).read_text().replace("\\", "")


def test_bad_input_and_a_missing_compiler_get_the_next_step(repo, isolated):
    edit(repo / CUDA / "mmq.cuh", "8, 12", "8, 13")
    assert "such as gfx1151" in asm(repo, "--arch", "navi", code=2)["error"]
    assert "gfx9999" in asm(repo, "--arch", "gfx9999", code=2)["error"]
    assert "no kernel with 'copy'" in asm(repo, "--show", "copy", code=2)["error"]
    (isolated / "home/cache/compilers").unlink()
    if any(compiler.is_current for compiler in amd_compilers()):
        pytest.skip("this machine has a current ROCm of its own")
    assert FETCH_COMMAND in asm(repo, code=2)["error"] and FETCH_COMMAND in pf("doctor").stdout


def test_enumerators_are_named_only_where_their_value_is_sure():
    text = "// the enum ends\nenum a { X, /* Y, */ Z = 4, W, V = X + 1, U };\nenum class b : int { P = 2, };"
    assert enumerators(text) == {"(a)0": "X", "(a)4": "Z", "(a)5": "W", "(b)2": "P"}


def test_it_exposes_hips_byte_perm_going_through_lds(snapshot, tmp_path):
    """With a selector that is known only at run time. `mxfp4-mmvq` uses that form for NVIDIA alone."""
    git(tmp_path, "clone", "-q", snapshot("0.3.38"), repo := tmp_path / "llama.cpp")
    edit(repo / CUDA / "scale.cu", "+ bias)", "+ __byte_perm(i_src, i_dst, int(bias)))")
    (kernel, *_) = asm(repo, code=(0, 1))["kernels"]
    assert kernel["baseline"]["lds"] == 0 < kernel["patched"]["lds"]
