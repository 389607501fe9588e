"""Which process, build and device each row of a llama-bench log comes from, by the lines around it."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from patchforge.formats.records import LogSource
from patchforge.formats.text import is_fatal
from patchforge.results.provenance import shareable

_BANNER = re.compile(r"ggml_\w+: found \d+ \w+ devices", re.IGNORECASE)
_OPENING = re.compile(r"\s*(?:\[\s*(?:\{|$)|CREATE TABLE)")
_DEVICE = re.compile(r"(?:Device (\d+): |ggml_vulkan: (\d+) = )([^,|]+)")
_CHOSEN = re.compile(r"([a-z]+)(\d+)")
_PROGRAM = re.compile(r"\bllama-bench(?:\.exe)? +-")
_SHELL = re.compile(rf"\b(export|unset) +[A-Z]|{_PROGRAM.pattern}")
_ASSIGNMENT = re.compile(r"(?<![\w-])([A-Z][A-Z\d_]*)=([^\s;]*)")
_FAMILIES = {"vulkan": "vulkan", "rocm": "cuda", "hip": "cuda", "cuda": "cuda", "musa": "cuda"}

# By index, each device's name and architecture.
_Listing = dict[int, tuple[str, str]]


def has_banner(text: str) -> bool:
    return bool(_BANNER.search(text))


class Surroundings:
    """One paste may hold many runs, so what a line says holds only for the rows near it."""

    def __init__(self, lines: Sequence[str], header_lines: Sequence[int], row_lines: Set[int]) -> None:
        openings, fatal_lines = set(header_lines), []
        self._builds: list[tuple[int, str]] = []
        self._listings: dict[str, list[tuple[int, _Listing]]] = defaultdict(list)
        self._commands = list(_commands(lines, row_lines))
        openings.update(number for number, _ in self._commands)
        for number, line in enumerate(lines, 1):
            if _BANNER.search(line) or _OPENING.match(line):
                openings.add(number)
            elif built := re.match(r"\s*build: (\w+)", line):
                self._builds.append((number, built[1]))
            elif device := _DEVICE.search(line[:1000]):
                index, listings = int((device[1] or device[2])[:6]), self._listings["cuda" if device[1] else "vulkan"]
                if not listings or index in listings[-1][1]:
                    listings.append((number, {}))
                listings[-1][1][index] = (device[3].strip(), _architecture(line))
            elif number not in row_lines and is_fatal(line):
                fatal_lines.append(number)
        builds, first_row, last_row = self._builds, min(row_lines), max(row_lines)
        self._starts = sorted({*openings, *fatal_lines, *(number for number, _ in builds)})
        with_rows = set(map(self.process, row_lines))
        without_rows = set(map(self.process, openings)) - with_rows
        ends = {self.process(number - 1): lines[number - 1].strip()[:200] for number in fatal_lines}
        self._crashes = {process: words for process, words in ends.items() if process in with_rows}
        # The last words of each run that began and gave no figure.
        self.failed_runs = tuple(words for process, words in ends.items() if process in without_rows)
        self._has_one_build = len({name for _, name in builds}) == 1
        # llama-bench names its build below the table, and people sometimes above it.
        self._names_builds_above = bool(builds) and builds[0][0] < first_row and builds[-1][0] < last_row

    def origin(self, line: int, fields: Mapping[str, Any]) -> LogSource:
        backend = str(fields.get("backends") or fields.get("backend") or "")
        devices = self._devices(line, fields, backend.lower())
        names, architectures = (", ".join(dict.fromkeys(filter(None, (it[at] for it in devices)))) for at in (0, 1))
        build = str(fields.get("build_commit") or self._build(line))
        return LogSource(build, backend, names, architectures)

    def process(self, line: int) -> int:
        return bisect(self._starts, line)

    def environment(self, line: int) -> str:
        at = bisect(self._commands, line, key=lambda command: command[0])
        return self._commands[at - 1][1] if at else ""

    def crash(self, line: int) -> str:
        """How the process that wrote this row died, if it did."""
        return self._crashes.get(self.process(line), "")

    def _build(self, line: int) -> str:
        if self.crash(line) and not self._names_builds_above:
            return ""
        at = 0 if self._has_one_build else bisect(self._builds, (line, "")) - self._names_builds_above
        return self._builds[at][1] if at < len(self._builds) else ""

    def _devices(self, line: int, fields: Mapping[str, Any], backend: str) -> list[tuple[str, str]]:
        families = [family for word, family in _FAMILIES.items() if word in backend] if backend else self._listings
        listed = {family: found for family in families if (found := self._listing(family, line))}
        if not listed and (named := str(fields.get("gpu_info") or fields.get("gpu") or "")):
            listed = {"": {index: (name, _architecture(name)) for index, name in enumerate(named.split(", "))}}
        wanted = str(fields.get("devices") or fields.get("dev") or "").lower()
        if wanted == "none":
            return [("CPU", "")]
        if chosen := _CHOSEN.findall(wanted):
            # `gpu_info` runs through every backend's devices, so an index holds only when there is one backend.
            flat = listed.get("", {}) if "," not in backend.replace(",rpc", "") else {}
            return [listed.get(_FAMILIES.get(kind, ""), flat).get(int(at[:6]), (kind + at, "")) for kind, at in chosen]
        devices = [device for listing in listed.values() for device in listing.values()]
        if (fields.get("split_mode") or fields.get("sm")) == "none":
            main = str(fields.get("main_gpu") or 0)
            return [device for index, device in enumerate(devices) if str(index) == main] or devices
        return devices

    def _listing(self, family: str, line: int) -> _Listing:
        listings = self._listings.get(family)
        return listings[max(bisect(listings, line, key=lambda it: it[0]) - 1, 0)][1] if listings else {}


def _commands(lines: Sequence[str], row_lines: Set[int]) -> Iterator[tuple[int, str]]:
    """Each line that starts llama-bench, with the variables that the log shows it to have."""
    exported: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        if number in row_lines or not (found := _SHELL.search(line[:1000])):
            continue
        if found[1] == "unset":
            exported = {name: value for name, value in exported.items() if name not in line.split()}
        elif found[1]:
            exported |= dict(_ASSIGNMENT.findall(line))
        if program := _PROGRAM.search(line[:1000]):
            own = exported | dict(_ASSIGNMENT.findall(line[: program.start()]))
            yield number, " ".join(f"{name}={value}" for name, value in shareable(own).items())


def _architecture(text: str) -> str:
    found = re.search(r"\bgfx\w+", text, re.IGNORECASE)
    return found[0].lower() if found else ""
