"""The text of a pull request: the checkout's own template, with tables and commands but no prose."""

import re
from collections import Counter
from collections.abc import Sequence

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
from patchforge.reporting.views import view_of
from patchforge.results.conclusions import conclusion_of
from patchforge.results.model import Conclusion, Result, Run
from patchforge.results.statistics import comparisons_of
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.trees import Folder

_PROSE = "**TODO (author): say what this changes and why, in your own words.**"
_DISCLOSURE = "**TODO (author): say whether and how AI was used.**"
_TITLES = {
    "build": "Build",
    "check": "Lifted kernels and mutations",
    "test": "Tests",
    "quality": "Outputs",
    "kernel-bench": "Kernel times",
}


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
    subject = evidence.subject
    parts = [
        f"Base commit: {subject.commit or 'unknown'}."
        + "".join(f" Needs {name} first." for name in subject.prerequisites)
    ]
    for profile in evidence.of("profile"):
        parts += ["### Profile", _conditions(profile.run), *_tables(profile)]
    for compiled in (result for result in evidence.concluded if result.run.kind == "asm"):
        parts += [f"### Machine code for {device_of(compiled.run)}", _conditions(compiled.run), *_tables(compiled)]
    ran = (result for result in evidence.concluded if _is_worth_showing(result.run))
    for device, results in by_device(ran).items():
        run = results[-1].run
        hardware = ", ".join(filter(None, (run.machine.cpu, run.machine.kernel, run.machine.driver)))
        parts += [f"### {markdown.escape(device)}", markdown.escape(hardware)]
        for result in results:
            omissions = omission_notes(patch) if result.run.kind in ("check", "kernel-bench") else ()
            title = _TITLES.get(result.run.kind, "Throughput")
            parts += [
                f"#### {title}",
                _conditions(result.run),
                *_tables(result, (*omissions, *_earlier_trouble(result, evidence))),
            ]
        if built := [result.run for result in results if result.run.commands]:
            parts += ["#### To reproduce", *reproduction.sections(built)]
    return "\n\n".join(parts)


def _is_worth_showing(run: Run) -> bool:
    if run.kind == "build":
        return run.conclusion.is_trouble
    return run.kind not in ("profile", "asm") and run.level != "rendered"


def _earlier_trouble(result: Result, evidence: Evidence) -> list[str]:
    conclusions = Counter(map(conclusion_of, evidence.replaced.get(result.run.id, ())))
    counts = [f"{conclusions[it]} {it}" for it in (Conclusion.FAILED, Conclusion.SLOWER) if conclusions[it]]
    return [f"Earlier runs of the same work on this diff: {', '.join(counts)}."] if counts else []


def _conditions(run: Run) -> str:
    subject = run.subject
    facts = [
        outcome_of(run) if run.conclusion.is_trouble else None,
        level_of(run),
        run.compiler and f"built with {run.compiler}",
        "not guarded against other load" if run.guarded is False else None,
        subject.baseline and f"against {subject.baseline}",
        subject.measuring and f"with edits outside this diff: {subject.measuring}",
    ]
    return markdown.escape(f"Evidence: {'; '.join(filter(None, facts))}.")


def _tables(result: Result, more_notes: Sequence[str] = ()) -> list[str]:
    view, items = view_of(result), comparisons_of(result)
    counts = [f"Cases: {count_of_cases(result)}."] if result.cases and result.run.kind != "test" else []
    tables = view.tables
    if result.run.kind == "bench" and items:
        prefill = [item for item in items if item.test.startswith("pp") and item.verdict]
        cells = {(item.model, item.test): "{} ({})".format(*change_of(item)) for item in prefill}
        sizes = list(dict.fromkeys(item.test for item in prefill))
        rows = [
            (model, *(cells.get((model, size), "") for size in sizes))
            for model in dict.fromkeys(item.model for item in prefill)
        ]
        tables = [Table(("model", *sizes), rows, "Change in prefill speed, with its 95% interval.")] if rows else []
        tables.append(comparison_table(items, result.run.margin_percent))
    notes = dict.fromkeys((*more_notes, *view.notes))
    return [*counts, *map(markdown.table, tables), *map(markdown.escape, notes)]
