"""Which process, build, device and model each row of a benchmark's log comes from, by the lines around it."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

from patchforge.formats.apart import HEADING
from patchforge.formats.records import LogSource
from patchforge.formats.text import is_fatal, speaker_of
from patchforge.results.bench_settings import model_file_name
from patchforge.results.points import grouped
from patchforge.results.provenance import shareable

_BANNER = re.compile(r"ggml_\w+: found \d+ (\w+) devices", re.IGNORECASE)
_OPENING = re.compile(r"\s*(?:\[\s*(?:\{|$)|CREATE TABLE)")
_DEVICE = re.compile(r"(?:Device (\d+): |ggml_vulkan: (\d+) = )([^,|]+)")
_SYCL_DEVICE = re.compile(r"\| ?(\d+)\| *\[\w+:\w+:\d+\]\|([^|]+)\|")
_BUILD_BELOW = re.compile(r"\s*build: (\w+)(?: \((\d+)\))?")
# Programs other than llama-bench begin with it.
_BUILD_ABOVE = re.compile(
    r"\bbuild:? (?P<number>\d+) \((?P<commit>\w+)\) with |\bbuild(?:_info)? *: b(?P<tag>\d+)-(?P<hash>\w+)"
)
_SETTINGS = re.compile(r"\b\w+: n_kv_max = ")
_MODEL = re.compile(
    r"loading model '(?P<loaded>[^']+)'|tensors from (?P<read>.+?) \(version|general\.name +(?:str +)?= (?P<name>.+)"
    r"|(?:llama-\w+|mlx_lm)\b.* (?:-m|--model|-hf)[ =]+[\"']?(?P<given>[^\s\"']+)"
    r"|^#+ (?P<heading>[\w.-]+/[\w.:-]*\d[\w.:-]*|\S+(?i:gguf|-\d+(?:\.\d+)?b\b\S*))\s*$"
)
_CHOSEN = re.compile(r"([a-z]+)(\d+)")
_PROGRAM = re.compile(r"\b(?:llama-(?:\w+-)?bench|llama-server|mlx_lm[. ]generate)(?:\.exe)? +-")
_SHELL = re.compile(rf"\b(export|unset) +[A-Z]|{_PROGRAM.pattern}")
_ASSIGNMENT = re.compile(r"(?<![\w-])([A-Z][A-Z\d_]*)=([^\s;]*)")
_FAMILIES = {"vulkan": "vulkan", "rocm": "cuda", "hip": "cuda", "cuda": "cuda", "musa": "cuda", "sycl": "sycl"}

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
        self._lines, self._rows, self._header_lines = lines, sorted(row_lines), header_lines
        self._builds_above: list[tuple[int, str]] = []
        openings.update(number for number, _ in self._commands)
        for number, line in enumerate(lines, 1):
            if _BANNER.search(line) or _OPENING.match(line):
                openings.add(number)
            elif "build" in line and (above := _BUILD_ABOVE.search(line[:1000])):
                name = _build_name(above["commit"] or above["hash"], above["number"] or above["tag"])
                self._builds_above.append((number, name))
            elif built := _BUILD_BELOW.match(line):
                self._builds.append((number, _build_name(built[1], built[2])))
            elif device := _DEVICE.search(line[:1000]):
                self._list("cuda" if device[1] else "vulkan", device[1] or device[2], device[3], number)
            elif device := _SYCL_DEVICE.match(line):
                self._list("sycl", device[1], device[2], number)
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

    def _list(self, family: str, index: str, name: str, line: int) -> None:
        listings, at = self._listings[family], int(index[:6])
        if not listings or at in listings[-1][1]:
            listings.append((line, {}))
        listings[-1][1][at] = (name.strip(), _architecture(self._lines[line - 1]))

    def origin(self, line: int, fields: Mapping[str, Any]) -> LogSource:
        is_llama_bench = "program" not in fields
        backend = str(fields.get("backends") or fields.get("backend") or "")
        backend = backend if is_llama_bench else _latest(self._backends, line)
        devices = self._devices(line, fields, backend.lower())
        names, architectures = (", ".join(dict.fromkeys(filter(None, (it[at] for it in devices)))) for at in (0, 1))
        build = _build_name(str(fields.get("build_commit") or ""), str(fields.get("build_number") or ""))
        # Another program's own line says more than the one that closes a llama-bench table further down.
        above = _latest(self._builds_above, line) if not is_llama_bench else ""
        return LogSource(build or above or self._build(line), backend, names, architectures)

    def model(self, line: int) -> str:
        """For a program whose rows name none."""
        return _latest(self._models[speaker_of(self._lines[line - 1])], line)

    def settings(self, line: int) -> dict[str, str]:
        """Those that stand above this row's table, and below the table before."""
        header = self._header_lines[bisect(self._header_lines, line) - 1]
        return self._settings.get(header, {})

    @cached_property
    def _backends(self) -> list[tuple[int, str]]:
        """A build with several announces each."""
        found = ((at, it[1]) for at, line in enumerate(self._lines, 1) if (it := _BANNER.search(line)))
        runs = grouped(found, lambda pair: bisect(self._rows, pair[0])).values()
        return [(own[0][0], ",".join(dict.fromkeys(name for _, name in own))) for own in runs]

    @cached_property
    def _settings(self) -> dict[int, dict[str, str]]:
        stated = ((number, line) for number, line in enumerate(self._lines, 1) if _SETTINGS.search(line[:200]))
        headers = [*self._header_lines, 0]
        return {
            headers[bisect(self._header_lines, at)]: dict(re.findall(r"(\w+) = ([^,\s]+)", it)) for at, it in stated
        }

    @cached_property
    def _models(self) -> dict[str, list[tuple[int, str]]]:
        """By the server that says so. Between two rows the first file counts, since a draft model loads second."""
        found = ((at, _MODEL.search(line[:1000]), line) for at, line in enumerate(self._lines, 1))
        marks = ((at, it, speaker_of(line)) for at, it, line in found if it or HEADING.match(line))
        models: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for (speaker, _), own in grouped(marks, lambda it: (it[2], bisect(self._rows, it[0]))).items():
            named = [(at, it) for at, it, _ in own if it]
            # A run that gave no row may stand before this one.
            command = max((at for at, it in named if it["given"] or it["heading"]), default=0)
            names = [(bool(it["name"]), "".join(it.groups("")).strip()) for at, it in named if at >= command]
            # Under another heading the model is unknown, as it is where a shell's variable stands for it.
            is_a_title, name = min((it for it in names if "$" not in it[1]), key=lambda it: it[0], default=(True, ""))
            models[speaker].append((own[0][0], name if is_a_title else model_file_name(name)))
        return models

    def process(self, line: int) -> int:
        return bisect(self._starts, line)

    def environment(self, line: int) -> str:
        return _latest(self._commands, line)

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
        at, devices = listings[max(bisect(listings, line, key=lambda it: it[0]) - 1, 0)] if listings else (line, {})
        # A table of another build may be from another machine.
        is_elsewhere = at < line and len({self._build(at), self._build(line)} - {""}) > 1
        return {} if is_elsewhere else devices


def _latest(said: Sequence[tuple[int, str]], line: int) -> str:
    at = bisect(said, line, key=lambda it: it[0])
    return said[at - 1][1] if at else ""


def _build_name(commit: str, number: str | None) -> str:
    """A build that was made without git, as Nix makes them, may still have a number."""
    return number if commit == "unknown" and number and number != "0" else commit


def _commands(lines: Sequence[str], row_lines: Set[int]) -> Iterator[tuple[int, str]]:
    """Each line that starts a benchmark, with the variables that the log shows it to have."""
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
