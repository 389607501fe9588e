"""Find ROCm, whether it came as system packages, under /opt/rocm or as wheels."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from patchforge.devices import tools
from patchforge.support import process
from patchforge.support.errors import BadInput

SYSTEM = Path("/usr")
OLDEST_VERSION = (6, 3)
# Each GPU's library code is an extra of its own, and PyPI's `rocm` is only a placeholder.
WHEELS = "rocm[libraries,devel,device-gfx1151] or your GPU's, from AMD's index"
HOW_TO_GET = (
    f"install ROCm {'.'.join(map(str, OLDEST_VERSION))} or later, with hipBLAS and rocBLAS (AMD's package: "
    "amdrocm-core-sdk). If you have it, set ROCM_PATH to its folder, which for wheels is what "
    "`rocm-sdk path --root` prints"
)
# Without this, hipcc runs nvcc on some machines that have both.
_PLATFORM = {"HIP_PLATFORM": "amd"}
_AMDCLANG = "amdclang++"
_VERSION_HEADER = "include/hip/hip_version.h"
# The first call into the wheels unpacks gigabytes.
_QUERY_TIMEOUT_S = 900
CLANG_VERSIONS = range(24, 16, -1)


@dataclass(frozen=True)
class Rocm:
    """One installation, as its own hipconfig describes it."""

    # hipcc, or where that is missing, amdclang++.
    compiler: str
    root: Path
    clang: str | None
    # An arm named it, so it comes before whatever the environment leads to.
    is_named: bool = False

    @property
    def version(self) -> str:
        return version_of(self.compiler, self.root if self.is_named else None)

    @property
    def overrides(self) -> dict[str, str]:
        return _leading_to(self.root) | {"HIPCXX": self.clang or ""} if self.is_named else {}

    @property
    def is_too_old(self) -> bool:
        found = re.search(r"HIP version: (\d+)\.(\d+)", self.version)
        return found is not None and (int(found[1]), int(found[2])) < OLDEST_VERSION

    @property
    def library_folders(self) -> list[Path]:
        """Those that the loader does not search by itself."""
        folders = () if self.root == SYSTEM else (self.root / "lib", self.root / "lib64")
        return [folder for folder in folders if folder.is_dir()]

    @property
    def environment(self) -> dict[str, str]:
        """What lets CMake find this installation, and the loader its libraries."""
        added = {"CMAKE_PREFIX_PATH": [self.root], "LD_LIBRARY_PATH": self.library_folders}
        lists = {name: self._beside_the_users(name, folders) for name, folders in added.items() if folders}
        # With ROCM_PATH=/usr, Debian's Clang no longer finds its device libraries.
        return _PLATFORM | lists | ({} if self.root == SYSTEM else {"ROCM_PATH": str(self.root)}) | self.overrides

    def _beside_the_users(self, variable: str, folders: list[Path]) -> str:
        own, theirs = os.pathsep.join(map(str, folders)), os.environ.get(variable)
        return os.pathsep.join(filter(None, (own, theirs) if self.is_named else (theirs, own)))

    def has_package(self, name: str) -> bool:
        """Whether CMake's find_package would find it. Split installations are listed in CMAKE_PREFIX_PATH."""
        prefixes = self.environment["CMAKE_PREFIX_PATH"].split(os.pathsep)
        patterns = (f"{folder}/cmake/{name}/{name}*onfig.cmake" for folder in ("lib*", "lib/*", "share"))
        return any(any(Path(prefix).glob(pattern)) for pattern in patterns for prefix in prefixes)


def program_folders() -> list[str]:
    """ROCM_PATH comes first, since the upstreams' builds follow it whatever is on PATH."""
    chosen, other = os.environ.get("ROCM_PATH"), os.environ.get("HIP_PATH")
    versioned = sorted(Path("/opt").glob("rocm-[0-9]*"), key=_numbers, reverse=True)
    return [
        *([f"{chosen}/bin"] if chosen else []),
        *tools.usual_folders(),
        *(f"{root}/bin" for root in (*filter(None, [other]), "/opt/rocm", *versioned)),
    ]


def misleading_variables() -> list[str]:
    """hipcc believes these, so a stale one breaks a sound installation."""
    return [
        f"{name} is {folder}, which has no include/hip. Correct it, or unset it."
        for name in ("ROCM_PATH", "HIP_PATH")
        if (folder := os.environ.get(name)) and not Path(folder, "include/hip").is_dir()
    ]


@cache
def find() -> Rocm | None:
    hipcc = next(filter(None, map(_compiler_in, program_folders())), None)
    if hipcc is None:
        return None
    if own := _root_of_amdclang(hipcc):
        return Rocm(hipcc, own, hipcc)
    hipconfig = str(Path(hipcc).with_name("hipconfig"))
    root = _ask(hipconfig, "-R", "/.*") or Path(hipcc).parent.parent
    clang = Path(_ask(hipconfig, "-l", "/.*") or Path(root, "llvm/bin"), "clang++")
    return Rocm(hipcc, Path(root), str(clang) if clang.is_file() else None)


def _compiler_in(folder: str) -> str | None:
    amdclang = shutil.which(_AMDCLANG, path=folder)
    return shutil.which("hipcc", path=folder) or (amdclang if amdclang and _root_of_amdclang(amdclang) else None)


def _root_of_amdclang(compiler: str) -> Path | None:
    """None for hipcc. The program may be a link from another folder, or into the installation's own LLVM."""
    program = Path(compiler)
    folders = (program.parent.parent, *program.resolve().parents) if program.name == _AMDCLANG else ()
    return next((folder for folder in folders if (folder / _VERSION_HEADER).is_file()), None)


def at(folder: str) -> Rocm:
    """The installation in that folder. Its hipconfig is not asked for the root, since it would repeat ROCM_PATH."""
    root = Path(os.path.expanduser(folder))
    if (hipcc := _compiler_in(str(root / "bin"))) is None:
        raise BadInput(
            f"{root} has no bin/hipcc or bin/{_AMDCLANG}. Set `rocm` to an installation's folder, such as /opt/rocm."
        )
    if _root_of_amdclang(hipcc):
        return Rocm(hipcc, root, hipcc, is_named=True)
    told = _ask(str(root / "bin/hipconfig"), "-l", "/.*", root)
    folders = (root / "llvm/bin", root / "lib/llvm/bin", *([Path(told)] if told else []))
    clang = next((str(it / "clang++") for it in folders if (it / "clang++").is_file()), None)
    return Rocm(hipcc, root, clang, is_named=True)


def version_of(compiler: str, root: Path | None = None) -> str:
    if own := _root_of_amdclang(compiler):  # It knows only Clang's version.
        numbers = re.findall(r"define HIP_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", (own / _VERSION_HEADER).read_text())
        return f"HIP version: {'.'.join(numbers)}"
    return _ask(compiler, "--version", r".*\d+\.\d+.*", root) or "unknown version"


def version_now(installed: Rocm) -> str:
    """ROCm may have been upgraded since this command first asked."""
    _ask.cache_clear()
    return installed.version


def _leading_to(root: Path) -> dict[str, str]:
    """In the place of the user's variables, which lead to another installation. hipcc takes an empty one for unset."""
    others = ("HSA_PATH", "HIP_CLANG_PATH", "HIP_LIB_PATH", "HIP_ROCCLR_HOME", "HIP_DEVICE_LIB_PATH", "DEVICE_LIB_PATH")
    own = "" if root == SYSTEM else str(root)
    return {name: "" for name in others if name in os.environ} | {"ROCM_PATH": own, "HIP_PATH": str(root)}


def headers_root() -> Path | None:
    installed = find()
    roots = (installed and installed.root, os.environ.get("ROCM_PATH"), "/opt/rocm", SYSTEM)
    return next((Path(root) for root in roots if root and Path(root, "include/hip/hip_runtime.h").exists()), None)


def clangs() -> Iterator[str]:
    """Those that may compile HIP. ROCm's own comes first, which often is not the one on PATH."""
    installed, root = find(), headers_root()
    if root is None:
        return
    own = (installed.clang if installed else None, f"{root}/llvm/bin/clang++")
    names = (*filter(None, own), *(f"clang++-{number}" for number in CLANG_VERSIONS), "clang++")
    for path in dict.fromkeys(filter(None, map(shutil.which, names))):
        major = re.search(r"clang version (\d+)", tools.version_of(path))
        if major and int(major[1]) >= CLANG_VERSIONS[-1]:
            yield path


@cache
def _ask(program: str, flag: str, answer: str, root: Path | None = None) -> str | None:
    environment = _PLATFORM | (_leading_to(root) if root else {})
    found = re.search(f"^{answer}", process.output_of([program, flag], environment, _QUERY_TIMEOUT_S), re.MULTILINE)
    return found[0].strip() if found else None


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]
