"""Learn what a finished build read, from the records that Ninja, CMake and cargo leave in its folder."""

import os
import re
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path

from patchforge.build import drivers
from patchforge.build.cmake import reply_after_asking, searches
from patchforge.build.drivers import Driver, text_of
from patchforge.build.inputs import HEADER, Reads
from patchforge.devices.backends import Toolchain
from patchforge.support import process
from patchforge.support.files import digest

VARIABLES = (
    *("CC", "CXX", "AR", "ASM", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "ASMFLAGS", "LDFLAGS"),
    *("CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"),
    *("RUSTFLAGS", "RUSTC", "RUSTC_WRAPPER", "RUSTUP_TOOLCHAIN", "RUSTUP_HOME", "CARGO_HOME"),
)
VARIABLE_FAMILIES = re.compile(
    r"CMAKE_(?!BUILD_PARALLEL_LEVEL)|CARGO_(PROFILE_|ENCODED_|INCREMENTAL|BUILD_(RUST|TARGET$)|TARGET_(?!DIR))"
)
_SOURCE = re.compile(r"[^-].*(\.(c|cc|cpp|cxx|cu|hip|s|S))")
_OBJECT = re.compile(r"[^-].*\.(o|obj|a|so[.\d]*)")
# Any other file that a custom command names may as well be its output.
_SCRIPT_OR_CODE = re.compile(r"/.*\.(sh|py|pl|cmake|toml|in|h|hpp|c|cc|cpp|cu|hip|bc)")
# These have no say in which programs a compiler runs.
_IDLE_FLAG = re.compile(r"-[DUILlWM].*|-(c|o|iquote|include|mllvm|X\w+|-options-file)|-isystem.*|@.*")
_TAKES_A_VALUE = re.compile(r"-([DUILo]|M[FTQ]|isystem|iquote|include|mllvm|X\w+|-options-file)")


@dataclass
class Findings:
    """What one build read, and the compilers that ran in it."""

    toolchain: Toolchain
    environment: Mapping[str, str]
    # By a digest of program and flags. Those that are given are not probed again.
    probed: dict[str, Driver]
    reads: Reads = field(default_factory=Reads)
    # It has a step that the build tool runs every time, and that may read anything.
    is_never_fresh: bool = False
    _has_records: bool = False
    _has_silent_tool: bool = False
    _versions: set[str] = field(default_factory=set)
    _guessed_versions: set[str] = field(default_factory=set)
    _compilers: set[str] = field(default_factory=set)
    _build_tools: dict[Path, str] = field(default_factory=dict)
    _compiled: set[str] = field(default_factory=set)

    @property
    def is_complete(self) -> bool:
        return self._has_records and not self._has_silent_tool

    @property
    def compiler(self) -> str:
        """The version lines of all that ran."""
        release = self.toolchain.backend.release_used(self.reads.files)
        guesses = [f"presumably {version}" for version in sorted(self._guessed_versions - self._versions)]
        lines = dict.fromkeys(filter(None, (release, *sorted(self._versions), *guesses)))
        return "; ".join(lines) or "no compiler was seen to run"

    def searched_for(self, source: Path, copied: Iterable[str]) -> set[str]:
        """The files that were found by name, so that another of that name may take their place."""
        files = {file for file in self.reads.files - self._compiled if not file.endswith(".rs")}
        if self.reads.header_trees or not self.is_complete:
            files |= self.reads.reachable_headers()
            files |= {f"{source}/{path}" for path in copied if HEADER.fullmatch(os.path.basename(path))}
        return {*map(os.path.normpath, files), *self.reads.library_names()}

    def search(self, work: Path, source: Path, copied: Container[str], commands: Iterable[Sequence[str]]) -> None:
        """`copied` are the sources, among which may be another build's records. `commands` are the target's own."""
        # Cargo's build scripts may run CMake, so each kind of record is looked for everywhere.
        for folder, _, listed in os.walk(work):
            names = [name for name in listed if f"{folder}/{name}".removeprefix(f"{source}/") not in copied]
            for name in names:
                if name.endswith(".d"):
                    self._depfile(Path(folder, name))
            if "CMakeCache.txt" in names:
                self._cmake(Path(folder))
            if ".ninja_log" in names:
                self._ninja(Path(folder))
            if ".rustc_info.json" in names:
                self._cargo(Path(folder), source)
        for words in commands:
            self._command(words, source, may_compile=not self._has_records)
        if not self._has_records:
            self._unrecorded_compilers()
        if self.toolchain.backend.compiles_shaders:
            # A generator starts it, so no record shows it as a program that ran.
            self.reads.add(drivers.of_program(self.toolchain.compiler, self.environment))
            self._versions.add(self.toolchain.backend.compiler.version)

    def _depfile(self, file: Path) -> None:
        text = text_of(file)
        for path in drivers.dependencies(text):
            (self.reads.header_trees if os.path.isdir(path) else self.reads.files).add(path)
        self._variables(r"^# env-dep:(\w+)", text)

    def _variables(self, pattern: str, text: str) -> None:
        # Programs are watched one by one, so that a longer PATH alone builds nothing again.
        self.reads.variables |= set(re.findall(pattern, text, re.MULTILINE)) - {"PATH", "PWD"}

    def _cmake(self, build: Path) -> None:
        if (reply := reply_after_asking(build, self.environment)) is None:
            self._has_silent_tool = True
            return
        self._compilers |= reply.compilers
        self._build_tools[build] = reply.cache.get("CMAKE_MAKE_PROGRAM", "")
        if "Makefiles" in reply.generator:
            self._makefiles(build)
        self.reads.files |= reply.scripts
        self.reads.add(searches(reply, self.environment))

    def _makefiles(self, build: Path) -> None:
        self._has_records = True
        for file in build.glob("**/CMakeFiles/*.dir/build.make"):
            rules = text_of(file)
            for name, value in re.findall(r"^(\w+) = (.*)", text_of(file.with_name("flags.make")), re.MULTILINE):
                rules = rules.replace(f"$({name})", value)
            self.reads.files |= drivers.dependencies(rules)
            self.is_never_fresh |= bool(re.search(r"^(?:\S*/)?CMakeFiles/[\w.+-]+:.*\n\t", rules, re.MULTILINE))
            self._shell([*re.findall(r"^\t(.*)", rules, re.M), *text_of(file.with_name("link.txt")).split("\n")], build)

    def _ninja(self, build: Path) -> None:
        logged = {line.split("\t")[3] for line in text_of(build / ".ninja_log").splitlines() if line.count("\t") > 3}
        targets = {line.rpartition(": ")[0] for line in self._ask_ninja(build, "targets", "all")}
        if built := sorted(logged & targets):
            self._has_records = True
            steps = (path for path in built if Path(path).parent.name == "CMakeFiles")
            self.is_never_fresh |= not all((build / path).exists() for path in steps)
            headers = {line.strip() for line in self._ask_ninja(build, "deps") if line.startswith(" ")}
            self.reads.files |= {os.path.join(build, path) for path in headers} | self._ninja_inputs(build, built)
            self._shell(self._ask_ninja(build, "commands", *built), build)

    def _ninja_inputs(self, build: Path, outputs: Sequence[str]) -> set[str]:
        lines = self._ask_ninja(build, "query", *outputs)
        return {os.path.join(build, line.lstrip(" |")) for line in lines if line.startswith("    ")}

    def _ask_ninja(self, build: Path, *question: str) -> list[str]:
        # Another release of Ninja than the one that built may discard its records.
        ninja = shutil.which(self._build_tools.get(build) or "ninja", path=self.environment.get("PATH"))
        finished = process.run([ninja, "-t", *question], cwd=build, env=self.environment) if ninja else None
        if finished and finished.ok:
            return os.fsdecode(finished.stdout_bytes).splitlines()
        self._has_silent_tool = True
        return []

    def _cargo(self, build: Path, source: Path) -> None:
        self._has_records = True
        answers = text_of(build / ".rustc_info.json")
        self._versions.update(re.findall(r'"stdout":"(rustc [^\\]*)', answers))
        roots = [Path(root) for root in re.findall(r"\\n(/[^\\]+)\\n", answers)]
        self._has_silent_tool |= not roots
        for pattern in ("bin/rustc", "lib/librustc_driver*", "lib/libLLVM*", "lib/rustlib/*/lib/libstd-*"):
            self.reads.files |= {str(file) for root in roots for file in root.glob(pattern)}
        self.reads.programs.add("rustc")
        folders = (cargo_home(self.environment), *(folder / ".cargo" for folder in source.parents))
        settings = [folder / name for folder in folders for name in ("config", "config.toml")]
        settings.append(
            Path(self.environment.get("RUSTUP_HOME") or Path.home() / ".rustup", "settings.toml").absolute()
        )
        self.reads.files.update(map(str, settings))
        for name in re.findall(r'^\s*(?:linker|rustc\S*) *= *"(.+)"', "\n".join(map(text_of, settings)), re.MULTILINE):
            self._program(name, source)
        said = "".join(text_of(file) for name in ("output", "stdout") for file in build.glob(f"**/build/**/{name}"))
        self._variables(r"^cargo::?rerun-if-env-changed=(\w+)", said)
        self.reads.library_folders |= set(re.findall(r"^cargo::?rustc-link-search=(?:\w+=)?(/.*)", said, re.M))
        libraries = re.findall(r"^cargo::?rustc-link-lib=(?:.*=)?([^:\n]+)", said, re.MULTILINE)
        self.reads.libraries.update(libraries)
        if libraries:
            self._unrecorded_compilers()
        elif linker := self._program("cc", source):
            self._driver(linker, (), ".c")

    def _unrecorded_compilers(self) -> None:
        """Nothing says which ran, so these are the usual ones, and every header that they can reach."""
        usual = [
            self._driver(path, (), ending)
            for variable, default, ending in (("CC", "cc", ".c"), ("CXX", "c++", ".cpp"))
            for word in self.environment.get(variable, default).split()
            if (path := self._program(word, Path()))
        ]
        if (backend := self.toolchain.backend).needs_gpu and not backend.compiles_shaders:
            flags = backend.kernel_flags(self.toolchain.architecture)
            usual.append(self._driver(self.toolchain.compiler, flags, ".cpp"))
        for driver in (driver for driver in usual if driver.is_understood):
            self._guessed_versions.add(driver.version)
            if not driver.logs_headers:
                self.reads.header_trees |= driver.reads.include_folders

    def _shell(self, lines: Iterable[str], folder: Path) -> None:
        for line in set(lines):
            for is_operator, words in groupby(drivers.split(line), lambda word: word in ("&&", "||", ";", "|")):
                if not is_operator:
                    self._command(list(words), folder)

    def _command(self, words: Sequence[str], folder: Path, *, may_compile: bool = True) -> None:
        self._program(words[0], folder)
        on_path = os.get_exec_path(self.environment)
        named = (word for word in words if _SCRIPT_OR_CODE.fullmatch(word) or os.path.dirname(word) in on_path)
        self.reads.files |= {word for word in named if word.startswith("/") and os.path.isfile(word)}
        found = [self._compile(path, rest, folder) for path, rest in self._compilers_in(words, folder) if may_compile]
        self._has_silent_tool |= bool(found) and not any(driver.is_understood for driver in found)

    def _compilers_in(self, words: Sequence[str], folder: Path) -> Iterator[tuple[str, Sequence[str]]]:
        """A compiler may follow a launcher, or be a script's argument."""
        compiles = {"-c", "-o"} <= set(words) and any(map(_SOURCE.fullmatch, words))
        has_odd_name = compiles and self._compilers.isdisjoint(words)
        for index, (before, word) in enumerate(pairwise(["", *words])):
            is_compiler = word in self._compilers or drivers.NAME.fullmatch(word) or (has_odd_name and index == 0)
            if not is_compiler or before.startswith("-") or "ccache" in os.path.basename(word):
                continue
            if path := self._program(word, folder):
                # The build may have chosen it from PATH.
                self.reads.programs.add(os.path.basename(word))
                yield path, words[index + 1 :]

    def _compile(self, program: str, arguments: Sequence[str], folder: Path) -> Driver:
        flags = [
            word
            for before, word in pairwise(["", *arguments])
            if "-" in (word[:1], before[:1]) and not _TAKES_A_VALUE.fullmatch(before)
            if not any(kind.fullmatch(word) for kind in (_IDLE_FLAG, _SOURCE, _OBJECT)) and word[:1] not in "<>"
        ]
        ending = next((found[1] for found in map(_SOURCE.fullmatch, arguments) if found), None)
        self._compiled.update(filter(_SOURCE.fullmatch, arguments))
        only_links = ending is None and any(map(_OBJECT.fullmatch, arguments))
        driver = self._driver(program, flags, ending or (".c" if only_links else ".cpp"))
        for file in (Path(folder, word[1:]) for word in arguments if word.startswith("@")):
            arguments = [*arguments, *drivers.split(text_of(file))]
        self.reads.add(named := drivers.named_by(arguments))
        if not (only_links or "-MD" in arguments or driver.logs_headers):
            self.reads.header_trees |= named.include_folders | driver.reads.include_folders
        if driver.is_understood:
            self._versions.add(driver.version)
        return driver

    def _driver(self, program: str, flags: Sequence[str], ending: str) -> Driver:
        if (key := digest(program, flags, ending)) not in self.probed:
            self.probed[key] = drivers.probe(program, flags, ending, self.environment)
        self.reads.add(self.probed[key].reads)
        return self.probed[key]

    def _program(self, word: str, folder: Path) -> str | None:
        path = shutil.which(os.path.join(folder, word) if "/" in word else word, path=self.environment.get("PATH"))
        if path and "/" in word:
            self.reads.files.add(os.path.abspath(path))
        elif path:
            self.reads.programs.add(word)
        return path


def cargo_home(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("CARGO_HOME") or Path.home() / ".cargo").absolute()
