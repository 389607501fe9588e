"""States, applying and reverting, in the checkouts that people really have."""

import re
import shutil
import subprocess

import pytest

from tests.helpers import MMQ_CU, MMQ_CUH, ROOT, cloned, commit_all, contents, edit, git, pf, pf_json, state, status


def round_trip(folder):
    before = contents(folder)
    pf("apply", "-C", folder)
    assert state(folder) == "applied"
    applied = contents(folder)
    assert b"mmq_build_moe_block_map" in applied[MMQ_CU]
    pf("revert", "-C", folder)
    assert contents(folder) == before
    return applied


def test_applying_twice_touches_nothing(llama):
    untouched = (llama / "ggml/src/ggml-cuda/common.cuh").stat().st_mtime_ns
    (llama / MMQ_CU).chmod(0o640)
    pf("apply", "-C", llama)
    first = (llama / MMQ_CU).stat()
    assert pf_json("apply", "-C", llama)["files"] == []
    assert (llama / MMQ_CU).stat().st_mtime_ns == first.st_mtime_ns
    assert first.st_mode & 0o777 == 0o640
    assert (llama / "ggml/src/ggml-cuda/common.cuh").stat().st_mtime_ns == untouched


@pytest.mark.parametrize("has_record", [True, False])
def test_revert_keeps_the_users_own_edits(mmq_repo, has_record):
    def own_edits(folder):
        edit(folder / MMQ_CUH, "#pragma once\n", "#pragma once\n// mine\n")
        edit(folder / MMQ_CUH, "        // Defaults for regular matrix multiplication:", "        // mine too")
        edit(folder / MMQ_CU, "void ggml_cuda_mul_mat_q(", "// right below the patch\nvoid ggml_cuda_mul_mat_q(")

    patched, expected = mmq_repo(name="patched"), mmq_repo(name="expected")
    pf("apply", "-C", patched)
    patched = patched if has_record else cloned(patched)
    own_edits(patched)
    own_edits(expected)
    assert state(patched) == "applied"
    pf("revert", "-C", patched, *["--force"] * (not has_record))
    assert contents(patched) == contents(expected)


@pytest.mark.parametrize("has_record", [True, False])
def test_new_parameters_replace_the_old_rendering(mmq_repo, has_record):
    changed, direct = mmq_repo(name="changed"), mmq_repo(name="direct")
    pf("apply", "-C", changed, "--set", "switch=true", "--set", "tile_width=3")
    changed = changed if has_record else cloned(changed)
    assert state(changed, None, "--set", "architectures=rdna4") == "outdated"
    for folder in (changed, direct):
        pf("apply", "-C", folder, "--set", "architectures=rdna4")
    assert contents(changed) == contents(direct)


def test_a_changed_template_makes_the_patch_outdated_and_then_arrives(llama, tmp_path):
    pf("apply", "-C", llama)
    own = shutil.copytree(ROOT / "templates/moe-compact-grid", tmp_path / "own/moe-compact-grid")
    edit(own / "block_map.cu.j2", "NTHREADS   256", "NTHREADS   128")
    assert state(llama, None, "--patches", own.parent) == "outdated"
    pf("apply", "-C", llama, "--patches", own.parent)
    assert re.findall(r"NTHREADS +(\d+)", (llama / MMQ_CU).read_text()) == ["128"]


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (MMQ_CU, "start[mid] <= m_block", "start[mid] < m_block"),
        (MMQ_CU, "// A block belongs", "// My note: a block belongs"),
        (MMQ_CUH, "            zt = block_expert[m_block];\n", ""),
    ],
)
def test_edited_lines_are_overwritten_only_by_force_with_a_backup(llama, has_record, path, old, new):
    before = contents(llama)
    pf("apply", "-C", llama)
    llama = llama if has_record else cloned(llama)
    edit(llama / path, old, new)
    edited = contents(llama)
    assert state(llama) == "modified"
    for command in ("apply", "revert"):
        assert "--force" in pf(command, "-C", llama, code=3).stderr
    assert contents(llama) == edited
    backup = pf_json("revert", "-C", llama, "--force")["backup"]
    assert contents(llama) == before
    assert (llama / backup / path).read_bytes() == edited[path]


def test_a_record_does_not_outlive_a_git_checkout(llama):
    pf("apply", "-C", llama)
    git(llama, "checkout", MMQ_CU)
    assert state(llama) == "modified"
    git(llama, "checkout", ".")
    assert state(llama) == "applicable"
    round_trip(llama)


def as_submodule(repo):
    parent = repo.with_name("parent")
    parent.mkdir()
    git(commit_all(parent), "submodule", "add", repo, "vendor/llama")
    return parent / "vendor/llama"


def as_worktree(repo):
    git(repo, "worktree", "add", "../linked")
    return repo.with_name("linked")


def as_shallow_clone(repo):
    git(commit_all(repo), "clone", "--depth=1", repo.as_uri(), "../shallow")
    return repo.with_name("shallow")


def as_detached_and_dirty(repo):
    git(repo, "checkout", "--detach")
    edit(repo / MMQ_CUH, "#pragma once", "#pragma once // staged, caf\xe9")
    git(repo, "add", MMQ_CUH)
    (repo / MMQ_CU).write_bytes(b"\xef\xbb\xbf" + (repo / MMQ_CU).read_bytes() + b"// not UTF-8: \xff")
    (repo / "untracked").write_text("mine")
    return repo


def with_spaces(repo):
    return repo.rename(repo.with_name("my llama; $HOME 'x'"))


def without_git(repo):
    shutil.rmtree(repo / ".git")
    return repo


@pytest.mark.parametrize(
    "kind", [as_submodule, as_worktree, as_shallow_clone, as_detached_and_dirty, with_spaces, without_git]
)
def test_kinds_of_checkout(llama, kind):
    folder = kind(llama)
    before = git(folder, "status", "--porcelain") if kind is not without_git else None
    round_trip(folder)
    assert before is None or git(folder, "status", "--porcelain") == before


def test_the_checkout_is_found_from_a_subfolder(llama, monkeypatch):
    monkeypatch.chdir(llama / "ggml/src")
    assert pf_json("status")["root"] == str(llama)


def test_crlf_checkout_gets_crlf(llama):
    git(llama, "clone", "-c", "core.autocrlf=true", ".", "../windows")
    windows = llama.with_name("windows")
    before = contents(windows)
    assert round_trip(windows) == {path: data.replace(b"\n", b"\r\n") for path, data in round_trip(llama).items()}
    pf("apply", "-C", windows)
    shutil.rmtree(windows / ".git/patchforge")
    pf("revert", "-C", windows)
    assert contents(windows) == before


def commented(text):
    text = text.replace(
        "const int jt = blockIdx.y;", "const int jt = /* { */ blockIdx.y; // const int jt = blockIdx.y;"
    )
    text = text.replace("const int it = blockIdx.x;", "const int it = blockIdx.x; /* goes\n on */")
    return text.replace(
        "struct mmq_args {", '// mul_mat_q( block_expert {\nconst char * s = "mul_mat_q<a><<<x, }";\nstruct mmq_args {'
    )


def crowded(text):
    return re.sub(r";\n +(const int [zji]t|int col_low)", r"; \1", text)


def clang_formatted(text):
    program = shutil.which("clang-format") or shutil.which("clang-format-19") or pytest.skip("needs clang-format")
    return subprocess.run([program, "--style=LLVM"], input=text, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("restyle", [commented, crowded, clang_formatted])
def test_upstream_may_reformat_or_comment(mmq_repo, restyle):
    def tokens(data):
        return re.sub(rb"/\*.*?\*/|//[^\n]*|\s+", b"", data, flags=re.DOTALL)

    plain, restyled = mmq_repo(name="plain"), mmq_repo(name="restyled")
    for path in (MMQ_CU, MMQ_CUH):
        (restyled / path).write_text(restyle((restyled / path).read_text()))
    applied = round_trip(restyled)
    expected = restyle(round_trip(plain)[MMQ_CUH].decode()).encode()
    assert tokens(applied[MMQ_CUH]) == tokens(expected)
    pf("apply", "-C", restyled)
    assert state(cloned(restyled)) == "applied"


def test_a_misfit_names_file_function_expectation_and_nearest_line(llama):
    edit(llama / MMQ_CUH, "block_nums_xy_tiling(nty, ntx, ntzw);", "block_nums_xy_tiling(ntx, nty, ntzw);")
    before = contents(llama)
    line = before[MMQ_CUH].decode().split("(ntx, nty, ntzw)")[0].count("\n") + 1
    assert state(llama) == "drifted"
    for message in (status(llama)["reason"], pf("apply", "-C", llama, code=3).stderr):
        for part in (MMQ_CUH, "launch_mul_mat_q", "(nty, ntx, ntzw)", f"line {line}:"):
            assert part in message
    assert contents(llama) == before


def test_an_ambiguous_anchor_is_drift(llama):
    statement = "    const dim3 block_nums_xy_tiling(nty, ntx, ntzw);\n"
    edit(llama / MMQ_CUH, statement, f"{statement}    int unrelated;\n{statement}")
    assert "found it twice" in status(llama)["reason"]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["apply", "moe-compact"], "Did you mean 'moe-compact-grid'"),
        (["apply", "--set", "swich=1"], "Did you mean 'switch'"),
        (["apply", "--set", "architectures=rdna9"], "cannot be 'rdna9'"),
        (["apply", "--set", "switch"], "KEY=VALUE"),
        (["apply", "mxfp4-word-path"], "is a patch for mlx"),
        (["aply"], "Did you mean 'apply'"),
    ],
)
def test_bad_usage_exits_2_with_a_hint_in_json_too(llama, arguments, hint):
    assert hint in pf_json(*arguments, "-C", llama, code=2)["error"]


def test_a_folder_that_is_no_checkout(tmp_path):
    assert "patchforge checkout" in pf("status", "-C", tmp_path, code=2).stderr


@pytest.mark.parametrize(("text", "hint"), [("{", "damaged"), ('{"format": 99}', "newer")])
def test_an_unusable_record_is_left_alone(llama, text, hint):
    pf("apply", "-C", llama)
    (llama / ".git/patchforge/applied.json").write_text(text)
    assert hint in pf("revert", "-C", llama, code=2).stderr
    assert (llama / ".git/patchforge/applied.json").read_text() == text


def test_checkout_clones_a_ref_and_never_fills_a_used_folder(llama, tmp_path):
    first = git(llama, "rev-parse", "HEAD")
    commit_all(llama, "second")
    assert pf_json("checkout", "llama.cpp", tmp_path / "new", "--repository", llama, "--ref", first)["commit"] == first
    pf("checkout", "llama.cpp", tmp_path / "new", "--repository", llama, code=2)
    pf("checkout", "llama.cpp", tmp_path / "other", "--repository", llama, "--ref", "nope", code=2)
    assert not (tmp_path / "other").exists()
