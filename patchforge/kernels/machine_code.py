"""`asm`: compile both arms' GPU units that read a changed file, and compare their kernels."""

import dataclasses
import difflib
import itertools
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from patchforge.build.assemblers import assembler_for, backend_of
from patchforge.build.harnesses import HarnessCompiler
from patchforge.build.unit_sources import UnitSources
from patchforge.build.units import DoesNotCompile, Unit
from patchforge.cxx.symbols import enumerators, split_name, with_enumerators
from patchforge.devices.hip import HIP
from patchforge.devices.machine_faults import fault_of, first_error
from patchforge.kernels.listings import AmdListing, Listing, NvidiaListing
from patchforge.kernels.renames import former_names
from patchforge.measure.preparing import Experiment
from patchforge.results.model import Run
from patchforge.results.payloads import Compiled, KernelChange, MachineCode
from patchforge.results.provenance import this_machine
from patchforge.support.errors import BadInput, MachineFault, listed
from patchforge.support.process import in_parallel
from patchforge.support.progress import Ticker, say
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.targets import Units, script_of

_STAND_INS = "stand-ins"
_DEFINITIONS = f"{_STAND_INS}/definitions.h"
_FRONT_END_ONLY = ("-emit-llvm", "-Xclang", "-disable-llvm-passes")
_NO_DEVICE_LIBRARIES = "ROCm's device libraries were not found, so their functions stay calls and inflate the figures."
# A listing, the compiler's first error, or None for a unit that the arm lacks.
_Output = Path | str | None


def units_of(checkout: Checkout) -> Units:
    units = checkout.layout.units
    if units is None or not units.assembly_flags:
        raise BadInput(
            f"`asm` cannot compile single files of {checkout.layout.name}, since its target gives no flags for that in "
            "[layouts.units]. `check` shows the registers of a patch that has a harness."
        )
    return units


@dataclass(frozen=True)
class ChangedUnits:
    """The GPU units that an experiment's change reaches."""

    old: UnitSources
    new: UnitSources

    @staticmethod
    def of(experiment: Experiment) -> "ChangedUnits":
        return ChangedUnits(*(UnitSources(arm.sources, units_of(experiment.checkout)) for arm in experiment.arms))

    @cached_property
    def files(self) -> set[str]:
        return set(self.new.sources.differing_from(self.old.sources))

    @cached_property
    def paths(self) -> list[str]:
        """The edited ones first. A file that another unit includes is no unit of its own."""
        found = set[str]()
        for arm in (self.old, self.new):
            included = {path for unit in arm.device_units for path in arm.read_by(unit) - {unit}}
            found |= set(arm.units_reading(self.files)) - included
        return sorted(found, key=lambda path: (path not in self.files, path))

    @property
    def unread_files(self) -> list[str]:
        return sorted(self.files - self.old.device_files - self.new.device_files)


@dataclass(frozen=True)
class Assembler:
    """Compiles a checkout's units for one architecture."""

    checkout: Checkout
    architecture: str
    compiler: HarnessCompiler
    flags: tuple[str, ...]

    @staticmethod
    def of(checkout: Checkout, architecture: str, macros: Sequence[str] = ()) -> "Assembler":
        units, backend = units_of(checkout), backend_of(architecture)
        if backend.name not in units.assembly_flags:
            raise BadInput(f"{checkout.layout.name} has no units for {backend}, so leave out {architecture}.")
        if isinstance(compiler := assembler_for(architecture), str):
            raise MachineFault(f"cannot compile for {architecture}: {compiler.rstrip('.')}.")
        own = (*(units.flags if backend is HIP else ()), *units.assembly_flags[backend.name], *macros)
        return Assembler(checkout, architecture, compiler, own)

    @cached_property
    def stand_ins(self) -> dict[str, str]:
        """The target's own texts for those headers that the compiler cannot include."""
        missing = {}
        for header, script in units_of(self.checkout).stand_ins.items():
            try:
                self.compiler.units.compile(self._unit(header, "probe.cpp", {"probe.cpp": f"#include <{header}>\n"}))
            except DoesNotCompile:
                missing[header] = script_of(self.checkout.target, script).read_text()
        return missing

    def unit(self, arm: UnitSources, path: str) -> Unit:
        files = {file: arm.text(file) for file in sorted(arm.read_by(path))}
        files |= {f"{_STAND_INS}/{header}": text for header, text in self.stand_ins.items()}
        if definitions := units_of(self.checkout).definitions:
            files[_DEFINITIONS] = script_of(self.checkout.target, definitions).read_text()
        return self._unit(f"{path} for {self.architecture}", path, files)

    def output(self, arm: UnitSources, path: str) -> _Output:
        try:
            return self.compiler.units.compile(self.unit(arm, path)) if path in arm.device_units else None
        except DoesNotCompile as error:
            if fault := fault_of(error.finished):
                raise fault from error
            return first_error(error.finished.stderr + error.finished.stdout)

    def listing(self, output: Path | None) -> Listing:
        text = output.read_text(errors="replace") if output else ""
        return AmdListing(text) if self.compiler.backend is HIP else NvidiaListing(text, self.architecture)

    def _unit(self, title: str, path: str, files: dict[str, str]) -> Unit:
        folders = (f"-I{folder}" for folder in (*units_of(self.checkout).include_folders, _STAND_INS))
        first = ("-include", _DEFINITIONS) if _DEFINITIONS in files else ()
        arguments = (*self.compiler.flags, *self.flags, *folders, *first, path)
        return Unit(title, arguments, files, ".s")


def refusal_of(experiment: Experiment, paths: Sequence[str], architecture: str, macros: Sequence[str]) -> str | None:
    """The first error in these units that only the change brings. None too where `asm` could not run."""
    try:
        assembler, units = Assembler.of(experiment.checkout, architecture, macros), ChangedUnits.of(experiment)
    except (BadInput, MachineFault):
        return None
    # Optimizing takes most of the time, and only an asm statement is checked that late.
    if not any(_has_new_assembly(units, path) for path in units.files & units.new.device_files):
        assembler = dataclasses.replace(assembler, flags=(*assembler.flags, *_FRONT_END_ONLY))
    for path, output in zip(
        paths, in_parallel(partial(assembler.output, units.new), paths, len(paths) or 1), strict=True
    ):
        if isinstance(output, str) and not isinstance(assembler.output(units.old, path), str):
            return output
    return None


def _has_new_assembly(units: ChangedUnits, path: str) -> bool:
    old, new = ({*re.findall(r"\b_*asm\b[^;]*", arm.text(path))} for arm in (units.old, units.new))
    return not new <= old


class Comparison:
    """Both arms' machine code, for some units and architectures."""

    def __init__(self, units: ChangedUnits, paths: Sequence[str], assemblers: Sequence[Assembler], jobs: int) -> None:
        self._units, self._paths, self._assemblers, self._jobs = units, paths, assemblers, jobs
        self._outputs: dict[tuple[str, str], list[_Output]] = {}
        self._compile()

    def run(self, experiment: Experiment, options: Sequence[str]) -> Run:
        changes, compiled, errors, notes = list[KernelChange](), [], [], [*experiment.notes]
        for assembler in self._assemblers:
            name, unchanged, uncompared = assembler.architecture, 0, {}
            whole = [path for path in self._paths if self._is_whole(name, path)]
            for found, count in in_parallel(partial(self._compare, assembler), whole, self._jobs):
                changes, unchanged = changes + found, unchanged + count
            for path in self._paths:
                match self._outputs.get((name, path)):
                    case [str(error), _]:
                        uncompared[path] = error
                    case [_, str(error)]:
                        errors.append(f"{path} does not compile for {name} with the change:\n{error}")
            if uncompared:
                first = next(iter(uncompared.values()))
                problem = f"The baseline's {listed(uncompared, 3)} does not compile for {name}:\n{first}"
                fails_in_both = all(isinstance(self._outputs[name, path][1], str) for path in uncompared)
                if fails_in_both and not whole and not errors and len(self._assemblers) == 1:
                    raise BadInput(f"{problem}\nInstall what it lacks, or choose an architecture that it supports.")
                notes.append(problem)
            compiled.append(Compiled(name, assembler.compiler.version, len(whole), unchanged, tuple(uncompared)))
            notes += self._notes_on(assembler)
        if unread := self._units.unread_files:
            notes.append(f"No GPU unit reads {listed(unread, 4)}, so what changed there is not compared.")
        left_out = len(self._units.paths) - len(self._paths)
        details = MachineCode(
            tuple(sorted(_with_moves(changes), key=_harm, reverse=True)), tuple(compiled), tuple(errors[:1]), left_out
        )
        gpus = ", ".join(it.architecture for it in compiled)
        return Run(
            details=details,
            level="compiled",
            subject=experiment.subject,
            machine=replace(this_machine(None), device=f"{gpus}, compiled only", architecture=""),
            flags=tuple(dict.fromkeys(flag for assembler in self._assemblers for flag in assembler.flags)),
            compiler="; ".join(dict.fromkeys(it.compiler for it in compiled)),
            repeat=("asm", *options),
            notes=tuple(dict.fromkeys(notes)),
        )

    def diff(self, change: KernelChange) -> str:
        assembler = next(it for it in self._assemblers if it.architecture == change.architecture)
        old, new = self._listings(assembler, change.file)
        readable = self._namer(change.file)
        before, after = (
            next((listing.quiet_lines(it) for it in listing.symbols if readable(it) == name), [])
            for listing, name in ((old, change.former_name or change.name), (new, change.name))
        )
        return "\n".join(difflib.unified_diff(before, after, "baseline", "patched", lineterm=""))

    def _compile(self) -> None:
        """Stops at the first unit that only the change breaks, since a broken header would break them all."""
        arms = (self._units.old, self._units.new)
        jobs = list(itertools.product(self._assemblers, self._paths, range(len(arms))))
        done: dict[tuple[str, str], dict[int, _Output]] = {}
        started, numbers, ticker, is_broken = time.monotonic(), itertools.count(1), Ticker(), False

        def work(job: tuple[Assembler, str, int]) -> None:
            nonlocal is_broken
            assembler, path, arm = job
            if is_broken:
                return
            key, output = (assembler.architecture, path), assembler.output(arms[arm], path)
            (both := done.setdefault(key, {}))[arm] = output
            if len(both) == len(arms):
                self._outputs[key] = [both[0], both[1]]
                is_broken |= isinstance(both[1], str) and not isinstance(both[0], str)
            count = next(numbers)
            if minutes := math.ceil((time.monotonic() - started) / count * (len(jobs) - count) / 60):
                ticker.show(f"{count} of {len(jobs)} compiled, up to {minutes} min to go at this rate")

        if jobs:
            names = ", ".join(assembler.architecture for assembler in self._assemblers)
            say(f"compiling {listed([Path(path).name for path in self._paths], 3)} in both arms, for {names}")
        in_parallel(work, jobs, self._jobs)
        ticker.clear()

    def _is_whole(self, architecture: str, path: str) -> bool:
        return not any(isinstance(it, str) for it in self._outputs.get((architecture, path), [""]))

    def _listings(self, assembler: Assembler, path: str) -> list[Listing]:
        return [assembler.listing(it) for it in self._outputs[assembler.architecture, path] if not isinstance(it, str)]

    def _namer(self, path: str) -> Callable[[str], str]:
        known = enumerators("\n".join(map(self._units.new.text, sorted(self._units.new.read_by(path)))))
        return lambda name: with_enumerators(name, known)

    def _compare(self, assembler: Assembler, path: str) -> tuple[list[KernelChange], int]:
        """The kernels that differ, and how many do not."""
        old, new = self._listings(assembler, path)
        pairs = [
            (was, now) for was, now in _paired(old, new) if not (was and now) or old.identity(was) != new.identity(now)
        ]
        before = old.figures({was for was, _ in pairs if was})
        after, readable = new.figures({now for _, now in pairs if now}), self._namer(path)
        changes = [
            KernelChange(
                readable(now or was),
                assembler.architecture,
                path,
                before.get(was),
                after.get(now),
                readable(was) if was and now and was != now else None,
            )
            for was, now in pairs
        ]
        return changes, len(new.symbols) - len(after)

    def _notes_on(self, assembler: Assembler) -> Iterator[str]:
        if "-nogpulib" in assembler.compiler.flags:
            yield _NO_DEVICE_LIBRARIES
        new = self._units.new
        for header in assembler.stand_ins if self._paths else ():
            if any(f"<{header}>" in new.text(file) for file in new.read_by(*self._paths)):
                yield f"A stand-in took the place of {header}, so the kernels that use it are not the real ones."


def _paired(old: Listing, new: Listing) -> list[tuple[str, str]]:
    """Each kernel's name before and after, or "". In doubt it is held against the one that spills least."""
    added, gone = ([it for it in one.symbols if it not in other.symbols] for one, other in ((new, old), (old, new)))
    candidates = former_names(added, gone)
    figures = old.figures({name for names in candidates.values() if len(names) > 1 for name in names})
    # Instances that only report an error are all alike, and one more of them brings no new scratch.
    twins = {(split_name(name)[0], old.identity(name)): name for name in old.symbols}

    def former(name: str) -> str:
        if len(names := sorted(candidates.get(name, ()))) > 1:
            return min(names, key=lambda it: (figures[it].scratch, figures[it].spills))
        return names[0] if names else twins.get((split_name(name)[0], new.identity(name)), "")

    pairs = [(name if name in old.symbols else former(name), name) for name in new.symbols]
    kept = {was for was, _ in pairs}
    return [*pairs, *((name, "") for name in gone if name not in kept)]


def _with_moves(changes: Sequence[KernelChange]) -> list[KernelChange]:
    """A kernel that left one file for another is not new."""
    gone = {(it.architecture, it.name): it.baseline for it in changes if it.patched is None}
    moved = gone.keys() & {(it.architecture, it.name) for it in changes if it.baseline is None}
    kept = (it for it in changes if it.patched or (it.architecture, it.name) not in moved)
    return [it if it.baseline else replace(it, baseline=gone.get((it.architecture, it.name))) for it in kept]


def _harm(change: KernelChange) -> tuple[float, ...]:
    """Larger for a kernel that got worse."""
    old, new = change.baseline, change.patched
    if not (old and new):
        return (change.is_worse, -1)
    growth = new.instructions / max(old.instructions, 1)
    lost_waves = (old.occupancy or 0) - (new.occupancy or 0)
    return (change.is_worse, new.spills - old.spills, new.scratch - old.scratch, lost_waves, growth)
