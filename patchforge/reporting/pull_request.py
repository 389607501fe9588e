"""The text of a pull request: the checkout's own template, with tables and commands but no prose."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from patchforge.reporting import markdown
from patchforge.reporting.evidence import Evidence
from patchforge.reporting.readiness import Item
from patchforge.reporting.views import Table, by_device, change_of, comparison_table, view_of
from patchforge.reporting.views import evidence as level_of
from patchforge.results.model import Result, Run
from patchforge.results.statistics import comparisons_of
from patchforge.support.templating import templates_in
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.trees import Folder

DIFF_NAME = "change.diff"
_PROSE = "**TODO (author): say what this changes and why, in your own words.**"
_DISCLOSURE = "**TODO (author): say whether and how AI was used.**"
_TITLES = {
    "check": "Lifted kernels and mutations",
    "test": "Tests",
    "quality": "Outputs",
    "kernel-bench": "Kernel times",
}


def diff_name_of(prerequisite: str) -> str:
    return f"needs-{prerequisite}.diff"


def body(checkout: Checkout, evidence: Evidence) -> str:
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
    return f"{template[:at].rstrip()}\n\n{_results(checkout, evidence)}\n\n{template[at:]}"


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


def _results(checkout: Checkout, evidence: Evidence) -> str:
    subject = evidence.subject
    parts = [
        f"Base commit: {subject.commit or 'unknown'}."
        + "".join(f" Needs {name} first." for name in subject.prerequisites)
    ]
    for profile in evidence.of("profile"):
        parts += ["### Profile", *_tables(profile)]
    ran = (result for result in evidence.current if result.run.kind != "profile" and result.run.level != "rendered")
    for device, results in by_device(ran).items():
        run = results[-1].run
        hardware = ", ".join(filter(None, (run.machine.cpu, run.machine.kernel, run.machine.driver, run.compiler)))
        parts += [f"### {markdown.escape(device)}", markdown.escape(hardware)]
        for result in results:
            parts += [f"#### {_TITLES.get(result.run.kind, 'Throughput')}", _conditions(result.run), *_tables(result)]
        if built := [result.run for result in results if result.run.commands]:
            parts += ["#### To reproduce", markdown.fenced(_commands(checkout, built), "sh")]
    return "\n\n".join(parts)


def _conditions(run: Run) -> str:
    subject = run.subject
    facts = [
        level_of(run),
        subject.baseline and f"against {subject.baseline}",
        subject.measuring and f"with edits outside this diff: {subject.measuring}",
    ]
    return markdown.escape(f"Evidence: {'; '.join(filter(None, facts))}.")


def _tables(result: Result) -> list[str]:
    view, items = view_of(result), comparisons_of(result)
    counts = [f"Cases: {value}." for name, value in view.facts if name == "cases"]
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
    notes = (note for note in view.notes if not note.startswith("The trace is "))
    return [*counts, *map(markdown.table, tables), *map(markdown.escape, notes)]


def _commands(checkout: Checkout, runs: Sequence[Run]) -> str:
    recipe, run = checkout.layout.build, runs[0]
    lines = [f"git checkout {run.subject.commit}"] if run.subject.commit else []
    for name in run.subject.prerequisites:
        lines.append(f"git apply {shlex.quote(diff_name_of(name))}  # in both arms, unless the commit has it")
    lines.append(f"git apply {DIFF_NAME}  # leave this out for the baseline")
    if recipe:
        quality = (
            checkout.layout.quality.targets
            if checkout.layout.quality and any(item.kind == "quality" for item in runs)
            else ()
        )
        variables = {"source": ".", "build": "build", "ccache": "", "python": "python3", "jobs": 8, "flags": run.flags}
        for words in filter(None, (recipe.configure, recipe.compile)):
            argv = templates_in(Path(checkout.target.folder)).argv(
                words, {**variables, "targets": (*recipe.targets, *quality)}
            )
            lines.append(shlex.join(word for word in argv if not word.endswith("=")))
    for item in runs:
        assignments = "".join(f"{name}={shlex.quote(value)} " for name, value in item.environment.items())
        lines += [assignments + shlex.join(words) for words in item.commands]
    return "\n".join(dict.fromkeys(lines))
