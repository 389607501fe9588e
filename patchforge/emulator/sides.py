"""Join a unit's two objects: the host's only declares the kernels, and the device's defines them."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from patchforge.emulator.code import Side
from patchforge.support import process
from patchforge.support.files import digest


def symbols_of(file: Path, tools: Mapping[str, str], *flags: str) -> set[str]:
    return set(process.run([tools["llvm-nm"], "-j", *flags, file]).require().stdout.split())


def joined_by_kernels(
    objects: Mapping[Side, Path], unit: str, tools: Mapping[str, str]
) -> tuple[dict[Side, Path], list[str]]:
    """Copies in which the kernels are global, and those names. Two units may each have a static kernel of one name."""
    wanted = symbols_of(objects["host"], tools, "--undefined-only")
    kernels = sorted(wanted & symbols_of(objects["device"], tools, "--defined-only"))
    names = {kernel: f"{kernel}_{digest(unit)}" for kernel in kernels}
    copies = {side: file.with_name(f"{digest(file.name, names)}.o") for side, file in objects.items()}
    for side, copy in copies.items():
        if not copy.exists():
            with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
                Path(scratch, "pairs").write_text("".join(f"{old} {new}\n" for old, new in names.items()))
                Path(scratch, "kernels").write_text("".join(f"{old}\n" for old in names))
                flags = ("--redefine-syms=pairs", *["--globalize-symbols=kernels"] * (side == "device"))
                process.run([tools["llvm-objcopy"], *flags, objects[side], "copy"], cwd=Path(scratch)).require()
                os.replace(Path(scratch, "copy"), copy)
    return copies, list(names.values())
