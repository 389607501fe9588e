"""The word path's witness, on a stand-in's dispatch."""

import re
import subprocess

import pytest

from patchforge.build.units import RUNTIME
from patchforge.patching.catalog import Catalog
from patchforge.patching.project import Project
from patchforge.patching.render import Renderer, make_all
from patchforge.workspace.trees import Folder
from tests.helpers import edit, pf
from tests.standins import HERE, QMM, write_mlx

WORD_PATH = "mxfp4-word-path"
LAUNCH = "enc.add_kernel_node(&rocm::qmv_warp_noshared_kernel<T, ScaleT, BITS, GROUP_SIZE, false, 16>);"


def witness_edits(root, kernels="all"):
    patch = Catalog().named(WORD_PATH)
    renderer = Renderer(patch, Project(root).checkout.layout)
    variables = renderer.variables(Folder(root), patch.values({"kernels": kernels}))
    return renderer.render(patch.manifest.witness, variables)


@pytest.mark.parametrize(
    ("kernels", "form"),
    [("shared,batched,noshared", {}), ("batched", {}), ("shared,noshared", {"by_nodes": False, "batched": False})],
)
def test_it_prints_only_for_mxfp4_launches_of_kernels_with_the_word_path(tmp_path, kernels, form):
    root, program = write_mlx(tmp_path / "fork", **form), tmp_path / "launches"
    pf("apply", WORD_PATH, "-C", root, "--set", f"kernels={kernels}")
    (root / QMM).write_text(make_all(Folder(root), witness_edits(root, kernels)).read(QMM))
    subprocess.run(
        ["c++", "-std=c++17", "-w", f"-I{root}", f"-I{RUNTIME}", HERE / "launches.cpp", "-o", program], check=True
    )

    def witnessed(environment):
        stderr = subprocess.run([program], env=environment, capture_output=True, text=True, check=True).stderr
        return re.findall(r"(.*)\npatchforge-witness launches=1(?=\n)", stderr)

    assert witnessed({"PATCHFORGE_WITNESS": "launch"}) == [f"mxfp4 {name}" for name in kernels.split(",")]
    assert witnessed({}) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LAUNCH, LAUNCH.replace("add_kernel_node", "enqueue")),
        (LAUNCH, f"if (ready) {LAUNCH}"),
        (LAUNCH, LAUNCH.replace("BITS, GROUP_SIZE", "4, 32")),
        ("is_mxfp4 =", "is_fp4 ="),
    ],
    ids=["other-launcher", "no-braces", "other-arguments", "renamed-mode-test"],
)
def test_there_is_none_where_it_could_miss_a_launch_or_break_the_build(fork, old, new):
    pf("apply", WORD_PATH, "-C", fork)
    assert witness_edits(fork)
    edit(fork / QMM, old, new)
    assert not witness_edits(fork)
