"""Results in the forms that other programs read."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from typing import Any

from patchforge.reporting import markdown
from patchforge.reporting.views import view_of
from patchforge.results.arm_ranks import arm_ranks_of
from patchforge.results.bench_settings import EXPORTED_FROM
from patchforge.results.counting import counted, surviving_samples, without_repeats
from patchforge.results.labels import label_of
from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Benchmark
from patchforge.results.publishing import as_plain_text
from patchforge.results.statistics import comparisons_of
from patchforge.results.stored import dump_bundle, run_to_json
from patchforge.support.errors import BadInput, listed
from patchforge.support.files import digest
from patchforge.support.progress import say


def document(result: Result) -> dict[str, Any]:
    """A command's JSON answer: the run, with its details at the top level, and what was derived from it."""
    run = run_to_json(result.run)
    details = run.pop("details")
    return {
        **details,
        **run,
        "comparisons": comparisons_of(result),
        **({"rows": placings} if (placings := arm_ranks_of(result)) else {}),
        "samples": result.samples,
        "cases": result.cases,
    }


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _csv(results: Sequence[Result]) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    of_run = ("id", "kind", "started", "commit", "patches", "diff_hash", "device", "level", "executed", "guarded")
    of_conditions = ("settings", "baseline", "measuring", "mutation", "conclusion", "label", "build", "backend")
    writer.writerow((*of_run, "arm", "round", "model", "test", "value", "unit", "contended", "outcome", *of_conditions))
    for result in map(as_plain_text, without_repeats(results)):
        run, subject = result.run, result.run.subject
        names = " ".join(use.name for use in subject.patches)
        shared = (run.id, run.kind, run.started, subject.commit, names, subject.diff_hash, run.machine.device)
        shared_too = (run.level, run_to_json(run)["executed"], run.guarded)
        settings = " ".join(setting for use in subject.patches for setting in use.settings)
        conditions = (settings, subject.baseline, subject.measuring, subject.mutation, run.conclusion.value)
        lived = {(s.arm, s.round, s.value) for s in surviving_samples(result)}
        fates = ((s, "" if (s.arm, s.round, s.value) in lived else "crashed") for s in result.samples)
        rows: list[tuple[object, ...]] = [
            *((s.arm, s.round, s.model, s.test, s.value, s.unit, s.contended, fate) for s, fate in fates),
            *((case.arm, "", "", case.name, "", "", "", case.outcome) for case in result.cases),
        ]
        for row in rows or [("",) * 8]:
            writer.writerow(map(_cell, (*shared, *shared_too, *row, *conditions, *_of_arm(run, str(row[0])))))
    return stream.getvalue()


def _of_arm(run: Run, arm: str) -> tuple[str, str | None, str]:
    """Its label, build and backend."""
    if isinstance(run.details, Benchmark) and (facts := run.details.declared.get(arm)):
        return arm, facts.commit, facts.backend
    return label_of(run), run.subject.commit, run.backend


def compared_arms(results: Sequence[Result]) -> tuple[str, str]:
    """The `build_commit` of the last result's first and last arms, or of the first and last import."""
    first, last = results[0 if len(results[-1].run.arms) == 1 else -1].run, results[-1].run
    return arm_label(first, first.reference), arm_label(last, last.arms[-1])


def arm_label(run: Run, arm: str) -> str:
    """llama-bench names only the commit, which both arms share. These stand in its `build_commit`."""
    digits = run.subject.arm_sources.get(arm) or run.id.ljust(16, "0")
    if isinstance(run.details, Benchmark) and run.details.declared:
        digits = digest(digits, arm)  # These arms may share their sources.
    return ("0" if arm == run.reference else "1") + digits[:8]


def _llama_bench(results: Sequence[Result]) -> str:
    def line(run: Run, sample: Sample) -> str:
        names = {"build_commit": arm_label(run, sample.arm), "label": _of_arm(run, sample.arm)[0] or sample.arm}
        return json.dumps({EXPORTED_FROM: run.id} | sample.fields | names) + "\n"

    if crashed := [it.run.id for it in results if len(surviving_samples(it)) < len(it.samples)]:
        say(f"the figures of arms and runs that crashed are left out, in {listed(crashed)}")
    clean = ((result.run, it) for result in counted(results) for it in result.samples if not it.contended)
    lines = [line(run, sample) for run, sample in clean if "avg_ns" in sample.fields]
    if not lines:
        raise BadInput("none of these results holds llama-bench's own records. Choose a `bench` of llama.cpp.")
    return "".join(lines)


EXPORTS: dict[str, Callable[[Sequence[Result]], str]] = {
    "json": dump_bundle,
    "csv": _csv,
    "markdown": lambda results: (
        "\n\n".join(markdown.view(view_of(as_plain_text(it))) for it in without_repeats(results)) + "\n"
    ),
    "llama-bench": _llama_bench,
}
