import pytest

from patchforge.cxx.respelling import respelled
from patchforge.workspace.work_tree import of_folder


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("k<<<g, b>>>(x);", "{ k(emulated...); }, emulator::Launch(g, b))(x);"),
        ("ns::k<T, (N > 1)>\n<<<g,\nb, 0, s>>>\n(x);", "{ ns::k<T, (N > 1)>\n(emulated...); }"),
        ("if (a) table[i]<<<g, b>>>(x);", "if (a) emulator::launcher([&](auto &... emulated) { table[i](emulated...)"),
        ("k<<<g, b>>>(x, NULL);", "{ k(x, NULL); }"),
        ("#define GO(k) k<<<g, \\\n b>>> \\\n (x)", "emulator::Launch(g, \\\n b)\\\n)(x)"),
        ("extern __shared__\n__align__(16) float tile[];", "float (* const tile) = (float (*)) emulator::dynamic"),
        ("__shared__ int a[N], b;", "emulator::declare_shared(&b, sizeof(b))"),
        ('asm volatile("v_dot2_f32_f16 %0, %1, %2, %0"\n: "+v"(s) : "v"(a), "v"(b));', "f16((s), (a), (b), (s))\n;"),
    ],
)
def test_what_no_macro_can_do_is_respelled_on_the_same_lines(written, expected):
    assert expected in respelled(written) and respelled(written).count("\n") == written.count("\n")


@pytest.mark.parametrize(
    "text", ["// k<<<g, b>>>(x);", 'puts("extern __shared__ int a[];");', "friend S & operator<<<T>(S &, V<W<T>>>(x));"]
)
def test_what_only_looks_like_it_is_left_alone(text):
    assert respelled(text) == text


@pytest.mark.slow
def test_every_line_of_a_real_backend_keeps_its_number(snapshot):
    sources = of_folder(snapshot("0.3.34"))
    texts = [sources.read(path).decode() for path in sources.files if "/ggml-cuda/" in path]
    assert sum("<<<" in text for text in texts) > 30
    assert [respelled(text).count("\n") for text in texts] == [text.count("\n") for text in texts]
