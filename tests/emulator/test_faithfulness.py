"""What a GPU and its compiler do, the emulator does too."""

import pytest

from tests.emulator.commands import DOUBLING, emulate, faults, lines, patched, refused
from tests.helpers import commit_all, edit

pytestmark = pytest.mark.slow

KERNEL = "static __global__ void scale_kernel"
DECLARED = f"{KERNEL}(const int *, int *, int)"
SWAPPED = "__builtin_amdgcn_update_dpp(0, {}, 0xb1, 0xf, 0xf, true)"


def right_if(call, expected):
    return f"y[i] = 2 * x[i] + (int(__builtin_amdgcn_{call}) != ({expected}));"


@pytest.mark.parametrize(("index", "code"), [("blockDim.x", 0), ("threads", 1)])
def test_host_and_device_each_get_their_own_value(tiny, index, code):
    edit(tiny / "gpu/scale.cu", "blockIdx.x * blockDim.x", f"(blockIdx.x + 0) * {index}")
    both = "#ifdef __GFX11__\nconstexpr int threads = 128;\n#else\nconstexpr int threads = 32;\n#endif"
    patched(tiny, "scale.cu", "constexpr int threads = 64;", both)
    result = emulate(tiny, code=code)
    assert result["conclusion"] == ("failed" if code else "passed")
    assert (lines(result)[4] == "used", lines(result)[6]) == (bool(code), "used")


@pytest.mark.parametrize(
    ("bounds", "is_exceeded"),
    [
        ("__launch_bounds__(32, 1)", True),
        (f"__launch_bounds__(32) {DECLARED};\ntemplate <int>\n__launch_bounds__(32)", True),
        ("__attribute__((amdgpu_waves_per_eu(1, 2))) __attribute__((amdgpu_flat_work_group_size(1, 32)))", True),
        ("#ifdef __GFX9__\n__launch_bounds__(32)\n#else\n__launch_bounds__(threads)\n#endif", False),
        ("#ifdef __GFX9__\n__launch_bounds__(threads)\n#else\n__launch_bounds__(32)\n#endif", True),
    ],
)
def test_launch_bounds_hold(tiny, bounds, is_exceeded):
    edit(tiny / "gpu/scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    patched(tiny, "scale.cu", KERNEL, f"template <int = 0>\n{bounds}\n{KERNEL}")
    assert [kind for kind, _ in faults(emulate(tiny, code=int(is_exceeded)))] == ["launch"] * is_exceeded


@pytest.mark.parametrize(
    "head",
    [f"#define BOUNDS __launch_bounds__(32)\nBOUNDS {KERNEL}", f"__launch_bounds__(32) {DECLARED};\n{KERNEL}"],
    ids=["from a macro", "on a declaration"],
)
def test_launch_bounds_that_cannot_be_checked_are_no_pass(tiny, head):
    patched(tiny, "scale.cu", KERNEL, head)
    assert "the emulator lacks __launch_bounds__ that" in refused(tiny)


@pytest.mark.parametrize(
    ("barriers", "is_wrong"),
    [
        ("if (i % 64 < 32) __syncthreads();\n__syncthreads();", True),
        ("if (i % 64 < 32) __syncthreads();\nelse __syncthreads();\n__syncthreads();", False),
        ("__syncthreads();\nif (i % 64 < 32) __syncthreads();", False),
    ],
    ids=["a wave skips one", "waves meet on two lines", "a wave ends early"],
)
def test_barriers_must_pair_up(tiny, barriers, is_wrong):
    patched(tiny, "scale.cu", DOUBLING, f"{DOUBLING}\n{barriers}")
    result = emulate(tiny, "--", "-p", "n=64", code=int(is_wrong))
    assert [kind for kind, _ in faults(result)] == ["barrier"] * is_wrong


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("\n#if __has_builtin(__builtin_amdgcn_perm)\ny[i] = 0;\n#else\ny[i] = x[i] * 2;\n#endif", 1),
        ("\n#if __has_builtin(__builtin_amdgcn_sdot4)\ny[i] = 0;\n#else\ny[i] = x[i] * 2;\n#endif", 0),
        ('asm("s_nop 0\\n\\tv_lshlrev_b32 %0, 1, %1 ; doubles" : "=v"(y[i]) : "v"(x[i]));', 0),
        ('asm("s_nop 0\\n v_mov_b32 %0, %1\\n v_xor_b32 %0, %0, 1" : "=v"(y[i]) : "v"(2 * x[i]));', 1),
        (f"y[i] = 2 * {SWAPPED.format('x[i ^ 1]')};", 0),
        (f"y[i] = 2 * {SWAPPED.format('x[i]')};", 1),
        (right_if("update_dpp(-1, i, 0x101, 15, 15, false)", "i % 16 == 15 || i + 1 == n ? -1 : i + 1"), 0),
        (right_if("update_dpp(-1, i, 0x112, 1, 15, true)", "i & 16 ? -1 : i % 16 < 2 ? 0 : i - 2"), 0),
        (right_if("permlanex16(i, i, 0x76543210, 0xfedcba98, false, false)", "(i ^ 16) < n ? i ^ 16 : i"), 0),
    ],
)
def test_builtins_and_instructions_do_what_the_gpu_does(tiny, statement, code):
    patched(tiny, "scale.cu", DOUBLING, statement)
    assert emulate(tiny, code=code)["conclusion"] == ("failed" if code else "passed")


@pytest.mark.parametrize(
    ("statement", "is_wrong"),
    [
        ('asm("v_lshlrev_b32 %0, 1, %0" : "=v"(r));', True),
        ('asm("v_lshlrev_b32 %0, 1, %0" : "+v"(r));', False),
        ('r = 0; asm("v_lshlrev_b32 %0, 1, %0" : "=v"(r) : "0"(x[i]));', False),
        ('asm("v_mov_b32 %0, 1\\n v_lshlrev_b32 %0, %0, %1" : "=v"(r) : "v"(x[i]));', True),
        ('asm("v_mov_b32 %0, 1\\n v_lshlrev_b32 %0, %0, %1" : "=&v"(r) : "v"(x[i]));', False),
    ],
)
def test_constraints_must_say_what_the_assembly_does(tiny, statement, is_wrong):
    patched(tiny, "scale.cu", DOUBLING, f"int r = x[i]; {statement} y[i] = r;")
    assert faults(emulate(tiny, code=int(is_wrong))) == [("constraint", "gpu/scale.cu:20")] * is_wrong


@pytest.mark.parametrize(
    ("wait", "is_wrong"),
    [
        ("", True),
        ("__builtin_amdgcn_s_waitcnt(0xc07f);", True),
        ('asm volatile("s_waitcnt vmcnt(0) lgkmcnt(0)" ::: "memory");', False),
        ('__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");', False),
    ],
)
def test_a_bare_barrier_does_not_wait_for_shared_memory(tiny, wait, is_wrong):
    patched(tiny, "reverse.cu", "__syncthreads();", f"{wait} __builtin_amdgcn_s_barrier();")
    assert faults(emulate(tiny, code=int(is_wrong))) == [("race", "gpu/reverse.cu:7")] * is_wrong


def test_the_ways_to_spell_a_kernel_and_its_launch(tiny):
    head = f"{KERNEL}(const int * x, int * y, int n) {{"
    edit(tiny / "gpu/scale.cu", head, f"#ifdef __GFX9__\n{head}\n#else\n{head}\n#endif")
    picker = "template <int> struct Box { static auto pick(int) { return scale_kernel; } };\nvoid scale("
    edit(tiny / "gpu/scale.cu", "void scale(", picker)
    edit(tiny / "gpu/scale.cu", "scale_kernel<<<", "struct { int n : 20; } bits{n};\nif (n) Box<1>::pick(n)<<<")
    patched(tiny, "scale.cu", ">>>(x, y, n)", ">>>(x, y, bits.n)")
    assert emulate(tiny)["conclusion"] == "passed"


def test_static_shared_memory_counts_towards_the_limit(tiny):
    patched(tiny, "scale.cu", DOUBLING, f"__shared__ int large[17000]; large[i] = 0; {DOUBLING}")
    assert faults(emulate(tiny, code=1)) == [("launch", "gpu/scale.cu:20")]


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("y[i] = __builtin_amdgcn_sdot4(x[i], 2, 0, false);", "this GPU lacks the builtin"),
        ("constexpr int lanes = warpSize; y[i] = x[i] * lanes / 16;", "constant expression"),
    ],
)
def test_what_amds_compiler_refuses_does_not_build(tiny, statement, said):
    patched(tiny, "scale.cu", DOUBLING, statement)
    assert said in refused(tiny, code=1)


@pytest.mark.parametrize(
    ("statement", "caught"), [("x[i] + x[i]", [True]), ("x[i] + x[i] + (n > 5000)", [False, True, False, False])]
)
def test_mutations_show_what_the_cases_cannot_tell_apart(tiny, statement, caught):
    patched(tiny, "scale.cu", "2 * x[i];", f"{statement};")
    result = emulate(tiny, "--mutate")
    assert [fate["caught"] for fate in result["emulated"]["mutations"]] == caught


def test_a_mutation_that_times_out_is_not_judged(tiny):
    edit(tiny / "gpu/scale.cu", "void scale(const", "#include <unistd.h>\nvoid scale(const")
    commit_all(tiny)
    patched(tiny, "scale.cu", "scale_kernel<<<", "sleep(false * 'z');\nscale_kernel<<<")
    emulate(tiny)  # So that no build counts against the limit.
    result = emulate(tiny, "--mutate", "--timeout", "15", code=1)
    assert [fate["caught"] for fate in result["emulated"]["mutations"]] == [None]
    assert result["conclusion"] == "undecided"
