"""The text of a pull request: the checkout's own template, with tables and commands but no prose."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from patchforge.kernels.harness import omission_notes
from patchforge.patching.catalog import Patch
from patchforge.pr.evidence import Evidence
from patchforge.pr.readiness import Item
from patchforge.pr.reproduction import Reproduction
from patchforge.reporting import markdown
from patchforge.reporting.phrases import (
    Table,
    by_device,
    change_of,
    comparison_table,
    count_of_cases,
    device_of,
    outcome_of,
)
from patchforge.reporting.phrases import evidence as level_of
from patchforge.reporting.suites import lines_table
from patchforge.reporting.views import view_of
from patchforge.results.conclusions import conclusion_of
from patchforge.results.model import Conclusion, Result, Run
from patchforge.results.payloads import Benchmark, Execution
from patchforge.results.statistics import comparisons_of
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.trees import Folder

_PROSE = "**TODO (author): say what this changes and why, in your own words.**"
_DISCLOSURE = "**TODO (author): say whether and how AI was used.**"
# In the order in which a maintainer wants them.
_TITLES = {
    "build": "Build",
    "bench": "Speed",
    "tune": "The search",
    "test": "Tests",
    "quality": "Outputs",
    "kernel-bench": "Kernel times",
    "check": "Lifted kernels and mutations",
}
_FOLDED = ("kernel-bench", "check", "asm", "profile")
# A longer table of speeds is folded, below one of the changes alone.
_MOST_SPEEDS = 12


def body(checkout: Checkout, patch: Patch, evidence: Evidence, reproduction: Reproduction) -> str:
    tree = Folder(checkout.root)
    template = next(filter(None, map(tree.read, checkout.layout.pr_templates)), "## Overview\n")
    template = template.removeprefix("\ufeff").replace("\r\n", "\n")
    template, headings = re.subn(r"(?m)^#+ .*\n", lambda found: f"{found[0]}\n{_PROSE}\n", template, count=1)
    template = template if headings else f"{_PROSE}\n\n{template}"
    template, asked = re.subn(
        r"(?mi)^(?!<!--).*?\bAI\b.*?disclosure:?", lambda found: f"{found[0]} {_DISCLOSURE}", template, count=1
    )
    template += "" if asked else f"\nAI usage disclosure: {_DISCLOSURE}\n"
    closing = re.search(r"(?mi)^#+ (requirements|checklist)|^AI usage disclosure", template)
    at = closing.start() if closing else len(template)
    return f"{template[:at].rstrip()}\n\n{_results(patch, evidence, reproduction)}\n\n{template[at:]}"


def comment(profile: Result) -> str:
    return markdown.view(view_of(profile)) + "\n"


def readiness_list(items: Sequence[Item]) -> str:
    lines = [
        f"- [{'x' if item.ok else ' '}] {item.name}"
        + (f": {markdown.escape(item.detail)}" if item.detail else "")
        + ("" if item.ok else f"\n\n      {' '.join(item.command.splitlines())}\n")
        for item in items
    ]
    return "# Readiness\n\n" + "\n".join(lines) + "\n"


def _results(patch: Patch, evidence: Evidence, reproduction: Reproduction) -> str:
    subject, parts = evidence.subject, []
    ran = [result for result in evidence.concluded if _is_worth_showing(result.run)]
    # A run that missed the patch says nothing, where another of its kind reached it.
    reached = {(it.run.kind, device_of(it.run)) for it in ran if it.run.execution is Execution.SEEN}
    ran = [
        it
        for it in ran
        if it.run.conclusion is not Conclusion.UNDECIDED
        or it.run.execution is Execution.SEEN
        or (it.run.kind, device_of(it.run)) not in reached
    ]
    ran.sort(key=lambda it: (it.run.level == "emulated", list(_TITLES).index(it.run.kind)))
    for device, results in by_device(ran).items():
        parts.append(f"### {markdown.escape(device)}")
        parts += (_section(_TITLES[result.run.kind], result, patch, evidence) for result in results)
        machine, compilers = (
            results[0].run.machine,
            (it for result in results for it in result.run.compiler.split("; ")),
        )
        parts.append(
            markdown.escape(
                "; ".join(filter(None, dict.fromkeys((machine.cpu, machine.kernel, machine.driver, *compilers))))
            )
        )
        if built := [result.run for result in results if result.run.commands]:
            parts.append(
                markdown.folded("To reproduce", reproduction.sections(sorted(built, key=lambda run: run.started)))
            )
    for result in (result for result in evidence.concluded if result.run.kind == "asm"):
        parts.append(_section(f"Machine code for {device_of(result.run)}", result, patch, evidence))
    parts += (_section("Profile", result, patch, evidence) for result in evidence.of("profile"))
    needs = "".join(f" Needs {name} first." for name in subject.prerequisites)
    return "\n\n".join(filter(None, (*parts, f"Base commit: {subject.commit or 'unknown'}.{needs}")))


def _section(title: str, result: Result, patch: Patch, evidence: Evidence) -> str:
    """Whatever went wrong, now or earlier, is never folded away."""
    run, view, earlier = result.run, view_of(result), _earlier_trouble(result, evidence)
    omissions = omission_notes(patch) if run.kind in ("check", "kernel-bench") else ()
    counts = [f"Cases: {count_of_cases(result)}."] if result.cases and run.kind not in ("test", "tune") else []
    # A search's notes are advice for its author.
    notes = dict.fromkeys((*counts, *_conditions(run), *earlier, *omissions, *view.notes * (run.kind != "tune")))
    parts = [*_tables(result, view.tables), *map(markdown.escape, notes)]
    if run.kind in _FOLDED and not (run.conclusion.is_trouble or earlier):
        return markdown.folded(title, parts)
    return "\n\n".join((f"#### {markdown.escape(title)}", *parts))


def _is_worth_showing(run: Run) -> bool:
    if run.kind == "build":
        return run.conclusion.is_trouble
    return run.kind in _TITLES and run.level != "rendered"


def _earlier_trouble(result: Result, evidence: Evidence) -> list[str]:
    conclusions = Counter(map(conclusion_of, evidence.replaced.get(result.run.id, ())))
    counts = [f"{conclusions[it]} {it}" for it in (Conclusion.FAILED, Conclusion.SLOWER) if conclusions[it]]
    return [f"Earlier runs of the same work on this diff: {', '.join(counts)}."] if counts else []


def _conditions(run: Run) -> list[str]:
    """Only what a reader would not take for granted."""
    subject, is_plain = run.subject, run.level == "ran" and run.execution is Execution.SEEN
    facts = [
        outcome_of(run) if run.conclusion.is_trouble else None,
        None if is_plain else level_of(run),
        run.kind in ("asm", "profile") and run.compiler and f"built with {run.compiler}",
        "not guarded against other load" if run.guarded is False and "Unguarded" not in str(run.notes) else None,
        subject.baseline and f"against {subject.baseline}",
        subject.measuring and f"with edits outside this diff: {subject.measuring}",
    ]
    said = [fact for fact in facts if fact]
    return [f"Evidence: {'; '.join(said)}."] if said else []


def _tables(result: Result, tables: Sequence[Table]) -> list[str]:
    if result.run.kind != "bench" or not (items := comparisons_of(result)):
        return list(map(markdown.table, tables))
    assert isinstance(result.run.details, Benchmark)
    table = comparison_table(items, result.run.margin_percent)
    # How many more rounds would settle a row is advice for the author.
    speeds = markdown.table(replace(table, rows=[(*row[:-1], row[-1].partition(" (")[0]) for row in table.rows]))
    lines = [markdown.table(table) for table in lines_table(result.run.details.lines)]
    if len(items) <= _MOST_SPEEDS or not result.run.models:
        return [speeds, *lines]
    cells = {(it.model, it.test): "{} ({})".format(*change_of(it)) if it.verdict else "not exercised" for it in items}
    tests, models = (list(dict.fromkeys(names)) for names in ([it.test for it in items], [it.model for it in items]))
    rows = [(model, *(cells.get((model, test), "") for test in tests)) for model in models]
    changes = Table(("model", *tests), rows, "Change in speed, with its 95% interval.")
    return [markdown.table(changes), markdown.folded("The speeds", [speeds]), *lines]
