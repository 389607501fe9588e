"""What the preprocessor makes of a change, on the host's side or the device's."""

import os
import re
from collections.abc import Iterator

from patchforge.emulator.build import EmulatedBuild
from patchforge.emulator.code import Side
from patchforge.emulator.outline import outline_of
from patchforge.measure.changes import Change
from patchforge.patching.diffs import hunks

_LINE_MARKER = re.compile(r'# (\d+) "(.*)"')


class Preprocessing:
    """Of the patched arm's files, as the units that are loaded by now read them."""

    def __init__(self, reference: EmulatedBuild, patched: EmulatedBuild, side: Side) -> None:
        self._reference, self._patched, self._side = reference, patched, side
        self._readers: dict[str, str | None] = {}
        self._kept: dict[tuple[str, str], dict[int, str]] = {}

    def keeps(self, file: str, line: int) -> bool:
        return line in self._kept_lines(self._patched, file)

    def is_without_effect(self, change: Change) -> bool:
        """Whether it is an #if or a removal that leaves the compiler the same code as before."""
        file, line = change.place
        extent = (line, line) if change.is_removal else self._conditional_at(file, line)
        if extent is None:
            return False
        old, new = (self._kept_lines(build, file) for build in (self._reference, self._patched))
        numbers = [0, *new, len(self._patched.code.text(file))]
        return not any(
            numbers[hunk.new_start] < extent[1] and extent[0] <= numbers[hunk.new_end + 1]
            for hunk in hunks(list(old.values()), list(new.values()))
        )

    def _conditional_at(self, file: str, line: int) -> tuple[int, int] | None:
        conditionals = outline_of(self._patched.code.compiled_text(file)).conditionals
        return next(((lines[0], lines[-1]) for lines in conditionals if line in lines), None)

    def _reader(self, file: str) -> str | None:
        """A unit may name a header and still leave it out."""
        if not self._readers.get(file):
            build = self._patched
            units = (unit for unit in sorted(build.loader.libraries) if file in build.code.read_by(unit))
            self._readers[file] = next(
                (it for it in units if any(_lines_of(build.preprocessed(it, self._side), file))), None
            )
        return self._readers[file]

    def _kept_lines(self, build: EmulatedBuild, file: str) -> dict[int, str]:
        unit = self._reader(file)
        if unit is None or unit not in build.code.device_units:
            return {}
        if (build.label, file) not in self._kept:
            self._kept[build.label, file] = dict(_lines_of(build.preprocessed(unit, self._side), file))
        return self._kept[build.label, file]


def _lines_of(preprocessed: str, file: str) -> Iterator[tuple[int, str]]:
    is_inside, line = False, 0
    for text in preprocessed.split("\n"):
        if marker := _LINE_MARKER.match(text):
            is_inside, line = os.path.normpath(marker[2]) == file, int(marker[1])
            continue
        if is_inside and text.strip():
            yield line, text.strip()
        line += 1
