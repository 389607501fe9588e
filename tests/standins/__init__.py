"""Stand-in checkouts of MLX's ROCm backend, which no package holds.

`python -m tests.standins DIR` writes one of the plain fork.
"""

from pathlib import Path

import jinja2

HERE = Path(__file__).parent
OVERLAY, OLD_OVERLAY = "src/lib/mlxcelverse/overlays/rocm/", "src/lib/mlx-cpp/patches-rocm/"
QMM = "mlx/backend/rocm/quantized/qmm.hip"
LEDGER = """# Local changes

1. **Outside any section.** Text.

## Retarget

2. **Merges.** Text.

## Fixes to the fork's kernels

3. **Scale type.** Text.
6. **Gather word path.** Text.

## Runtime

4. **Events.** Text.
7. **Allocator.** Text.
5. **Streams.** Text.

## Dropped from the vendored set

- A kernel file.
"""


def write_mlx(folder, *, overlay=False, helper=None, chunk=2048, batched=True, by_nodes=True, gathering=False):
    """`helper` says where the decode helper is defined: none, above, below or header.

    Without `by_nodes`, kernels are launched as in the fork's older commits. With `gathering`, the dispatch has
    MLX's signatures and launches its kernels, but the file no longer compiles alone.
    """
    helper = helper or ("header" if overlay else "none")
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE), trim_blocks=True, keep_trailing_newline=True)
    form = {"overlay": overlay, "helper": helper, "chunk": chunk, "has_batched": batched, "by_nodes": by_nodes}
    template = environment.get_template("qmm.hip.j2", globals=form | {"gathering": gathering})
    qmm, header = template.render(part="file"), template.render(part="header")
    root = OVERLAY if overlay else ""
    files = {
        "STAND_IN.md": "Not MLX: a stand-in with the same structure.\n",
        root + QMM: qmm,
        root + "mlx/backend/rocm/device.h": (HERE / "device.h").read_text(),
        root + "mlx/backend/rocm/quantized/qmv_tiled_kernel.hip": '#include "qdequant.hpp"\n',
        root + "mlx/backend/rocm/quantized/qdequant.hpp": header,
    }
    if overlay:
        files[root + "LOCAL_FIXES.md"] = LEDGER
        files["tests/rocm_mxfp4_quant.rs"] = (HERE / "rocm_mxfp4_quant.rs").read_text()
    else:
        files["python/tests/mlx_tests.py"] = (HERE / "mlx_tests.py").read_text()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
