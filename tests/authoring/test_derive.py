"""The edits that a change turns into, and where they land on other trees."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchforge.authoring.derive import derive
from patchforge.patching.edits import NotThere, Rendered
from patchforge.patching.manifest import Edit
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.trees import FileChange, Mode

BOM = "\ufeff"
KERNEL = """\
#include "common.cuh"
static const int tile_rows = 64;

// Scales a row.
void scale(enum ggml_type type, float * row) {
    const float factor = factor_of(type);
    prepare(row, factor);
    if (factor > 1) {
        launch(row, factor);
    }
    finish(row);
}

void other(float * row) {
    finish(row);
}
"""


def rendered(edits):
    return [Rendered(edit, edit.file, edit.text or "", 1, 0) for edit in edits]


def made(edits, text):
    for edit in rendered(edits):
        text = edit.make(text)
    return text


def unmade(edits, text):
    for edit in reversed(rendered(edits)):
        text = edit.unmake(text)
    return text


def derived(before, after, path="k.cu"):
    edits = derive(path, FileChange(before, after))
    assert made(edits, before) == after
    assert unmade(edits, after) == before
    return edits


def only_edit(old, new):
    (edit,) = derived(KERNEL, KERNEL.replace(old, new, 1))
    return edit


@pytest.mark.parametrize(
    ("old", "new", "function", "find", "text"),
    [
        ("= 64", "= 128", None, "static const int tile_rows = $[64$];", "128"),
        ("finish(", "flush(", "scale", "$[finish$](row);", "flush"),
        ("launch(row, factor", "launch(row, factor, stream", "scale", "launch(row, factor$|);", ", stream"),
        ("prepare(row, factor)", "prepare(row)", "scale", "prepare(row$[, factor$]);", ""),
        ("a row.", "one row.", None, "// Scales $[a$] row.", "one"),
        ("finish(row);", "sync();\n    flush(row);", "scale", "finish(row);", "sync();\nflush(row);"),
    ],
)
def test_changed_code_is_its_own_anchor(old, new, function, find, text):
    edit = only_edit(old, new)
    assert (edit.action, edit.function, edit.find, edit.text) == ("replace", function, find, text)
    upstream = KERNEL.replace("common.cuh", "base.cuh").replace("factor > 1", "factor != 1")
    assert made([edit], upstream) == upstream.replace(old, new, 1)


def test_an_include_is_the_last_neighbour_to_be_chosen():
    before = '#include "common.cuh"\n\n\n// Rows.\nint n;\n'
    (edit,) = derived(before, before.replace("\n", "\n#define TILE 4\n", 1))
    assert edit.find == "int n;"
    assert only_edit("static const", '#include "mma.cuh"\nstatic const').find == '#include "common.cuh"'


def test_a_new_function_goes_whole_beside_another():
    added = "void added(float * row) {\n    finish(row);\n}\n\n"
    edit = only_edit("void other", added + "void other")
    assert (edit.find, edit.remove, edit.text.strip()) == (None, "", added.strip())
    assert edit.function in ("scale", "other")


def test_a_new_case_does_not_split_labels_that_upstream_joined():
    before = "switch (op) {\ncase OP_LOG:\n    return true;\ncase OP_ADD_ROWS:\n    return fits(op);\n}\n"
    edits = derived(before, before.replace("case OP_ADD", "case OP_SCALE:\n    return false;\ncase OP_ADD"))
    with pytest.raises(DoesNotFit):
        made(edits, before.replace("    return true;\n", ""))


@pytest.mark.parametrize("instead", ["    prepare(row, 2 * factor);\n", "    check(row);\n    warm_up();\n"])
def test_a_tree_with_other_lines_there_does_not_hold_a_removal(instead):
    removed = "    prepare(row, factor);\n"
    edit, upstream = only_edit(removed, ""), KERNEL.replace(removed, instead)
    with pytest.raises(NotThere):
        unmade([edit], upstream)
    with pytest.raises(DoesNotFit):
        made([edit], upstream)


def test_a_comment_that_upstream_put_between_changed_lines_is_not_dropped():
    edit = only_edit("factor_of(type);\n    prepare(row, factor)", "2;\n    prepare(row)")
    with pytest.raises(DoesNotFit):
        made([edit], KERNEL.replace("    prepare", "    // Keep.\n    prepare"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (KERNEL, KERNEL.replace("    finish", "\n    finish", 1)),
        (KERNEL, KERNEL.replace("        launch", "    launch")),
        (KERNEL, KERNEL.replace("\n\nvoid other", "\nvoid other")),
        ("x,\n" * 300, "x,\n" * 150 + "y,\n" + "x,\n" * 150),
        ("// a\n// b\n// c\n", "// a\n// c\n"),
    ],
    ids=["blank-line", "indentation", "no-blank-line", "repeats", "comments"],
)
def test_spacing_and_repeats_do_not_cost_the_whole_file(before, after):
    (edit,) = derived(before, after)
    with pytest.raises(NotThere):
        unmade([edit], before)


def test_modes():
    def summary(*change):
        return [(edit.action, edit.executable) for edit in derive("run.sh", FileChange(*change))]

    plain, executable = Mode.PLAIN, Mode.EXECUTABLE
    assert summary(None, "a\n", plain, executable) == [("create", True)]
    assert summary("a\n", "a\n", executable, plain) == [("chmod", False)]
    assert summary("a\n", "b\n", plain, executable) == [("replace", False), ("chmod", True)]
    assert summary("a\r\n", "a\n", executable, executable) == [("delete", True), ("create", True)]
    with pytest.raises(DoesNotFit):
        made([Edit(file="run.sh", action="chmod")], None)


@pytest.mark.parametrize("path", ["k.cu", "k.txt"])
@pytest.mark.parametrize("verbatim", [False, True])
@pytest.mark.parametrize("find", [None, "int first;"])
def test_a_byte_order_mark_stays_first(path, verbatim, find):
    edits = [Edit(file=path, action="insert-before", find=find, text="int added;\n", verbatim=verbatim)]
    assert made(edits, BOM + "int first;\n") == BOM + "int added;\nint first;\n"
    assert unmade(edits, BOM + "int added;\nint first;\n") == BOM + "int first;\n"


def test_derived_edits_leave_a_byte_order_mark_alone_unless_it_changes():
    after = "#pragma once\n" + KERNEL
    assert derived(BOM + KERNEL, BOM + after) == derived(KERNEL, after)
    derived(KERNEL, BOM + after)
    derived(BOM + KERNEL, after)


FRAGMENTS = [*KERNEL.splitlines(keepends=True), "\n", " ", "x", "$", "(", '"', "// c", "/*", "*/", "\\\n", "\r\n", BOM]
fragments = st.lists(st.sampled_from(FRAGMENTS), max_size=3).map("".join)


@settings(max_examples=300)
@given(st.lists(st.tuples(fragments, fragments, fragments), max_size=4), st.sampled_from(["k.cu", "k.txt"]))
def test_any_change_within_lines_is_exact(parts, path):
    derived("".join(kept + old for kept, old, _ in parts), "".join(kept + new for kept, _, new in parts), path)


def test_many_hunks_never_search_for_a_nearest_line(monkeypatch):
    """Explaining a misfit takes far longer than making an edit."""
    monkeypatch.delattr("patchforge.cxx.anchors.Anchor.nearest_line")
    before = "".join(KERNEL.replace("scale", f"scale{n}").replace("other", f"other{n}") for n in range(50))
    assert len(derived(before, before.replace("finish", "flush"))) == 100


COMMENTED = """\
void scale(float * row) {
    // One.
    // Two.
    // Three.
    prepare(row, factor_of(row));
    launch(row, stream_of(row));

    // Four.
    synchronize(stream_of(row));
    // Five.
    // Six.
    finish(row, nullptr);
}
"""


@pytest.mark.parametrize("removed", [4, 5, 8, 11])
def test_a_removal_depends_on_no_comment_that_does_not_touch_it(removed):
    lines = COMMENTED.splitlines(True)
    edits = derived(COMMENTED, COMMENTED.replace(lines[removed], ""))
    for at in (at for at, line in enumerate(lines) if "//" in line and abs(at - removed) > 1):
        upstream = COMMENTED.replace(lines[at], "    // Reworded.\n")
        assert made(edits, upstream) == upstream.replace(lines[removed], "")
    with pytest.raises(NotThere):
        unmade(edits, COMMENTED.replace(lines[removed], "    edited(row);\n"))
