"""Search launch tables entry by entry, inside the models."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from patchforge.measure.arms import Arm
from patchforge.results.model import Sample
from patchforge.results.payloads import Gain, TunedEntry
from patchforge.support.errors import DoesNotFit, Failed
from patchforge.support.progress import say
from patchforge.tuning.entries import Call, Entry, ModelTest, spelled, variant_label
from patchforge.tuning.libraries import Libraries, VariantCompiler
from patchforge.tuning.rows import Row
from patchforge.tuning.search import DECIDING_ROUNDS, Search, Timer
from patchforge.tuning.timer import ModelTimer

# Of a whole test. An entry that gains less is not worth its line, and one that has less of the time cannot gain that.
LEAST_GAIN_PERCENT, _LEAST_SHARE = 0.5, 0.025


class TableSearch:
    """`changes` are the winners so far, and every timing has them in."""

    def __init__(self, search: Search, compiler: VariantCompiler, timers: Mapping[str, ModelTimer]) -> None:
        self._search, self._compiler, self._timers, self._tables = search, compiler, timers, compiler.tables
        self._routes: dict[ModelTest, dict[str, Path]] = defaultdict(dict)
        self.changes, self.found, self.notes = dict[Entry, Row](), dict[Entry, TunedEntry](), list[str]()
        self.variants = self.entries_left_out = 0

    def run(self, deadline: float) -> None:
        tables = self._tables.file.tables
        calls = self._calls()
        if not calls:
            raise Failed(
                "no test of these models called a kernel that has a launch table. Check that they run on the GPU."
            )
        for step in sorted({table.step for table in tables.values()}):
            entries = self._worth_it(calls, [name for name in tables if tables[name].step == step])
            later = self._worth_it(calls, [name for name in tables if tables[name].step > step])
            weight, rest = (sum(max(it.share, _LEAST_SHARE) for it in own) for own in (entries, later))
            if entries:
                self._step(entries, time.monotonic() + (deadline - time.monotonic()) * weight / (weight + rest))
        # Where another kernel now takes the work, an entry would be dead code.
        if self.changes:
            used = {(it.table, it.key) for it in self._tables.entries_of(self._calls(), self.changes, tables)}
            self.take_back([it for it in self.changes if (it.table, it.key) not in used], "no call takes it any more")

    def take_back(self, entries: Iterable[Entry], why: str) -> None:
        for entry in entries:
            del self.changes[entry]
            self.found[entry] = replace(self.found[entry], setting=None, gains=(), remark=why)

    def _calls(self) -> list[Call]:
        say("finding the calls of each test")
        tests = ((timer, test) for timer in self._timers.values() for test in timer.tests)
        return [call for timer, test in tests for call in timer.calls_of(test, self._routes[test])]

    def _worth_it(self, calls: Sequence[Call], names: Sequence[str]) -> list[Entry]:
        entries = self._tables.entries_of(calls, self.changes, names)
        return [entry for entry in entries if not 0 < entry.share < _LEAST_SHARE]

    def _step(self, entries: Sequence[Entry], deadline: float) -> None:
        choices = {
            entry: own for entry in self._fitting(entries) if (own := self._tables.choices_for(entry, self.changes))
        }
        variants = [(entry, setting) for entry, own in choices.items() for setting in own]
        say(f"compiling {len(variants)} variants of {', '.join(dict.fromkeys(it.table for it in choices))}")
        # What is compiled must also be timed.
        libraries = self._compiler.compile(variants, self.changes, (time.monotonic() + deadline) / 2)
        for number, (entry, own) in enumerate(choices.items(), 1):
            ready = [setting for setting in own if (entry, spelled(setting)) in libraries]
            if not ready or time.monotonic() > deadline:
                self.entries_left_out += 1
                continue
            self.entries_left_out += not self._choose(entry, ready, libraries, deadline) or ready != own
            found = self.found[entry]
            best = max(found.gains, key=lambda it: it.ratio, default=None)
            outcome = f"{found.setting}, {best.ratio:.3f}x in {best.test}" if best else found.remark
            say(f"{number} of {len(choices)}, {entry}: {outcome}")

    def _fitting(self, entries: Sequence[Entry]) -> list[Entry]:
        """A fork may have rewritten the code around one table."""
        misfits = set()
        for name, entry in {it.table: it for it in entries}.items():
            try:
                for setting in self._tables.choices_for(entry, self.changes)[:1]:
                    self._tables.unit_for([entry], self.changes | {entry: setting})
            except DoesNotFit as misfit:
                self.notes.append(f"The table {name} was not searched: {str(misfit).splitlines()[0]}")
                misfits.add(name)
        return [entry for entry in entries if entry.table not in misfits]

    def _choose(self, entry: Entry, settings: Sequence[Row], libraries: Libraries, deadline: float) -> bool:
        """Returns whether each of them had its look."""
        labelled, was = {variant_label(entry, it): it for it in settings}, self._tables.setting_of(entry)
        arms = [Arm(f"{entry}: as it is"), *(Arm(label, settings=it) for label, it in labelled.items())]
        variants = _EntryVariants(self, entry, libraries, self._tables.file.tables[entry.table].screened_on)
        outcome = self._search.among(arms, variants, deadline)
        self.variants += len(outcome.ranking) - 1
        ranking = tuple(replace(it, variant=it.variant.removeprefix(f"{entry}: ")) for it in outcome.ranking)
        found = TunedEntry(
            entry.table, dict(entry.key), spelled(was) if was else None, None, 100 * entry.share, ranking
        )
        remarks = []
        for label, measured in self._search.sure_gains(outcome):
            library = variants.library_of(labelled[label])
            loss = measured.loss
            if loser := f"{loss.test} of {loss.model}" if loss else self._slower_shape(entry, label, library):
                remarks.append(f"{spelled(labelled[label])} is faster on the whole, but slower for {loser}")
                continue
            self.changes[entry] = labelled[label]
            for call in entry.calls:
                self._routes[call.test][call.text] = library
            gains = tuple(Gain(it.model, it.test, it.ratio, it.interval_percent) for it in measured.by_test)
            found = replace(found, setting=spelled(labelled[label]), gains=gains)
            break
        usual = "no gain" if outcome.ranking[1:] else "no variant could be timed"
        self.found[entry] = found if found.setting else replace(found, remark=next(iter(remarks), usual))
        return outcome.is_complete

    def _slower_shape(self, entry: Entry, label: str, library: Path) -> str | None:
        """Each shape gets the variant alone, in the test of its model where the entry weighs most."""
        for test in {it.model: it for it in reversed(entry.tests)}.values():
            if len(calls := entry.tests[test]) > 1:
                names = {f"{label}, {test.model} with it only for {call.text}": call for call in calls}
                timers = {f"{label}, {test.model} without it": self.timer({test: []})}
                timers |= {name: self.timer({test: [call]}, library) for name, call in names.items()}
                # A loss must outlast more rounds, or noise would turn away many a winner.
                for least_rounds in (0, DECIDING_ROUNDS):
                    again = self._search.remeasured(timers, least_rounds)
                    if not (losers := [call.text for name, call in names.items() if again[name].loss]):
                        break
                else:
                    return losers[0]
        return None

    def timer(self, calls: Mapping[ModelTest, Sequence[Call]], library: Path | None = None) -> Timer:
        """For these tests, with these calls handed to the library."""
        routes = {
            test: self._routes[test] | {call.text: library for call in own if library} for test, own in calls.items()
        }
        return partial(self._samples, routes)

    def _samples(self, routes: Mapping[ModelTest, Mapping[str, Path]]) -> list[Sample]:
        return [self._timers[test.model].sample(test, own) for test, own in routes.items()]


@dataclass
class _EntryVariants:
    search: TableSearch
    entry: Entry
    libraries: Libraries
    screened_on: int
    parallel: bool = True

    def library_of(self, setting: Mapping[str, object]) -> Path:
        if isinstance(library := self.libraries[self.entry, spelled(setting)], str):
            raise Failed(library)
        return library

    def prepare(self, arm: Arm, *, thorough: bool) -> Timer:
        tests = dict([*self.entry.tests.items()][: None if thorough else self.screened_on])
        return self.search.timer(tests, self.library_of(arm.settings) if arm.settings else None)
