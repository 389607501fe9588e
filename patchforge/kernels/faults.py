"""The faults that the emulator reports in a harness, in words that lead to the checkout's lines."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from patchforge.build.harnesses import SOURCE_NAME, HarnessCompiler
from patchforge.emulator.faults import MARK, FaultReport, PrintedFault, Symbolizer, is_same_fault
from patchforge.measure.changes import Difference, Place
from patchforge.results.model import BASELINE
from patchforge.support.process import Finished

_LAST_WORDS = re.compile(r"ERROR: \w+Sanitizer: [\w-]+|runtime error: .*|harness: .*")
_BASELINE_FOLDER = f"{BASELINE}/"


@dataclass(frozen=True)
class FaultReader:
    """For one program that `compiler` made."""

    compiler: HarnessCompiler
    files: Callable[[str], str]

    def race_in(self, printed: str) -> str:
        """The first that is not upstream's. It is that if the baseline's kernel has it on the same lines."""
        races = [report for report in self._reports(printed) if report.kind == "race"]
        upstreams = [_in_the_checkout(report) for report in races if _is_in_the_baseline(report)]
        difference = Difference(lambda path: self.files(_BASELINE_FOLDER + path), self.files)
        for report in races:
            is_known = any(is_same_fault(difference, _in_the_checkout(report), old) for old in upstreams)
            if not is_known and not _is_in_the_baseline(report):
                return self._described(report)
        return ""

    def lockstep_in(self, printed: str) -> str:
        return next((self._described(it) for it in self._reports(printed) if it.kind == "lockstep"), "")

    def crash_of(self, finished: Finished) -> str:
        if said := _LAST_WORDS.search(finished.stderr):
            return said[0][:200]
        last_line = finished.stdout.rstrip().rpartition("\n")[2]
        reported = next(map(self._described, self._reports(last_line)), None) if not finished.timed_out else None
        return reported or f"it {finished.ending}: {finished.stderr.strip()[-200:]}".rstrip(": ")

    def _reports(self, printed: str) -> Iterator[FaultReport]:
        if (llvm := self.compiler.watching) and MARK in printed:
            symbolizer = Symbolizer(llvm, self.compiler.units.folder)
            for line in re.findall(rf"(?m)^{MARK}(.*\}})$", printed):
                yield symbolizer.located(msgspec.json.decode(line, type=PrintedFault))

    def _described(self, report: FaultReport) -> str:
        places = " and ".join(map(self._quoted, filter(None, (*report.places[:1], report.other))))
        what = f"the emulator lacks {report.detail}" if report.kind == "gap" else f"{report.kind}: {report.detail}"
        return f"{what}, at {places}" if places else what

    def _quoted(self, place: Place) -> str:
        line = "".join(self.files(place.file).split("\n")[place.line - 1 : place.line]).strip()[:120]
        return f"{place} `{line}`" if line else str(place)


def _is_in_the_baseline(report: FaultReport) -> bool:
    return any(place.file.startswith(_BASELINE_FOLDER) for place in report.places)


def _in_the_checkout(report: FaultReport) -> FaultReport:
    """Without the harness's own lines, which differ between the arms."""

    def lifted(*places: Place | None) -> tuple[Place, ...]:
        kept = (place for place in places if place and place.file != SOURCE_NAME)
        return tuple(Place(file.removeprefix(_BASELINE_FOLDER), line) for file, line in kept)

    return FaultReport(report.kind, report.detail, lifted(*report.places), next(iter(lifted(report.other)), None))
