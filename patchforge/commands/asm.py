"""`asm`: what a change does to the machine code."""

import dataclasses
import fnmatch
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from patchforge.build.assemblers import assembler_for, backend_of
from patchforge.build.unit_sources import macro_flags
from patchforge.commands.requests import AsmRequest
from patchforge.devices import host
from patchforge.devices.hip import HIP
from patchforge.devices.protocol import Backend
from patchforge.kernels.machine_code import Assembler, ChangedUnits, Comparison, units_of
from patchforge.measure.arms import ComparisonFlags
from patchforge.measure.preparing import Experiment, prepare
from patchforge.patching.project import Project
from patchforge.reporting.answers import Answer
from patchforge.reporting.exports import document
from patchforge.reporting.views import view_of
from patchforge.results.model import Result
from patchforge.results.payloads import KernelChange, MachineCode
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, listed
from patchforge.support.progress import say
from patchforge.workspace.revisions import head_commit

EVERY_GPU = "all"
# If more units than this read the change, `run` compiles only those that were edited themselves.
_FEW_UNITS = 6


def asm(project: Project, request: AsmRequest) -> Answer:
    store, architectures = Store().check(), _architectures(project, request.architectures)
    with _prepared(project, request.choice) as experiment:
        comparison, result = _compared(project, experiment, replace(request, architectures=architectures), store)
    if not request.show:
        return Answer.of([result])
    change = _chosen_kernel(result, request.show)
    diff = comparison.diff(change)
    same = (
        "Its instructions are the same. It differs in its registers, its limits, or a table or function that it uses."
    )
    text = f"{view_of(result).title}\n{change.name} on {change.architecture}\n{diff or same}"
    return Answer({**document(result), "diff": diff}, text=text, succeeded=not result.run.conclusion.is_trouble)


def asm_stage(project: Project, experiment: Experiment, backend: Backend, store: Store) -> Iterator[Result]:
    """For `run`: on this machine's GPU or else gfx1151, and only as much as is quick."""
    units, gpu = project.checkout.layout.units, backend.device if backend.needs_gpu else None
    is_own = gpu and units and backend.name in units.assembly_flags
    architecture = gpu.architecture if gpu and is_own else HIP.example_architecture
    if not (units and backend_of(architecture).name in units.assembly_flags):
        return
    changed = ChangedUnits.of(experiment)
    is_small = len(changed.paths) <= _FEW_UNITS
    edited = () if is_small else tuple(path for path in changed.paths if path in changed.files)
    if not changed.paths:
        return
    if isinstance(lack := assembler_for(architecture), str):
        say(f"The machine code for {architecture} is not compared: {lack.rstrip('.')}.")
    elif not (is_small or edited):
        say(f"The machine code is not compared, since {len(changed.paths)} files read the change. `asm` does that.")
    else:
        request = AsmRequest(choice=ComparisonFlags(), architectures=(architecture,), files=edited)
        try:
            yield _compared(project, experiment, request, store)[1]
        except BadInput as error:
            say(f"The machine code is not compared. {error}")


def _compared(project: Project, experiment: Experiment, request: AsmRequest, store: Store) -> tuple[Comparison, Result]:
    units, build = ChangedUnits.of(experiment), request.build
    macros = macro_flags(project.config.build.flags, build.defines, (units.old, units.new))
    assemblers = [Assembler.of(project.checkout, architecture, macros) for architecture in request.architectures]
    paths = [path for path in units.paths if not request.files or any(_matches(path, it) for it in request.files)]
    if units.paths and not paths:
        raise BadInput(f"--file matches none of the files that read the change: {listed(units.paths, 5)}. Correct it.")
    comparison = Comparison(units, paths, assemblers, build.jobs or project.config.build.jobs or host.cpu_count())
    options = (
        *(f"--arch={it}" for it in request.architectures),
        *(f"--file={it}" for it in request.files),
        *build.spelled,
    )
    run = comparison.run(experiment, options).noting(f"Compiled with {' '.join(macros)}." if macros else None)
    if not experiment.subject.baseline and (others := _other_edits(experiment)):
        run = run.noting(f"Both arms differ from your last commit in {listed(others, 3)}. That is not compared.")
    return comparison, store.finish(run)


def _matches(path: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"*/{pattern}")


def _architectures(project: Project, named: tuple[str, ...]) -> tuple[str, ...]:
    found = [name for word in named for name in word.lower().split(",")] or [HIP.example_architecture]
    if EVERY_GPU in found:
        lacks = {name: assembler_for(name) for name in units_of(project.checkout).architectures}
        usable = [name for name, compiler in lacks.items() if not isinstance(compiler, str)] or list(lacks)
        if missing := [name for name in lacks if name not in usable]:
            say(f"leaving out {', '.join(missing)}: {lacks[missing[0]]}")
        found = [*usable, *(name for name in found if name != EVERY_GPU)]
    if not found:
        raise BadInput(f"the target {project.checkout.target.name} lists no `architectures`. Name each with --arch.")
    return tuple(dict.fromkeys(found))


@contextmanager
def _prepared(project: Project, choice: ComparisonFlags) -> Iterator[Experiment]:
    """With nothing named, the change is all that is uncommitted, or else the applied patches."""
    if not (choice.names or choice.baseline or choice.settings) and head_commit(project.checkout):
        choice = dataclasses.replace(choice, names=_uncommitted_patches(project))
        with prepare(project, dataclasses.replace(choice, baseline="HEAD")) as experiment:
            if not experiment.patches and not ChangedUnits.of(experiment).files:
                raise BadInput(
                    "you have no uncommitted edit and no applied patch. Name a patch, or give --baseline REF."
                )
            if not experiment.patches or ChangedUnits.of(experiment).files & set(_other_edits(experiment)):
                # What comes of it cannot be put down to a patch.
                subject = replace(experiment.subject, patches=(), diff="", diff_hash="", prerequisites=())
                yield dataclasses.replace(experiment, subject=subject)
                return
    with prepare(project, choice) as experiment:
        yield experiment


def _uncommitted_patches(project: Project) -> tuple[str, ...]:
    """Prerequisites too, which would otherwise be in both arms."""
    with project.planning() as plan:
        committed = plan.on_last_commit() or plan
        return tuple(it.name for it in plan.select(()) if plan.presence(it) and not committed.presence(it))


def _other_edits(experiment: Experiment) -> list[str]:
    """The GPU files in which the checkout without its patches differs from the last commit."""
    units = ChangedUnits.of(experiment)
    return sorted({*experiment.uncommitted_paths()} & (units.old.device_files | units.new.device_files))


def _chosen_kernel(result: Result, wanted: str) -> KernelChange:
    """The one of that name, or else the worst that has these letters in its name."""
    code = result.run.details
    assert isinstance(code, MachineCode)
    letters = "".join(wanted.lower().split())
    names = ["".join(change.name.lower().split()) for change in code.kernels]
    found = [change for change, name in zip(code.kernels, names, strict=True) if letters in name]
    if not found:
        advice = (
            f"These did: {listed((it.name for it in code.kernels), 3)}." if names else "Leave out --show to see why."
        )
        raise BadInput(f"no kernel with '{wanted}' in its name changed. {advice}")
    if letters in names:
        return code.kernels[names.index(letters)]
    if len(found) > 1:
        say(f"{len(found)} changed kernels match. This is the worst.")
    return found[0]
