import shutil

import pytest

from tests.helpers import TOY, commit_all, contents, git, pf, pf_json
from tests.standins import OVERLAY, write_mlx

pytestmark = pytest.mark.usefixtures("toy")


def copy(folder):
    return shutil.copytree(TOY / "upstream", folder, dirs_exist_ok=True)


def subfolder(parent):
    (parent / "docs").mkdir()
    (parent / "docs/notes.md").write_text("notes\n")
    return parent / "docs"


def root_of(folder):
    return pf_json("status", "-C", folder)["root"]


def assert_refused(folder, meant):
    before = contents(meant)
    assert f"name {meant} instead" in " ".join(pf("apply", "faster", "-C", folder, code=2).stderr.split())
    assert contents(meant) == before


@pytest.mark.parametrize("kind", ["no git", "untracked", "ignored", "tracked"])
def test_a_named_copy_is_patched_and_not_the_checkout_around_it(tmp_path, kind):
    outer = copy(tmp_path / "outer")
    if kind == "ignored":
        (outer / ".gitignore").write_text("named\n")
    if kind != "no git":
        commit_all(outer)
    named = copy(outer / "named")
    if kind == "tracked":
        commit_all(outer)
    before = contents(outer)
    pf("apply", "faster", "-C", named)
    assert [path for path, data in contents(outer).items() if data != before.get(path)] == ["named/kernel.c"]


@pytest.mark.parametrize("with_git", [True, False])
@pytest.mark.parametrize("files", [[], ["kernel.c"]], ids=["empty", "partial copy"])
def test_an_unrelated_folder_is_refused(tmp_path, with_git, files):
    outer = copy(tmp_path / "outer")
    if with_git:
        commit_all(outer)
    (outer / "other").mkdir()
    for name in files:
        shutil.copy(outer / name, outer / "other")
    assert_refused(outer / "other", outer)


def test_a_tracked_subfolder_finds_its_checkout(toy, tmp_path):
    subfolder(toy)
    git(commit_all(toy), "worktree", "add", tmp_path / "linked")
    parent = commit_all(copy(tmp_path / "parent"))
    git(parent, "submodule", "add", toy, "module")
    vendored = copy(tmp_path / "big/vendor/toy")
    subfolder(vendored)
    commit_all(tmp_path / "big")
    for root in (toy, tmp_path / "linked", parent / "module", vendored):
        assert root_of(root / "docs") == str(root)


def test_a_submodule_that_was_never_fetched_is_refused(toy, tmp_path):
    parent = commit_all(copy(tmp_path / "parent"))
    git(parent, "submodule", "add", toy, "module")
    git(commit_all(parent), "submodule", "deinit", "module")
    assert_refused(parent / "module", parent)


def test_the_current_folder_finds_the_nearest_checkout_without_gits_help(toy, monkeypatch):
    for root in (toy, copy(toy / "copy")):
        monkeypatch.chdir(subfolder(root))
        assert pf_json("status", "--patches", TOY / "patches")["root"] == str(root)


def test_a_checkout_inside_a_dotfiles_repository(tmp_path):
    (tmp_path / "home").mkdir()
    root = copy(commit_all(tmp_path / "home") / "work")
    assert root_of(root) == str(root)
    assert_refused(subfolder(root), root)


def test_a_link_means_the_folder_it_points_at(toy, tmp_path):
    elsewhere = copy(tmp_path / "elsewhere")
    (toy / "link").symlink_to(elsewhere)
    (toy / "stray").symlink_to(subfolder(elsewhere))
    commit_all(toy)
    assert root_of(toy / "link") == str(elsewhere)
    assert_refused(toy / "stray", elsewhere)


def test_an_overlay_belongs_to_its_project_but_another_copy_does_not(tmp_path):
    project = write_mlx(tmp_path / "mlxcel", overlay=True)
    assert root_of(project / OVERLAY) == str(project)
    assert root_of(commit_all(project) / OVERLAY / "mlx/backend") == str(project)
    fetched = write_mlx(project / "target/mlx-src")
    assert root_of(fetched) == str(fetched)


def test_a_build_folder_leads_to_its_checkout(toy):
    (toy / "build").mkdir()
    (toy / "build/CMakeCache.txt").touch()
    assert pf_json("status", "-C", toy / "build")["root"] == str(toy)
