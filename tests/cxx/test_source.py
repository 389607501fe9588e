"""The C++ scanning under the anchors."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchforge.cxx import source
from patchforge.cxx.anchors import parse_anchor
from patchforge.cxx.source import Source, Span

FRAGMENTS = ["\n}", "/*", "*/", "//", '"', "'", 'R"(', ')"', "\\", "\r", "\n", "x"]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join))
def test_masking_in_pieces_equals_masking_the_whole(text):
    assert (Source(text).code, Source(text).skeleton) == source._masked(text)[:2]


@pytest.mark.parametrize(
    ("anchor", "text", "found"),
    [
        ("a + b", "aa + b; a + bb; a /* c */\n+ b;", ["a /* c */\n+ b"]),
        ("f(x)", 's = "f(x)"; // f(x)', []),
        ("f($[$...$], z)", "f(g(a, z), z)", ["g(a, z)"]),
        ("int $[$name$] = 1", "int J = 1;", ["J"]),
    ],
)
def test_anchors(anchor, text, found):
    matches = parse_anchor(anchor).find(Source(text), Span(0, len(text)))
    assert [text[slice(*match.marked)] for match in matches] == found


def test_a_function_with_preprocessor_lines_in_its_head_and_body():
    function = "template <int n>\n#if A\n__launch_bounds__(1)\n#endif\n"
    function += "void f() {\n#if B\nif (a) {\n#else\nif (b) {\n#endif\n}\n}"
    text = f"#define M {{ \\\n ; }}\nvoid f();\nvoid gather_f() {{ f(); }}\n// note\n{function}\nint after;"
    assert [text[slice(*found.whole)] for found in Source(text).functions("f")] == [function]
