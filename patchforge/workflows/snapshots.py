"""Which snapshot `run` works on when it is given no checkout."""

from pathlib import Path

from patchforge.experiment.arms import Choice
from patchforge.patching.state import State
from patchforge.project import Project
from patchforge.support.errors import DoesNotFit
from patchforge.support.progress import say
from patchforge.workspace import obtain


def snapshot_for(project: Project, choice: Choice, version: str | None) -> Path:
    """That of `version`, or else the newest that fits the patches which are named, or whose parameters are set."""
    with_snapshots = [target for target in project.targets.values() if target.snapshots]
    names = choice.names or [
        patch.name
        for patch in project.catalog.select((), with_snapshots[0].name)
        if choice.settings.keys() & patch.defaults.keys()
    ]
    wanted = {project.catalog.named(name).manifest.target for name in names}
    target = next((target for target in with_snapshots if target.name in wanted), with_snapshots[0])
    for name in names:
        project.catalog.named(name, target.name)
    assert target.snapshots
    if version or not names:
        return obtain.cached_snapshot(target, version or "newest")
    reasons = []
    for candidate in target.snapshots.newest_first:
        folder = obtain.cached_snapshot(target, candidate)
        with project.at(folder).planning() as plan:
            unfit = [status for status in map(plan.status, plan.select(names)) if not status.state.fits]
        if not unfit:
            return folder
        reasons += [f"On {candidate}, {status.name} is {status.state}: {status.reason}" for status in unfit]
        if any(status.state in (State.TOO_OLD, State.FOREIGN) for status in unfit):
            break
        say(f"passing over {target.name} {candidate}, where {unfit[0].name} is {unfit[0].state}")
    raise DoesNotFit("\n".join([*reasons, "No snapshot fits. Name a checkout with -C, or fewer patches."]))
