"""Registers and spills of llama.cpp's mul_mat_q instances in two HIP builds.

    python benchmarks/amd_registers.py BASELINE/libggml-hip.so PATCHED/libggml-hip.so

The folders are those that `patchforge build --backend hip --arch gfx1151` prints.
"""

import re
import sys
from collections import Counter
from pathlib import Path

import msgspec

# The note in which each AMD code object describes its kernels: name size, data size, type, name.
_NOTE = re.compile(rb"\x07\0\0\0(.{4})\x20\0\0\0AMDGPU\0\0", re.DOTALL)
_FIGURES = (".vgpr_count", ".vgpr_spill_count", ".sgpr_spill_count", ".private_segment_fixed_size")


def instances(library: str) -> dict[str, dict[str, int]]:
    """By template arguments, since a patch may change the call arguments."""
    data, found = Path(library).read_bytes(), {}
    for note in _NOTE.finditer(data):
        described = msgspec.msgpack.decode(data[note.end() : note.end() + int.from_bytes(note[1], "little")])
        for kernel in described["amdhsa.kernels"]:
            if arguments := re.search(r"9mul_mat_qI(\w+?)EEv", kernel[".name"]):
                found[arguments[1]] = kernel
    return found or sys.exit(f"{library} holds no uncompressed AMD code for mul_mat_q")


if __name__ == "__main__":
    old, new = map(instances, sys.argv[1:])
    print(f"{len(new)} instances; how many change by how much:")
    for figure in _FIGURES:
        changes = Counter(new[name][figure] - old[name][figure] for name in new)
        above_zero = [sum(kernel[figure] > 0 for kernel in arm.values()) for arm in (old, new)]
        print(figure, dict(sorted(changes.items())), "above zero in {} > {}".format(*above_zero))
