"""The faults that the emulator reports in a harness, in words that lead to the checkout's lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from patchforge.build.harnesses import HarnessCompiler
from patchforge.emulator.faults import MARK, FaultReport, Place, PrintedFault, Symbolizer
from patchforge.kernels.harness import LiftedHarness
from patchforge.results.model import BASELINE, PATCHED
from patchforge.support.process import Finished

_LAST_WORDS = re.compile(r"ERROR: \w+Sanitizer: [\w-]+|runtime error: .*|harness: .*")


@dataclass(frozen=True)
class FaultReader:
    """For the program that `compiler` made from `source`."""

    harness: LiftedHarness
    compiler: HarnessCompiler
    source: str

    def race_in(self, printed: str) -> str:
        """The first that is not upstream's. It is that if the baseline's kernel has it on the same lines."""
        races = [report for report in self._reports(printed) if report.kind == "race"]
        upstreams = {self._described(report) for report in races if self._is_in_the_baseline(report)}
        return next((text for text in map(self._described, races) if text not in upstreams), "")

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
        """Lifting keeps a line's text, but not its number."""
        return f"`{''.join(self.source.splitlines()[place.line - 1 : place.line]).strip()[:120]}`"

    def _is_in_the_baseline(self, report: FaultReport) -> bool:
        old, new = (self.harness.lifted[arm].text for arm in (BASELINE, PATCHED))
        if old == new or (start := self.source.find(old)) < 0 or not report.places:
            return False
        first = self.source.count("\n", 0, start) + 1
        return first <= report.places[0].line <= first + old.count("\n")
