"""Which build is fastest for which model and test. It orders means, and tests no difference."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from patchforge.results.bench_settings import OF_THE_BUILD, OF_THE_MODEL, UNSTATED, shared_names
from patchforge.results.labels import is_named_after_its_file, label_of, names_a_test, stem_of
from patchforge.results.model import Run
from patchforge.results.payloads import Benchmark, Imported
from patchforge.results.points import Point, figure_of, grouped
from patchforge.results.statistics import speed

_ERRATIC_SHARE = 0.2


@dataclass(frozen=True)
class Entry:
    """One build with one set of settings. Field names are JSON keys."""

    label: str
    mean: float
    # The label without what only repeats the model or the test, and with what tells it from a namesake.
    name: str
    # Across rounds. With one round, the log's own.
    spread: float
    rounds: int
    build: str
    backend: str
    device: str
    # Those in which the entries of its row differ.
    settings: dict[str, str]
    ids: list[str]

    @property
    def is_erratic(self) -> bool:
        """Its runs likely differ in something that their logs do not record."""
        return self.rounds > 1 and self.spread > _ERRATIC_SHARE * self.mean

    @property
    def spelled_settings(self) -> str:
        words = [f"{name}={value}" for name, value in self.settings.items()]
        return " ".join([*words, *["(its runs differ widely)"] * self.is_erratic])


@dataclass(frozen=True)
class Crash:
    label: str
    name: str
    id: str
    cause: str
    outcome: str = "crashed"


@dataclass(frozen=True)
class RankedRow:
    """One model and test. Field names are JSON keys."""

    model: str
    test: str
    ranking: list[Entry]
    unit: str
    # The model's file where that is known. No two models have the same.
    title: str
    size: str
    work: str
    depth: int
    crashed: list[Crash] = field(default_factory=list)

    @property
    def run_ids(self) -> set[str]:
        return {run_id for entry in self.ranking for run_id in entry.ids}

    def lead_percent(self, entry: Entry, other: Entry) -> float:
        return 100 * (speed(entry.mean, self.unit) / speed(other.mean, self.unit) - 1)


def rows_of(points: Sequence[Point], runs: Sequence[Run], *, by_setting: bool = True) -> list[RankedRow]:
    """Without `by_setting`, the values of a swept setting compete in one row. `runs` bring the crashes."""
    if by_setting:
        tests = shared_names([(it.model, it.sample.test, it.trial) for it in points], OF_THE_MODEL | OF_THE_BUILD)
    else:
        tests = [point.trial.test for point in points]
    crashes, rows = _Crashes(points, runs), []
    titles = grouped({(it.sample.model, it.model.title) for it in points}, lambda pair: pair[0])
    groups = grouped(zip(tests, points, strict=True), lambda pair: (pair[1].model, pair[0], pair[1].sample.unit))
    for (model, test, unit), pairs in groups.items():
        own = [point for _, point in pairs]
        name, trial = own[0].sample.model, own[0].trial
        if titles[name][1:]:
            name = model.title if model.title.startswith(name) else f"{name} ({model.title})"
        ranking = sorted(_entries(own), key=lambda entry: -speed(entry.mean, unit))
        rows.append(
            RankedRow(name, test, ranking, unit, model.title, model.size, trial.work, trial.depth, crashes.of(own))
        )
    return sorted(rows, key=lambda row: (_in_natural_order(row.title), row.depth, _in_natural_order(row.test)))


def _in_natural_order(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), text.casefold())


def differing_settings(points: Iterable[Point]) -> list[str]:
    trials = [point.trial for point in points]
    names = dict.fromkeys(name for trial in trials for name in trial.settings)
    return [name for name in names if len({trial.value(name) for trial in trials}) > 1]


def _entries(points: Sequence[Point]) -> Iterator[Entry]:
    names = differing_settings(points)
    for (it, _), own in grouped(points, lambda it: (it.contestant, tuple(map(it.trial.value, names)))).items():
        mean, spread, rounds = figure_of(own)
        settings = {name: value for name in names if (value := own[0].trial.value(name)) != UNSTATED}
        ids = list(dict.fromkeys(point.run.id for point in own))
        yield Entry(own[0].label, mean, it.name, spread, rounds, it.build, it.backend, it.device, settings, ids)


def crashes_of(run: Run) -> list[Crash]:
    match run.details:
        case Imported(crashed=True, problem=problem):
            return [Crash(label_of(run), label_of(run), run.id, problem or "")]
        case Benchmark(dropouts=dropouts):
            return [Crash(it.arm, it.arm, run.id, it.message.partition("\n")[0], it.outcome) for it in dropouts]
    return []


class _Crashes:
    """A crashed log names no model or test, so it goes with the files whose names give the same ones."""

    def __init__(self, points: Sequence[Point], runs: Sequence[Run]) -> None:
        models = {point.file_name.model for point in points if point.file_name} - {""}
        self._by_name: dict[frozenset[str], list[tuple[Run, Imported]]] = {}
        for run in runs:
            if isinstance(details := run.details, Imported) and details.crashed:
                parts = set(stem_of(details.file).split("__"))
                named = frozenset(part for part in parts if part in models or names_a_test(part))
                self._by_name.setdefault(named, []).append((run, details))

    def of(self, points: Sequence[Point]) -> list[Crash]:
        crashes: dict[tuple[str, str], Crash] = {}
        for point in {(point.run.id, point.sample.model): point for point in points}.values():
            if isinstance(details := point.run.details, Benchmark):
                for dropout, crash in zip(details.dropouts, crashes_of(point.run), strict=True):
                    if dropout.model in (None, point.sample.model):
                        crashes.setdefault((crash.id, crash.label), crash)
            elif (file := point.file_name) and file.model:
                named = file.of_the_test | {file.model}
                for run, imported in self._by_name.get(named, ()):
                    label = label_of(run)
                    rest = [it for it in stem_of(imported.file).split("__") if it not in named | file.of_the_settings]
                    name = " ".join(rest) if rest and is_named_after_its_file(imported) else label
                    crashes.setdefault((run.id, label), Crash(label, name, run.id, imported.problem or ""))
        with_a_figure = {point.run.id for point in points if point.file_name}
        return [crash for crash in crashes.values() if crash.id not in with_a_figure]
