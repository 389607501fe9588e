"""`new`, `rebase` and `refresh` on manifests with a default file, derived values and loops."""

import random
import shutil
import tomllib

import pytest
from msgspec.structs import replace

from patchforge.authoring.drafts import MANIFEST, Draft
from patchforge.patching.manifest import Edit
from tests.authoring.test_rebase import assert_fits_by_itself, outcomes, upstream
from tests.helpers import commit_all, edit, git, pf

NAMES = ["alpha", "beta", "gamma"]
KERNEL = "".join(
    f"int {name}(int x) {{\n    prepare(x);\n    {name}_begin(x);\n    finish(x);\n    return x;\n}}\n\n"
    for name in NAMES
)
HEAD = """\
target = "toy"
summary = "Check the limit."
file = "kernel.c"  # Nearly always.

[parameters.limit]
description = "The largest value."
choices = [8, 16]
default = 8

[derived]
bound = "limit - 1"
"""
LOOP = """
# In each function.
[[edits]]
each = { name = ["alpha", "beta", "gamma"] }  # All three.
function = "{{ name }}"
action = "insert-after"
find = "{{ name }}_begin(x);"
template = "check.c.j2"
"""
LAST = """
# The last edit.
[[edits]]
action = "insert-before"
text = "#include <limits.h>\\n"
"""
CHECK = 'check_limit(x, {{ bound }});\ncount_call("{{ name }}");\n'


@pytest.fixture
def repo(toy, isolated):
    shutil.rmtree(isolated / "patches/faster")
    (toy / "kernel.c").write_text(KERNEL)
    return commit_all(toy)


@pytest.fixture
def looped(repo, isolated):
    folder = isolated / "patches/looped"
    folder.mkdir()
    (folder / MANIFEST).write_text(HEAD + LOOP + LAST)
    (folder / "check.c.j2").write_text(CHECK)
    assert outcomes(repo) == {"looped": "unchanged"}
    return folder


def written(folder):
    return "".join(line for line in (folder / MANIFEST).read_text().splitlines(True) if not line.startswith("base"))


def loops(folder):
    tables = tomllib.loads(written(folder))["edits"]
    return [(table["each"]["name"], table["function"]) for table in tables if "each" in table]


def test_one_turn_that_needs_a_new_anchor_is_split_off_in_its_place(repo, looped):
    upstream(repo, ("int beta(", "int second("))
    assert outcomes(repo) == {"looped": "refitted"}
    assert loops(looped) == [(["alpha"], "{{ name }}"), (["beta"], "second"), (["gamma"], "{{ name }}")]
    assert written(looped).startswith(HEAD + LOOP.replace(', "beta", "gamma"', ""))
    assert written(looped).endswith(LAST)
    assert_fits_by_itself(repo)
    pf("apply", "-C", repo, "--set", "limit=16")
    assert (repo / "kernel.c").read_text().count("check_limit(x, 15);") == 3


@pytest.fixture
def alike(repo, looped):
    """All turns write the same text at the same anchor, and the last is for one value of the parameter."""
    edit(
        looped / MANIFEST,
        'find = "{{ name }}_begin(x);"',
        'find = "prepare(x);"\nwhen = "name != \'gamma\' or limit < 9"',
    )
    edit(looped / "check.c.j2", "{{ name }}", "any")
    assert outcomes(repo) == {"looped": "unchanged"}
    return looped


def test_a_turn_does_not_take_the_place_of_another_with_the_same_text(repo, alike):
    upstream(repo, ("int gamma(", "int third("))
    assert "same text" not in pf("rebase", "-C", repo).stderr
    assert loops(alike) == [(["alpha", "beta"], "{{ name }}"), (["gamma"], "third")]


def test_turns_that_could_have_swapped_places_are_named(repo, alike):
    upstream(repo, ("int beta(", "int second("), ("int gamma(", "int third("))
    assert "(with name = gamma): the same text at new anchors" in pf("rebase", "-C", repo).stderr


def test_a_turn_that_upstream_took_in_leaves_the_loop(repo, looped):
    upstream(repo, ("beta_begin(x);\n", 'beta_begin(x);\n    check_limit(x, 7);\n    count_call("beta");\n'))
    assert "check.c.j2 (with name = beta)" in pf("rebase", "-C", repo).stderr
    assert written(looped) == HEAD + LOOP.replace(' "beta",', "") + LAST
    assert_fits_by_itself(repo)


def test_a_renamed_file_moves_the_default(repo, looped, isolated):
    edit(isolated / "patches/targets/toy.toml", '"kernel.c", ', "")
    pf("revert", "-C", repo)
    git(repo, "mv", "kernel.c", "kernels.c")
    commit_all(repo)
    assert outcomes(repo) == {"looped": "refitted"}
    assert written(looped) == HEAD.replace("kernel.c", "kernels.c") + LOOP + LAST


def test_refresh_takes_an_edit_of_every_turn_into_the_template(repo, looped):
    edit(repo / "kernel.c", "count_call", "note_call")
    assert "check.c.j2 (with name = alpha) must change" in pf("refresh", "looped", "-C", repo, code=3).stderr
    (repo / "kernel.c").write_text((repo / "kernel.c").read_text().replace("count_call", "note_call"))
    pf("refresh", "looped", "-C", repo)
    assert (looped / "check.c.j2").read_text() == CHECK.replace("count_call", "note_call")
    assert written(looped) == HEAD + LOOP + LAST


@pytest.mark.slow
def test_refresh_takes_an_edit_of_every_created_file_into_the_template(repo, isolated):
    folder = isolated / "patches/created"
    folder.mkdir()
    loop = '[[edits]]\neach = { name = ["x", "y"] }\nfile = "{{ name }}.c"\naction = "create"\ntemplate = "t.j2"\n'
    (folder / MANIFEST).write_text(HEAD + loop)
    (folder / "t.j2").write_text(template := "int {{ name }}(void) {\n    return 1;\n}\n")
    pf("apply", "-C", repo)
    edit(repo / "y.c", "1;", "2;")
    assert "must change" in pf("refresh", "created", "-C", repo, code=3).stderr
    edit(repo / "x.c", "1;", "2;")
    pf("refresh", "created", "-C", repo)
    assert (folder / "t.j2").read_text() == template.replace("1;", "2;")
    assert written(folder) == HEAD + loop


def test_refresh_gives_one_turn_its_own_inline_text(repo, looped):
    edit(looped / MANIFEST, 'template = "check.c.j2"', 'text = "check_{{ name }}(x, {{ bound }}, STRICTLY);\\n"')
    pf("apply", "-C", repo)
    edit(repo / "kernel.c", "check_gamma(x, 7, STRICTLY", "check_gamma(x, 7, LOOSELY")
    edit(repo / "kernel.c", "    return x;", "    return x + 1;")
    pf("refresh", "looped", "-C", repo)
    assert [names for names, _ in loops(looped)] == [["alpha", "beta"], ["gamma"]]
    assert written(looped).count("kernel.c") == 1
    assert_fits_by_itself(repo)
    pf("apply", "-C", repo, "--set", "limit=16")
    assert "check_gamma(x, 15, LOOSELY);" in (repo / "kernel.c").read_text()


def test_new_names_a_file_once(repo, isolated):
    edit(repo / "kernel.c", "alpha_begin(x)", "alpha_begin(0)")
    pf("new", "one", "-C", repo)
    edit(repo / "kernel.c", "beta_begin(x)", "beta_begin(0)")
    edit(repo / "kernel.c", "gamma_begin(x)", "gamma_begin(0)")
    (repo / "notes.txt").write_text("Notes.\n")
    pf("new", "three", "-C", repo, "--add", "notes.txt")
    one, three = (tomllib.loads(written(isolated / "patches" / name)) for name in ("one", "three"))
    assert [table.get("file") for table in (one, *one["edits"])] == [None, "kernel.c"]
    assert [table.get("file") for table in (three, *three["edits"])] == ["kernel.c", None, None, "notes.txt"]
    assert_fits_by_itself(repo)


BODY = 'action = "insert-after"\nfind = "{{ site.call }}(x);"  # Anchor\ntext = "f({{ site.call }}); // # Text"\n'
SPELLINGS = {
    "inline": '[[edits]]\neach = { site = [{ call = "a" }, { call = "b" }, { call = "c" }] }  # Loop\n' + BODY,
    "dotted": '[[edits]]\neach.site = [\n  { call = "a" },  # Loop\n  { call = "b" },\n  { call = "c" },\n]\n' + BODY,
    "dotted-last": f'[[edits]]\n{BODY}each.site = [{{ call = "a" }}, {{ call = "b" }}, {{ call = "c" }}]  # Loop\n',
    "table": f'[[edits]]\n{BODY}[edits.each]  # Loop\nsite = [{{ call = "a" }}, {{ call = "b" }}, {{ call = "c" }}]\n',
    "tables": f"[[edits]]\n{BODY}# Loop\n" + "".join(f'[[edits.each.site]]\ncall = "{call}"\n' for call in "abc"),
}


@pytest.mark.parametrize("spelling", [*SPELLINGS, "array"])
@pytest.mark.parametrize("seed", range(12))
def test_any_change_to_the_turns_is_written_back_with_every_comment(spelling, seed):
    rng = random.Random(seed)
    if spelling == "array":
        text = (
            'edits = [{ each = { n = [1, 2, 3] }, action = "insert-after", find = "f({{ n }})", text = "" }]\n' + HEAD
        )
    else:
        text = f"{HEAD}\n# First\n{SPELLINGS[spelling]}\n# Second\n{SPELLINGS[spelling]}{LAST}\n# Ledger\n[ledger]\n"
    draft = Draft("looped", {MANIFEST: text})
    with draft.loaded() as patch:
        old = patch.manifest.edits
    changes = [{}, {}, {"find": "int a[] = {{0}};"}, {"function": "g"}, {"file": "other.c"}, {"find": None}]
    entries = [(None, Edit(file="kernel.c", action="insert-after", text="first"))]
    for number, item in enumerate(old):
        entries += [(None, Edit(file="new.c", action="insert-after", text="new"))] * rng.choice([0, 0, 0, 2])
        entries += [(number, replace(item, **rng.choice(changes)))] * (rng.random() > 0.25)
    draft.set_edits(old, entries)
    with draft.loaded() as patch:
        assert list(patch.manifest.edits) == [item for _, item in entries]
    for comment in ("# First", "# Second", "# Loop", "# Anchor", "# The last", "# Ledger", "# Nearly"):
        assert draft.files[MANIFEST].count(comment) == text.count(comment)
    assert "\n# Text" not in draft.files[MANIFEST]
