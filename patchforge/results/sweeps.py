"""Speed against depth, or against a setting such as n_ubatch."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from patchforge.results.points import Point, figure_of, grouped
from patchforge.results.ranking import differing_settings
from patchforge.results.statistics import speed

DEPTH = "depth"


@dataclass(frozen=True)
class Sweep:
    model: str
    test: str
    axis: str
    unit: str
    # By name, the mean at each place on the axis. Those that go furthest come first, and among them the fastest.
    curves: dict[str, dict[int, float]]
    run_ids: frozenset[str]


def sweeps_of(points: Sequence[Point]) -> Iterator[Sweep]:
    for (model, work, _), own in grouped(points, lambda it: (it.model, it.trial.work, it.sample.unit)).items():
        yield from _sweep(model.title, work, DEPTH, own)
        for test, at_one_depth in grouped(own, lambda it: it.trial.test).items():
            for axis in dict.fromkeys(name for point in at_one_depth for name in point.trial.swept):
                yield from _sweep(model.title, test, axis, at_one_depth)


def _place(point: Point, axis: str) -> int | None:
    if axis == DEPTH:
        return point.trial.depth
    value = point.trial.value(axis)
    return int(value) if re.fullmatch(r"[0-9]{1,9}", value) else None


def _sweep(model: str, test: str, axis: str, points: Sequence[Point]) -> Iterator[Sweep]:
    held = [name for name in differing_settings(points) if name != axis]
    series = {
        key: places
        for key, own in grouped(points, lambda it: (it.contestant.name, tuple(map(it.trial.value, held)))).items()
        if len(places := {x: at for x, at in grouped(own, lambda it: _place(it, axis)).items() if x is not None}) > 1
    }
    runs = [{point.run.id for at in places.values() for point in at} for places in series.values()]
    # Two separate logs at two depths are no sweep, and neither is a switch.
    is_swept = any(len(places) > 2 or len(ids) == 1 for places, ids in zip(series.values(), runs, strict=True))
    if not is_swept or max(max(places) for places in series.values()) < 2:
        return
    curves, unit = {}, points[0].sample.unit
    for name, namesakes in grouped(series, lambda key: key[0]).items():
        telling = [at for at in range(len(held)) if len({values[at] for _, values in namesakes}) > 1]
        for key in namesakes:
            caption = " ".join((name, *(f"{held[at]}={key[1][at]}" for at in telling)))
            curves[caption] = {x: figure_of(series[key][x])[0] for x in sorted(series[key])}
    order = sorted(curves, key=lambda name: (-max(curves[name]), -speed(curves[name][max(curves[name])], unit)))
    yield Sweep(model, test, axis, unit, {name: curves[name] for name in order}, frozenset().union(*runs))
