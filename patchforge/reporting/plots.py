"""Charts of results. One grey serves for text and axes, so a page can swap it for its own colour."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from patchforge.reporting.details import bandwidth_of
from patchforge.reporting.phrases import device_of, patches_of
from patchforge.results.model import Result
from patchforge.results.payloads import Shares
from patchforge.results.statistics import Comparison, comparisons_of, geometric_mean

INK = "#6b7280"
_ACCENT, _SLOWER, _MUTED = "#2f81f7", "#e5534b", "#a3aab5"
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
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            self.figure.savefig(stream, format=form, dpi=160)
        return stream.getvalue()


def _rows(labels: Sequence[str], unit: str) -> tuple[Figure, Axes]:
    figure = Figure((5.6, 0.8 + 0.25 * len(labels)), layout="constrained")
    axes = figure.subplots()
    printable = ("".join(filter(str.isprintable, label)) for label in labels)
    axes.set_yticks(
        range(len(labels)), [text if len(text) <= 34 else f"{text[:20]}...{text[-11:]}" for text in printable]
    )
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel(textwrap.fill(unit, 50))
    return figure, axes


def plots_of(result: Result) -> list[Plot]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        return [*_change(result), *_bandwidth(result), *_shares(result)]


def _judged(result: Result) -> list[Comparison]:
    """Where the patched code did not run, a change is not the patch's, and is not drawn."""
    return [item for item in comparisons_of(result) if item.verdict]


def _change(result: Result) -> Iterator[Plot]:
    if result.run.kind != "bench" or not (items := _judged(result)):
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


def across_commits(results: Sequence[Result]) -> Iterator[Plot]:
    """One chart for each patch, device and workload that was measured on several upstream commits."""
    series: dict[tuple[object, ...], dict[str, Result]] = {}
    for result in results:
        run, items = result.run, _judged(result)
        if run.kind == "bench" and run.subject.commit and not run.subject.baseline and items:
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
