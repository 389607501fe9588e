"""Rankings for people: the fastest build for each model at a glance, and then every row."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from patchforge.reporting.phrases import Table, figure, with_spread, without_empty_columns
from patchforge.results.counting import ArmOfRun, replaced_arms, without_arms
from patchforge.results.model import Result
from patchforge.results.points import Point, grouped, is_ranked, points_of
from patchforge.results.ranking import Crash, Entry, RankedRow, crashes_of, rows_of
from patchforge.results.selection import Filter
from patchforge.results.statistics import rows_of as measured_rows

_COLUMNS = ("prompt", "generation", "prompt at depth", "generation at depth", "other tests")
_USUAL_TESTS = ("pp512", "tg128")
# A build with a smaller share of a model's tests has no say in which of them is shown.
_STRAY_SHARE = 0.1
_MOST_OTHER_CHARTS = 4
_CAUSE_CHARS = 160
# A lead that would be shown as 0.0%.
_UNSEEN = 0.0005
LEGEND = "The fastest build and its lead over the next. Tied means within their noise."
CAUTION = "Ranked by mean speed. Logs from different days and machines differ by more than their own spread."


@dataclass(frozen=True)
class Best:
    """One cell of the overview."""

    name: str
    lead: str
    backend: str
    # The speed and the test.
    detail: str = ""


@dataclass(frozen=True)
class ModelRankings:
    title: str
    size: str
    # By column of the overview.
    best: dict[str, Best]
    # The rows that those come from, and then all the others.
    headlines: list[RankedRow]
    more: list[RankedRow]


class _Verdicts:
    """What the benchmarks of declared arms found themselves, which a lead must not go beyond."""

    def __init__(self, results: Iterable[Result], points: Sequence[Point]) -> None:
        own = (result for result in results if result.run.kind == "bench")
        self._rows = {(it.run.id, row.model, row.test): row for it in own for row in measured_rows(it)}
        self._points = grouped(points, lambda point: (point.run.id, point.model.title, point.trial.test))

    def leave_open(self, row: RankedRow, first: Entry, second: Entry) -> bool:
        if first.ids != second.ids or first.ids[1:]:
            return False
        points = self._points[first.ids[0], row.title, row.test]
        keys = {(it.run.id, it.sample.model, it.sample.test) for it in points} & self._rows.keys()
        arms = {point.label: point.sample.arm for point in points}
        found = [item for key in keys if (item := self._rows[key].compared(arms[second.label], arms[first.label]))]
        return bool(found) and not any(item.verdict == "faster" for item in found)


@dataclass(frozen=True)
class Rankings:
    points: list[Point]
    rows: list[RankedRow]
    crashes: list[Crash]
    models: list[ModelRankings]
    # The arms that are left out since their code is not today's, with the reasons.
    stale: Mapping[ArmOfRun, str]

    @staticmethod
    def of(
        results: Sequence[Result],
        wanted: Filter | None = None,
        stale: Mapping[ArmOfRun, str] | None = None,
        *,
        by_id: bool = False,
    ) -> "Rankings":
        """Results that the user named `by_id` are ranked as they are."""
        ranked = {result.run.id: result for result in results if is_ranked(result.run)}.values()
        wanted, runs = wanted or Filter(), [result.run for result in ranked]
        stale = {} if by_id else replaced_arms(runs) | dict(stale or {})
        current = [without_arms(result, stale) for result in ranked]
        points = wanted.narrow(points_of(current, are_of_one_model=by_id or bool(wanted.label)))
        rows = rows_of(points, runs)
        whole = grouped(rows_of(points, runs, by_setting=False), lambda row: row.title)
        by_model, verdicts = grouped(rows, lambda row: row.title), _Verdicts(ranked, points)
        models = [_of_model(own, whole[title], verdicts) for title, own in by_model.items()]
        return Rankings(points, rows, [crash for run in runs for crash in crashes_of(run)], models, stale)

    @property
    def columns(self) -> list[str]:
        return [name for name in _COLUMNS if any(name in model.best for model in self.models)]

    @property
    def unplaced(self) -> list[Crash]:
        """The crashes that no row shows."""
        placed = {(crash.id, crash.label) for row in self.rows for crash in row.crashed}
        return [crash for crash in self.crashes if (crash.id, crash.label) not in placed]


def _by_column(rows: Sequence[RankedRow]) -> dict[str, list[RankedRow]]:
    """For each column, the test that most builds ran, and among those the deepest."""
    tests_run = Counter(name for row in rows for name in {entry.name for entry in row.ranking})
    fewest = _STRAY_SHARE * max(tests_run.values())
    regulars = {name for name, count in tests_run.items() if count >= fewest}

    def column(row: RankedRow) -> str:
        is_plain = row.work[:2] in ("pp", "tg") and row.work[2:].isdigit()
        return _COLUMNS[row.work.startswith("tg") + 2 * bool(row.depth)] if is_plain else _COLUMNS[-1]

    def weight(row: RankedRow) -> tuple[int, int, bool]:
        return len({entry.name for entry in row.ranking} & regulars), row.depth, row.work in _USUAL_TESTS

    groups = grouped(reversed(rows), column)
    return {
        name: groups[name][::-1] if name == _COLUMNS[-1] else [max(groups[name], key=weight)]
        for name in _COLUMNS
        if name in groups
    }


def _of_model(rows: list[RankedRow], across_settings: list[RankedRow], verdicts: _Verdicts) -> ModelRankings:
    chosen = _by_column(across_settings)
    best = {name: _most_wins(own) if own[1:] else _best(own[0], verdicts) for name, own in chosen.items()}
    headlines = [row for own in chosen.values() for row in own[:_MOST_OTHER_CHARTS]]
    shown = {row.test for row in headlines}
    return ModelRankings(rows[0].title, rows[0].size, best, headlines, [row for row in rows if row.test not in shown])


def _best(row: RankedRow, verdicts: _Verdicts) -> Best:
    first = row.ranking[0]
    second = next((entry for entry in row.ranking if entry.name != first.name), None)
    if not second:
        lead = "alone"
    elif any(it.is_erratic and row.lead_percent(first, it) < 100 * it.spread / it.mean for it in row.ranking):
        lead = "doubtful"
    elif _are_close(first, second) or verdicts.leave_open(row, first, second):
        lead = "tied"
    else:
        percent = row.lead_percent(first, second)
        lead = f"{percent:+.{0 if percent >= 10 else 1}f}%" + " (no spread)" * (not first.spread or not second.spread)
    return Best(captions_of(row)[0], lead, first.backend, f"{figure(first.mean)} {row.unit} in {row.test}")


def _are_close(first: Entry, second: Entry) -> bool:
    return abs(first.mean - second.mean) <= max(first.spread + second.spread, _UNSEEN * first.mean)


def _most_wins(rows: Sequence[RankedRow]) -> Best:
    contested = [row for row in rows if row.ranking[1:]]
    wins = Counter((row.ranking[0].name, row.ranking[0].backend) for row in contested or rows)
    (name, backend), count = wins.most_common(1)[0]
    return Best(name, f"first in {count} of {len(contested)} tests" if contested else "alone", backend)


def captions_of(row: RankedRow) -> list[str]:
    """The entries' names, with the settings that tell apart those of one build."""
    namesakes = grouped(row.ranking, lambda entry: entry.name)
    telling = {
        name: {key for it in own for key in it.settings if len({other.settings.get(key) for other in own}) > 1}
        for name, own in namesakes.items()
    }
    return [
        " ".join((it.name, *(f"{key}={value}" for key, value in it.settings.items() if key in telling[it.name])))
        for it in row.ranking
    ]


def behind(row: RankedRow, entry: Entry) -> str:
    return "" if entry is row.ranking[0] else f"{row.lead_percent(entry, row.ranking[0]):+.1f}%"


def short_cause(crash: Crash) -> str:
    return crash.cause if len(crash.cause) <= _CAUSE_CHARS else crash.cause[:_CAUSE_CHARS] + "..."


def ranking_table(rows: Sequence[RankedRow]) -> Table:
    lines = []
    for row in rows:
        own: list[tuple[str, ...]] = [
            (
                *(str(place), it.name, f"{with_spread(it.mean, it.spread)} {row.unit}", behind(row, it)),
                *(str(it.rounds) if it.rounds > 1 else "", it.build, it.backend, it.spelled_settings, it.ids[0]),
            )
            for place, it in enumerate(row.ranking, 1)
        ]
        own += [("", crash.name, crash.outcome, *[""] * 5, crash.id) for crash in row.crashed]
        lines += [(*((row.title, row.test) if not at else ("", "")), *cells) for at, cells in enumerate(own)]
    headers = (
        "model",
        "test",
        "#",
        "label",
        "mean",
        "behind",
        "rounds",
        "build",
        "backend",
        "differing settings",
        "id",
    )
    caption = f"{CAUTION} +/- is the log's own spread, or with several rounds the spread among them."
    return without_empty_columns(Table(headers, lines, caption))


def crash_table(crashes: Sequence[Crash]) -> Table:
    return Table(
        ("crashed or not built", "id", "why"), [(crash.name, crash.id, short_cause(crash)) for crash in crashes]
    )


def stale_table(stale: Mapping[ArmOfRun, str]) -> Table:
    return Table(("stale, and not ranked", "id", "why"), [(arm, run, why) for (run, arm), why in stale.items()])


def overview_table(rankings: Rankings) -> Table:
    def cell(best: Best | None) -> str:
        return ", ".join(filter(None, (best.name, best.lead, best.detail))) if best else ""

    columns = rankings.columns
    rows = [(model.title, *map(cell, map(model.best.get, columns))) for model in rankings.models]
    return Table(("fastest for", *columns), rows, LEGEND)
