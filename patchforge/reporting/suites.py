"""The tables and remarks for a run of the upstream's tests, on a device or on the emulator."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from patchforge.cxx.source import SHADER_ENDINGS
from patchforge.reporting.phrases import Table, View, listing, without_empty_columns
from patchforge.results.model import Result
from patchforge.results.payloads import ChangedLines, Emulated, Fault, LineState, MutationFate, Tests
from patchforge.support.errors import listed

_LISTED_TESTS = 6
_FATES = {True: "caught", False: "NOT CAUGHT", None: "not judged"}
_STATES: dict[LineState, str] = {
    "ran": "ran",
    "used": "used by code that ran",
    "not-run": "NOT run",
    "not-compiled": "NOT compiled for this device",
    "unknown": "unknown",
}


def add_tests(result: Result, tests: Tests, view: View) -> None:
    rows = [(arm, str(suite.passed), str(suite.failed), str(suite.unsupported)) for arm, suite in tests.suites.items()]
    limits = " ".join(filter(None, (tests.only, *tests.arguments)))
    gpu = tests.emulated.architecture if tests.emulated else ""
    captions = (
        limits and f"Only {limits}.",
        gpu and f"On an emulated {gpu} in both thread orders, with ASan and UBSan.",
    )
    if tests.fixed:
        fixed = listing("Fails before, and passes with the patch", [(name,) for name in tests.fixed])
        is_new = not {*tests.fixed} <= {case.name for case in result.cases if case.arm == result.run.reference}
        how = "Tried apart from the counts below, on the baseline with the patch's tests." * is_new
        view.tables.append(Table(fixed.headers, fixed.rows, f"{fixed.caption} {how}".strip()))
    view.tables.append(Table(("arm", "passed", "failed", "unsupported"), rows, " ".join(filter(None, captions))))
    view.notes.extend(f"The {arm} arm failed: {suite.problem}." for arm, suite in tests.suites.items() if suite.problem)
    if tests.emulated:
        _add_emulated(tests.emulated, view)
    view.tables.extend(lines_table(tests.lines))
    why = {case.name: case.detail for case in result.cases if case.arm != result.run.reference and case.detail}
    for label, names in (
        ("Fails only with the patch", tests.new_failures),
        ("Unsupported only with the patch", tests.newly_unsupported),
        ("Runs only in the baseline", tests.missing_cases),
        ("Fails in both arms, by uncommitted edits", tests.uncommitted_failures),
        ("Fails in the baseline too", [it for it in tests.shared_failures if it not in tests.uncommitted_failures]),
    ):
        if tests.emulated and why.keys() & set(names):
            view.tables.append(listing(label, _alike(names, why), "why", "more like it"))
        elif names:
            view.tables.append(listing(label, [(name,) for name in names]))
    if launches := tests.witness.get("launches"):
        view.facts.append(("witness", f"{launches} launches took the patched path"))


def _alike(names: Sequence[str], why: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """One case for each operation and cause."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in names:
        groups[name.partition("(")[0], re.split(r";|\[", why.get(name, ""))[0]].append(name)
    return [(first, why.get(first, ""), str(len(others))) for first, *others in groups.values()]


def _add_emulated(emulated: Emulated, view: View) -> None:
    if emulated.reaching:
        view.facts.append(("reached by", listed(emulated.reaching, 12)))
    view.tables.extend(lines_table(emulated.lines))
    for label, faults in (
        ("Fault only with the patch", emulated.new_faults),
        ("Fault in the baseline too", emulated.upstream_faults),
    ):
        if faults:
            rows = [(f"{it.kind}: {it.detail}", _place(it), str(it.cases)) for it in faults]
            view.tables.append(listing(label, rows, "at", "cases"))
    view.notes.extend(
        f"{fault.place} counts on a wave's lockstep: it {fault.detail} ({fault.other_place}). "
        "AMD's GPUs run so, but NVIDIA's need a __syncwarp."
        for fault in emulated.lockstep
    )
    if count := len(emulated.lockstep_failures):
        view.notes.append(
            f"{count} of the new failures may come from the emulator's lack of lockstep: their kernels count on a "
            "wave's lanes running in step, which it only imitates. Confirm them on a GPU."
        )
    if emulated.smallest_failure:
        view.notes.append(f"The smallest case found to fail: --case '{emulated.smallest_failure}'")
    if emulated.smallest_failure_line:
        view.notes.append(f"To add it to the tests: {emulated.smallest_failure_line}")
    if emulated.mutations:
        view.tables.append(mutations_table(emulated.mutations))
    elif emulated.mutations is not None:
        view.notes.append("No changed line that ran has an operator, a number or a barrier to mutate.")
    if emulated.upstream_failures:
        rows = _alike(list(emulated.upstream_failures), emulated.upstream_failures)
        view.tables.append(listing("Derived case that fails in the baseline too", rows, "why", "more like it"))
    if emulated.derived:
        view.notes.append(f"{emulated.derived} of the cases are upstream's with other sizes or values.")
    if emulated.left_out:
        view.notes.append(
            f"This is a sample: {emulated.left_out} more cases did not run. A larger --budget or --sample takes more."
        )
    if emulated.instances_left_out:
        view.notes.append(f"Not run, though they may hold the change: {listed(emulated.instances_left_out, 4)}.")


def lines_table(lines: Sequence[ChangedLines] | None) -> list[Table]:
    """One table, or none."""
    groups: dict[tuple[str, LineState, tuple[str, ...]], list[ChangedLines]] = defaultdict(list)
    for item in lines or ():
        groups[item.file, item.state, item.tests].append(item)
    rows = [
        (
            file,
            "in a dispatched shader" if state == "used" and file.endswith(SHADER_ENDINGS) else _STATES[state],
            ", ".join(f"{it.first}-{it.last}" if it.last > it.first else str(it.first) for it in items),
            listed(tests, _LISTED_TESTS),
        )
        for (file, state, tests), items in groups.items()
    ]
    return [without_empty_columns(Table(("changed file", "coverage", "lines", "in"), rows))] if rows else []


def mutations_table(fates: Sequence[MutationFate]) -> Table:
    return Table(("mutation", "result", "by"), [(fate.name, _FATES[fate.caught], fate.by) for fate in fates])


def _place(fault: Fault) -> str:
    others = [
        *(f"called from {caller}" for caller in fault.callers[:1]),
        *[f"against {fault.other_place}"] * bool(fault.other_place),
    ]
    return ", ".join((fault.place or "no line of the GPU code", *others))
