"""Say from coverage whether each patch ran, which needs no witness written for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from patchforge.emulation.arms import NO_PATCH, Arms
from patchforge.emulation.coverage import RAN, Coverage, in_runs
from patchforge.experiment.witness import Sighting
from patchforge.results.payloads import ChangedLines, Execution
from patchforge.support.errors import listed
from patchforge.support.parallel import in_parallel


@dataclass(frozen=True)
class Witnessed:
    """What coverage showed."""

    sighting: Sighting
    lines: tuple[ChangedLines, ...] = ()
    reaching: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def witnessed(arms: Arms, folders: Mapping[str, Path]) -> Witnessed:
    """`folders` hold the counters of each operation."""
    if not arms.all_changes and not arms.unwatched and not arms.experiment.patches:
        return Witnessed(Sighting(Execution.NO_PATCH))
    build, changes = arms.patched, arms.all_changes
    whole = Coverage(build, folders.values())

    def is_reached_by(name: str) -> bool:
        coverage = whole if len(folders) == 1 else Coverage(build, [folders[name]])
        return any(coverage.state_of(change) in RAN for change in changes)

    states = {change: state for change in changes if (state := whole.state_of(change))}
    reached = in_parallel(is_reached_by, folders, build.setup.jobs)
    reaching = tuple(name for name, is_reached in zip(folders, reached, strict=True) if is_reached)
    by_patch = {name: {states.get(change) for change in own} for name, own in arms.changes.items()}
    unseen = {name: found for name, found in by_patch.items() if not found.intersection(RAN)}
    notes = [f"These changed files are no GPU code, so their lines were not watched: {listed(arms.unwatched)}."] * bool(
        arms.unwatched
    )
    if states and (held_back := _not_in_the_checkout(arms)):
        notes.append(f"Line numbers are the patched arm's. The checkout has other contents in {listed(held_back)}.")
    sighting = Sighting(Execution.SEEN)
    if unseen:
        what = "the change" if NO_PATCH in unseen else listed(unseen)
        if any("unknown" in found for found in unseen.values()):
            note = f"No line of {what} was seen to run. Coverage misses what only the compiler evaluates."
            sighting = Sighting(Execution.UNKNOWN, note)
        else:
            where = "in a case that can judge it" if folders else "and no operation of the tests reaches one"
            advice = "Add a case to the tests that reaches it, or try another -o, --arch or backend."
            sighting = Sighting(Execution.NOT_RUN, f"No line of {what} ran {where}, so it has not passed. {advice}")
    return Witnessed(sighting, in_runs(list(states.items())), reaching, tuple(notes))


def _not_in_the_checkout(arms: Arms) -> list[str]:
    root, code = arms.experiment.checkout.root, arms.patched.code
    files = sorted({change.place.file for change in arms.all_changes} & code.sources.files.keys())
    return [
        file for file in files if not (root / file).is_file() or (root / file).read_bytes() != code.sources.read(file)
    ]
