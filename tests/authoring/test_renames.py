"""`rebase` after upstream has renamed a file that a manifest names."""

import shutil

import pytest

from patchforge.authoring.renaming import renamed
from patchforge.patching.catalog import load_patch
from patchforge.patching.manifest import files_named
from patchforge.patching.render import Renderer
from patchforge.workspace.targets import Layout
from tests.authoring.test_rebase import KERNEL, outcomes
from tests.helpers import commit_all, git, pf

MANIFEST = """\
target = "toy"
summary = "Step."
file = "old.c"  # The default.
marks = [{ find = "step" }]

[parameters.n]
description = "How far."
choices = [1, 2]
default = 1

[facts]
slow = { find = "lookup(x)" }
named.file = "old.c"

[[conditions]]
state = "superseded"
when = "not slow"
reason = "nothing is looked up"

[[edits]]
file = "EDITED"
action = "insert-after"
when = "named"
text = "int step = {{ n }};"

[[witness]]
file = "old.c"
action = "insert-after"
text = "int seen;"

[[mutations]]
name = "fault"
edits = [{ file = "old.c", action = "replace", find = "100", text = "1" }]

[harness]
check = "check.j2"
lift = [{ file = "old.c", names = ["scale"] }]
"""


@pytest.fixture
def manifest(toy, isolated):
    shutil.rmtree(isolated / "patches/faster")
    (toy / "old.c").write_text(KERNEL)
    commit_all(toy)
    (isolated / "patches/step").mkdir()
    return isolated / "patches/step/patch.toml"


def written(manifest):
    return "".join(line for line in manifest.read_text().splitlines(True) if not line.startswith("base"))


@pytest.mark.slow
@pytest.mark.parametrize(("edited", "stays_applied"), [("old.c", False), ("main.c", False), ("main.c", True)])
def test_every_mention_moves_before_facts_are_judged(toy, manifest, edited, stays_applied):
    manifest.write_text(text := MANIFEST.replace("EDITED", edited))
    assert outcomes(toy) == {"step": "unchanged"}
    if not stays_applied:
        pf("revert", "-C", toy)
    git(toy, "mv", "old.c", "new.c")
    git(toy, "commit", "-m", "Rename")
    assert outcomes(toy) == {"step": "refitted"}
    assert written(manifest) == text.replace("old.c", "new.c")
    pf("apply", "-C", toy, "--set", "n=2")
    assert "int step = 2;" in (toy / edited.replace("old", "new")).read_text()


@pytest.mark.slow
def test_a_patch_that_upstream_took_into_the_renamed_file_is_merged(toy, manifest):
    manifest.write_text(MANIFEST.replace("EDITED", "old.c"))
    outcomes(toy)
    pf("revert", "-C", toy)
    git(toy, "mv", "old.c", "new.c")
    (toy / "new.c").write_text(KERNEL + "int step = 1;\n")
    commit_all(toy)
    assert outcomes(toy) == {"step": "merged"}


@pytest.mark.slow
def test_a_patch_with_no_base_follows_from_where_it_was_last_applied(toy, manifest):
    manifest.write_text(MANIFEST.replace("EDITED", "old.c"))
    pf("apply", "-C", toy)
    pf("revert", "-C", toy)
    git(toy, "mv", "old.c", "new.c")
    commit_all(toy)
    assert outcomes(toy) == {"step": "refitted"}


def test_only_the_renamed_turns_of_a_loop_move_and_the_root_stays(manifest):
    manifest.write_text(
        'target = "toy"\nsummary = "Step."\n'
        '[facts]\nfile = { each = { f = ["a", "aa", "b"] }, file = "{root}{{ f }}.c" }\n'
        '[[edits]]\nfile = "{root}{{ s.f }}.c"\naction = "chmod"\n'
        '[[edits.each.s]]\nf = "a"\n[[edits.each.s]]\nf = "aa"\n'
    )
    layout = Layout(name="toy", markers=(("main.c",),), backends={}, root="src/")
    moved = renamed(Renderer(load_patch(manifest.parent), layout), {"src/a.c": "src/x.c", "src/b.c": "y.c"})
    assert files_named(moved.patch.manifest) == ["{root}x.c", "{root}aa.c", "y.c"]
