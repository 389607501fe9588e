import tracemalloc

import jinja2
import pytest

from patchforge.support.errors import BadInput
from patchforge.support.templating import Templates

REFUSAL = r"(steps|over the limit of 4 MiB|too large|deep|recursion depth.*)\. Correct the template"
TEXTS = "{% set s = 'x' * 100000 %}{% set big = 'x' * 2000000 %}"
# Little memory, but a billion items to whatever reads it.
NESTED = "{% set n = (1,) %}" + "{% set n = (n, n, n, n, n, n, n, n, n, n) %}" * 9


def each(body):
    return "{% for a in s %}" + body + "{% endfor %}"


UNBOUNDED = {
    "nested loops": each("{% for b in s %}{% endfor %}"),
    "rejected turns": each("{% for b in s if false %}{% endfor %}"),
    "recursive loop": "{% for a in s if a == 'x' recursive %}{{ loop('y' * 99999) }}{% endfor %}",
    "long body": each("{% set b = a %}" * 500),
    "long default": "{% macro m(x=[" + "s," * 2000 + "]) %}{% endmacro %}" + each("{{ m() }}"),
    "branching macro": "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(50) }}",
    "branching include": "{% set depth = 40 %}{% include 'twice' %}",
    "replayed include": each("{% include 'silent' without context %}"),
    "many names for a file": "{% for a in range(9999) %}{% include a ~ '/../plain' %}{% endfor %}",
    "doubling by ~": "{% set s = s ~ s %}" * 20,
    "doubling by +": "{% set s = s + s %}" * 20,
    "doubling by blocks": "{% set s %}{{ s }}{{ s }}{% endset %}" * 20,
    "text in a set block": "{% set b %}" + each("y" * 9999) + "{% endset %}",
    "text in a macro": "{% macro m() %}" + each("y" * 9999) + "{% endmacro %}{{ m() | length }}",
    "squaring": "{% set i = 99 %}" + "{% set i = i * i %}" * 40,
    "searching": each("{% if 'y' in big %}{% endif %}"),
    "slicing": each("{% set b = big[1:] %}"),
    "escaping": "{% set s = '\\\\' %}{{ s" + " | tojson" * 40 + " }}",
    "the rest of a loop": NESTED + "{% for a in [1, n] %}{{ loop | join }}{% endfor %}",
    "including a nested value": NESTED + "{% include [n] %}",
    **{
        use: NESTED + "{{ " + use + " }}"
        for use in ("n", "n ~ ''", "n | string", "'%s' % [n]", "'{}'.format(n)", "{n: 1} | length", "{}[n]", "n in [1]")
    },
    **{
        expression: "{{ " + expression + " }}"
        for expression in (
            "range(10**12) | list",
            "[s] * 99999",
            "s | replace('x', s)",
            "s | replace(new=s, old='')",
            "s.replace('x', s)",
            "s.encode().replace('x'.encode(), s.encode())",
            "s | join(s)",
            "s | map('upper') | join(s)",
            "s.join(s)",
            "(s | safe).join(s)",
            "s.translate({120: s})",
            "'%999999999s' % 1",
            "'%.*f' % (999999999, 1)",
            "'%(a)s' * 9999 % {'a': s}",
            "'%999999999s' | format(1)",
            "'{:999999999}'.format(1)",
            "'{:{}{}}'.format(1, 99999, 9999)",
            "('{0}' * 9999).format(s)",
            "('{a}' * 9999).format_map({'a': s})",
            "s.center(10**9)",
            "('\t' * 9999).expandtabs(99999)",
            "('x\n' * 9999) | indent(s)",
            "s | wordwrap(1)",
            "('x ' * 999) | wordwrap(1, wrapstring=big)",
            "([[1] * 9] * 20000) | sum(start=[])",
            "s | map('center', 99999) | list",
            "[1] | batch(10**9, 0) | list",
            "[1] | slice(10**6) | list",
            "big | list",
            "range(999) | list | tojson(999999)",
            "1 | round(-999999999)",
            "(1).to_bytes(10**9, 'big')",
            "('f' * 99999) | int(base=16)",
            "big.strip('y' * 99999 ~ 'x')",
            "('<>' * 99999) | striptags",
        )
    },
}


@pytest.fixture
def templates(tmp_path):
    again = "{% with depth = depth - 1 %}{% include 'twice' %}{% endwith %}"
    (tmp_path / "twice").write_text("{% if depth %}" + again * 2 + "{% endif %}")
    (tmp_path / "silent").write_text("{% for a in range(9999) %}{{ '' }}{% endfor %}")
    (tmp_path / "plain").write_text("x")
    return Templates(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", UNBOUNDED)
def test_unbounded_work_is_refused(templates, name):
    with pytest.raises(BadInput, match=REFUSAL):
        templates.text(TEXTS + UNBOUNDED[name], {})
    assert templates.text("{{ 1 + 1 }}", {}) == "2"


@pytest.mark.parametrize(
    "expression", ["s.center(10**8)", "s | join(s)", "s.replace('x', s)", "'%99999999s' % s", "'{:99999999}'.format(s)"]
)
def test_a_large_value_is_refused_before_it_is_built(templates, expression):
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=REFUSAL):
            templates.value(expression, {"s": "x" * 10000})
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "text",
    [
        "{% for i in range(65536) %}{{ i * 2 }}, {% endfor %}",
        "{{ 'x' * 4194304 }}",
        "{% set t = range(2000) | list %}{% for i in t %}{{ t[i] }}/{{ t | length }}{% endfor %}",
        "{% filter replace('a', 'bb') | indent(2) %}{{ 'a line\n' * 50000 }}{% endfilter %}",
        "{% for a in [[1, [2]], 3] if a != 3 recursive %}{{ loop(a) if a is iterable else a }}{% endfor %}",
        "{% for a in 'abc' if a > 'a' %}{{ loop.length }}{{ loop.cycle(1, 2) }}{{ '{}'.format(a) }}{% endfor %}",
        "{% macro m(a, b=2) %}{{ a ~ b ~ caller(1) }}{% endmacro %}{% call(c) m(*[1]) %}{{ c }}{% endcall %}",
        "{{ '%#010x %s' % (4000000000, 'a') }} {{ '%(a)5d' % {'a': 1} }} {{ '{:>{}}'.format(4000000000, 12) }}",
        "{{ [3, 1] | map('string') | sort | join(', ') }} {{ '-'.join('abc'[::-1]) }} {{ [[1], [2]] | sum(start=[]) }}",
        "{{ nope | default('d') }} {{ nope is defined }} {{ dict(a=1).get('a') }} {{ 1 < 2 < 3 }} {{ 2**64 // 3 }}",
        "{{ 'some words to wrap' | wordwrap(9) }} {{ {'a': [1]} | tojson(2) }} {{ 2.567 | round(2) }}",
    ],
)
def test_ordinary_templates_render_as_in_plain_jinja(templates, text):
    assert templates.text(text, {}) == jinja2.Template(text).render()


def test_a_key_wins_over_a_method_that_is_not_called(templates):
    text = "{{ s.values }} {{ s.items + 1 }} {{ s.items() | length }} {{ dict.fromkeys('a', 5).a }}"
    assert templates.text(text, {"s": {"values": 4, "items": 2}}) == "4 3 2 5"


@pytest.mark.parametrize(
    "expression",
    [
        *("s.values", "s['keys']", "[s.get]", "'' ~ s.items", "'%s' % s.items", "'{0.items}'.format(s)", "range"),
        *("'a'.format", "loop.cycle", "s.items | string", "[s] | join(attribute='keys')"),
    ],
)
def test_no_function_is_written_as_text(templates, expression):
    with pytest.raises(BadInput, match="is a function here"):
        templates.text("{% for s in [{'a': 1}] %}{{ " + expression + " }}{% endfor %}", {})


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "{% for i in range(160000) %}{{ '0x%04x' | format(i * 3 % 65536) }},{% endfor %}",
        "{{ range(200000) | map('string') | join(', ') }}",
    ],
)
def test_a_long_table_renders(templates, text):
    assert templates.text(text, {}) == jinja2.Template(text).render()
