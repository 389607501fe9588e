"""The Clangs that can compile for AMD's GPUs with no GPU, and how to download a current one into the cache."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patchforge.devices import rocm, tools
from patchforge.support import cache, process
from patchforge.support.errors import BadInput, MachineFault
from patchforge.support.files import digest, locked, read_value
from patchforge.support.progress import say

FETCH_COMMAND = "patchforge cache fetch-compiler"
_RELEASE = 22
_CLANG = f"usr/lib/llvm-{_RELEASE}/bin/clang++"
# Built for this system, so they come from its own sources. The last ones are libraries that it may lack.
_PROGRAMS = (
    *(f"{name}{_RELEASE}" for name in ("clang-", "libclang-cpp", "libllvm")),
    *(f"libclang-common-{_RELEASE}-dev", "libz3-4", "libedit2"),
)
# Headers and bitcode fit any system, so they come from Debian's newest suites.
_HEADERS = (
    *("libamdhip64-dev", f"rocm-device-libs-{_RELEASE}", "libhipblas-dev", "libhipblas-common-dev"),
    *("librocblas-dev", "libhipblaslt-dev", "librocprim-dev", "librocthrust-dev"),
)
_NEWEST_SUITES = ("experimental", "unstable")
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_OTHER_WAY = f"To use ROCm's own compiler instead, {rocm.HOW_TO_GET}."


@dataclass(frozen=True)
class AmdCompiler:
    """A Clang, with the ROCm whose headers it is to read."""

    clang: str
    root: Path
    device_libraries: Path | None = None

    @property
    def hip_version(self) -> tuple[int, ...]:
        stated = read_value(self.root / "include/hip/hip_version.h")
        return tuple(map(int, re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR) (\d+)", stated)))

    @property
    def is_current(self) -> bool:
        return self.hip_version >= rocm.OLDEST_VERSION

    @property
    def version(self) -> str:
        return f"{tools.version_of(self.clang)}, with the headers of HIP {'.'.join(map(str, self.hip_version))}"

    @property
    def ways(self) -> tuple[tuple[str, ...], ...]:
        """Sets of flags that may lead it to its ROCm, the best first."""
        # Clang searches the system's folders before --rocm-path, so a distribution's older headers would win.
        located = (f"--rocm-path={self.root}", *(("-isystem", f"{self.root}/include") * (self.root != rocm.SYSTEM)))
        if self.device_libraries:
            return ((*located, f"--rocm-device-lib-path={self.device_libraries}"),)
        # Debian's Clang finds its device libraries only when it is not told where ROCm is.
        return (
            () if self.root == rocm.SYSTEM else located,
            (*located, "-nogpulib", "-DPATCHFORGE_NO_DEVICE_LIBRARIES"),
        )


def amd_compilers() -> Iterator[AmdCompiler]:
    """The machine's own come before the downloaded one, unless they are too old for today's upstreams."""
    root = rocm.headers_root()
    own = [AmdCompiler(clang, root) for clang in rocm.clangs()] if root else []
    yield from (compiler for compiler in own if compiler.is_current)
    for folder in cache.COMPILERS.entries():
        if not folder.suffix and (cache.COMPILERS.entry(folder.name) / _CLANG).exists():
            yield _unpacked_in(folder)
    yield from (compiler for compiler in own if not compiler.is_current)


def fetch() -> AmdCompiler:
    """apt checks every package against Debian's signatures. Nothing is installed, so it needs no root."""
    if not (shutil.which("apt-get") and Path(_KEYRING).exists()):
        raise BadInput(f"the download needs apt and Debian's keys, which this machine lacks. {_OTHER_WAY}")
    work = cache.COMPILERS.entry("download.partial")
    with locked(work.with_suffix(".lock"), "the compiler's download"):
        shutil.rmtree(work, ignore_errors=True)
        _download_into(work)
        packages = sorted(work.glob("*.deb"))
        folder = cache.COMPILERS.entry(digest([package.name for package in packages]))
        if not (folder / _CLANG).exists():
            for package in packages:
                process.run(["dpkg-deb", "--extract", package, work / "unpacked"]).require()
            # Clang looks for its libraries beside itself, and then in the system's folders.
            for library in (work / "unpacked").glob("usr/lib/*-linux-gnu/*.so.*"):
                if not (link := work / f"unpacked/usr/lib/llvm-{_RELEASE}/lib" / library.name).is_symlink():
                    link.symlink_to(f"../../{library.parent.name}/{library.name}")
            shutil.rmtree(folder, ignore_errors=True)
            (work / "unpacked").rename(folder)
        shutil.rmtree(work)
    return _unpacked_in(folder)


def _download_into(work: Path) -> None:
    say(f"downloading Clang {_RELEASE}")
    own = _Apt(work, work / "own")
    own.download(_PROGRAMS)
    archive = own.run("indextargets", "--format", "$(REPO_URI)", "Label: Debian").partition("\n")[0]
    if not archive:
        raise BadInput(f"apt has no source that is Debian's archive, which holds ROCm's headers. {_OTHER_WAY}")
    say("downloading ROCm's headers and device libraries")
    sources = work / "newest.list"
    sources.write_text("".join(f"deb [signed-by={_KEYRING}] {archive} {suite} main\n" for suite in _NEWEST_SUITES))
    settings = (f"Dir::Etc::SourceList={sources}", "Dir::Etc::SourceParts=-", "APT::Default-Release=experimental")
    _Apt(work, work / "newest", settings).download(_HEADERS)


@dataclass(frozen=True)
class _Apt:
    """apt-get, with lists of its own in `state`."""

    downloads: Path
    state: Path
    settings: tuple[str, ...] = ()

    def download(self, packages: tuple[str, ...]) -> None:
        (self.state / "partial").mkdir(parents=True)
        self.run("update")
        self.run("download", *packages)

    def run(self, *words: str) -> str:
        folders = (f"Dir::State::Lists={self.state}", f"Dir::Cache={self.state}", "Dir::State::status=/dev/null")
        options = (word for setting in (*folders, *self.settings) for word in ("-o", setting))
        finished = process.run(["apt-get", "-q", *options, *words], cwd=self.downloads)
        if not finished.ok:
            raise MachineFault(
                f"`apt-get {words[0]}` {finished.ending}:\n{finished.tail(4)}\n"
                f"Check the network, and that your release of Debian offers clang-{_RELEASE}. {_OTHER_WAY}"
            )
        return finished.stdout


def _unpacked_in(folder: Path) -> AmdCompiler:
    libraries = folder / f"usr/lib/llvm-{_RELEASE}/lib/clang/{_RELEASE}/amdgcn/bitcode"
    return AmdCompiler(str(folder / _CLANG), folder / "usr", libraries)
