import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchforge.authoring import series
from patchforge.authoring.changeset import Changeset, Description
from patchforge.authoring.patch_files import read_patches
from patchforge.authoring.series import write_series
from patchforge.support.errors import BadInput
from patchforge.support.files import encode
from patchforge.workspace.trees import FileChange, Folder, Mode
from tests.helpers import commit_all, contents, git

PLAIN, RUNS = Mode.PLAIN, Mode.EXECUTABLE
ABOUT = Description("Tune the größe", "Why.", "O'Neil, Zoë <zoe@example.org>", "2026-02-03T04:05:06+05:30")
AWKWARD_LINES = [
    "From: someone",
    "---",
    "diff --git a/edited b/edited",
    "--- a/edited",
    "+++ b/edited",
    "@@ -1 +1 @@",
    "  --- a/edited",
    "  @@ -1 +1 @@",
    "From here on",
    "From me Mon Sep 17 00:00:00 2001",
    ">From me Mon Sep 17 00:00:00 2001",
    "Index: edited",
    "1c1",
    "< a",
    "--",
    "# größer",
]
FIRST = {
    "edited": FileChange("a\nb\n", "a\nB\n"),
    "new/deep/run.sh": FileChange(None, "true\n", PLAIN, RUNS),
    "gone": FileChange("x\n", None),
    "new empty": FileChange(None, ""),
    "gone empty": FileChange("", None),
    "emptied": FileChange("x\n", ""),
    "filled": FileChange("", "x\n"),
    "now runs": FileChange("x\n", "x\n", PLAIN, RUNS),
    "ran": FileChange("x\n", "y\n", RUNS, PLAIN),
    "crlf.bat": FileChange("a\r\nb\r\n", "a\r\nB\r\n"),
    "to crlf": FileChange("a\n", "a\r\n"),
    "no newline": FileChange("a\nb", "a\nB"),
    "größe 2.cu": FileChange("\udce9\n", "é\n"),
    "größe 3.cu": FileChange(None, ""),
}
SECOND = {"edited": FileChange("a\nB\n", "-- \nB"), "new/deep/run.sh": FileChange("true\n", None, RUNS)}
STACK = {
    "first": Changeset(FIRST, ABOUT),
    "second": Changeset(SECOND, replace(ABOUT, message="\n".join(AWKWARD_LINES), date="")),
}


def lay_out(folder, changesets):
    """The files as they are before the first changeset."""
    folder.mkdir()
    first = {path: change for item in reversed(changesets.values()) for path, change in item.files.items()}
    for path, change in first.items():
        if change.before is not None:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(encode(change.before))
            (folder / path).chmod(0o755 if change.mode_before == RUNS else 0o644)
    return folder


def small(*names):
    return {name: Changeset({name: FileChange(None, "x\n")}, ABOUT) for name in names}


@pytest.mark.parametrize(
    "command",
    [
        "git am --keep-cr ../out/*.patch",
        'for name in $(cat ../out/series); do patch -p1 -i "../out/$name"; done',
        "QUILT_PATCHES=../out quilt --quiltrc - push -a; rm -r .pc",
    ],
    ids=["git", "patch", "quilt"],
)
def test_the_usual_tools_give_the_same_tree(command, tmp_path):
    if "quilt" in command and not shutil.which("quilt"):
        pytest.skip("needs quilt")
    write_series(tmp_path / "out", STACK)
    checkout = commit_all(lay_out(tmp_path / "checkout", STACK))
    subprocess.run(["sh", "-ec", command], cwd=checkout, check=True, stdin=subprocess.DEVNULL)
    last = {path: change for path, change in (FIRST | SECOND).items() if change.after is not None}
    assert contents(checkout) == {path: encode(change.after) for path, change in last.items()}
    assert {path for path in last if os.access(checkout / path, os.X_OK)} == {"now runs"}
    if command.startswith("git"):
        recorded = git(checkout, "log", "-1", "--format=%s|%b|%an <%ae>|%aI", "HEAD^")
        assert recorded == f"{ABOUT.summary}|{ABOUT.message}\n|{ABOUT.author}|{ABOUT.date}"
        assert git(checkout, "log", "-1", "--format=%b").endswith(AWKWARD_LINES[-1])


def test_every_run_writes_the_same_and_names_no_tool(tmp_path, monkeypatch):
    written = write_series(tmp_path / "one", STACK)
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u0")
    write_series(tmp_path / "two", STACK)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert (tmp_path / "one/series").read_text() == "0001-first.patch\n0002-second.patch\n"
    assert [file.name for file in written] == ["0001-first.patch", "0002-second.patch"]
    assert not any(b"patchforge" in encode(name) + data for name, data in contents(tmp_path / "one").items())


texts = st.lists(st.sampled_from(["a\n", "b\r\n", "\n", "-- \n", "++ b/x\n", "From x\n", "é\udce9", "\r"])).map("".join)
states = st.just((None, PLAIN)) | st.tuples(texts, st.sampled_from([PLAIN, RUNS]))
trees = st.dictionaries(st.sampled_from(["k.cu", "src/k.cu", "a/b c.h", 'größe "2"']), states, min_size=1)
descriptions = st.builds(
    Description,
    st.sampled_from(["Tune", "[HIP] Tune", "cuda: größer " * 9 + "tiles"]),
    st.lists(st.sampled_from([*AWKWARD_LINES, "", "  indented"])).map(
        lambda lines: "\n".join(lines).lstrip("\n").rstrip()
    ),
    st.sampled_from([ABOUT.author, "李雷 <li@example.org>", "A. B. (AMD) <ab@example.org>"]),
    st.sampled_from([ABOUT.date, "2025-12-31T23:59:59-08:00"]),
)


@settings(max_examples=25)
@given(trees, st.lists(st.tuples(trees, descriptions), min_size=1, max_size=3))
def test_an_export_reads_back_the_same(tree, steps):
    changesets = {}
    for number, (edits, description) in enumerate(steps):
        files = {"count": FileChange(f"{number}\n", f"{number + 1}\n")}
        for path, (after, mode_after) in edits.items():
            before, mode_before = tree.get(path, (None, PLAIN))
            if (before, mode_before) != (after, mode_after):
                files[path] = FileChange(before, after, mode_before, mode_after)
        changesets[f"step-{number}"] = Changeset(files, description)
        tree = tree | edits
    with tempfile.TemporaryDirectory() as home:
        one, two, checkout = (Path(home, name) for name in ("one", "two", "checkout"))
        write_series(one, changesets)
        imported = read_patches(one, Folder(lay_out(checkout, changesets)))
        assert imported.changesets == list(changesets.values())
        write_series(two, dict(zip(changesets, imported.changesets, strict=True)))
        assert contents(one) == contents(two)


def test_a_second_export_replaces_only_the_first(tmp_path):
    write_series(tmp_path, small("a", "b", "c"))
    (tmp_path / "0009-mine.patch").write_text("mine")
    (tmp_path / "0002-b.patch").unlink()
    write_series(tmp_path, small("c") | {"empty": Changeset({}, ABOUT)})
    assert set(contents(tmp_path)) == {"0001-c.patch", "0009-mine.patch", "series", ".series.sha256"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("0001-a.patch", "was edited"),
        ("0002-b.patch", "was edited"),
        ("series", "was edited"),
        ("0002-c.patch", "not from an earlier export"),
        (".series.sha256", "not as an export wrote it"),
    ],
)
def test_what_someone_else_wrote_stops_an_export(tmp_path, name, cause):
    write_series(tmp_path, small("a", "b"))
    (tmp_path / name).write_text("mine\n")
    before = contents(tmp_path)
    with pytest.raises(BadInput, match=f"{name} .*{cause}"):
        write_series(tmp_path, small("a", "c"))
    assert contents(tmp_path) == before


def test_an_interrupted_export_can_be_run_again(tmp_path, monkeypatch):
    write_series(tmp_path, small("a"))
    write = series.write_atomically

    def interrupted(file, data):
        if file.name == "series":
            raise KeyboardInterrupt
        write(file, data)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(series, "write_atomically", interrupted)
        write_series(tmp_path, small("b"))
    write_series(tmp_path, small("c"))
    assert [file.name for file in tmp_path.glob("*.patch")] == ["0001-c.patch"]


@pytest.mark.parametrize(
    ("about", "message"), [(replace(ABOUT, author="Zoë"), "Name <address>"), (replace(ABOUT, date="May"), "not a date")]
)
def test_a_description_that_git_cannot_take(tmp_path, about, message):
    with pytest.raises(BadInput, match=message):
        write_series(tmp_path / "out", {"a": Changeset(FIRST, about)})
    assert not (tmp_path / "out").exists()


def test_a_file_in_the_folders_place(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(BadInput, match="cannot write to"):
        write_series(tmp_path / "out", small("a"))
