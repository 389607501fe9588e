"""An arm's sources as translation units: which files are units, and what each includes."""

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from patchforge.cxx.source import BYTE_ORDER_MARK, Source
from patchforge.support.errors import BadInput
from patchforge.support.files import decode
from patchforge.workspace.sources import Sources
from patchforge.workspace.targets import Units

# A macro may hold the name of a file to include.
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*(?:include|define[ \t]+\w+)[ \t]*(["<])([^">\n]+)', re.MULTILINE)
_MAX_LINKS = 8
_OFF = ("", "0", "OFF", "NO", "FALSE", "N")
_ON = ("ON", "YES", "TRUE", "Y")


class UnitSources:
    """Paths are from the checkout's root. Includes are followed whatever #if they stand under."""

    def __init__(self, sources: Sources, units: Units, excluded: Collection[str] = ()) -> None:
        self.sources, self.units, self._excluded = sources, units, excluded
        self._texts: dict[str, str] = {}
        self._includes: dict[str, list[str]] = {}
        self.device_units = self.matching(units.sources)

    def text(self, path: str) -> str:
        """Empty for a file that this arm lacks."""
        if path not in self._texts:
            real = path
            for _ in range(_MAX_LINKS):
                if real in self.sources.files and self.sources.files[real].is_link:
                    real = posixpath.normpath(posixpath.join(posixpath.dirname(real), decode(self.sources.read(real))))
            text = decode(self.sources.read(real)) if real in self.sources.files else ""
            self._texts[path] = text.removeprefix(BYTE_ORDER_MARK).replace("\r\n", "\n")
        return self._texts[path]

    def units_reading(self, paths: Collection[str]) -> list[str]:
        return [unit for unit in self.device_units if not self.read_by(unit).isdisjoint(paths)]

    def read_by(self, *paths: str) -> set[str]:
        """These files and all that they include."""
        found, pending = set(paths), list(paths)
        while pending:
            path = pending.pop()
            if path not in self._includes:
                self._includes[path] = self.included_in(self.text(path), posixpath.dirname(path))
            pending += set(self._includes[path]) - found
            found.update(self._includes[path])
        return found

    def included_in(self, text: str, folder: str | None = None) -> list[str]:
        found = []
        for quote, name in _INCLUDE.findall(text):
            folders = (*([folder] if folder is not None and quote == '"' else []), *self.units.include_folders)
            places = (posixpath.normpath(posixpath.join(it, name)) for it in folders)
            found += [place for place in places if place in self.sources.files][:1]
        return found

    @cached_property
    def device_files(self) -> set[str]:
        return self.read_by(*self.device_units)

    def matching(self, patterns: Iterable[str]) -> list[str]:
        def matches(path: str, pattern: str) -> bool:
            return path.count("/") == pattern.count("/") and PurePosixPath(path).match(pattern)

        found = {path for pattern in patterns for path in self.sources.files if matches(path, pattern)}
        return sorted(path for path in found if not any(matches(path, it) for it in self._excluded))


def macro_flags(
    configured_flags: Sequence[str], defines: Sequence[str], codes: Sequence[UnitSources]
) -> tuple[str, ...]:
    """No CMake runs, so a definition counts only where the code itself tests a macro of that name."""
    configured = [flag.removeprefix("-D") for flag in configured_flags if flag.startswith("-D")]
    macros = {}
    for define in (*configured, *defines):
        name, _, value = re.sub(r":\w+=", "=", define, count=1).partition("=")
        tested = re.compile(rf"^\s*#\s*(?:el)?if.*\b{re.escape(name)}\b", re.MULTILINE)
        if any(
            tested.search(code.text(file)) for code in codes for file in code.device_files if name in code.text(file)
        ):
            is_off = value.upper() in _OFF and "=" in define and not (value == "0" and _has_a_value(name, codes))
            macros[name] = (
                f"-U{name}" if is_off else f"-D{name}" + (f"={value}" if value and value.upper() not in _ON else "")
            )
        elif define in defines:
            raise BadInput(f"no CMake runs here, and the GPU code tests no macro {name}. Leave out -D{define}.")
    return tuple(macros.values())


def _has_a_value(macro: str, codes: Sequence[UnitSources]) -> bool:
    """Whether the code does more with it than to ask if it is defined."""
    texts = {code.text(file) for code in codes for file in code.device_files if macro in code.text(file)}
    uses = (re.sub(r"(?:\bifn?def|\bdefined)[\s(]+\w+", "", Source(text).code) for text in texts)
    return any(re.search(rf"\b{re.escape(macro)}\b", text) for text in uses)
