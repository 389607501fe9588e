"""`build`."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path

from patchforge.backends.emulator import EMULATOR
from patchforge.project import Project
from patchforge.workflows.answers import Answer
from patchforge.workflows.equipment import backend_for, builder_for, emulated_arms, lineup_for
from patchforge.workflows.requests import BuildRequest


@dataclass(frozen=True)
class _Arm:
    arm: str
    binaries: Path
    cached: bool
    seconds: float
    compiled: int
    compiler: str


def build(project: Project, request: BuildRequest) -> Answer:
    if backend_for(project, request.build).is_emulated:
        return _emulated(project, request)
    lineup = lineup_for(project, request.choice, builder_for(project, request.build))
    backend, measuring = lineup.toolchain.backend, lineup.experiment.subject.measuring
    notes = [*([f"Measuring mode: {measuring}."] if measuring else []), *lineup.experiment.notes]
    if all(map(lineup.mirrors_the_reference, lineup.candidates)):
        notes.append(f"Both arms are the same binaries: the {backend} build does not reach the change.")
    builds = (arm.built for arm in lineup.arms)
    arms = [_Arm(it.arm, it.binaries, it.cached, it.seconds, it.compiled, it.compiler) for it in builds]
    return _answer(backend.name, arms, notes)


def _emulated(project: Project, request: BuildRequest) -> Answer:
    """Every unit that reads a changed file, since `test` compiles only those that its cases call."""
    built = []
    with emulated_arms(project, request.choice, request.build) as arms:
        compiler = arms.patched.setup.compiler
        for arm in (arms.reference, arms.patched):
            started, before = time.monotonic(), compiler.compiled
            arm.start([unit for unit in arm.code.device_units if arm.is_watched(unit)])
            compiled, seconds = compiler.compiled - before, time.monotonic() - started
            built.append(_Arm(arm.label, compiler.folder, not compiled, seconds, compiled, compiler.llvm.version))
    return _answer(EMULATOR.name, built, list(arms.experiment.notes))


def _answer(backend: str, arms: list[_Arm], notes: list[str]) -> Answer:
    lines = [
        f"{arm.arm}: {'unchanged' if arm.cached else f'{arm.compiled} files in {arm.seconds:.0f} s'}, {arm.binaries}"
        for arm in arms
    ]
    return Answer({"backend": backend, "arms": list(map(asdict, arms)), "notes": notes}, text="\n".join(lines + notes))
