"""Build an arm outside the user's tree.

Arms with the same flags take turns in one work folder. Each finished build is copied into a cache, under a key of its
sources and settings, and with a record of all else that it read. It is used again only while that record holds.
"""

import os
import re
import shutil
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import cast

import msgspec

from patchforge.build import drivers, inputs
from patchforge.build.cmake import ask
from patchforge.build.inputs import Inputs
from patchforge.build.records import VARIABLE_FAMILIES, VARIABLES
from patchforge.build.work_folder import BuildInputs, InputsChanged, WorkFolder
from patchforge.devices import host
from patchforge.devices.backends import Toolchain, search_path, tool_named
from patchforge.devices.machine_faults import fault_of, first_error
from patchforge.support import cache, process
from patchforge.support.errors import Failed, MachineFault, listed
from patchforge.support.files import digest, encode, file_sha256, locked, read_value
from patchforge.support.progress import Ticker, say, warn_once
from patchforge.support.templating import Templates, templates_in
from patchforge.workspace import sources
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.sources import Sources
from patchforge.workspace.targets import BackendName, BackendSettings, BuildRecipe

COMMANDS_FILE = "compile_commands.json"
_ATTEMPTS = 2
_STEP = re.compile(r"\[(\d+/\d+| *\d+%)\]|\s*Compiling ")


class BuildFailed(Failed):
    """One arm's sources do not compile."""

    def __init__(self, arm: str, error: str, log: Path) -> None:
        super().__init__(f"the {arm} arm failed to build:\n{error}\nThe whole log is {log}")
        self.arm = arm


@dataclass(frozen=True)
class Built:
    """One arm's kept binaries. The folder's name changes with anything that they were made from."""

    arm: str
    binaries: Path
    cached: bool
    seconds: float
    compiled: int
    # The version lines of the compilers that built it.
    compiler: str
    origin: BuildInputs = field(default_factory=lambda: BuildInputs("", Inputs()))

    @property
    def folder(self) -> Path:
        return self.binaries.parent

    @property
    def content(self) -> str:
        """Equal for two builds exactly when their binaries are, and they saw the same libraries and compilers."""
        return digest((self.folder / "content").read_text(), self.origin.generation)


@dataclass(frozen=True)
class Builder:
    """Builds any sources of one checkout, with one toolchain and one set of flags."""

    checkout: Checkout
    toolchain: Toolchain
    extra_flags: tuple[str, ...] = ()
    jobs: int | None = None
    # The command-line flags that ask for this builder.
    options: tuple[str, ...] = ()

    @property
    def recipe(self) -> BuildRecipe:
        return self.checkout.part(self.checkout.layout.build, "a build")

    @property
    def backend_settings(self) -> BackendSettings:
        name = self.toolchain.backend.name
        return self.checkout.part(self.checkout.layout.backends.get(cast(BackendName, name)), f"the {name} backend")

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
        """A variable that the user has set wins over the target's, unless it leads away from a named toolkit."""
        given = {**os.environ, **self.toolchain.backend.overrides()}
        rendered = {name: given.get(name) or self.templates.text(text, variables) for name, text in wanted.items()}
        return {name: value for name, value in rendered.items() if value}

    @cached_property
    def configuration(self) -> str:
        """The CPU is part of it because upstreams compile for the one they are built on."""
        recipe = msgspec.to_builtins((self.recipe, self.backend_settings))
        variables = {name: value for name, value in self.variables.items() if name not in ("cpus", "target_folder")}
        overridden = {name: os.environ.get(name) for name in self.wanted_environment}
        overridden |= self.toolchain.backend.overrides()
        return digest(recipe, variables, ambient_variables(), overridden, host.cpu_name())

    def build_all(self, arms: Mapping[str, Sources], extra_targets: Sequence[str] = ()) -> dict[str, Built]:
        """Builds that differ in their sources alone: all saw the same compilers, headers and libraries."""
        targets = [*self.recipe.targets, *extra_targets]
        kept = {label: built for label, files in arms.items() if (built := self._kept(label, files, targets))}
        if len(kept) == len(arms) and len({built.origin.generation for built in kept.values()}) <= 1:
            return kept
        for tool in self.recipe.tools:
            tool_named(tool).require()
        with locked(self._work.lock, "the build folder"):
            for _ in range(_ATTEMPTS):
                try:
                    generation = self._work.refresh()
                    return self._alike(arms, targets, generation)
                except InputsChanged as changed:
                    say(f"discarding the builds, because of a change to {changed}")
                    cause = str(changed)
        raise MachineFault(
            f"{cause} changed while the arms were being built, and so did an input in the attempt before. "
            "Run the command again when no upgrade is under way, and let the build write only into its own folder."
        )

    def _alike(self, arms: Mapping[str, Sources], targets: Sequence[str], generation: str) -> dict[str, Built]:
        """Once CMake has run again it may have found other things, so no arm is then taken from before that."""
        stamp, new = self._work.configure_output, dict[str, Built]()

        def build(label: str, files: Sources) -> Built:
            if twin := new.get(files.digest):
                return replace(twin, arm=label, cached=True)
            return new.setdefault(files.digest, self._build(label, files, targets))

        before = stamp.exists() and stamp.stat().st_mtime_ns
        kept = {label: self._kept(label, files, targets, generation) for label, files in arms.items()}
        made = {label: build(label, files) for label, files in arms.items() if not kept[label]}
        is_same = before == (stamp.exists() and stamp.stat().st_mtime_ns)
        return {label: made.get(label) or (is_same and kept[label]) or build(label, it) for label, it in arms.items()}

    @property
    def wanted_environment(self) -> dict[str, str]:
        return {**self.recipe.environment, **self.backend_settings.environment}

    @cached_property
    def _work(self) -> WorkFolder:
        root = cache.WORK.entry(self.configuration)
        wanted = self.environment(self.wanted_environment, self._work_variables(root) | {"targets": ()})
        # Without the ceiling, the upstream would stamp its binaries with some enclosing repository's commit.
        backend = self.toolchain.backend
        path = os.pathsep.join([*(backend.program_folders() if backend.overrides() else ()), search_path()])
        fixed = {"PATH": path, "GIT_CEILING_DIRECTORIES": str(root)}
        return WorkFolder(root, self.toolchain, process.environment(backend.environment() | wanted | fixed))

    def _work_variables(self, work: Path) -> dict[str, object]:
        jobs = self.jobs or host.cpu_count()
        return self.variables | {"source": work / "source", "build": work / "build", "jobs": jobs}

    def _key(self, files: Sources, targets: Sequence[str]) -> str:
        return digest(self.configuration, files.digest, targets)

    def _earlier(self, key: str) -> list[tuple[Path, BuildInputs]]:
        """The builds of these sources with whatever toolchain, the last used first."""
        folders = sorted(cache.BUILDS.use().glob(f"{key}-*"), key=lambda path: -path.stat().st_mtime)
        return [(folder, origin) for folder in folders if (origin := inputs.load(folder / "origin.json", BuildInputs))]

    def _kept(self, label: str, files: Sources, targets: Sequence[str], generation: str | None = None) -> Built | None:
        started, key = time.monotonic(), self._key(files, targets)
        for folder, origin in self._earlier(key):
            is_wanted = generation in (None, origin.generation) and not origin.is_never_fresh and _is_whole(folder)
            if is_wanted and not origin.inputs.changes(self._work.environment):
                os.utime(folder)
                return Built(label, folder / "bin", True, time.monotonic() - started, 0, origin.compiler, origin)
        return None

    def _build(self, label: str, files: Sources, targets: Sequence[str]) -> Built:
        started, key = time.monotonic(), self._key(files, targets)
        say(f"building the {label} arm for {self.toolchain.backend}")
        if not self.jobs and host.cpu_count() == 1:
            warn_once("this build has one CPU, and may take hours. Under Slurm, ask for more.")
        _log(key).unlink(missing_ok=True)
        variables = self._work_variables(self._work.root) | {"targets": targets}
        self._work.begin(files, self.recipe.configure_after)
        try:
            compiled = self._compile(label, files, variables, _log(key))
            while self._makes_less_than_before(files, targets):
                # The build tool does not know of a copy made after linking, and other leftovers are likely.
                self._work.clean()
                compiled = self._compile(label, files, variables, _log(key))
        except Failed as failure:
            if lost := [file for _, origin in self._earlier(key)[:1] for file in origin.inputs.lost_files()]:
                raise _fault_after_losing(lost, failure) from failure
            raise
        commands = filter(None, (self.recipe.configure, self.recipe.compile))
        origin = self._work.finish(files, [self.templates.argv(words, variables) for words in commands])
        folder = self._keep(key, origin)
        return Built(label, folder / "bin", False, time.monotonic() - started, compiled, origin.compiler, origin)

    def _compile(self, label: str, files: Sources, variables: Mapping[str, object], log: Path) -> int:
        recipe, work = self.recipe, self._work.root
        for endings, pattern in recipe.touch_after.items():
            wanted = digest([item for item in sorted(files.files.items()) if item[0].endswith(endings)])
            if read_value(stamp := work / f"touched{endings}") != wanted:
                for file in (work / "source").glob(pattern):
                    file.touch()
                stamp.write_text(wanted)
        sources.mirror(files, work / "source")
        environment = self._work.recording_environment | self.environment(self.wanted_environment, variables)
        ticker, steps = Ticker(), []

        def show(line: str) -> None:
            if _STEP.match(line):
                steps.append(line)
                ticker.show(f"{label}: {line.strip()}")

        def run(words: Sequence[str]) -> str:
            argv = self.templates.argv(words, variables)
            finished = process.run(argv, cwd=work / "source", env=environment, log=log, on_line=show)
            ticker.clear()
            if not finished.ok:
                if fault := fault_of(finished):
                    raise MachineFault(f"{fault}\nThe whole log is {log}")
                error = first_error(finished.stdout + finished.stderr).replace(f"{work}/source/", "")
                raise BuildFailed(label, error, log)
            return finished.stderr

        build_files = digest([item for item in sorted(files.files.items()) if item[0].endswith(recipe.configure_after)])
        wanted = digest(build_files, sorted(files.files))
        stamp = work / "build" / "configured-for"
        if recipe.configure and read_value(stamp) != wanted:
            stamp.unlink(missing_ok=True)
            (work / "build" / recipe.configure_cache).unlink(missing_ok=True)
            # With other sources the build may make fewer of them. The rest are linked again.
            for output in self._made_outputs(files):
                os.unlink(output)
            headers, others = self._work.forget_generated_headers(), self._work.headers()
            ask(work / "build")
            self._work.configure_output.write_bytes(encode(run(recipe.configure)))
            if not all(map(Path.exists, headers)):  # Objects may have been made from one that is gone.
                self._work.clean()
                return self._compile(label, files, variables, log)
            self._work.note_generated_headers(others)
            self._work.confirm_configuration(build_files)
            stamp.parent.mkdir(exist_ok=True)
            stamp.write_text(wanted)
        run(recipe.compile)
        # The build tool may have configured again by itself.
        self._work.confirm_configuration(build_files)
        return sum("Building" in step or "Compiling" in step for step in steps)

    @property
    def _outputs_folder(self) -> Path:
        return Path(self.templates.text(self.recipe.outputs_from, self._work_variables(self._work.root)))

    def _outputs(self) -> list[Path]:
        found = (file for pattern in self.recipe.outputs for file in self._outputs_folder.glob(pattern))
        return sorted({file for file in found if not file.is_dir()})

    def _made_outputs(self, files: Sources) -> set[str]:
        """Those in the work folder that are not among the sources."""
        root, source = self._work.root.resolve(), self._work.source.resolve()
        real = (output.parent.resolve() / output.name for output in self._outputs())
        return {str(it) for it in real if it.is_relative_to(root) and os.path.relpath(it, source) not in files.files}

    def _makes_less_than_before(self, files: Sources, targets: Sequence[str]) -> bool:
        """Other than by being asked for fewer targets. Records these outputs for the next build, until `clean`."""
        record, made = self._work.root / "outputs.json", self._made_outputs(files)
        earlier_targets, earlier = inputs.load(record, tuple[set[str], set[str]]) or (set(), set())
        if earlier - made and earlier_targets <= set(targets):
            return True
        inputs.save(record, (set(targets) if earlier - made else earlier_targets | set(targets), made))
        return False

    def _keep(self, key: str, origin: BuildInputs) -> Path:
        made = self._outputs_folder
        partial = cache.BUILDS.use() / f"{key}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        outputs = {file.relative_to(made): file for file in self._outputs()}
        for name, pattern in self.recipe.newest_outputs.items():
            if not (files := [file for file in made.glob(pattern) if file.is_file()]):
                raise Failed(f"the build left no {pattern} in {made}. Correct `newest_outputs` in the target file.")
            outputs[Path(name)] = max(files, key=lambda path: path.stat().st_mtime)
        if not outputs:
            raise Failed(f"the build left nothing in {made}. Correct `outputs` in the target file.")
        for relative, file in outputs.items():
            copy = partial / "bin" / relative
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy, follow_symlinks=False)
        if self.recipe.keeps_commands and (commands := self._work.root / "build" / COMMANDS_FILE).exists():
            shutil.copy(commands, partial)
        hashes = [file_sha256(file) for file in outputs.values() if not file.is_symlink()]
        (partial / "content").write_text(digest(hashes))
        inputs.save(partial / "sizes.json", _sizes(partial, map(str, outputs)))
        # A whole build is never replaced, since another command may be running it.
        folder = partial.with_name(f"{key}-{digest(origin.inputs.digest, hashes)}")
        if _is_whole(folder):
            shutil.rmtree(partial)
        else:
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
        inputs.save(folder / "origin.json", origin)
        return folder


def _fault_after_losing(lost: Sequence[str], failure: Failed) -> MachineFault:
    """An upgrade removes many files that nothing misses, so only one that the error names is blamed."""
    said = re.sub(r" -l([\w+-]+)", r" lib\1.so lib\1.a", str(failure))
    if named := [file for file in lost if os.path.basename(file) in said]:
        return MachineFault(
            f"{min(named)}: cannot open it, though these sources were last built with it. "
            f"Install it again, or a newer release. Without it, {failure}"
        )
    return MachineFault(
        f"{failure}\nThese sources built before, and the machine has changed since. "
        f"Of the files that they were built with, it no longer has {listed(sorted(lost), 3)}."
    )


def _sizes(folder: Path, outputs: Iterable[str]) -> dict[str, int]:
    return {name: file.lstat().st_size for name in outputs if os.path.lexists(file := folder / "bin" / name)}


def _is_whole(folder: Path) -> bool:
    kept = inputs.load(folder / "sizes.json", dict[str, int])
    return kept is not None and kept == _sizes(folder, kept) and (folder / "content").exists()


def ambient_variables() -> dict[str, str]:
    """Those of the user's that steer a build."""
    known = (*VARIABLES, *drivers.VARIABLES)
    return {name: value for name, value in os.environ.items() if name in known or VARIABLE_FAMILIES.match(name)}


def _log(key: str) -> Path:
    return cache.LOGS.use() / f"build-{key}.log"
