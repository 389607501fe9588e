"""Which changed lines ran, by Clang's coverage, and what that says of a patch."""

import bisect
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from patchforge.emulator.arms import NO_PATCH, EmulatedArms
from patchforge.emulator.code import SIDES, Side
from patchforge.emulator.outline import Entity, Outline, outline_of
from patchforge.measure.changes import RAN, Change, in_runs
from patchforge.measure.witness import ExecutionEvidence
from patchforge.results.payloads import ChangedLines, Execution, LineState
from patchforge.support import process
from patchforge.support.errors import listed
from patchforge.support.process import in_parallel
from patchforge.workspace.revisions import uncommitted_paths


class _Segment(NamedTuple):
    """Where a count starts to hold, as llvm-cov exports it."""

    line: int
    column: int
    runs: int
    has_count: bool
    starts_region: bool
    is_gap: bool


class Coverage:
    """Of the runs whose counters lie in some folders."""

    def __init__(self, arms: EmulatedArms, folders: Collection[Path]) -> None:
        self._code = arms.patched.code
        self._host, self._device = (_OneSide(arms, [it / side for it in folders], side) for side in SIDES)

    def has_run(self, change: Change) -> bool:
        return self._device.state_of(change) in RAN or self._host.state_of(change) in RAN

    def state_of(self, change: Change) -> LineState | None:
        """None for a line that does nothing by itself, such as a prototype."""
        host, device = self._host.state_of(change), self._device.state_of(change)
        if device in RAN or host in RAN:
            return "ran" if "ran" in (host, device) else "used"
        entity = outline_of(self._code.compiled_text(change.place.file)).entity_at(change.place.line)
        if entity and entity.body:
            return device if entity.is_for_device else host
        return host if device == "not-compiled" else device

    def entered(self, change: Change) -> bool:
        """Whether the function around it ran, if not the line itself."""
        return self._host.entered(change) or self._device.entered(change)


class _OneSide:
    def __init__(self, arms: EmulatedArms, folders: Iterable[Path], side: Side) -> None:
        build, libraries = arms.patched, arms.patched.loader.libraries.items()
        self._code, self._preprocessing = build.code, arms.preprocessing[side]
        self._units = {unit: sides[side] for unit, sides in libraries if side in sides and build.is_watched(unit)}
        self._folders, self._tools = [it for it in folders if any(it.glob("*.profraw"))], build.setup.llvm.tools

    @cached_property
    def _segments(self) -> dict[str, list[_Segment]]:
        found, folders, tools = {}, self._folders, self._tools
        if folders and self._units:
            merged = folders[0].with_suffix(".profdata")
            process.run([tools["llvm-profdata"], "merge", "--failure-mode=all", "-o", merged, *folders]).require()
            objects = (f"-object={library}" for library in self._units.values())
            flags = ("-skip-functions", "-skip-expansions", "-ignore-filename-regex=^/", f"-instr-profile={merged}")
            exported = process.run([tools["llvm-cov"], "export", *flags, *objects])
            # A side may have no function at all.
            is_empty = "no coverage data found" in exported.stderr.lower()
            for file in () if is_empty else json.loads(exported.require().stdout)["data"][0]["files"]:
                found[os.path.normpath(file["filename"])] = [_Segment(*item) for item in file["segments"]]
        return found

    def state_of(self, change: Change) -> LineState | None:
        file, line = change.place
        if file not in self._code.device_files:
            return "not-compiled"
        outline = self._outline(file)
        entity = outline.entity_at(line)
        is_between = change.is_removal or (
            outline.lines[line - 1].lstrip().startswith("#") and not (entity and entity.is_macro)
        )
        if entity is None or (is_between and line == entity.first):
            return "unknown"
        if entity.is_forward or entity.is_macro_call:
            return None if entity.is_forward else "unknown"
        if not any(file in self._code.read_by(unit) for unit in self._units):
            return "not-run"
        if self._preprocessing.is_without_effect(change):
            return "not-compiled"
        if self._is_in_unused_lambda(file, line):
            return "not-run" if self._is_active(file, entity, line) else "not-compiled"
        if entity.body and line < entity.body[0] + is_between:
            segments = self._over(file, entity.body[0], entity.body[1], entity.body[1])
        elif is_between:
            # An #if that is not taken begins at its own line, so the place just before it is asked.
            segments = self._over(file, line, 0, 0)
        else:
            segments = self._on_line(file, line, change.columns, entity)
        if any(item.runs for item in segments):
            return "ran"
        if (segments and not segments[0].has_count and segments[0].starts_region) or not self._is_active(
            file, entity, line
        ):
            return "not-compiled"
        if entity.body or any(item.has_count for item in segments):
            # The compiler may have run it, which no counter shows.
            return "unknown" if entity.is_constexpr else "not-run"
        if entity.is_type and not self._is_data(outline, entity, line):
            return "not-run"
        return "used" if self._is_used(entity) else "unknown"

    def entered(self, change: Change) -> bool:
        file, line = change.place
        entity = self._outline(file).entity_at(line) if file in self._segments else None
        is_entered = (
            entity and entity.body and any(item.runs for item in self._over(file, *entity.body, entity.body[1]))
        )
        return bool(is_entered) or self.state_of(change) in RAN

    def _outline(self, file: str) -> Outline:
        return outline_of(self._code.compiled_text(file))

    def _on_line(self, file: str, line: int, columns: tuple[int, int] | None, entity: Entity) -> list[_Segment]:
        text, original = (it.split("\n")[line - 1] for it in (self._code.compiled_text(file), self._code.text(file)))
        code = self._outline(file).lines[line - 1]
        if not columns or text != original or entity.is_macro:
            columns = (len(code) - len(code.lstrip(" \t}")) + 1, len(code))
        if entity.body and line == entity.body[0]:
            columns = (max(columns[0], entity.body[1]), max(columns[1], entity.body[1]))
        return self._over(file, line, *columns)

    def _over(self, file: str, line: int, first: int, last: int) -> list[_Segment]:
        """The segment that holds at the first column, and the regions that start up to the last."""
        segments = self._segments.get(file, [])
        start, end = (bisect.bisect_right(segments, (line, column), key=lambda it: it[:2]) for column in (first, last))
        return [
            *segments[max(start - 1, 0) : start],
            *(it for it in segments[start:end] if it.starts_region and not it.is_gap),
        ]

    @staticmethod
    def _is_data(outline: Outline, entity: Entity, line: int) -> bool:
        """A member function that was never instantiated has no counter either."""
        above = "".join(outline.lines[entity.first - 1 : line - 1])
        return above.count("{") - above.count("}") <= 1 and not re.search(r"\)[^;=]*\{", outline.lines[line - 1])

    def _is_active(self, file: str, entity: Entity, line: int) -> bool:
        """Whether the preprocessor keeps it. Coverage says so only within functions that were compiled."""
        is_directive = self._outline(file).lines[line - 1].lstrip().startswith("#")
        return self._preprocessing.keeps(file, entity.first if entity.is_macro or is_directive else line)

    def _is_in_unused_lambda(self, file: str, line: int) -> bool:
        """It has no counter of its own, so its lines seem to have that of the code around it."""
        brace = self._outline(file).lambda_around(line)
        return brace is not None and all(item[:2] != brace for item in self._over(file, *brace, brace[1]))

    def _is_used(self, entity: Entity) -> bool:
        """By a line that ran, maybe through other constants, macros and types."""
        names, seen = set(entity.names), {entity}
        while not names & self._words_that_ran:
            users = {it for it in self._constants if it.words & names} - seen
            if not users:
                return False
            seen |= users
            names = {name for user in users for name in user.names}
        return True

    @cached_property
    def _constants(self) -> list[Entity]:
        outlines = map(self._outline, self._code.read_by(*self._units))
        return [
            it for outline in outlines for it in outline.entities if not (it.body or it.is_forward or it.is_macro_call)
        ]

    @cached_property
    def _words_that_ran(self) -> set[str]:
        words: set[str] = set()
        for file in self._segments.keys() & self._code.device_files:
            outline = self._outline(file)
            for entity in outline.entities:
                if entity.body and any(item.runs for item in self._over(file, *entity.body, entity.body[1])):
                    for line in range(entity.body[0], entity.last + 1):
                        if any(item.runs for item in self._over(file, line, 1, len(outline.lines[line - 1]))):
                            words |= outline.words_on(line)
        return words


@dataclass(frozen=True)
class Witnessed:
    """What coverage showed."""

    evidence: ExecutionEvidence
    lines: tuple[ChangedLines, ...] = ()
    reaching: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def witnessed(arms: EmulatedArms, folders: Mapping[str, Path], unjudged: Path) -> Witnessed:
    """`folders` hold the counters of each operation, and `unjudged` those of the cases that fail in both arms."""
    if not arms.all_changes and not arms.unwatched and not arms.experiment.patches:
        return Witnessed(ExecutionEvidence(Execution.NO_PATCH))
    changes, whole, failing = arms.all_changes, Coverage(arms, folders.values()), Coverage(arms, [unjudged])

    def is_reached_by(name: str) -> bool:
        coverage = whole if len(folders) == 1 else Coverage(arms, [folders[name]])
        return any(map(coverage.has_run, changes))

    states = {change: state for change in changes if (state := whole.state_of(change))}
    hidden = [change for change in states if failing.has_run(change)]
    states |= {change: "unknown" for change in hidden if states[change] not in RAN}
    reached = in_parallel(is_reached_by, folders, arms.patched.setup.jobs)
    reaching = tuple(name for name, is_reached in zip(folders, reached, strict=True) if is_reached)
    sighting = _doubt(hidden) or _unseen(arms, states, bool(folders)) or ExecutionEvidence(Execution.SEEN)
    return Witnessed(sighting, in_runs((*it, ()) for it in states.items()), reaching, tuple(_notes(arms)))


def _doubt(hidden: Sequence[Change]) -> ExecutionEvidence | None:
    """A reason why even lines that ran prove nothing."""
    if hidden:
        return ExecutionEvidence(
            Execution.UNKNOWN,
            f"Cases that fail in the baseline too run {listed([str(change.place) for change in hidden], 3)}, and would "
            "hide a wrong result there. Mend their failure, or leave them out with -o or `-- -p REGEX`.",
        )
    return None


def _unseen(arms: EmulatedArms, states: Mapping[Change, LineState], has_cases: bool) -> ExecutionEvidence | None:
    by_patch = {name: {states.get(change) for change in own} for name, own in arms.changes.items()}
    unseen = {name: found for name, found in by_patch.items() if not found.intersection(RAN)}
    if not unseen:
        return None
    what = listed(
        [name or ("the change outside the patches" if len(by_patch) > 1 else "the change") for name in unseen]
    )
    if any("unknown" in found for found in unseen.values()):
        note = f"No line of {what} was seen to run. Coverage misses what only the compiler evaluates."
        return ExecutionEvidence(Execution.UNKNOWN, note)
    where = "in any case" if has_cases else "and no operation of the tests reaches one"
    advice = "Add a case to the tests that reaches it, or try another -o, --arch or backend."
    if not arms.all_changes:
        return ExecutionEvidence(
            Execution.NOT_RUN, f"There is no GPU code in {what}, so it has not passed. Try another backend."
        )
    return ExecutionEvidence(Execution.NOT_RUN, f"No line of {what} ran {where}, so it has not passed. {advice}")


def _notes(arms: EmulatedArms) -> Iterator[str]:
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


def _not_in_the_checkout(arms: EmulatedArms) -> list[str]:
    root, code = arms.experiment.checkout.root, arms.patched.code
    files = sorted({change.place.file for change in arms.all_changes} & code.sources.files.keys())
    return [
        file for file in files if not (root / file).is_file() or (root / file).read_bytes() != code.sources.read(file)
    ]
