"""Charts of results. One grey serves for text and axes, so a page can swap it for its own colour."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from patchforge.reporting.details import bandwidth_of
from patchforge.reporting.phrases import device_of, patches_of
from patchforge.reporting.rankings import Rankings, captions_of
from patchforge.reporting.tuning import name_of_entry
from patchforge.results.model import Result
from patchforge.results.payloads import Shares, Tuning
from patchforge.results.points import is_ranked, points_of
from patchforge.results.ranking import RankedRow
from patchforge.results.statistics import Comparison, comparisons_of, geometric_mean
from patchforge.results.sweeps import DEPTH, Sweep, sweeps_of
from patchforge.support.files import digest

INK = "#6b7280"
_ACCENT, _SLOWER, _MUTED = "#2f81f7", "#e5534b", "#a3aab5"
_COLOURS = (_ACCENT, "#e8833a", "#2da44e", _SLOWER, "#a371f7", "#1fb5c4", "#d665a9", "#b59a1b")
_MARKERS = "os^Dv"
_MOST_CURVES = 12
_LOWEST_CHANGE = -20
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math", "legend.frameon"), False),
    "svg.fonttype": "none",
    "font.size": 9,
    "savefig.transparent": True,
}


@dataclass(frozen=True)
class Plot:
    name: str
    description: str
    figure: Figure

    def render(self, form: str) -> bytes:
        stream = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            # A browser draws an SVG's text with fonts of its own.
            warnings.filterwarnings("ignore", "Glyph")
            self.figure.savefig(stream, format=form, dpi=160)
        return stream.getvalue()


def _shortened(label: str, width: int) -> str:
    text = "".join(filter(str.isprintable, label))
    return text if len(text) <= width else f"{text[: width - 14]}...{text[-11:]}"


def _rows(labels: Sequence[str], unit: str, width: float = 5.6, letters: int = 34) -> tuple[Figure, Axes]:
    figure = Figure((width, 0.8 + 0.25 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), [_shortened(label, letters) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel(textwrap.fill(_shortened(unit, 200), 50))
    return figure, axes


def plots_of(result: Result) -> list[Plot]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        return [*_change(result), *_bandwidth(result), *_shares(result), *_of_arms(result), *_search(result)]


def _of_arms(result: Result) -> Iterator[Plot]:
    if result.run.kind == "bench":
        for model in Rankings.of([result]).models:
            yield from (ranking_plot(row, result.run.id) for row in model.headlines if row.ranking[1:])
        yield from (sweep_plot(sweep, result.run.id) for sweep in sweeps_of(points_of([result])))


def ranking_plot(row: RankedRow, owner: str = "all") -> Plot:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        entries = row.ranking
        figure, axes = _rows(captions_of(row), f"{row.unit}: {row.title}, {row.test}")
        means, spreads = [entry.mean for entry in entries], [abs(entry.spread) for entry in entries]
        colours = [_ACCENT, *[_MUTED] * (len(entries) - 1)]
        axes.barh(range(len(entries)), means, 0.7, color=colours, xerr=spreads, ecolor=INK)
    description = f"{row.title}, {row.test}: means, fastest first. Lines show the spread."
    return Plot(f"ranking-{owner}-{digest(row.title, row.test)[:8]}", description, figure)


def sweep_plot(sweep: Sweep, owner: str = "all") -> Plot:
    curves = list(sweep.curves.items())[:_MOST_CURVES]
    places = sorted({x for _, curve in curves for x in curve})
    # The margins are fixed, since fitting them would double the time that a report takes.
    legend_inches = 0.19 * len(curves) + 0.55
    height = 2.5 + legend_inches
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((5.6, height))
        axes = figure.add_axes((0.12, legend_inches / height, 0.85, 2.4 / height))
        lines = [
            axes.plot(list(curve), list(curve.values()), color=colour, marker=marker, markersize=3.5, linewidth=1.3)[0]
            for (_, curve), colour, marker in zip(curves, cycle(_COLOURS), cycle(_MARKERS))
        ]
        if sweep.axis != DEPTH and places[0] > 0:
            axes.set_xscale("log", base=2)
            axes.minorticks_off()
        if len(places) <= 10 and (sweep.axis != DEPTH or places[1] - places[0] >= places[-1] / 10):
            axes.set_xticks(places, list(map(str, places)))
        axes.set_ylim(0, 1.05 * max(mean for _, curve in curves for mean in curve.values()))
        axes.set(xlabel=_shortened(sweep.axis, 60), ylabel=_shortened(sweep.unit, 20))
        figure.legend(lines, [f" {_shortened(name, 70)}" for name, _ in curves], loc="lower left", labelspacing=0.35)
    left_out = f" The first {_MOST_CURVES} of {len(sweep.curves)} curves." * (len(sweep.curves) > _MOST_CURVES)
    description = f"{sweep.model}: {sweep.test} against {sweep.axis}.{left_out}"
    return Plot(f"sweep-{owner}-{digest(sweep.model, sweep.test, sweep.axis)[:8]}", description, figure)


def _judged(result: Result) -> list[Comparison]:
    """Where the patched code did not run, a change is not the patch's, and is not drawn."""
    return [item for item in comparisons_of(result) if item.verdict]


def _change(result: Result) -> Iterator[Plot]:
    if result.run.kind != "bench" or is_ranked(result.run) or not (items := _judged(result)):
        return
    figure, axes = _rows(
        [f"{item.model} {item.test}" for item in items], f"change in speed, %, on {device_of(result.run)}"
    )
    axes.axvline(0, color=INK, linewidth=0.8)
    for row, item in enumerate(items):
        colour = {"faster": _ACCENT, "slower": _SLOWER}.get(item.verdict or "", _MUTED)
        if item.interval_percent:
            axes.plot(item.interval_percent, (row, row), color=colour, linewidth=6, alpha=0.4, solid_capstyle="butt")
        axes.plot([100 * (ratio - 1) for ratio in item.ratios], [row] * item.rounds, ".", color=INK, markersize=4)
        axes.plot(item.change_percent, row, "|", color=colour, markersize=12, markeredgewidth=2)
    yield Plot(f"change-{result.run.id}", "Bars are 95% intervals, and each dot is one round.", figure)


def _bandwidth(result: Result) -> Iterator[Plot]:
    items = comparisons_of(result) if result.run.kind == "kernel-bench" else []
    speeds = {f"{item.model} {item.test}": speed for item in items if (speed := bandwidth_of(result, item))}
    if speeds:
        figure, axes = _rows(list(speeds), f"GB/s of weights on {device_of(result.run)}")
        for offset, arm, colour in ((-0.2, "baseline", _MUTED), (0.2, "patched", _ACCENT)):
            widths = [getattr(speed, arm) for speed in speeds.values()]
            axes.barh([row + offset for row in range(len(speeds))], widths, 0.4, color=colour, label=arm)
        axes.axvline(next(iter(speeds.values())).limit, color=INK, linestyle="--", label="read bandwidth")
        axes.legend(loc="lower center")
        yield Plot(f"bandwidth-{result.run.id}", "Against the read bandwidth measured in the same run.", figure)


def _shares(result: Result) -> Iterator[Plot]:
    if isinstance(shares := result.run.details, Shares):
        kernels = shares.kernels
        figure, axes = _rows([item.name for item in kernels], f"% of GPU time ({shares.window})")
        colours = [_ACCENT if item.matched else _MUTED for item in kernels]
        axes.barh(range(len(kernels)), [item.share_percent for item in kernels], 0.7, color=colours)
        yield Plot(f"profile-{result.run.id}", "The patch's kernels are blue.", figure)


def _search(result: Result) -> Iterator[Plot]:
    if isinstance(tuning := result.run.details, Tuning) and tuning.entries:
        names = list(map(name_of_entry, tuning.entries))
        figure, axes = _rows(names, f"change in the model's speed, %, on {device_of(result.run)}", width=9, letters=70)
        axes.axvline(0, color=INK, linewidth=0.8)
        for row, entry in enumerate(tuning.entries):
            looks = [max(100 * (rank.screened - 1), _LOWEST_CHANGE) for rank in entry.ranking]
            axes.plot(looks, [row] * len(looks), ".", color=_MUTED, markersize=5)
            for final in (rank.final for rank in entry.ranking if rank.variant == entry.setting and rank.final):
                axes.plot(100 * (final - 1), row, "o", color=_ACCENT, markersize=6)
        description = (
            f"A grey dot is a variant's first look, cut off at {_LOWEST_CHANGE}%. Blue are the winners, measured again."
        )
        yield Plot(f"search-{result.run.id}", description, figure)


def across_commits(results: Sequence[Result]) -> Iterator[Plot]:
    """One chart for each patch, device and workload that was measured on several upstream commits."""
    series: dict[tuple[object, ...], dict[str, Result]] = {}
    for result in results:
        run, items = result.run, _judged(result)
        if run.kind == "bench" and run.subject.commit and not (run.subject.baseline or is_ranked(run)) and items:
            workload = tuple((item.model, item.test) for item in items)
            series.setdefault((patches_of(run), device_of(run), workload), {})[run.subject.commit[:9]] = result
    for (patch, device, _), by_commit in series.items():
        if len(by_commit) > 1:
            with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
                figure, axes = _rows(list(by_commit), f"mean change in speed, %, on {device}")
                changes = [100 * (geometric_mean(_judged(result)) - 1) for result in by_commit.values()]
                axes.barh(range(len(changes)), changes, 0.6, color=_ACCENT)
                axes.axvline(0, color=INK, linewidth=0.8)
            name = f"commits-{next(iter(by_commit.values())).run.id}"
            yield Plot(name, f"{patch} across upstream commits, in the order measured.", figure)
