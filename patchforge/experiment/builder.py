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
from typing import TypeVar, cast

import msgspec

from patchforge.backends import host
from patchforge.backends.machine_faults import fault_of, first_error
from patchforge.backends.registry import search_path, tool_named
from patchforge.backends.toolchains import Toolchain
from patchforge.backends.tools import HOST_COMPILER
from patchforge.support import paths, process
from patchforge.support.errors import BadInput, Failed, MachineFault
from patchforge.support.files import digest, file_sha256, locked, read_value
from patchforge.support.progress import Ticker, say, warn_once
from patchforge.support.templating import Templates, templates_in
from patchforge.workspace import sources
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.sources import Sources
from patchforge.workspace.targets import BackendName, BackendSettings, Build

KEPT_BUILDS = 24
COMPILER_VARIABLES = (
    *("CC", "CXX", "CUDAHOSTCXX", "HIPCXX", "CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE", "NVCC_APPEND_FLAGS"),
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "CUDAFLAGS", "HIPFLAGS", "LDFLAGS", "RUSTFLAGS"),
)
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
    # The name and version of the compiler that built it.
    compiler: str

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
    def backend_settings(self) -> BackendSettings:
        name = self.toolchain.backend.name
        return self.part(self.checkout.layout.backends.get(cast(BackendName, name)), f"the {name} backend")

    @property
    def templates(self) -> Templates:
        return templates_in(Path(self.checkout.target.folder))

    @cached_property
    def variables(self) -> dict[str, object]:
        toolchain = self.toolchain
        variables: dict[str, object] = {
            "backend": toolchain.backend.name,
            "architecture": toolchain.architecture,
            "compiler": toolchain.compiler,
            "ccache": tool_named("ccache").path or "",
            "python": os.environ.get("PATCHFORGE_PYTHON", sys.executable),
            "cpus": host.cpu_count(),
            "target_folder": self.checkout.target.folder,
            **toolchain.backend.build_variables(),
            **self.backend_settings.variables,
        }
        return variables | {"flags": [*self.templates.argv(self.backend_settings.flags, variables), *self.extra_flags]}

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
        ambient = [os.environ.get(name) for name in COMPILER_VARIABLES]
        host_compiler = HOST_COMPILER.version
        recipe = msgspec.to_builtins((self.recipe, self.backend_settings))
        variables = {name: value for name, value in self.variables.items() if name not in ("cpus", "target_folder")}
        return digest(
            recipe, variables, self.toolchain.backend.compiler.version, host_compiler, ambient, host.cpu_name()
        )

    def build(self, label: str, files: Sources, extra_targets: Sequence[str] = ()) -> Built:
        targets = [*self.recipe.targets, *extra_targets]
        folder = paths.cache_dir() / "builds" / digest(self.configuration, files.digest, targets)
        log = paths.cache_dir() / "logs" / f"build-{folder.name}.log"
        work = paths.cache_dir() / "work" / self.configuration
        started, version = time.monotonic(), self.toolchain.backend.compiler.version
        if not folder.exists():
            for tool in self.recipe.tools:
                tool_named(tool).require()
            with locked(work.with_suffix(".lock"), "the build folder"):
                if not folder.exists():
                    say(f"building the {label} arm for {self.toolchain.backend}")
                    if not self.jobs and host.cpu_count() == 1:
                        warn_once("this build has one CPU, and may take hours. Under Slurm, ask for more.")
                    log.unlink(missing_ok=True)
                    compiled = self._compile(label, files, work, targets, log)
                    self._keep(work, folder)
                    return Built(label, folder, False, time.monotonic() - started, compiled, log, version)
        os.utime(folder)
        return Built(label, folder, True, time.monotonic() - started, 0, log, version)

    def _work_variables(self, work: Path) -> dict[str, object]:
        jobs = self.jobs or host.cpu_count()
        return self.variables | {"source": work / "source", "build": work / "build", "jobs": jobs}

    def _compile(self, label: str, files: Sources, work: Path, targets: Sequence[str], log: Path) -> int:
        recipe, variables = self.recipe, self._work_variables(work) | {"targets": targets}
        for endings, pattern in recipe.touch_after.items():
            inputs = digest([item for item in sorted(files.files.items()) if item[0].endswith(endings)])
            if read_value(stamp := work / f"touched{endings}") != inputs:
                for file in (work / "source").glob(pattern):
                    file.touch()
                work.mkdir(parents=True, exist_ok=True)
                stamp.write_text(inputs)
        sources.mirror(files, work / "source")
        environment = self.toolchain.backend.environment() | self.environment(
            {**recipe.environment, **self.backend_settings.environment}, variables
        )
        # Without the ceiling, the upstream would stamp its binaries with some enclosing repository's commit.
        environment |= {"PATH": search_path(), "GIT_CEILING_DIRECTORIES": str(work)}
        ticker, steps = Ticker(), []

        def show(line: str) -> None:
            if _STEP.match(line):
                steps.append(line)
                ticker.show(f"{label}: {line.strip()}")

        def run(words: Sequence[str]) -> None:
            argv = self.templates.argv(words, variables)
            finished = process.run(argv, cwd=work / "source", env=environment, log=log, on_line=show)
            ticker.clear()
            if not finished.ok:
                if fault := fault_of(finished):
                    raise MachineFault(f"{fault}\nThe whole log is {log}")
                error = first_error(finished.stdout + finished.stderr).replace(f"{work}/source/", "")
                raise Failed(f"the {label} arm failed to build:\n{error}\nThe whole log is {log}")

        listed = sorted(files.files.items())
        inputs = digest([(path, blob if path.endswith(recipe.configure_after) else None) for path, blob in listed])
        stamp = work / "build" / "configured-for"
        if recipe.configure and read_value(stamp) != inputs:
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
