"""The emulator's intrinsics against an NVIDIA GPU's, on the same edge and seeded inputs.

    python benchmarks/intrinsics.py

It prints a line for each intrinsic, and exits 1 if a difference has no reason in intrinsics.cpp.
`CXX` picks the emulator's compiler.
"""

import sys
import tempfile
from pathlib import Path

from patchforge.build.harnesses import HarnessCompiler
from patchforge.devices.cuda import CUDA
from patchforge.devices.emulator import EMULATOR
from patchforge.support.errors import PatchforgeError

SOURCE = Path(__file__).with_suffix(".cpp")


def main() -> int:
    real, emulated = HarnessCompiler.for_timing(CUDA), HarnessCompiler.of(EMULATOR)
    assert real.gpu
    print(f"{real.gpu.name} with {real.version}, against the emulator with {emulated.version}", flush=True)
    recorder, comparer = (compiler.compile(SOURCE.read_text(), SOURCE.name) for compiler in (real, emulated))
    with tempfile.NamedTemporaryFile() as results:
        real.run([recorder, "record", results.name], None).require()
        compared = emulated.run([comparer, "compare", results.name], None)
    print(compared.stdout + compared.stderr, end="")
    return 0 if compared.ok else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except PatchforgeError as error:
        sys.exit(str(error))
