"""A record or a journal says nothing about files that git or the user has moved on."""

import itertools
import json

import pytest

from tests.authoring.test_own_patches import own_patch
from tests.helpers import cloned, commit_all, contents, edit, exhaustive, git, pf, pf_json, state, status
from tests.patching.test_transaction import with_fault

INSERT = 'file = "kernel.c"\naction = "insert-before"\nfind = "return a + b;"\ntext = "a += 1;"'


@pytest.fixture
def dropping(toy):
    """A checkout with a line, and a patch `drop` that removes it."""
    edit(toy / "kernel.c", "    return a + b;", "    a += 1;\n    return a + b;")
    edit(commit_all(toy) / "kernel.c", "    a += 1;\n", "")
    pf("new", "drop", "-C", toy)
    return toy


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("100", "300"), "applicable"),
        (("a += 1", "a += 2"), "drifted"),
        (("a += 1", "bump(&a)"), "drifted"),
        (("a + b", "b"), "drifted"),
    ],
)
def test_a_stashed_removal_is_not_undone_twice(dropping, change, expected):
    git(dropping, "stash")
    edit(dropping / "kernel.c", *change)
    files = contents(commit_all(dropping))
    assert state(dropping, "drop") == expected
    pf("revert", "-C", dropping)
    assert contents(dropping) == files


def test_a_removal_is_not_found_in_a_tree_that_never_had_the_line(dropping):
    commit_all(dropping)
    assert state(cloned(dropping), "drop") == "applied"
    git(dropping, "checkout", "-q", git(dropping, "rev-list", "--max-parents=0", "HEAD"))
    assert state(dropping, "drop") == "drifted"


@pytest.mark.parametrize("how", ["stash", "merge"])
def test_upstreams_change_of_the_same_line_is_not_the_patchs(toy, how):
    mine = cloned(toy)
    pf("apply", "-C", mine)
    edit(toy / "kernel.c", "return 100", "return 300")
    commit_all(toy)
    git(mine, *(["stash"] if how == "stash" else ["commit", "-am", "mine"]))
    git(mine, "pull", "--no-rebase", "--no-edit", "-Xtheirs")
    assert state(mine) == "drifted"
    pf("bench", "faster", "-C", mine, code=3)


@pytest.mark.parametrize("committed", ["nothing", "the patch", "both", "the patch, in a clone"])
def test_an_edit_of_the_patchs_line_is_named(toy, isolated, committed):
    own_patch(isolated, "insert", INSERT)
    pf("apply", "insert", "-C", toy)
    repo = toy if committed == "nothing" else cloned(toy) if "clone" in committed else commit_all(toy)
    edit(repo / "kernel.c", "a += 1", "a += 2")
    if committed == "both":
        commit_all(repo)
    found = status(repo, "insert")
    assert (found["state"], found["reason"].split()[-1]) == ("modified", "kernel.c:6")


def test_a_patch_inside_a_conflict_of_gits_is_left_alone(toy):
    pf("apply", "-C", toy)
    git(toy, "stash")
    edit(toy / "kernel.c", "return 100", "return 300")
    with pytest.raises(Exception, match="stash"):
        git(commit_all(toy), "stash", "pop")
    assert "unresolved conflict" in pf("revert", "--force", "-C", toy, code=3).stderr
    git(toy, "checkout", "--theirs", "kernel.c")
    git(toy, "reset", "-q")
    pf("revert", "-C", toy)
    assert git(toy, "status", "--porcelain") == ""


def test_committed_lines_are_reverted_only_by_force(toy):
    pf("apply", "-C", toy)
    assert pf("revert", "-C", toy).stderr == ""
    pf("apply", "-C", toy)
    commit = git(commit_all(toy, "Go faster"), "log", "-1", "--format=%h (%s)")
    edit(toy / "kernel.c", "a + b", "b + a")
    clone = cloned(toy)
    assert commit in pf("revert", "-C", clone, code=3).stderr
    assert git(clone, "status", "--porcelain") == ""
    assert commit in pf("revert", "--force", "-C", clone).stderr
    assert state(clone) == "applicable"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["apply", "revert"])
@pytest.mark.parametrize(
    "then", [exhaustive(["reset", "--hard"]), ["checkout", "--force", "patched"], exhaustive(["stash"]), []]
)
def test_a_kill_at_every_step_and_then_git(toy, isolated, command, then):
    own_patch(isolated, "insert", f'{INSERT}\n[[edits]]\nfile = "main.c"\naction = "insert-after"\ntext = "int last;"')
    git(toy, "checkout", "-qb", "patched")
    pf("apply", "insert", "-C", toy)
    commit_all(toy)
    for step in itertools.count(1):
        git(toy, "checkout", "-qf", "main")
        pf("apply" if command == "revert" else "revert", "insert", "-C", toy)
        before = contents(toy)
        if with_fault("kill", step, command, "insert", "-C", toy).returncode == 0:
            break
        if then:
            git(toy, *then)
        else:
            edit(toy / "kernel.c", "100", "300")
        found = state(toy, "insert")
        if then:
            assert (git(toy, "status", "--porcelain"), found) == ("", "applied" if "patched" in then else "applicable")
        else:
            assert contents(toy) == before | {"kernel.c": before["kernel.c"].replace(b"100", b"300")}
    assert step > 5


def test_modes_come_back_and_links_are_refused(toy, isolated):
    (toy / "run.sh").write_text("hi\n")
    (toy / "run.sh").chmod(0o755)
    (toy / "link").symlink_to("run.sh")
    commit_all(toy)
    for name in ("run.sh", "link"):
        own_patch(isolated, name, f'file = "{name}"\naction = "delete"\ntext = "hi\\n"')
    assert "found a link" in pf("apply", "link", "-C", toy, code=3).stderr
    assert "deleted file mode 100755" in pf("apply", "run.sh", "--dry-run", "-C", toy).stdout
    pf("apply", "run.sh", "-C", toy)
    pf("revert", "run.sh", "-C", toy)
    assert git(toy, "status", "--porcelain") == ""


def test_the_first_releases_records_and_journals_open(released, toy):
    before = contents(toy)
    released("apply", "-C", toy, "--set", "speed=150")
    records = toy / ".git/patchforge/applied.json"
    assert json.loads(records.read_text())["format"] == 1
    edit(toy / "kernel.c", "150", "151")
    assert (state(toy), status(toy)["parameters"]["speed"]) == ("modified", 150)
    edit(toy / "kernel.c", "151", "150")
    # A revert that was killed between its two files.
    files = {
        "kernel.c": {"before": (toy / "kernel.c").read_text(), "after": before["kernel.c"].decode(), "mode": 0o644},
        "main.c": {"before": before["main.c"].decode(), "after": "", "mode": 0o644},
        "": {"before": records.read_text(), "after": None, "mode": 0o644},
    }
    records.with_name("journal.json").write_text(json.dumps({"format": 1, "files": files}))
    (toy / "kernel.c").write_bytes(before["kernel.c"])
    (toy / ".main.c.patchforge-new").touch()
    assert pf_json("revert", "-C", toy)["files"] == ["kernel.c"]
    assert contents(toy) == before


def test_the_original_line_is_no_edit_of_a_patch_two_steps_above_it(toy, isolated):
    for name, old, new, head in (("low", 100, 110, ""), ("high", 110, 111, 'requires = ["low"]')):
        own_patch(
            isolated, name, f'file = "kernel.c"\naction = "replace"\nfind = "return $[{old}$];"\ntext = "{new}"', head
        )
    pf("apply", "low", "-C", toy)
    pf("apply", "high", "-C", commit_all(toy))
    git(toy, "checkout", "HEAD~", "kernel.c")
    assert (state(toy, "low"), state(toy, "high")) == ("applicable", "applicable")
