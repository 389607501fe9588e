"""The tables and remarks that are particular to each kind of result."""

from dataclasses import dataclass

from patchforge.reporting.declared_arms import add_arms
from patchforge.reporting.machine_code import add_machine_code
from patchforge.reporting.outputs import add_outputs
from patchforge.reporting.phrases import (
    Table,
    View,
    change_of,
    comparison_table,
    count_of_cases,
    figure,
    listing,
    with_spread,
)
from patchforge.reporting.suites import add_tests, lines_table, mutations_table
from patchforge.reporting.tuning import add_checked_variants, add_tuning
from patchforge.results.bench_settings import DRAFTS_ACCEPTED
from patchforge.results.model import PATCHED, Result, Sample
from patchforge.results.payloads import (
    AssemblyFigures,
    Benchmark,
    Bisection,
    Breakdown,
    Check,
    Compilation,
    Imported,
    KernelBenchmark,
    MachineCode,
    Outputs,
    Shares,
    Tests,
    Tuning,
)
from patchforge.results.points import grouped
from patchforge.results.statistics import Comparison, comparisons_of, geometric_mean, unmeasured_tests
from patchforge.support.errors import listed

_MOST_COUNTERS = 12


def add_bisection(bisection: Bisection, view: View) -> None:
    view.facts.append(("range", f"{bisection.good[:9]}..{bisection.bad[:9]}"))
    view.facts.append(("commits", f"{bisection.commits}, of which {bisection.candidates} change the build"))
    if bisection.symptom:
        more = f" and {len(bisection.symptom) - 1} more" if bisection.symptom[1:] else ""
        view.facts.append(("followed", bisection.symptom[0] + more))
    rows = [(visit.commit[:9], visit.verdict, visit.title[:70], visit.detail) for visit in bisection.visits]
    if rows:
        view.tables.append(Table(("commit", "verdict", "title", "why"), rows, "In the order tried."))
    if bisection.finding:
        view.notes.append(bisection.finding)


_REGISTER_COLUMNS = {
    "vgprs": "VGPRs",
    "sgprs": "SGPRs",
    "spills": "spills",
    "lds_bytes": "LDS bytes",
    "loop_instructions": "loop instructions",
    "loop_branches": "loop branches",
    "loop_fmas": "loop FMAs",
}


def add_details(result: Result, view: View) -> None:
    match result.run.details:
        case Tuning() if result.run.level == "emulated":
            add_checked_variants(result, view)
        case KernelBenchmark() if result.run.level == "emulated":
            _cases(result, view)
        case Benchmark() as benchmark if benchmark.declared:
            add_arms(result, benchmark, view)
        case Bisection() as bisection:
            add_bisection(bisection, view)
        case Benchmark() as benchmark:
            _bench(result, benchmark, view)
        case KernelBenchmark(breakdown=breakdown):
            _kernel_bench(result, view)
            _gaps(result, breakdown, view)
        case Tests() as tests:
            add_tests(result, tests, view)
        case Check() as check:
            _cases(result, view)
            _check(check, view)
        case MachineCode() as code:
            add_machine_code(code, view)
        case Tuning() as tuning:
            add_tuning(result, tuning, view)
        case Shares() as shares:
            _profile(shares, view)
        case Outputs() as outputs:
            add_outputs(outputs, view)
            view.tables.extend(lines_table(outputs.lines))
        case Compilation(problem=problem):
            view.notes.extend((problem or "").splitlines()[:2])
        case _:
            _import(result, view)


def share_of(shares: Shares) -> str:
    """A share under the threshold is never rounded up to it."""
    is_misleading = shares.share_percent < shares.threshold_percent <= round(shares.share_percent, 2)
    return f"just under {shares.threshold_percent:g}%" if is_misleading else f"{shares.share_percent:.2f}%"


def _bench(result: Result, benchmark: Benchmark, view: View) -> None:
    items = comparisons_of(result)
    run_again = {(sample.model, sample.test) for sample in result.samples if sample.round > 1}
    by_repeats = grouped(items, lambda item: not benchmark.labels or (item.model, item.test) in run_again)
    if single := by_repeats.get(False):
        view.tables.append(_single_runs(result, single))
    if repeated := by_repeats.get(True):
        view.tables.append(comparison_table(repeated, result.run.margin_percent))
    counted = {name: counts for name, counts in benchmark.witness.items() if counts}
    columns = list(dict.fromkeys(column for counts in counted.values() for column in counts))
    # Tuned tables have a counter for each entry, which would make a table too wide to read.
    if 0 < len(columns) <= _MOST_COUNTERS:
        rows = [(name, *(str(counts.get(column, "")) for column in columns)) for name, counts in counted.items()]
        headers = ("model", *(column.replace("_", " ") for column in columns))
        view.tables.append(Table(headers, rows, "Counted by the patch's witness in one untimed pass."))
    view.tables.extend(lines_table(benchmark.lines))
    if benchmark.sequential:
        view.notes.append("These intervals hold all together, and after every round, since the verdicts ended the run.")
    if result.samples and not result.run.alternated:
        view.notes.append("The arms were not alternated, so drift between them counts as change.")
    _gaps(result, benchmark.breakdown, view)


def _single_runs(result: Result, items: list[Comparison]) -> Table:
    firsts = {(it.model, it.test, it.arm): it for it in result.samples if it.round == 1}
    rows = []
    for item in items:
        arms = [firsts[item.model, item.test, arm] for arm in result.run.arms]
        spreads = [sample.fields["stddev_ts"] for sample in arms]
        place = "within" if abs(arms[0].value - arms[1].value) <= sum(spreads) else "beyond"
        figures = (with_spread(sample.value, spread) for sample, spread in zip(arms, spreads, strict=True))
        against = f"{place} the logs' own spread" if any(spreads) else "the logs give no spread"
        rows.append((item.model, item.test, *figures, change_of(item)[0], f"inconclusive (one round; {against})"))
    caption = (
        "One round an arm. +/- is each log's own spread within one process, which is no confidence interval: "
        "separate runs differ by more. A verdict needs 3 runs an arm."
    )
    unit = items[0].unit
    return Table(("model", "test", f"baseline {unit}", f"patched {unit}", "change", "verdict"), rows, caption)


def _gaps(result: Result, breakdown: Breakdown | None, view: View) -> None:
    if breakdown:
        view.notes.append("It stopped: " + breakdown.message.partition("\n")[0])
    if tests := unmeasured_tests(result):
        view.notes.append(f"Only the baseline gave a figure for {listed(tests)}.")


@dataclass(frozen=True)
class Bandwidth:
    """How fast two arms read their data, and how fast the device can."""

    baseline: float
    patched: float
    limit: float


def bandwidth_of(result: Result, item: Comparison) -> Bandwidth | None:
    """In GB/s, against the best read bandwidth measured in the same run."""
    own = (sample for sample in result.samples if (sample.model, sample.test) == (item.model, item.test))
    size = next(own).fields.get("bytes")
    limit = max(sample.fields.get("read_gb_per_s", 0) for sample in result.samples)
    return (
        Bandwidth(size / item.baseline.median / 1e3, size / item.patched.median / 1e3, limit)
        if size and limit
        else None
    )


def _kernel_bench(result: Result, view: View) -> None:
    items = comparisons_of(result)
    rows = []
    for item in items:
        speed = bandwidth_of(result, item)
        rates = (f"{speed.patched:.0f}", f"{speed.patched / speed.limit:.0%}") if speed else ("", "")
        times = figure(item.baseline.median), figure(item.patched.median)
        rows.append((item.model, item.test, *times, *change_of(item, as_ratio=True), *rates))
        if speed and not any(name == "read bandwidth" for name, _ in view.facts):
            view.facts.append(("read bandwidth", f"{speed.limit:.0f} GB/s"))
    headers = ("kernel", "shape", "baseline us", "patched us", "speed-up", "95% interval", "GB/s", "of read")
    if rows:
        means = (
            f"{kernel} {geometric_mean(item for item in items if item.model == kernel):.2f}x"
            for kernel in dict.fromkeys(item.model for item in items)
        )
        caption = f"Medians of {items[0].rounds} rounds. Geometric means: {', '.join(means)}."
        view.tables.append(Table(headers, rows, caption))
    counted = {
        (s.model, s.test): s.fields["counts"] for s in result.samples if s.arm == PATCHED and "counts" in s.fields
    }
    if counted:
        columns = list(next(iter(counted.values())))
        counts = [(*key, *(f"{values[column]:g}" for column in columns)) for key, values in counted.items()]
        view.tables.append(Table(("kernel", "shape", *(name.replace("_", " ") for name in columns)), counts))


def _cases(result: Result, view: View) -> None:
    failed = [(case.name, case.detail) for case in result.cases if case.outcome == "failed"]
    view.facts.append(("cases", count_of_cases(result)))
    if failed:
        view.tables.append(listing("failed case", failed, "why"))


def _check(check: Check, view: View) -> None:
    if check.mutations:
        view.tables.append(mutations_table(check.mutations))
    if check.assembly:
        view.tables.append(_registers(check.assembly))


def _registers(assembly: AssemblyFigures) -> Table:
    rows = [
        (
            item.kernel,
            *(f"{getattr(item.baseline, key, '-')} > {getattr(item.patched, key, '-')}" for key in _REGISTER_COLUMNS),
        )
        for item in assembly.kernels
    ]
    compiler = f" ({assembly.compiler})" if assembly.compiler else ""
    caption = (
        f"The kernels as the harness lifts them, compiled for {assembly.architecture}{compiler} and not run there; "
        f"baseline > patched. {assembly.unchanged} other instances compile to the same instructions as before."
    )
    if any(getattr(item.patched, "loop_instructions", 0) for item in assembly.kernels):
        caption += " A loop's figures are for one pass, and a pass may do more work in one arm than in the other."
    if assembly.held_fixed == 0:
        caption += " None had to, so this does not show that other kernels are unchanged."
    return Table(("kernel", *_REGISTER_COLUMNS.values()), rows, caption)


def _profile(shares: Shares, view: View) -> None:
    rows = [
        (item.name, str(item.calls), f"{item.total_ns / 1e6:.3f}", f"{item.share_percent:.2f}%", "yes" * item.matched)
        for item in shares.kernels
    ]
    caption = (
        f"The patch's kernels take {share_of(shares)} of GPU time ({shares.window}); "
        f"the threshold is {shares.threshold_percent:g}%. Verdict: {shares.verdict}."
    )
    view.tables.append(Table(("kernel", "calls", "total ms", "share", "in the patch"), rows, caption))
    if shares.phases:
        calls = [(item.name, str(item.prefill), str(item.decode)) for item in shares.phases]
        view.tables.append(Table(("kernel", "calls in prefill", "calls in decode"), calls))
    if shares.trace:
        view.facts.append(("trace", shares.trace))


def _drafts_of(sample: Sample) -> str:
    return f"{sample.fields[DRAFTS_ACCEPTED]:g}%" if DRAFTS_ACCEPTED in sample.fields else ""


def _import(result: Result, view: View) -> None:
    if result.samples:
        for unit, samples in grouped(result.samples, lambda it: it.unit).items():
            width = 3 + any(DRAFTS_ACCEPTED in it.fields for it in samples)
            rows = [
                (it.model, it.test, with_spread(it.value, it.fields.get("stddev_ts", 0)), _drafts_of(it))[:width]
                for it in samples
            ]
            view.tables.append(Table(("model", "test", unit, "drafts accepted")[:width], rows))
    elif not (isinstance(result.run.details, Imported) and result.run.details.crashed):
        _cases(result, view)
