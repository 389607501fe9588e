"""The Clang, with its tools and sanitizer runtime, that compiles a whole GPU backend for the emulator."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from patchforge.devices import rocm, tools
from patchforge.support import process
from patchforge.support.errors import BadInput

VARIABLE = "PATCHFORGE_CLANG"
HOW_TO_GET = (
    "on Debian or Ubuntu, `apt install clang-19 llvm-19 libclang-rt-19-dev`; on Fedora or Arch, the packages clang, "
    f"llvm and compiler-rt. {VARIABLE} names a clang++ that is not on PATH"
)
_TOOLS = ("llvm-symbolizer", "llvm-cov", "llvm-profdata", "llvm-nm", "llvm-objcopy")


@dataclass(frozen=True)
class Llvm:
    """One installation. Its tools must be of the compiler's own release, since the formats of coverage change."""

    clang: str
    version: str
    tools: dict[str, str]


@cache
def find() -> Llvm | str:
    """The first that is whole, or else what is wrong."""
    if named := os.environ.get(VARIABLE):
        return _examined(path) if (path := tools.first_of([named])) else f"{VARIABLE} names no program ({named})"
    installed = rocm.find()
    names = (*(f"clang++-{number}" for number in rocm.CLANG_VERSIONS), "clang++", installed and installed.clang)
    faults = []
    for path in filter(None, (tools.first_of([name]) for name in names if name)):
        if isinstance(found := _examined(path), Llvm):
            return found
        faults.append(found)
    return next(iter(faults), "Clang was not found")


def require() -> Llvm:
    if isinstance(found := find(), str):
        raise BadInput(f"the emulator cannot build the upstream's tests: {found}. To get all it needs: {HOW_TO_GET}.")
    return found


def _examined(clang: str) -> Llvm | str:
    version = tools.version_of(clang)
    major = re.search(r"clang version (\d+)", version)
    if not major or int(major[1]) < min(rocm.CLANG_VERSIONS):
        return f"{clang} is not Clang {min(rocm.CLANG_VERSIONS)} or later"
    found = {name: process.output_of([clang, f"-print-prog-name={name}"]) for name in _TOOLS}
    if missing := [name for name, path in found.items() if not os.path.isabs(path)]:
        return f"{clang} has no {missing[0]}"
    libraries = Path(process.output_of([clang, "-print-resource-dir"]), "lib")
    if not all(any(libraries.glob(f"*/libclang_rt.{name}*.a")) for name in ("asan", "profile")):
        return f"{clang} has no sanitizer runtime"
    return Llvm(clang, version, found)
