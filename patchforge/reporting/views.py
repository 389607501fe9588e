"""What to say about a result, in a form that the terminal, Markdown and HTML all render."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from patchforge.results.model import BASELINE, PATCHED, Result, Run
from patchforge.results.statistics import Comparison, Spread, comparisons_of, geometric_mean

_LISTED_FAILURES = 20
_FATES = {True: "caught", False: "NOT CAUGHT", None: "not judged"}


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class View:
    title: str
    facts: list[tuple[str, str]]
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def evidence(run: Run) -> str:
    where = {"ran": f"ran on {device_of(run)}", "emulated": "emulated on the CPU", "imported": "imported"}
    execution = {True: "; patched path seen to execute", False: "; patched code did NOT run", None: ""}
    return where.get(run.level, run.level) + execution[run.executed]


def device_of(run: Run) -> str:
    machine = run.machine
    return (machine.device or "an unnamed device") + (f" ({machine.architecture})" if machine.architecture else "")


def by_device(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        name = "CPU emulator" if result.run.level == "emulated" else device_of(result.run)
        groups.setdefault(name, []).append(result)
    return groups


def patches_of(run: Run) -> str:
    return ", ".join(" ".join((use.name, *use.settings)) for use in run.subject.patches) or "no patch"


def outcome_of(run: Run) -> str:
    if run.is_undecided:
        return "UNDECIDED"
    return "unfinished" if not run.finished else {True: "passed", False: "FAILED", None: "done"}[run.passed]


def figure(value: float) -> str:
    return f"{value:.2f}" if value < 1000 else f"{value:.0f}"


def change_of(item: Comparison, *, as_ratio: bool = False) -> tuple[str, str]:
    """The change and its interval."""

    def show(percent: float) -> str:
        return f"{1 + percent / 100:.2f}x" if as_ratio else f"{percent:+.1f}%"

    interval = " to ".join(map(show, item.interval_percent)) if item.interval_percent else "needs 3 rounds"
    return show(item.change_percent), interval


def verdict_of(item: Comparison, margin_percent: float) -> str:
    if item.verdict == "inconclusive":
        return f"inconclusive ({f'about {item.more_rounds}' if item.more_rounds else 'over 1000'} more rounds)"
    if item.verdict == "parity":
        return f"parity within {margin_percent:g}%"
    return item.verdict or "not exercised"


def _spread(spread: Spread) -> str:
    extent = f" ({figure(spread.low)}-{figure(spread.high)})" if spread.low != spread.high else ""
    return figure(spread.median) + extent


def comparison_table(items: Sequence[Comparison], margin_percent: float) -> Table:
    rows = [
        (
            item.model,
            item.test,
            _spread(item.baseline),
            _spread(item.patched),
            *change_of(item),
            verdict_of(item, margin_percent),
        )
        for item in items
    ]
    unit, rounds = items[0].unit, min(item.rounds for item in items)
    headers = ("model", "test", f"baseline {unit}", f"patched {unit}", "change", "95% interval", "verdict")
    return Table(headers, rows, f"Median (range) of {rounds} round{'s' * (rounds != 1)} an arm.")


def view_of(result: Result) -> View:
    run, subject = result.run, result.run.subject
    facts = [
        ("evidence", evidence(run)),
        ("code", " ".join(filter(None, (subject.target, (subject.commit or "")[:9])))),
        ("diff", subject.diff_hash if subject.diff else ""),
        ("baseline", subject.baseline or ""),
        ("in both arms", ", ".join(subject.prerequisites)),
        ("measuring mode", subject.measuring or ""),
        ("mutation", subject.mutation or ""),
        ("compiler", run.compiler),
    ]
    notes = list(run.notes)
    if subject.stand_in:
        notes.append("This comes from a stand-in checkout, not from the upstream's own file.")
    if contended := len({sample.round for sample in result.samples if sample.contended}):
        notes.append(f"{contended} contended round{'s were' if contended > 1 else ' was'} left out.")
    title = f"{run.kind} {run.id}: {patches_of(run)}: {outcome_of(run)}"
    view = View(title, [(name, value) for name, value in facts if value], [], notes)
    is_untimed = run.level == "emulated" and run.kind in ("kernel-bench", "tune")
    (_cases if is_untimed else _BODIES[run.kind])(result, view)
    return view


def _bench(result: Result, view: View) -> None:
    if items := comparisons_of(result):
        view.tables.append(comparison_table(items, result.run.margin_percent))
    counted = {name: counts for name, counts in result.run.details.get("witness", {}).items() if counts}
    if counted:
        columns = list(dict.fromkeys(column for counts in counted.values() for column in counts))
        rows = [(name, *(str(counts.get(column, "")) for column in columns)) for name, counts in counted.items()]
        headers = ("model", *(column.replace("_", " ") for column in columns))
        view.tables.append(Table(headers, rows, "Counted by the patch's witness in one untimed pass."))
    if not result.run.alternated:
        view.notes.append("The arms were not alternated, so drift between them counts as change.")


@dataclass(frozen=True)
class Bandwidth:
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


def _test(result: Result, view: View) -> None:
    details = result.run.details
    columns = ("passed", "failed", "unsupported")
    arms = {arm: details[arm] for arm in (BASELINE, PATCHED) if arm in details}
    rows = [(arm, *(str(summary[column]) for column in columns)) for arm, summary in arms.items()]
    view.tables.append(Table(("arm", *columns), rows))
    view.notes.extend(f"The {arm} arm failed: {item['problem']}." for arm, item in arms.items() if item["problem"])
    for key, label in (
        ("new_failures", "Fails only with the patch"),
        ("shared_failures", "Fails in the baseline too"),
    ):
        if names := details.get(key):
            view.tables.append(_listing(label, [(name,) for name in names]))
    if launches := details.get("witness", {}).get("launches"):
        view.facts.append(("witness", f"{launches} launches took the patched path"))


def _listing(header: str, rows: Sequence[Sequence[str]], *more_headers: str) -> Table:
    caption = f"The first {_LISTED_FAILURES} of {len(rows)}." if len(rows) > _LISTED_FAILURES else ""
    return Table((header, *more_headers), rows[:_LISTED_FAILURES], caption)


def _cases(result: Result, view: View) -> None:
    failed = [(case.name, case.detail) for case in result.cases if case.outcome == "failed"]
    passed = sum(case.outcome == "passed" for case in result.cases)
    view.facts.append(("cases", f"{passed} passed, {len(failed)} failed"))
    if failed:
        view.tables.append(_listing("failed case", failed, "why"))


def _check(result: Result, view: View) -> None:
    _cases(result, view)
    details = result.run.details
    if mutations := details.get("mutations"):
        rows = [(item["name"], _FATES[item["caught"]], item["by"]) for item in mutations]
        view.tables.append(Table(("mutation", "result", "by"), rows))
    if assembly := details.get("assembly"):
        columns = ("vgprs", "sgprs", "spills", "lds_bytes", "loop_instructions", "loop_branches", "loop_fmas")
        compiled = [
            (
                item["kernel"],
                *(" > ".join(str((item[arm] or {}).get(key, "-")) for arm in (BASELINE, PATCHED)) for key in columns),
            )
            for item in assembly["kernels"]
        ]
        caption = (
            f"Compiled for {assembly['architecture']}, not run there; baseline > patched. "
            f"{assembly['unchanged']} other instances compile to the same instructions as before."
        )
        headers = (
            "kernel",
            "VGPRs",
            "SGPRs",
            "spills",
            "LDS bytes",
            "loop instructions",
            "loop branches",
            "loop FMAs",
        )
        view.tables.append(Table(headers, compiled, caption))


def _tune(result: Result, view: View) -> None:
    details = result.run.details
    rows = [
        (
            item["variant"],
            f"{item['screened']:.2f}x",
            f"{item['final']:.2f}x" if item["final"] else "",
            " to ".join(f"{1 + bound / 100:.2f}x" for bound in item["interval_percent"] or ()),
        )
        for item in details.get("ranking", [])
    ]
    caption = "Speed against the default parameters, as a geometric mean. Only the second measurement picks the winner."
    view.tables.append(Table(("variant", "first look", "measured again", "95% interval"), rows, caption))
    if dropped := [(case.name, case.detail) for case in result.cases if case.outcome == "failed"]:
        view.tables.append(_listing("dropped variant", dropped, "why"))
    if command := details.get("apply"):
        view.notes.append(f"To use the best: {command}")


def _profile(result: Result, view: View) -> None:
    details = result.run.details
    rows = [
        (
            item["name"],
            str(item["calls"]),
            f"{item['total_ns'] / 1e6:.3f}",
            f"{item['share_percent']:.2f}%",
            "yes" * item["matched"],
        )
        for item in details["kernels"]
    ]
    caption = (
        f"The patch's kernels take {details['share_percent']:.2f}% of GPU time ({details['window']}); "
        f"the threshold is {details['threshold_percent']:g}%. Verdict: {details['verdict']}."
    )
    view.tables.append(Table(("kernel", "calls", "total ms", "share", "in the patch"), rows, caption))
    if phases := details.get("phases"):
        calls = [(item["name"], str(item["prefill"]), str(item["decode"])) for item in phases]
        view.tables.append(Table(("kernel", "calls in prefill", "calls in decode"), calls))


def _quality(result: Result, view: View) -> None:
    rows = [(name.replace("_", " "), f"{value:g}") for name, value in result.run.details.get("figures", {}).items()]
    view.tables.append(Table(("measure", "value"), rows))


def _import(result: Result, view: View) -> None:
    if result.samples:
        rows = [
            (sample.model, sample.test, f"{sample.value:.2f} +/- {sample.fields.get('stddev_ts', 0):.2f}")
            for sample in result.samples
        ]
        view.tables.append(Table(("model", "test", "t/s"), rows))
    else:
        _cases(result, view)


_BODIES: dict[str, Callable[[Result, View], None]] = {
    "bench": _bench,
    "kernel-bench": _kernel_bench,
    "test": _test,
    "check": _check,
    "tune": _tune,
    "profile": _profile,
    "quality": _quality,
    "import": _import,
}
