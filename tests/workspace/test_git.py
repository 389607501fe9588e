import ast
import gc
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from patchforge.support.errors import BadInput
from patchforge.workspace.git import Git, GitFailed, Range, Revision
from patchforge.workspace.trees import Mode
from tests.helpers import ROOT, commit_all, git, pf, start, wait_until, write_script

AWKWARD = ("a b", "line\nbreak", "caf\udce9", "é/*", "x missing", "deep/er/file")


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "repository"
    root.mkdir()
    (root / "one").write_text("1\n")
    (root / "two").write_text("2\n")
    return commit_all(root)


def readers(root):
    found = psutil.Process().children()
    return [it for it in found if it.status() != psutil.STATUS_ZOMBIE and str(root) in it.cmdline()]


def fake_git(folder, command, script):
    """A PATH whose git runs the script in place of one command."""
    write_script(folder / "bin/git", f'case "$*" in *{command}*) {script};; *) exec {shutil.which("git")} "$@";; esac')
    return f"{folder / 'bin'}:{os.environ['PATH']}"


def test_no_other_module_starts_git():
    starting = set()
    for file in (ROOT / "patchforge").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.List | ast.Tuple) and node.elts and getattr(node.elts[0], "value", None) == "git":
                starting.add(file.name)
    assert not starting, "use patchforge.workspace.git"


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_a_commit_reads_as_its_files(tmp_path, hashes):
    git(tmp_path, "init", "-q", f"--object-format={hashes}")
    for number, name in enumerate(AWKWARD):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\xff\r\n" * number)
    write_script(tmp_path / "runs", "true")
    (tmp_path / "link").symlink_to("runs")
    tree = Revision(commit_all(tmp_path), "HEAD")
    assert [tree.read(name) for name in AWKWARD] == ["\udcff\r\n" * number for number in range(len(AWKWARD))]
    assert [tree.mode(name) for name in ("runs", "link", "a b")] == [Mode.EXECUTABLE, Mode.LINK, Mode.PLAIN]
    assert {tree.read(name) for name in ("absent", "deep", "deep/absent", "runs/inside", "", "../runs")} == {None}
    assert set(Git(tmp_path).files("HEAD")) == {*AWKWARD, "runs", "link"}


def test_a_commit_that_is_not_at_hand_has_no_files(root):
    tree = Revision(root, "1" * 40)
    assert (tree.is_at_hand, tree.read("one")) == (False, None)


def test_a_dead_reader_is_not_a_missing_file(root):
    tree = Revision(root, "HEAD")
    assert tree.read("one") == "1\n"
    (reader,) = readers(root)
    reader.kill()
    with pytest.raises(GitFailed, match=r"cat-file --batch` crashed \(Killed\)"):
        tree.read("two")
    assert tree.read("two") == "2\n"


def test_an_answer_that_is_cut_short_is_not_a_file(root, tmp_path, monkeypatch):
    script = "read name; echo 'abc blob 100'; echo half; echo 'fatal: disk on fire' >&2; exit 128"
    monkeypatch.setenv("PATH", fake_git(tmp_path, "cat-file", script))
    with pytest.raises(GitFailed, match="exited with status 128:\nfatal: disk on fire"):
        Git(root).content("abc")


def test_a_lost_object_is_not_a_missing_file(root):
    blob = git(root, "rev-parse", "HEAD:one")
    (root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(BadInput, match=f"lacks the git object {blob}"):
        Revision(root, "HEAD").read("one")


def test_a_killed_git_has_not_said_no(root, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_git(tmp_path, "rev-parse", "kill -9 $$"))
    with pytest.raises(GitFailed, match="crashed"):
        Git(root).find_commit("HEAD")


def test_threads_share_one_reader_which_ends_with_its_last_user(root):
    repository = Git(root)
    ids = [entry.id for entry in repository.files("HEAD").values()]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(repository.content, ids * 200)) == [b"1\n", b"2\n"] * 200
    assert len(readers(root)) == 1
    del repository
    gc.collect()
    assert not readers(root)


def test_a_failure_shows_the_command_its_status_and_its_output(root):
    with pytest.raises(GitFailed, match=r"rev-list nope --` exited with status 128:\nfatal: bad revision 'nope'"):
        Git(root).output("rev-list", "nope", "--")


def test_the_variables_of_a_hook_do_not_redirect_it(root, monkeypatch):
    head = git(root, "rev-parse", "HEAD")
    for name in ("GIT_DIR", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        monkeypatch.setenv(name, str(root / "elsewhere"))
    monkeypatch.setenv("GIT_GLOB_PATHSPECS", "1")
    assert Git(root).log("--format=%H", "--", "one") == f"{head}\n"
    assert Git(root).output("ls-files") == "one\ntwo\n"


@pytest.mark.parametrize("has_empty_git_folder", [False, True])
def test_the_repository_around_a_folder_is_not_its_own(root, has_empty_git_folder):
    (root / ("inner/.git" if has_empty_git_folder else "inner")).mkdir(parents=True)
    with pytest.raises(BadInput, match="is not a git repository"):
        Git.of_repository(root / "inner")


def test_ranges(root):
    old, new = git(root, "rev-parse", "HEAD"), git(commit_all(root), "rev-parse", "HEAD")
    assert Git(root).range("main") == Range(None, new, "", "main")
    assert Git(root).range("main~..") == Range(old, new, "main~", "HEAD")
    assert Git(root).range("..main~") == Range(new, old, "HEAD", "main~")
    for text, cause in (("main~...main", "not a line of history"), ("--all", "no commit '--all'"), ("x..", "'x'")):
        with pytest.raises(BadInput, match=cause):
            Git(root).range(text)


def test_a_missing_git_is_named(toy, tmp_path):
    assert "git is not installed" in pf("drift", "HEAD", "-C", toy, code=2, env={"PATH": str(tmp_path)}).stderr


def test_a_folder_without_git_does_not_import_it(toy):
    shutil.rmtree(toy / ".git")
    command = [sys.executable, "-X", "importtime", "-m", "patchforge", "status", "-C", toy]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"git", "psutil"} & {line.split()[-1] for line in log.splitlines()}


@pytest.mark.parametrize("command", ["rev-list", "cat-file"])
def test_an_interrupt_leaves_no_child(toy, tmp_path, command):
    noted = tmp_path / "pids"
    path = fake_git(tmp_path, command, f"sleep 100 & echo $$ $! > {noted}.new; mv {noted}.new {noted}; wait")
    running = start("drift", "HEAD", "-C", toy, env={"PATH": path})
    wait_until(noted.exists, 30)
    children = [psutil.Process(int(pid)) for pid in noted.read_text().split()]
    running.send_signal(signal.SIGINT)
    assert (running.communicate()[1].strip(), running.returncode) == ("patchforge: interrupted", 130)
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
