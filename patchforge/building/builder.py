"""Build an arm outside the user's tree.

Arms with the same flags take turns in one work folder, so the second compiles only what differs.
Each finished build is copied into a cache, under a key of everything that shaped it.
"""

import os
import re
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from patchforge import hardware, paths, process
from patchforge.building import sources, toolchains
from patchforge.building.arms import Arm
from patchforge.building.machine_faults import fault_of
from patchforge.building.toolchains import Toolchain
from patchforge.checkouts import Checkout
from patchforge.errors import BadInput, Failed, MachineFault
from patchforge.files import digest, file_sha256, locked
from patchforge.progress import Ticker, say, warn_once
from patchforge.targets import Backend, Build
from patchforge.templating import Templates, templates_in

KEPT_BUILDS = 24
_COMPILER_VARIABLES = (
    *("CC", "CXX", "CUDAHOSTCXX", "HIPCXX", "CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE", "NVCC_APPEND_FLAGS"),
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "CUDAFLAGS", "HIPFLAGS", "LDFLAGS", "RUSTFLAGS"),
)
_ERROR = re.compile(r"\berror\b( ?\w+|\[\w+\])?:|CMake Error|undefined reference|nvcc fatal")
_CMAKE_COMPILER_TEST = re.compile(r"CMake Error at .*CMake(Test|Determine)")
_STEP = re.compile(r"\[\d+/\d+\]|\s*Compiling ")

T = TypeVar("T")


@dataclass(frozen=True)
class Built:
    arm: str
    folder: Path
    cached: bool
    seconds: float
    compiled: int
    log: Path

    @property
    def binaries(self) -> Path:
        return self.folder / "bin"

    @property
    def content(self) -> str:
        """Equal for two builds exactly when their binaries are."""
        return (self.folder / "content").read_text()


@dataclass(frozen=True)
class Builder:
    checkout: Checkout
    toolchain: Toolchain
    extra_flags: tuple[str, ...] = ()
    jobs: int | None = None

    def part(self, value: T | None, what: str) -> T:
        if value is None:
            raise BadInput(
                f"the target {self.checkout.target.name} ({self.checkout.layout.name}) does not describe {what}. "
                "Add it to the target file, or use `patchforge check`, which needs no build."
            )
        return value

    @property
    def recipe(self) -> Build:
        return self.part(self.checkout.layout.build, "a build")

    @property
    def backend(self) -> Backend:
        name = self.toolchain.backend
        return self.part(self.checkout.layout.backends.get(name), f"the {name} backend")

    @property
    def templates(self) -> Templates:
        return templates_in(Path(self.checkout.target.folder))

    @cached_property
    def variables(self) -> dict[str, object]:
        toolchain = self.toolchain
        variables: dict[str, object] = {
            "backend": toolchain.backend,
            "architecture": toolchain.architecture,
            "compiler": toolchain.compiler,
            "ccache": toolchains.find("ccache") or "",
            "python": os.environ.get("PATCHFORGE_PYTHON", sys.executable),
            "cpus": hardware.cpu_count(),
            "target_folder": self.checkout.target.folder,
            **(toolchains.hip_folders() if toolchain.backend == "hip" else {}),
            **self.backend.variables,
        }
        return variables | {"flags": [*self.templates.argv(self.backend.flags, variables), *self.extra_flags]}

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(self.templates.argv(["@flags"], self.variables))

    def environment(self, wanted: Mapping[str, str], variables: Mapping[str, object]) -> dict[str, str]:
        """A variable that the user has set wins over the target's."""
        rendered = {name: os.environ.get(name) or self.templates.text(text, variables) for name, text in wanted.items()}
        return {name: value for name, value in rendered.items() if value}

    @cached_property
    def configuration(self) -> str:
        """The CPU is part of it because upstreams compile for the one they are built on."""
        ambient = [os.environ.get(name) for name in _COMPILER_VARIABLES]
        host_compiler = toolchains.version_of(toolchains.require("c++"))
        recipe = msgspec.to_builtins((self.recipe, self.backend))
        variables = {name: value for name, value in self.variables.items() if name not in ("cpus", "target_folder")}
        return digest(recipe, variables, self.toolchain.version, host_compiler, ambient, hardware.cpu_name())

    def build(self, arm: Arm, extra_targets: Sequence[str] = ()) -> Built:
        targets = [*self.recipe.targets, *extra_targets]
        folder = paths.cache_dir() / "builds" / digest(self.configuration, arm.sources.digest, targets)
        log = paths.cache_dir() / "logs" / f"build-{folder.name}.log"
        work = paths.cache_dir() / "work" / self.configuration
        started = time.monotonic()
        if not folder.exists():
            for tool in self.recipe.tools:
                toolchains.require(tool)
            with locked(work.with_suffix(".lock"), "the build folder"):
                if not folder.exists():
                    say(f"building the {arm.name} arm for {self.toolchain.backend}")
                    if not self.jobs and hardware.cpu_count() == 1:
                        warn_once("this build has one CPU, and may take hours. Under Slurm, ask for more.")
                    log.unlink(missing_ok=True)
                    compiled = self._compile(arm, work, targets, log)
                    self._keep(work, folder)
                    return Built(arm.name, folder, False, time.monotonic() - started, compiled, log)
        os.utime(folder)
        return Built(arm.name, folder, True, time.monotonic() - started, 0, log)

    def _work_variables(self, work: Path) -> dict[str, object]:
        jobs = self.jobs or hardware.cpu_count()
        return self.variables | {"source": work / "source", "build": work / "build", "jobs": jobs}

    def _compile(self, arm: Arm, work: Path, targets: Sequence[str], log: Path) -> int:
        recipe, variables = self.recipe, self._work_variables(work) | {"targets": targets}
        for endings, pattern in recipe.touch_after.items():
            inputs = digest([item for item in sorted(arm.sources.files.items()) if item[0].endswith(endings)])
            if hardware.read_value(stamp := work / f"touched{endings}") != inputs:
                for file in (work / "source").glob(pattern):
                    file.touch()
                work.mkdir(parents=True, exist_ok=True)
                stamp.write_text(inputs)
        sources.mirror(arm.sources, work / "source")
        environment = self.toolchain.environment | self.environment(
            {**recipe.environment, **self.backend.environment}, variables
        )
        # Without the ceiling, the upstream would stamp its binaries with some enclosing repository's commit.
        environment |= {"PATH": toolchains.search_path(), "GIT_CEILING_DIRECTORIES": str(work)}
        ticker, steps = Ticker(), []

        def show(line: str) -> None:
            if _STEP.match(line):
                steps.append(line)
                ticker.show(f"{arm.name}: {line.strip()}")

        def run(words: Sequence[str]) -> None:
            argv = self.templates.argv(words, variables)
            finished = process.run(argv, cwd=work / "source", env=environment, log=log, on_line=show)
            ticker.clear()
            if not finished.ok:
                if fault := fault_of(finished):
                    raise MachineFault(f"{fault}\nThe whole log is {log}")
                error = first_error(finished.stdout + finished.stderr).replace(f"{work}/source/", "")
                raise Failed(f"the {arm.name} arm failed to build:\n{error}\nThe whole log is {log}")

        files = sorted(arm.sources.files.items())
        inputs = digest([(path, blob if path.endswith(recipe.configure_after) else None) for path, blob in files])
        stamp = work / "build" / "configured-for"
        if recipe.configure and hardware.read_value(stamp) != inputs:
            stamp.unlink(missing_ok=True)
            (work / "build" / recipe.configure_cache).unlink(missing_ok=True)
            run(recipe.configure)
            stamp.parent.mkdir(exist_ok=True)
            stamp.write_text(inputs)
        run(recipe.compile)
        return sum("Building" in step or "Compiling" in step for step in steps)

    def _keep(self, work: Path, folder: Path) -> None:
        origin = Path(self.templates.text(self.recipe.outputs_from, self._work_variables(work)))
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        found = (file for pattern in self.recipe.outputs for file in origin.glob(pattern))
        outputs = {file.relative_to(origin): file for file in sorted(found) if not file.is_dir()}
        for name, pattern in self.recipe.newest_outputs.items():
            if not (files := [file for file in origin.glob(pattern) if file.is_file()]):
                raise Failed(f"the build left no {pattern} in {origin}. Correct `newest_outputs` in the target file.")
            outputs[Path(name)] = max(files, key=lambda path: path.stat().st_mtime)
        if not outputs:
            raise Failed(f"the build left nothing in {origin}. Correct `outputs` in the target file.")
        for relative, file in outputs.items():
            copy = partial / "bin" / relative
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy, follow_symlinks=False)
        hashes = [file_sha256(file) for file in outputs.values() if not file.is_symlink()]
        (partial / "content").write_text(digest(hashes))
        partial.rename(folder)
        finished = (path for path in folder.parent.iterdir() if not path.suffix)
        for stale in sorted(finished, key=lambda path: path.stat().st_mtime, reverse=True)[KEPT_BUILDS:]:
            shutil.rmtree(stale.rename(stale.with_suffix(".stale")), ignore_errors=True)


def first_error(output: str, context: int = 4) -> str:
    lines = output.strip().splitlines()
    errors = [index for index, line in enumerate(lines) if _ERROR.search(line)]
    # CMake quotes a failed compiler test, and the cause is the compiler's own error in there.
    start = next((index for index in errors if not _CMAKE_COMPILER_TEST.search(lines[index])), next(iter(errors), None))
    shown = lines[-12:] if start is None else lines[start : start + 1 + context]
    return "\n".join(line[:400] for line in shown)
