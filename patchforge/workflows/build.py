"""`build`."""

import time

from patchforge.backends.emulator import EMULATOR
from patchforge.experiment.builder import Built
from patchforge.experiment.building import backend_for
from patchforge.project import Project
from patchforge.workflows.answers import Answer
from patchforge.workflows.equipment import emulated_arms, lineup_for
from patchforge.workflows.requests import BuildRequest

_TOLD = ("arm", "binaries", "cached", "seconds", "compiled", "compiler")


def build(project: Project, request: BuildRequest) -> Answer:
    if backend_for(project, request.build).is_emulated:
        return _emulated(project, request)
    lineup = lineup_for(project, request.choice, request.build)
    backend, measuring = lineup.toolchain.backend, lineup.experiment.subject.measuring
    notes = [*([f"Measuring mode: {measuring}."] if measuring else []), *lineup.experiment.notes]
    if all(map(lineup.mirrors_the_reference, lineup.candidates)):
        notes.append(f"Both arms are the same binaries: the {backend} build does not reach the change.")
    return _answer(backend.name, [arm.built for arm in lineup.arms], notes)


def _emulated(project: Project, request: BuildRequest) -> Answer:
    """Every unit that reads a changed file, since `test` compiles only those that its cases call."""
    built = []
    with emulated_arms(project, request.choice, request.build) as arms:
        compiler = arms.patched.setup.compiler
        for arm in (arms.reference, arms.patched):
            started, before = time.monotonic(), len(compiler.compiled)
            arm.start(arm.code.units_reading(arm.watched))
            compiled, seconds = len(compiler.compiled) - before, time.monotonic() - started
            built.append(Built(arm.label, compiler.folder, not compiled, seconds, compiled, compiler.version))
    return _answer(EMULATOR.name, built, list(arms.experiment.notes))


def _answer(backend: str, arms: list[Built], notes: list[str]) -> Answer:
    lines = [
        f"{arm.arm}: {'unchanged' if arm.cached else f'{arm.compiled} files in {arm.seconds:.0f} s'}, {arm.binaries}"
        for arm in arms
    ]
    return Answer(
        {"backend": backend, "arms": [{key: getattr(arm, key) for key in _TOLD} for arm in arms], "notes": notes},
        text="\n".join(lines + notes),
    )
