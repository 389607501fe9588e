"""Lifted text must mean what it meant where it stood. The compiler judges: it builds the whole file too."""

import subprocess

import pytest

from patchforge.kernels.lift import lift, side_by_side
from patchforge.patching.manifest import Lift
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.targets import Layout
from patchforge.workspace.trees import Folder

LAYOUT = Layout("any", ())
PRELUDE = "#include <cstdio>\n#define __device__\n#define __global__\n"
# Whatever brings this in fails to compile, as host code does in a harness.
HOST = "Host::value"

CASES = {
    "a macro further down": """
        __global__ int kernel() { int has_bias = 7; return has_bias; }
        void host() {
        #define has_bias has_bias, HOST
        #undef has_bias
        }""",
    "a macro that has ended": """
        #define width HOST
        #undef width
        __global__ int kernel() { int width = 7; return width; }""",
    "a macro that ends between two users": """
        #define width 3
        __device__ int helper() { return width; }
        #undef width
        __global__ int kernel() { int width = 4; return width + helper(); }""",
    "a macro that changes between two users": """
        #define WIDTH 3
        __device__ int helper() { return WIDTH; }
        #undef WIDTH
        #define WIDTH 4
        __global__ int kernel() { return WIDTH + helper(); }
        #undef WIDTH
        #define WIDTH HOST""",
    "a macro's text is read where it is used": """
        #define TOTAL (PART + helper())
        #define PART HOST
        #undef PART
        #define PART 3
        __device__ int helper() { return 4; }
        __global__ int kernel() { return TOTAL; }""",
    "a macro from inside another function": """
        void host() {
        #if 1
        #define WIDTH 7
        #endif
            HOST;
        }
        __global__ int kernel() { return WIDTH; }""",
    "a macro that a lifted function leaves behind": """
        __device__ int helper() {
        #define width 3
            return width;
        }
        #undef width
        __global__ int kernel() { int width = 4; return width + helper(); }""",
    "a condition is evaluated once": """
        #ifndef WIDTH
        #define WIDTH 3
        __device__ int helper() { return 4; }
        #endif
        __global__ int kernel() { return WIDTH + helper(); }""",
    "a condition on a macro that changes later": """
        #define FAST 1
        #if !FAST
        __device__ int helper() { return 1; }
        #elif FAST == 1
        __device__ int helper() { return 7; }
        #else
        __device__ int helper() { return 2; }
        #endif
        #undef FAST
        #define FAST 0
        __global__ int kernel() { return helper() + FAST; }""",
    "a condition that ends inside a definition": """
        #if 1
        __device__ int
        #else
        __device__ char *
        #endif
        helper() { return 7; }
        __global__ int kernel() { return helper(); }""",
    "declarations further down": """
        __device__ int helper(long) { return 7; }
        __global__ int kernel() { int lane = helper(1); return lane; }
        __device__ int helper(int) { return HOST; }
        int lane = HOST;""",
    "a host function with a local's name": """
        int lane(int) { return HOST; }
        __global__ int kernel() { int lane = 7; return lane; }""",
    "a definition after its prototype": """
        __device__ int helper();
        __global__ int kernel() { return helper(); }
        constexpr int width = 7;
        __device__ int helper() { return width; }""",
    "a later specialization": """
        template <int N> __device__ int helper() { return 1; }
        template <int N> __device__ int outer() { return helper<N>(); }
        template <> __device__ int helper<2>() { return 7; }
        __global__ int kernel() { return outer<2>(); }""",
    "a later overload that the argument's type finds": """
        struct Tile {};
        template <typename T> __device__ int helper(T) { return 1; }
        template <typename T> __device__ int outer(T value) { return helper(value); }
        __device__ int helper(Tile) { return 7; }
        __global__ int kernel() { return outer(Tile{}); }""",
    "namespaces": """
        constexpr int width = 1;
        namespace other { __device__ int helper() { return HOST; } }
        namespace used { __device__ int more() { return 1; } }
        using namespace used;
        namespace { __device__ int helper() { return 2; } }
        namespace own { constexpr int width = 4; __global__ int kernel() { return width + helper() + more(); } }
        using namespace own;""",
    "a macro that is pushed and popped": """
        #define WIDTH 3
        #pragma push_macro("WIDTH")
        #undef WIDTH
        #define WIDTH 4
        __device__ int helper() { return WIDTH; }
        #pragma pop_macro("WIDTH")
        __global__ int kernel() { return WIDTH + helper(); }""",
    "declarations that macros make": """
        template <int N> __device__ int helper() { return 1; }
        #define SPECIAL(n) template <> __device__ int helper<n>() { return 3; }
        #define GETTER(name, value) __device__ int get_##name() { return value; }
        #define CONSTANT(name) constexpr int name = 1
        SPECIAL(2)
        GETTER(other, HOST)
        GETTER(width, 3);
        CONSTANT(one);
        __global__ int kernel() { return helper<2>() + get_width() + one; }""",
    "a macro that decorates the next line": """
        #define TEMPLATE(name) template <int name>
        TEMPLATE(N)
        __device__ int helper() { return N; }
        __global__ int kernel() { return helper<7>(); }""",
    "a macro's statement above": """
        #define REQUIRE(value) static_assert(value == 0)
        REQUIRE(HOST);
        __global__ int kernel() { return 7; }""",
    "a name that a macro pastes": """
        constexpr int width32 = 3, unrelated = 0;
        __device__ int fast_path() { return 4; }
        #define WIDTH(n) width##n
        #define PATH(kind) kind ## _path()
        __global__ int kernel() { return WIDTH(32) + PATH(fast); }""",
    "enums and operators": """
        enum { kZero, kThree = 3 };
        enum Size : int { kFour = 4 };
        struct Gain { int value; };
        __device__ int operator+(int left, const Gain & right) { return left + right.value; }
        __global__ int kernel() { return int(kThree) + Gain{kFour}; }""",
    "a qualified name": """
        namespace detail { constexpr int width = 3; __device__ int helper() { return width + 1; } }
        __global__ int kernel() { return detail::width + detail::helper(); }""",
    "a header in angle brackets": "#include <once.h>\n__global__ int kernel() { return helper(); }",
    "a header that is meant to be read twice": """
        #define PASS 1
        #include "twice.h"
        #undef PASS
        #define PASS 2
        #include "twice.h"
        __global__ int kernel() { return WIDTH; }""",
    "a header's overload behind a macro": '#include "decorated.h"\n__global__ int kernel() { return helper(1); }',
    "a header with a guard": '#include "guarded.h"\n__global__ int kernel() { return WIDTH + helper(); }',
    "a header further down": '__global__ int kernel() { int WIDTH = 7; return WIDTH; }\n#include "guarded.h"',
    "a header that is not chosen": """
        #if 1
        #include "once.h"
        #else
        #include "guarded.h"
        #endif
        __global__ int kernel() { return helper(); }""",
    "a header that was skipped the first time": """
        #if 0
        #include "once.h"
        #endif
        #include "once.h"
        __global__ int kernel() { return helper(); }""",
    "a header that was not skipped the first time": """
        #if 1
        #include "once.h"
        #endif
        #include "once.h"
        __global__ int kernel() { return helper(); }""",
    "a header's overload beside the file's own": """
        #include "once.h"
        __device__ int helper(int value) { return value; }
        __global__ int kernel() { return helper(helper()); }""",
    "a function whose parameter has a type's keyword": """
        enum kind { narrow = 7 };
        __device__ int helper(enum kind chosen) { return chosen; }
        int host(enum kind chosen) { return HOST; }
        __global__ int kernel() { return helper(kind(narrow)); }""",
    "a constant whose value has a type's keyword": """
        struct block { char bytes[7]; };
        constexpr int width = sizeof(struct block);
        __global__ int kernel() { return width; }""",
    "types that a typedef names": """
        typedef struct { int value; } unnamed;
        typedef struct tag { int value; } tagged;
        struct plain { int value; };
        typedef struct plain alias;
        __global__ int kernel() { return unnamed{1}.value + tagged{2}.value + alias{4}.value; }""",
}
HEADERS = {
    "guarded.h": "#ifndef GUARDED\n#define GUARDED\n#define WIDTH 3\n__device__ int helper() { return 4; }\n#endif\n",
    "twice.h": "#undef WIDTH\n#if PASS == 1\n#define WIDTH 1\n#else\n#define WIDTH 7\n#endif\n",
    "decorated.h": "#define DEVICE __device__ inline\ntemplate <typename T> __device__ int helper(T) { return 1; }\n"
    "DEVICE int helper(int) { return 7; }\n",
    "once.h": '#pragma once\n#include "once.h"\n__device__ int helper() { return 7; }\n',
}


def output_of(folder, text):
    (folder / "main.cpp").write_bytes((PRELUDE + text).encode())
    subprocess.run(["c++", "-std=c++17", "-w", "-I.", "main.cpp", "-o", "main"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], capture_output=True, text=True, check=True).stdout


def lifted(folder, text, names=("kernel",), **options):
    for name, content in {**HEADERS, "kernel.hip": text}.items():
        (folder / name).write_bytes(content.encode())
    return lift(Folder(folder), LAYOUT, [Lift("kernel.hip", names, includes=True, **options)])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_lifted_text_computes_what_the_whole_file_does(case, tmp_path):
    text = CASES[case].replace("HOST", HOST) + "\n"
    arms = {"unix": lifted(tmp_path, text), "windows": lifted(tmp_path, "\ufeff" + text.replace("\n", "\r\n"))}
    both = "".join(f"namespace {arm} {{\n{code}}}\n" for arm, code in side_by_side(arms).items())
    assert output_of(tmp_path, both + 'int main() { printf("%d %d", unix::kernel(), windows::kernel()); }') == "7 7"
    whole = "struct Host { static const int value = 0; };\n" + text
    assert output_of(tmp_path, whole + 'int main() { printf("%d", kernel()); }') == "7"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("#ifndef WIDTH\n#define WIDTH 1\n#endif\n", "#ifndef WIDTH\n#define WIDTH 2\n#endif\n"),
        ("#define WIDTH 1\n", "constexpr int WIDTH = 2;\n"),
    ],
)
def test_one_arms_macros_do_not_reach_the_next(old, new, tmp_path):
    kernel = "__global__ int kernel() { return WIDTH; }\n"
    arms = side_by_side({"a": lifted(tmp_path, old + kernel), "b": lifted(tmp_path, new + kernel)})
    both = "".join(f"namespace {arm} {{\n{code}}}\n" for arm, code in arms.items())
    assert output_of(tmp_path, both + 'int main() { printf("%d %d", a::kernel(), b::kernel()); }') == "1 2"


def test_the_harness_gets_the_macros_that_it_names_and_keeps_those_that_it_provides(tmp_path):
    text = "#define WAVE 64\n#define PART 3\n#define TOTAL (PART + WAVE)\n#undef TOTAL\n#undef WAVE\n"
    code = lifted(tmp_path, text, ("TOTAL",), provided=("WA*",)).text
    assert output_of(tmp_path, f'#define WAVE 4\n{code}int main() {{ printf("%d", TOTAL); }}') == "7"


def test_branches_for_amds_compiler_are_listed(tmp_path):
    text = "#ifdef __gfx1100__\nint other;\n#endif\nint kernel() {\n#if defined(__gfx1151__)\n#endif\n}\n"
    assert lifted(tmp_path, text).amd_conditions == ("__gfx1151__ at kernel.hip:5",)


def test_a_name_that_is_not_there_is_a_misfit(tmp_path):
    with pytest.raises(DoesNotFit, match="expected a definition of kernel"):
        lifted(tmp_path, "int other;\n")


def test_a_method_is_lifted_without_its_namesake_in_another_class(tmp_path):
    (tmp_path / "k.cu").write_text(
        "int one() { return 1; }\nint A::run() { return 0; }\nint B::run() { return one(); }\n"
    )
    text = lift(Folder(tmp_path), LAYOUT, [Lift(file="k.cu", names=("B::run",))]).text
    assert ("B::run" in text, "int one" in text, "A::run" in text) == (True, True, False)
