"""Decide how each changed line of an arm's patches can be seen to run, and put those probes into its sources."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from patchforge.build.builder import Builder
from patchforge.build.unit_sources import UnitSources
from patchforge.cxx.source import CODE_ENDINGS, GPU_ENDINGS, SHADER_ENDINGS
from patchforge.cxx.statements import Definition
from patchforge.measure.changes import Change, Difference, changes_by_step
from patchforge.measure.preparing import PreparedArm
from patchforge.measure.sightings import WatchedLine
from patchforge.probes.files import ProbedFile, ProbedSources, Use, header_number
from patchforge.probes.instances import changed_instances, probe_instances, units_reaching
from patchforge.results.payloads import LineState
from patchforge.support.progress import say
from patchforge.workspace.sources import Sources
from patchforge.workspace.targets import Hook, Units, Witness

# Past this many units to compile again, constants are not judged one by one.
_FEW_UNITS = 12
_MOST_USES = 400
_CONDITIONAL = re.compile(r"\s*#\s*(?:if|el|endif)")
_GUARD = re.compile(r"[\s}]*(?:else\s+)?if\b[^;]*", re.DOTALL)
# A row of such a table belongs to one type or operation, and naming the table says nothing of it.
_DESIGNATED_ROW = re.compile(r"\[\s*\w+\s*\]\s*=\s*\{.*\[\s*\w+\s*\]\s*=", re.DOTALL)


@dataclass
class _Line:
    """A watched line in the making."""

    patch: str
    change: Change
    owner: Definition | None = None
    ran: int | None = None
    used: int | None = None
    kernels: int | None = None
    needs: set[int] = field(default_factory=set)
    # Whether it did not run if all its probes stay silent.
    is_covered: bool = False
    is_built: bool = True
    is_a_guard: bool = False
    # Whether only the kernels' machine code shows where it counts, and for a constant, the GPU code that names it.
    reaches_kernels: bool = False
    device_uses: list[Use] | None = None

    @property
    def watched(self) -> WatchedLine:
        using = frozenset(filter(None, (self.used, self.kernels)))
        silence: LineState = "not-compiled" if not self.is_built else "not-run" if self.is_covered else "unknown"
        return WatchedLine(self.patch, self.change, self.ran, using, frozenset(self.needs), silence, self.is_a_guard)


class Placing:
    """For the patches of one arm that have no witness of their own."""

    def __init__(self, arm: PreparedArm, builder: Builder, *, in_constexpr: bool) -> None:
        """Without `in_constexpr`, no constexpr function gets a probe."""
        self._in_constexpr = in_constexpr
        self._arm, self._builder, self._layout = arm, builder, builder.checkout.layout
        self._backend = builder.toolchain.backend
        self._units, self._settings = self._layout.units or Units(()), self._layout.witness or Witness()
        self._code = UnitSources(arm.sources, self._units)
        self._probed = ProbedSources(self._code)
        self._numbers = itertools.count(header_number("FIRST_PROBE"))
        steps = [UnitSources(sources, self._units) for sources in arm.steps]
        self._base = steps[0]
        self._difference = Difference(self._base.text, self._code.text)
        self._lines = [
            line
            for patch, changes in zip(arm.patches, changes_by_step(steps, self._code), strict=True)
            if patch.name not in arm.witnesses
            for change in self._watched(changes)
            if (line := self._placed(_Line(patch.name, change)))
        ]
        self._place_in_kernels([line for line in self._lines if line.reaches_kernels])

    @property
    def lines(self) -> tuple[WatchedLine, ...]:
        return tuple(line.watched for line in self._lines)

    def sources(self) -> Sources | None:
        """None if no line could get a probe."""
        if not any(line.ran or line.used or line.kernels for line in self._lines):
            return None
        has_shaders = any(file.is_shader and file.text for file in self._probed.files.values())
        self._hook(self._settings.reports)
        for hook in self._settings.windows:
            self._hook([hook])
        self._hook(self._settings.shaders if has_shaders else ())
        return self._arm.sources.with_changes(
            {path: text for path, it in self._probed.files.items() if (text := it.text)}
        )

    def _hook(self, hooks: Sequence[Hook]) -> None:
        """All or none, since half of them would make silence look like an answer."""
        places = [
            [
                (file, it.body.start + 1)
                for file in self._present(hook.files)
                for it in file.source.functions(hook.function)
            ]
            for hook in hooks
        ]
        for hook, found in zip(hooks, places, strict=True) if all(places) else ():
            for file, offset in found:
                file.insert(offset, hook.text)

    def _present(self, paths: Sequence[str]) -> list[ProbedFile]:
        return [self._probed.file(path) for path in paths if path in self._code.sources.files]

    def _watched(self, changes: Sequence[Change]) -> Sequence[Change]:
        """A new test case always runs, which says nothing of the code that it is for."""
        code = [it for it in changes if it.place.file.endswith(CODE_ENDINGS) or self._is_built(it.place.file)]
        return [it for it in code if not self._settings.is_a_test(it.place.file)] or code

    def _is_built(self, path: str) -> bool:
        owners = self._layout.backends_owning([path])
        return not (
            self._layout.is_unbuilt(path)
            or (owners and self._backend.name not in owners)
            or (path.endswith(SHADER_ENDINGS) and not self._backend.compiles_shaders)
            or (path.endswith(GPU_ENDINGS) and not self._has_kernels)
        )

    @property
    def _has_kernels(self) -> bool:
        return self._backend.needs_gpu and not self._backend.compiles_shaders

    def _number(self) -> int | None:
        return number if (number := next(self._numbers)) < header_number("PROBES") else None

    def _placed(self, line: _Line) -> _Line | None:
        """None for one that does nothing by itself, such as a prototype."""
        change, path = line.change, line.change.place.file
        if not self._is_built(path):
            return replace(line, is_built=False)
        if not path.endswith(CODE_ENDINGS) or path not in self._code.sources.files or not (number := self._number()):
            return line
        file = self._probed.file(path)
        offset = start = file.offset_of(change.place.line, change.columns[0] if change.columns else 1)
        if not change.is_removal and (first := re.compile(r"[^\s}]").search(file.source.code, start)):
            offset = first.start() if "\n" not in file.source.text[start : first.start()] else start
        owner, directive = file.definition_at(offset), file.source.directive_at(offset)
        if owner and change.is_removal and not file.source.code[owner.span.start : offset].strip():
            owner = None
        if owner and owner.is_forward:
            return None
        line.owner = owner
        if owner and owner.body:
            self._place_in_function(line, file, owner, directive.start if directive else offset, number)
        elif file.is_shader and (owner is None or owner.names == ("layout",)):
            self._place_at_uses(line, file, ("main",), offset, number)
        elif owner and not _DESIGNATED_ROW.search(file.source.skeleton, *owner.span):
            self._place_at_uses(line, file, owner.names, offset, number)
        else:
            line.reaches_kernels = self._is_read_by_kernels(path)
        return line

    def _place_in_function(self, line: _Line, file: ProbedFile, owner: Definition, offset: int, number: int) -> None:
        is_directive = not line.change.is_removal and file.source.directive_at(offset) is not None
        in_kernels = owner.is_for_device and self._is_read_by_kernels(file.path)
        # Whether an #if or a #pragma makes a difference shows only in the machine code.
        if is_directive and in_kernels:
            line.reaches_kernels = line.is_covered = True
            return
        is_gap = line.change.is_removal or is_directive
        replaced = self._difference.replaced_by(line.change)
        text = file.source.code[file.offset_of(line.change.place.line) : file.source.line_end(offset)]
        if is_gap and any(map(_CONDITIONAL.match, (*replaced, text) if is_directive else replaced)):
            place = partial(file.probe_other_branch, was=replaced)
        else:
            place = partial(file.probe_gap if is_gap else file.probe)
        line.is_a_guard = not (is_gap or line.change.columns) and bool(_GUARD.fullmatch(text))
        if (self._in_constexpr or not owner.is_constexpr) and place(owner, offset, number):
            line.needs |= self._needs(file, owner)
            line.ran, line.used = (None, number) if file.is_shader else (number, None)
            line.is_covered = not owner.is_constexpr
        line.reaches_kernels = in_kernels and (owner.is_constexpr or not line.ran)

    def _place_at_uses(self, line: _Line, file: ProbedFile, names: Sequence[str], offset: int, number: int) -> None:
        uses = list(itertools.islice(self._uses_of(file, names), _MOST_USES + 1))
        file.mark_as_compiled(offset, number)
        is_new = not any(re.search(rf"\b{re.escape(it)}\b", self._base.text(file.path)) for it in names)
        by_kernels = self._is_read_by_kernels(file.path) and not is_new
        line.device_uses = [use for use in uses if by_kernels and use[1].is_for_device]
        line.used, line.reaches_kernels = number, bool(line.device_uses)
        placed = [self._probe_use(line, *use, number) for use in uses if use not in line.device_uses]
        line.is_covered = bool(uses) and len(uses) <= _MOST_USES and all(placed)

    def _probe_use(self, line: _Line, file: ProbedFile, function: Definition, offset: int, number: int) -> bool:
        line.needs |= self._needs(file, function)
        if function.is_constexpr and not self._in_constexpr:
            return False
        return file.probe(function, offset, number, if_compiled=True) and not function.is_constexpr

    def _needs(self, file: ProbedFile, function: Definition) -> set[int]:
        if file.is_shader:
            return {header_number("WATCHED_SHADERS")}
        return {header_number("READ_THE_GPU")} if self._has_kernels and function.is_marked_for_device else set()

    def _is_read_by_kernels(self, path: str) -> bool:
        return self._has_kernels and path in self._code.device_files

    @cached_property
    def _built_code(self) -> list[str]:
        files = self._code.sources.files
        code = (path for path, blob in files.items() if path.endswith(CODE_ENDINGS) and not blob.is_link)
        return sorted(path for path in code if self._is_built(path) and not self._settings.is_a_test(path))

    def _uses_of(self, home: ProbedFile, names: Sequence[str]) -> Iterator[Use]:
        readers = (path for path in self._built_code if home.path in self._code.read_by(path))
        return self._probed.uses_of(names, self._code.read_by(*readers), lambda user: user.body)

    def _place_in_kernels(self, lines: Sequence[_Line]) -> None:
        """Each hunk is undone, to see which kernels then differ. Where that is too dear, a constant's name counts."""
        difference, hunks = self._difference, defaultdict(list)
        for line in lines:
            hunks[line.change.place.file, difference.hunk_of(line.change)].append(line)
        groups: Sequence[Sequence[_Line]] = list(hunks.values())
        if is_dear := sum(len(self._units_of(group)) for group in groups) > _FEW_UNITS:
            groups = [list(own) for _, own in itertools.groupby(lines, key=lambda line: line.patch)]
        seen_otherwise = {line.patch for line in self._lines if line.ran and not line.reaches_kernels}
        for group in groups:
            if (is_dear and group[0].patch in seen_otherwise) or not self._place_in_instances(group):
                for line in group:
                    placed = [self._probe_use(line, *use, line.used or 0) for use in line.device_uses or ()]
                    line.is_covered &= bool(placed) and all(placed)

    def _units_of(self, lines: Sequence[_Line]) -> list[str]:
        homes = {(line.change.place.file, line.owner) for line in lines}
        return sorted({unit for home in homes for unit in units_reaching(self._probed, *home)})

    def _place_in_instances(self, lines: Sequence[_Line]) -> bool:
        changes = [line.change for line in lines]
        paths = {change.place.file for change in changes}
        undone = {path: self._difference.undone([it for it in changes if it.place.file == path]) for path in paths}
        say(f"looking for the kernels that {changes[0].place} changes")
        found = changed_instances(self._code, undone, self._units_of(lines), self._builder)
        if found is None or not (number := self._number()):
            return False
        is_whole = probe_instances(self._probed, found, number)
        for line in lines:
            line.kernels = number if found else None
            line.needs |= {header_number("READ_THE_GPU")} if found else set()
            # A constexpr function that changes no kernel may yet give the host a constant.
            line.is_covered = is_whole and (line.is_covered or (bool(found) and line.device_uses is None))
        return True
