"""`new`, and the patches that users write themselves."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchforge.authoring.changeset import Changeset
from patchforge.authoring.new_patch import drafted
from patchforge.patching.catalog import Catalog
from patchforge.patching.plan import Plan
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.targets import load_targets
from patchforge.workspace.trees import Edited, FileChange, Folder
from tests.helpers import MMQ_CUH, cloned, commit_all, contents, edit, git, pf, pf_json, state

TARGET = load_targets()["llama.cpp"]
LINES = [
    *("void f(int a) {", "int g() {", "}", "", "    return a;", "    a += 1;", "    x = {{0}, {1}};", "  // note {% a"),
    *("/* open", "close */", "#if A", "#endif", '    s = "{# $x ${";', "\t$ = 1; \\", "  caf\xe9();", "y = 1;\r"),
]
texts = st.tuples(st.lists(st.sampled_from(LINES), max_size=14), st.sampled_from(["\n", "\r\n"]), st.booleans())


def joined(lines, newline, is_closed):
    return newline.join(lines) + (newline if is_closed and lines else "")


@settings(max_examples=300)
@given(
    texts,
    st.lists(
        st.tuples(st.integers(0, 14), st.integers(0, 2), st.lists(st.sampled_from(LINES), max_size=2)), max_size=3
    ),
    st.sampled_from(["k.cu", "k.txt"]),
)
@pytest.mark.slow
def test_a_new_patch_reproduces_any_edit_and_reverts_it(tmp_path_factory, original, splices, path):
    lines, newline, is_closed = original
    changed = list(lines)
    for at, removed, added in splices:
        changed[at : at + removed] = added
    before, after = joined(lines, newline, is_closed), joined(changed, newline, is_closed)
    if before == after:
        return
    folder = tmp_path_factory.mktemp("new")
    checkout = Checkout(folder, TARGET, TARGET.layouts[0])
    with drafted("mine", checkout, Changeset({path: FileChange(before, after)}))[0].loaded() as patch:
        plan = Plan(checkout, Catalog([patch.folder]), Edited(Folder(folder), {path: before}), {})
        plan.apply(["mine"], {})
        assert plan.tree.read(path) == after
        plan.revert(plan.select(["mine"]))
        assert plan.tree.read(path) == before


@pytest.mark.parametrize("origin", ["uncommitted", "commit", "file"])
def test_real_differences_between_snapshots(snapshot, tmp_path, origin):
    repo, patches = tmp_path / "repo", tmp_path / "patches"

    def become(version):
        shutil.rmtree(repo / "ggml", ignore_errors=True)
        source = snapshot(version) / "ggml/src/ggml-cuda"
        (repo / "ggml/src/ggml-cuda").mkdir(parents=True)
        for file in [
            *source.glob("mm[fiv]*"),
            *source.glob("mmq-config-pascal*"),
            source / "mmq.cu",
            source / "mmq.cuh",
        ]:
            shutil.copy(file, repo / "ggml/src/ggml-cuda")
        return contents(repo)

    before = become("0.3.35")
    first = git(commit_all(repo), "rev-parse", "HEAD")
    after = become("0.3.36")
    assert before.keys() - after.keys() and after.keys() - before.keys()
    source = []
    if origin != "uncommitted":
        source = ["--commit", git(commit_all(repo), "rev-parse", "HEAD")]
        git(repo, "checkout", "-q", first)
    if origin == "file":
        diff = git(repo, "-c", "diff.noprefix=false", "format-patch", "-1", "--stdout", source[1])
        (tmp_path / "x.patch").write_bytes((diff + "\n").replace("\n", "\r\n").encode("utf-16"))
        source = ["--from", tmp_path / "x.patch"]
    index = git(repo, "status", "--porcelain")
    pf("new", "bump", "-C", repo, "--out", patches, *source)
    assert git(repo, "status", "--porcelain") == index

    become("0.3.35")
    pf("apply", "bump", "-C", repo, "--patches", patches)
    assert contents(repo) == after
    colleague = cloned(repo)
    pf("revert", "bump", "--force", "-C", colleague, "--patches", patches)
    assert contents(colleague) == before


def test_a_new_patch_is_anchored_in_its_function_and_fits_a_later_layout(mmq_repo, tmp_path):
    old, later = mmq_repo("0.3.17", "old"), mmq_repo("0.3.36", "later")
    statement = "    const int ntzw = args.nchannels_y * args.nsamples_y;\n"
    edit(old / MMQ_CUH, statement, statement + "    GGML_ASSERT(ntzw < 65536);\n")
    pf("new", "limit", "-C", old, "--out", tmp_path / "own")
    assert 'function = "launch_mul_mat_q"' in (tmp_path / "own/limit/patch.toml").read_text()
    assert state(old, "limit", "--patches", tmp_path / "own") == "applied"
    pf("apply", "limit", "-C", later, "--patches", tmp_path / "own")
    assert statement + "    GGML_ASSERT(ntzw < 65536);\n" in (later / MMQ_CUH).read_text()


def own_patch(isolated, name, edits, head=""):
    (isolated / "patches" / name).mkdir()
    (isolated / "patches" / name / "patch.toml").write_text(
        f'target = "toy"\nsummary = "s"\n{head}\n[[edits]]\n{edits}\n'
    )


def test_dependencies_are_ordered_and_overlaps_are_refused(toy, isolated):
    before = contents(toy)
    own_patch(
        isolated,
        "a-later",
        'file = "kernel.c"\naction = "replace"\nfind = "return $[120$];"\ntext = "121"',
        'requires = ["faster"]',
    )
    own_patch(isolated, "rival", 'file = "kernel.c"\naction = "replace"\nfind = "return $[100$];"\ntext = "7"')
    assert "overlap" in pf("apply", "faster", "rival", "-C", toy, code=3).stderr
    assert contents(toy) == before
    pf("apply", "a-later", "-C", toy)
    assert "return 121;" in (toy / "kernel.c").read_text()
    assert state(toy, "faster") == "applied"
    pf("revert", "-C", toy)
    assert contents(toy) == before


CREATE = 'action = "create"\nfile = "new"\n'


@pytest.mark.parametrize(
    ("edits", "head", "message"),
    [
        (CREATE + 'txet = "x"', "", "patch.toml: unknown key `txet` in `edits[0]`. Did you mean 'text'?"),
        (
            'action = "replase"\nfile = "f"\ntext = ""',
            "",
            "`edits[0].action` cannot be 'replase'. Did you mean 'replace'?",
        ),
        ('action = "create"\ntext = ""', "", "the key `file` is missing"),
        (CREATE + 'text = ""', 'requires = ["fastr"]', "Did you mean 'faster'"),
        (CREATE + 'text = ""', 'requires = ["bad"]', "require each other"),
        (CREATE + 'text = ""', "format = 2", "Upgrade patchforge"),
        (CREATE + 'text = "{{ nope }}"', "", "'nope' is undefined"),
        (CREATE + 'text = "{{ layout.__class__.__mro__ }}"', "", "unsafe"),
        (CREATE + 'text = "{{ layout * 10**10 }}"', "", "over the limit"),
        (CREATE + 'text = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"', "", "steps"),
        (CREATE + 'template = "../faster/patch.toml"', "", "outside"),
        *(
            (f'action = "create"\nfile = "{path}"\ntext = "x"', "", "outside the checkout or into .git")
            for path in ("../escaped", ".git/hooks/x", ".GIT/x", "out/escaped", "inner/x")
        ),
    ],
)
def test_a_bad_patch_is_explained_and_writes_nothing(toy, isolated, edits, head, message):
    (toy / "out").symlink_to(toy.parent)
    (toy / "inner").symlink_to(".git")
    own_patch(isolated, "bad", edits, head)
    assert message in pf_json("apply", "bad", "-C", toy, code=2)["error"]
    assert not any(
        path.exists() for path in (toy / "new", toy.parent / "escaped", toy / ".git/x", toy / ".git/hooks/x")
    )


def test_the_config_file_sets_default_parameters(toy, isolated):
    with (isolated / "patchforge.toml").open("a") as config:
        config.write("[parameters.faster]\nspeed = 150\n")
    pf("apply", "-C", toy)
    assert "return 150;" in (toy / "kernel.c").read_text()


def test_a_patch_whose_second_edit_splits_its_first_is_found_without_a_record(toy, isolated):
    first = 'file = "kernel.c"\naction = "insert-before"\nfind = "return a + b;"\ntext = "one(a);\\ntwo(a);"'
    second = 'file = "kernel.c"\naction = "insert-after"\nfind = "one(a);"\ntext = "between(a);"'
    own_patch(isolated, "split", f"{first}\n[[edits]]\n{second}")
    pf("apply", "split", "-C", toy)
    assert state(cloned(toy), "split") == "applied"
