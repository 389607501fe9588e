"""Say from coverage whether each patch ran, which needs no witness written for it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from patchforge.emulation.arms import NO_PATCH, Arms
from patchforge.emulation.changes import Change
from patchforge.emulation.coverage import RAN, Coverage, in_runs
from patchforge.experiment.witness import Sighting
from patchforge.results.payloads import ChangedLines, Execution, LineState
from patchforge.support.errors import listed
from patchforge.support.parallel import in_parallel
from patchforge.workspace.revisions import uncommitted_paths


@dataclass(frozen=True)
class Witnessed:
    """What coverage showed."""

    sighting: Sighting
    lines: tuple[ChangedLines, ...] = ()
    reaching: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def witnessed(arms: Arms, folders: Mapping[str, Path], unjudged: Path) -> Witnessed:
    """`folders` hold the counters of each operation, and `unjudged` those of the cases that fail in both arms."""
    if not arms.all_changes and not arms.unwatched and not arms.experiment.patches:
        return Witnessed(Sighting(Execution.NO_PATCH))
    changes, whole, failing = arms.all_changes, Coverage(arms, folders.values()), Coverage(arms, [unjudged])

    def is_reached_by(name: str) -> bool:
        coverage = whole if len(folders) == 1 else Coverage(arms, [folders[name]])
        return any(coverage.state_of(change) in RAN for change in changes)

    states = {change: state for change in changes if (state := whole.state_of(change))}
    hidden = [change for change in states if failing.state_of(change) in RAN]
    states |= {change: "unknown" for change in hidden if states[change] not in RAN}
    reached = in_parallel(is_reached_by, folders, arms.patched.setup.jobs)
    reaching = tuple(name for name, is_reached in zip(folders, reached, strict=True) if is_reached)
    sighting = _doubt(arms, hidden) or _unseen(arms, states, bool(folders)) or Sighting(Execution.SEEN)
    return Witnessed(sighting, in_runs(list(states.items())), reaching, tuple(_notes(arms)))


def _doubt(arms: Arms, hidden: Sequence[Change]) -> Sighting | None:
    """A reason why even lines that ran prove nothing."""
    for change in arms.all_changes:
        if macros := arms.preprocessing.device_macros_in_host_code(change):
            return Sighting(
                Execution.UNKNOWN,
                f"{change.place} is host code that depends on {listed(macros)}, which hipcc sets only for device code. "
                "The emulator sets it for both, so it may have run the wrong branch. Ask for the GPU at run time.",
            )
    if hidden:
        return Sighting(
            Execution.UNKNOWN,
            f"Cases that fail in the baseline too run {listed([str(change.place) for change in hidden], 3)}, and would "
            "hide a wrong result there. Mend their failure, or leave them out with -o or `-- -p REGEX`.",
        )
    return None


def _unseen(arms: Arms, states: Mapping[Change, LineState], has_cases: bool) -> Sighting | None:
    by_patch = {name: {states.get(change) for change in own} for name, own in arms.changes.items()}
    unseen = {name: found for name, found in by_patch.items() if not found.intersection(RAN)}
    if not unseen:
        return None
    what = listed(
        [name or ("the change outside the patches" if len(by_patch) > 1 else "the change") for name in unseen]
    )
    if any("unknown" in found for found in unseen.values()):
        note = f"No line of {what} was seen to run. Coverage misses what only the compiler evaluates."
        return Sighting(Execution.UNKNOWN, note)
    where = "in any case" if has_cases else "and no operation of the tests reaches one"
    advice = "Add a case to the tests that reaches it, or try another -o, --arch or backend."
    if not arms.all_changes:
        return Sighting(
            Execution.NOT_RUN, f"There is no GPU code in {what}, so it has not passed. Try another backend."
        )
    return Sighting(Execution.NOT_RUN, f"No line of {what} ran {where}, so it has not passed. {advice}")


def _notes(arms: Arms) -> Iterator[str]:
    experiment, built = arms.experiment, arms.patched.files | arms.reference.files
    if files := [file for file in arms.unwatched if file in built]:
        yield f"These changed files are no GPU code, so their lines were not watched: {listed(files)}."
    if files := [file for file in arms.unwatched if file not in built]:
        yield f"The emulator runs no CMake and builds without these, so their changes had no effect: {listed(files)}."
    if experiment.patches and (outside := arms.changes.get(NO_PATCH)):
        files = sorted({change.place.file for change in outside})
        yield f"The verdict is also about the changes to {listed(files)} that no patch makes."
    if arms.all_changes and (held_back := _not_in_the_checkout(arms)):
        yield f"Line numbers are the patched arm's. The checkout has other contents in {listed(held_back)}."
    if not experiment.arms[0].arm.ref:
        patched = {change.place.file for change in arms.all_changes}
        if files := sorted(
            arms.patched.code.device_files.intersection(uncommitted_paths(experiment.checkout)) - patched
        ):
            yield f"Both arms have the uncommitted edits to {listed(files)}. To test those, add --baseline HEAD."


def _not_in_the_checkout(arms: Arms) -> list[str]:
    root, code = arms.experiment.checkout.root, arms.patched.code
    files = sorted({change.place.file for change in arms.all_changes} & code.sources.files.keys())
    return [
        file for file in files if not (root / file).is_file() or (root / file).read_bytes() != code.sources.read(file)
    ]
