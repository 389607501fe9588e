"""A manifest's default file, derived values and loops."""

import random

import pytest
import tomli_w

from patchforge.patching.catalog import load_patch
from patchforge.patching.recognise import Recogniser
from patchforge.patching.render import Renderer, make_all
from patchforge.support.errors import BadInput
from patchforge.workspace.targets import Layout
from patchforge.workspace.trees import Folder

NAMES = ["alpha", "beta", "gamma", "delta"]
SOURCE = "".join(f"int {name}(int x) {{\n    {name}_begin(x);\n    return x;\n}}\n\n" for name in NAMES)
LAYOUT = Layout("toy", ())
LIMIT = {"limit": {"description": "", "choices": [1, 2, 4], "default": 1}}
EDIT = {"function": "alpha", "action": "insert-before", "find": "return", "text": "check_the_limit(x);\n"}


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/a.c").write_text(SOURCE)
    return Folder(tmp_path / "tree")


@pytest.fixture
def renderer(tmp_path_factory):
    def load(templates=(), **keys):
        folder = tmp_path_factory.mktemp("patch")
        keys = {"target": "toy", "summary": "s", "file": "a.c", "parameters": LIMIT, "edits": [EDIT], **keys}
        (folder / "patch.toml").write_text(tomli_w.dumps({key: value for key, value in keys.items() if value}))
        for name, text in dict(templates).items():
            (folder / name).write_text(text)
        return Renderer(load_patch(folder), LAYOUT)

    return load


def test_the_default_file_reaches_every_table_that_names_none(renderer):
    manifest = renderer(
        edits=[EDIT, EDIT | {"file": "b.c"}],
        marks=[{"find": "x"}],
        facts={"exists": {}},
        witness=[EDIT],
        mutations=[{"name": "m", "edits": [EDIT]}],
        measuring={"description": "", "backends": [], "both_arms": [EDIT], "patched_arm": [EDIT]},
        harness={"check": "c", "lift": [{"names": ["alpha"]}]},
    ).patch.manifest
    assert [edit.file for edit in manifest.edits] == ["a.c", "b.c"]
    others = [*manifest.marks, *manifest.facts.values(), *manifest.witness, *manifest.mutations[0].edits]
    others += [*manifest.measuring.both_arms, *manifest.measuring.patched_arm, *manifest.harness.lift]
    assert [table.file for table in others] == ["a.c"] * 7


@pytest.mark.parametrize("seed", range(8))
def test_a_loop_gives_what_its_turns_give_written_out_and_is_recognised(renderer, tree, seed):
    rng = random.Random(seed)
    items = [{"name": name, "least": rng.choice([1, 2, 4])} for name in rng.sample(NAMES, rng.randint(1, 3))]
    items[0]["least"] = 1
    action = rng.choice(["insert-before", "insert-after"])
    looped = renderer(
        {"call.j2": "{{ site.name }}_check(x, {{ bound }});\n"},
        derived={"twice": "2 * limit", "bound": "twice + functions"},
        facts={"functions": {"find": "return"}},
        edits=[
            {"each": {"site": items}, "function": "{{ site.name }}", "find": "{{ site.name }}_begin(x);"}
            | {"action": action, "when": "twice >= 2 * site.least", "template": "call.j2"}
        ],
    )
    written_out = renderer(
        edits=[
            {"function": it["name"], "find": f"{it['name']}_begin(x);", "action": action}
            | {"when": f"limit >= {it['least']}", "text": it["name"] + "_check(x, {{ 2 * limit + 4 }});\n"}
            for it in items
        ]
    )
    for limit in (1, 2, 4):
        patched = looped.apply(tree, {"limit": limit})
        assert patched.read("a.c") == written_out.apply(tree, {"limit": limit}).read("a.c") != SOURCE
        assert Recogniser(looped, patched).whole().values == {"limit": limit}


def test_braces_in_an_anchor_outside_a_loop_are_code(renderer):
    assert renderer(edits=[EDIT | {"find": "= {{ 0 }};"}]).patch.manifest.edits[0].find == "= {{ 0 }};"


def test_facts_marks_and_mutations_loop_too(renderer, tree):
    loaded = renderer(
        derived={"calls": "{'a': 'alpha_begin', 'z': 'zeta_begin'}"},
        facts={"found": {"each": {"key": ["a", "z"]}, "find": "{{ calls[key] }}("}},
        marks=[{"each": {"key": ["z", "a"]}, "find": "{{ calls[key] }}"}],
        mutations=[
            {
                "each": {"step": [1, 2]},
                "name": "off-by-{{ step }}",
                "when": "step > limit",
                "edits": [
                    {"each": {"name": NAMES[:2]}, "function": "{{ name }}", "action": "replace"}
                    | {"find": "return x$|;", "text": " + {{ step }}"}
                ],
            }
        ],
    )
    variables = loaded.variables(tree, {"limit": 1})
    assert variables["found"] == {"a": 1, "z": 0}
    assert [mark.find for mark in loaded.marks(tree)] == ["alpha_begin"]
    [mutation] = loaded.mutations(variables)
    assert mutation.name == "off-by-2"
    mutant = make_all(tree, loaded.render(mutation.edits, variables))
    assert mutant.read("a.c") == SOURCE.replace("return x;", "return x + 2;", 2)


def test_derived_values_serve_refusals_the_gate_and_conditions(renderer, tree):
    loaded = renderer(
        derived={"is_large": "limit > 2", "odd": "[1, 2, 3] | select('odd')", "is_toy": "layout == 'toy'"},
        refuse=[{"when": "is_large", "reason": "too large"}],
        gate="odd | list + odd | list + [is_large]",
        conditions=[{"state": "too-old", "when": "is_toy and not is_large", "reason": "old"}],
    )
    patch = loaded.patch
    assert [patch.refusal({"limit": limit}) for limit in (2, 4)] == [None, "too large"]
    assert patch.templates.value(patch.manifest.gate, {"limit": 1}) == [1, 3, 1, 3, False]
    assert [len(list(loaded.conditions(loaded.variables(tree, {"limit": n})))) for n in (1, 4)] == [1, 0]


def test_a_derived_value_fails_only_where_it_is_used(renderer, tree):
    loaded = renderer(
        {"t.j2": "f({{ share + 1 if limit < 4 else 0 }});\n"},
        derived={"part": "8 // (limit % 2)", "share": "part + 1"},
        edits=[{"action": "insert-after", "template": "t.j2"}],
    )
    assert [loaded.edits(tree, {"limit": limit})[0].text for limit in (1, 4)] == ["f(10);\n", "f(0);\n"]
    with pytest.raises(BadInput, match=r"t\.j2: `derived\.part` in patch\.toml fails: .*by zero"):
        loaded.edits(tree, {"limit": 2})


def looping(each, **keys):
    return {"edits": [EDIT, EDIT | {"each": each} | keys]}


BUSY = "{% for n in range(20000) %}{% endfor %}x"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"file": ""}, "`file` is missing in `edits[0]`. Add it there or at the top level"),
        ({"derived": {"a": "limt"}}, "`derived.a`: `limt` is no parameter, fact or earlier derived value. Did you"),
        ({"derived": {"a": "b", "b": "a"}}, "Use only those above it"),
        ({"derived": {"a": "1 +"}}, "`derived.a`: this is no Jinja expression"),
        ({"derived": {"a": "1 }}{{ 2"}}, "`derived.a`: this is no Jinja expression"),
        ({"derived": {"a": "(" * 5000}}, "`derived.a`: this is no Jinja expression"),
        ({"derived": {"a": 1}}, "in `derived.a`: Expected `str`"),
        ({"derived": {"limit": "1"}}, "`limit` has a meaning already"),
        ({"derived": {"a-b": "1"}}, "`derived`: templates cannot use the name `a-b`"),
        ({"facts": {"a[0]": {}}}, "`facts`: templates cannot use the name `a[0]`"),
        ({"derived": {f"a{n}": "1" for n in range(101)}}, "over 100 values"),
        ({"derived": {"a": "layout", "b": "a"}, "gate": "[b]"}, "`gate`: `b` is derived from `layout`"),
        (
            {"facts": {"f": {}}, "derived": {"a": "f"}, "refuse": [{"when": "a", "reason": ""}]},
            "`refuse[0].when`: `a` is derived from `f`",
        ),
        (looping(["a"]), "in `edits[1].each`: Expected `object"),
        (looping({"a": []}), "`edits[1].each`: give one variable and its items"),
        (looping({"a": [1], "b": [2]}), "`edits[1].each`: give one variable and its items"),
        (looping({"a": [1, 2, 1]}), "`edits[1].each`: a = 1 is listed twice"),
        (looping({"limit": [1]}), "`edits[1].each`: the name `limit` has a meaning already"),
        (looping({"a": [1]}, find="{{ limit }}"), "`edits[1].find`: with a = 1: 'limit' is undefined. A placeholder"),
        (looping({"a": [1]}, find="{{ b }}") | {"derived": {"b": "limit"}}, "depend on no parameter or fact"),
        (looping({"a": [1]}, find="{{ a"), "`edits[1].find`: with a = 1: unexpected end"),
        (looping({"a": ["x", "$..."]}, find="{{ a }}"), "`edits[1]`: with a = $...: an anchor must begin"),
        (looping({"a": list(range(1001))}), "over 1000 turns"),
        (looping({"a": list(range(999))}, find=BUSY), "take too much work"),
        (looping({"a": list(range(999))}, find="x" * 100_000), "take too much work"),
        (
            {"mutations": [{"name": "{{ m }}", "each": {"m": list(range(40))}} | looping({"a": list(range(40))})]},
            "over 1000 turns",
        ),
        ({"mutations": [{"name": "m", "each": {"a": [1, 2]}, "edits": [EDIT]}]}, "two mutations are called 'm'"),
        ({"facts": {"f": {"each": {"a": [{"b": 1}]}}}}, "`facts.f.each`: a fact is looked up by its item"),
        ({"facts": {"f": {"each": {"a": [1]}, "changed_by_patch": True}}}, "cannot go with `each`"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(renderer, keys, message):
    with pytest.raises(BadInput) as raised:
        renderer(**keys)
    assert "/patch.toml: " in str(raised.value)
    assert message in str(raised.value)
