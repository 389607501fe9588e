"""llama.cpp's launch tables, in the real snapshots."""

import pytest

from patchforge.kernels.listings import spilling_kernels
from patchforge.patching.project import Project
from patchforge.results.conclusions import conclusion_of
from patchforge.results.model import Case, Result, Run
from patchforge.results.payloads import TunedEntry, Tuning
from patchforge.support.errors import DoesNotFit
from patchforge.tuning.entries import Call, ModelTest
from patchforge.tuning.table_patch import TablePatch
from patchforge.tuning.tables import LaunchTables
from patchforge.workspace.trees import Folder
from tests.helpers import edit, exhaustive, git, pf, pf_json

pytestmark = pytest.mark.slow

CALLS = """kernel=mmvq type=q4_0 m=4096 k=4096 n=1 experts=0 used=0
kernel=mmvq type=mxfp4 m=2880 k=2880 n=4 experts=32 used=4
kernel=mmq type=mxfp4 m=2880 k=2880 n=128 experts=32 used=4
kernel=mmq type=q4_0 m=4096 k=4096 n=32 experts=0 used=0
kernel=mmvq-batch type=q4_0 n=4
kernel=mmvq-batch-experts type=mxfp4 n=4 most=4
kernel=fattn-mma ncols1=8 ncols2=8 hsk=64 hsv=64 group=8 n=512 kv=4608
kernel=fattn-tile hsk=64 hsv=64 group=8 n=1 kv=4608""".splitlines()
MMVQ = "ggml/src/ggml-cuda/mmvq.cu"
TABLES = dict.fromkeys(("0.3.35", "0.3.36"), frozenset({"mmvq", "mmq"}))
TABLES["0.3.38"] = frozenset({"mmvq", "mmq", "mmvq-batch", "mmvq-batch-experts"})


@pytest.fixture
def own_copy(snapshot, tmp_path):
    def clone(version):
        git(tmp_path, "clone", "-q", snapshot(version), version)
        return tmp_path / version

    return clone


def tables_of(tree, architecture):
    project = Project(tree)
    return project, LaunchTables(project.checkout, Folder(tree), architecture)


def entries_of(tables, texts=CALLS, changes=None):
    calls = [Call(ModelTest("model", 0, 0, 128), text, 0.1) for text in texts]
    return tables.entries_of(calls, changes or {}, tables.file.tables)


def write_and_apply(tree, architecture, name, choice, home, texts=CALLS):
    project, tables = tables_of(tree, architecture)
    project = project.with_patches(home) if home.exists() else project
    changes = {entry: tables.choices_for(entry, {})[choice] for entry in entries_of(tables, texts)}
    draft = TablePatch(name, project, tables, "hip" if "gfx" in architecture else "cuda", [], []).draft(changes)
    (home / name).mkdir(parents=True)
    for path, text in draft.writes(home / name).items():
        path.write_text(text)
    pf("apply", name, "-C", tree, "--patches", home)
    return changes


@pytest.mark.parametrize(
    ("version", "architecture"),
    [
        ("0.3.35", "sm_90"),
        ("0.3.36", "gfx1151"),
        ("0.3.38", "gfx1151"),
        ("0.3.38", "sm_90"),
        *(exhaustive("0.3.36", it) for it in ("sm_89", "gfx1100", "gfx1201")),
    ],
)
def test_a_tuned_tree_has_the_settings_and_can_be_tuned_again(own_copy, tmp_path, version, architecture):
    tree, home = own_copy(version), tmp_path / "patches"
    where = ("-C", tree, "--patches", home)
    pf("apply", "mxfp4-mmvq", "-C", tree)
    for name, choice in (("first", 0), ("second", -1)):
        changes = write_and_apply(tree, architecture, name, choice, home)
        tables = tables_of(tree, architecture)[1]
        assert {entry: tables.setting_of(entry) for entry in changes} == changes
    assert {entry.table for entry in changes} - {"fattn-tile", "mmq-experts"} == TABLES[version] | {"fattn-mma"}
    assert (tree / MMVQ).read_text().count("MMVQ_CASE(GGML_TYPE_Q4_0") == 1
    items = {it["name"]: it for it in pf_json("pr", "first", *where, "--out", tmp_path / "pr", code=1)["readiness"]}
    assert all(items[it]["ok"] for it in ("ASCII only", "no whitespace errors", "the checkout's format rules"))
    pf("revert", *where)
    assert not git(tree, "status", "--porcelain")


@pytest.mark.parametrize(("was", "now", "calls"), [("0.3.36", "0.3.38", CALLS[6:]), ("0.3.35", "0.3.36", CALLS[2:])])
def test_rebase_carries_a_tuned_patch_to_a_later_snapshot(snapshot, own_copy, tmp_path, was, now, calls):
    old, new, home = own_copy(was), own_copy(now), tmp_path / "patches"
    changes = write_and_apply(old, "gfx1151", "tuned", 0, home, calls)
    pf("rebase", "tuned", "-C", new, "--patches", home, "--base", snapshot(was))
    tables = tables_of(new, "gfx1151")[1]
    assert {entry: tables.setting_of(entry) for entry in changes} == changes


def commit_edit(tree, path, old, new):
    text = (tree / path).read_text()
    assert old in text
    (tree / path).write_text(text.replace(old, new))
    git(tree, "commit", "-qm", "Upstream moves on", path)


def test_rebase_carries_every_table_over_a_change_that_they_do_not_rely_on(own_copy, tmp_path):
    tree = own_copy("0.3.38")
    where = ("-C", tree, "--patches", tmp_path / "patches")
    changes = write_and_apply(tree, "gfx1151", "tuned", 0, tmp_path / "patches")
    pf("revert", *where)
    commit_edit(tree, MMVQ, "should_halve_iters", "should_widen")
    pf("rebase", *where)
    tables = tables_of(tree, "gfx1151")[1]
    assert {entry: tables.setting_of(entry) for entry in changes} == changes


# Only 0.3.38 launches a block for a shared expert, and only 0.3.36's MMQ reads past a small batch.
@pytest.mark.parametrize(("was", "now", "calls"), [("0.3.36", "0.3.38", CALLS[:2]), ("0.3.38", "0.3.36", CALLS[4:5])])
def test_a_tuned_patch_stays_out_of_a_tree_where_it_would_fit_and_be_wrong(
    snapshot, own_copy, tmp_path, was, now, calls
):
    old, new, home = own_copy(was), own_copy(now), tmp_path / "patches"
    pf("apply", "mxfp4-mmvq", "-C", old)
    write_and_apply(old, "gfx1151", "tuned", 0, home, calls)
    assert "tune this tree anew" in pf("apply", "tuned", "-C", new, "--patches", home, code=3).stderr
    stopped = pf("rebase", "tuned", "-C", new, "--patches", home, "--base", snapshot(was), code=3)
    assert "tune this tree anew" in stopped.stdout
    pf("rebase", "--continue", "-C", new, "--patches", home, code=3)
    pf("rebase", "--abort", "-C", new, "--patches", home)
    assert not git(new, "status", "--porcelain")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("nrows_x, nchannels_dst + (fusion.shared_up != nullptr),", "nrows_x, nchannels_dst + fusion.extra,"),
        (
            "block_nums(nblocks, nchannels_dst, nsamples_or_ntokens)",
            "block_nums(nchannels_dst, nblocks, nsamples_or_ntokens)",
        ),
    ],
)
def test_an_unknown_grid_ends_the_tuning_of_mmvq_alone(own_copy, tmp_path, old, new):
    tree = own_copy("0.3.38")
    where = ("-C", tree, "--patches", tmp_path / "patches")
    write_and_apply(tree, "gfx1151", "tuned", 0, tmp_path / "patches", CALLS[:2])
    commit_edit(tree, MMVQ, old, new)
    assert pf_json("status", "tuned", *where)["patches"][0]["state"] == "outdated"
    for command in (("apply",), ("test", "--backend", "emulator")):
        assert "tune this tree anew" in pf(*command, "tuned", *where, code=3).stderr
    pf("revert", "--force", *where)
    tables = tables_of(tree, "gfx1151")[1]
    choices = {entry: tables.choices_for(entry, {})[0] for entry in entries_of(tables)}
    tables.changed({entry: it for entry, it in choices.items() if entry.table != "mmvq"})
    with pytest.raises(DoesNotFit, match="a grid that patchforge does not know"):
        tables.changed(choices)


@pytest.mark.parametrize(
    ("version", "architecture", "shape", "width"),
    [
        ("0.3.38", "sm_90", "m=4096 n=33 experts=0 used=0", 40),
        ("0.3.38", "gfx1151", "m=4096 n=33 experts=0 used=0", 48),
        ("0.3.38", "sm_90", "m=2880 n=33 experts=0 used=0", 64),
        ("0.3.38", "sm_90", "m=4096 n=160 experts=0 used=0", 80),
        ("0.3.38", "sm_90", "m=4096 n=128 experts=32 used=4", 16),
        ("0.3.36", "sm_90", "m=4096 n=128 experts=32 used=4", 128),
        ("0.3.36", "gfx1151", "m=4096 n=128 experts=32 used=4", 16),
        ("0.3.35", "gfx1151", "m=4096 n=128 experts=32 used=4", 128),
    ],
)
def test_a_product_takes_the_width_that_its_tree_chooses(snapshot, version, architecture, shape, width):
    entries = entries_of(tables_of(snapshot(version), architecture)[1], [f"kernel=mmq type=q4_0 k=4096 {shape}"])
    assert [dict(entry.key)["J"] for entry in entries if entry.table == "mmq"] == [width]


@pytest.mark.parametrize(
    ("version", "architecture", "cause", "code"),
    [("0.3.21", "gfx1151", "too-old", 3), ("0.3.38", "gfx906", "none of these", 2)],
)
def test_a_tree_or_gpu_with_other_tables_is_refused(snapshot, version, architecture, cause, code):
    arguments = ("--model", "synthetic:moe-small", "--backend", "emulator", "--arch", architecture)
    assert cause in pf("tune", "-C", snapshot(version), *arguments, code=code).stderr


@pytest.mark.parametrize(
    ("version", "budget"), [("0.3.38", 0), *(exhaustive(it, 1e5) for it in ("0.3.35", "0.3.36", "0.3.38"))]
)
def test_with_no_gpu_the_variants_are_built_for_gfx1151_and_tested(snapshot, with_clang, assembler, version, budget):
    result = pf_json("tune", "-C", snapshot(version), "--model", "synthetic:moe-small", "--budget", budget)
    passed = {case["name"].split()[0] for case in result["cases"] if case["outcome"] == "passed"}
    assert passed >= TABLES[version] | {"fattn-tile"}
    assert result["conclusion"] == ("passed" if budget else "unfinished") and not result["patch"]


@pytest.mark.parametrize(
    ("stored", "code", "said"),
    [
        # The same turn gives batches of 4 to MMQ.
        ("ncols_dst == 4 ? 2.0f*result : result", 1, '"outcome": "failed"'),
        ("resultt", 2, "does not compile even with no variant"),
    ],
)
def test_with_no_gpu_a_fault_of_the_checkout_is_no_pass(own_copy, with_clang, assembler, stored, code, said):
    tree = own_copy("0.3.38")
    edit(tree / MMVQ, "dst[j*stride_col_dst + i] = result;", f"dst[j*stride_col_dst + i] = {stored};")
    arguments = ("tune", "-C", tree, "--model", "synthetic:moe-small", "--budget", "0", "--json")
    assert said in pf(*arguments, code=code).stdout


@pytest.mark.quick
@pytest.mark.parametrize(("level", "entries"), [("emulated", ()), ("ran", (TunedEntry("mmq", {}, None, None, 1, ()),))])
def test_a_search_in_which_no_variant_ran_is_undecided(level, entries):
    run = Run(details=Tuning(entries=entries), level=level, finished=True)
    assert conclusion_of(Result(run, cases=(Case("it spills", "unsupported"),))) == "undecided"


@pytest.mark.quick
def test_both_compilers_reports_name_the_kernels_that_spill():
    nvidia = "".join(
        f"ptxas info    : Compiling entry function '{name}' for 'sm_90'\n    {size} bytes spill stores\n"
        for name, size in (("calm", 0), ("busy", 120))
    )
    amd = "".join(
        f"a.cu:1:1: remark: Function Name: {name} [-Rpass-analysis]\na.cu:1:1: remark:     VGPRs Spill: {count} [-R]\n"
        for name, count in (("busy", 10), ("calm", 0))
    )
    assert spilling_kernels(nvidia) == spilling_kernels(amd) == ["busy"]
