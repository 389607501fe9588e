"""`build`."""

from patchforge.project import Project
from patchforge.workflows.answers import Answer
from patchforge.workflows.equipment import builder_for, lineup_for
from patchforge.workflows.requests import BuildRequest


def build(project: Project, request: BuildRequest) -> Answer:
    lineup = lineup_for(project, request.choice, builder_for(project, request.build))
    backend, measuring = lineup.toolchain.backend, lineup.experiment.subject.measuring
    notes = [*([f"Measuring mode: {measuring}."] if measuring else []), *lineup.experiment.notes]
    if all(map(lineup.mirrors_the_reference, lineup.candidates)):
        notes.append(f"Both arms are the same binaries: the {backend} build does not reach the change.")
    builds, keys = [arm.built for arm in lineup.arms], ("arm", "binaries", "cached", "seconds", "compiled", "compiler")
    lines = [
        f"{item.arm}: {'unchanged' if item.cached else f'{item.compiled} files in {item.seconds:.0f} s'}, "
        f"{item.binaries}"
        for item in builds
    ]
    arms = [{key: getattr(item, key) for key in keys} for item in builds]
    return Answer({"backend": backend.name, "arms": arms, "notes": notes}, text="\n".join(lines + notes))
