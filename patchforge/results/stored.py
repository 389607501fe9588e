"""Results as JSON, in format 1: one run for the store, and whole results in a file to carry between machines."""

import json
import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from patchforge.results.conclusions import concluded, conclusion_of
from patchforge.results.model import BASELINE, PATCHED, Case, Conclusion, Result, Run, Sample
from patchforge.results.payloads import (
    PAYLOADS,
    Agreement,
    AtBatch,
    ChangedLines,
    Divergence,
    Execution,
    Kind,
    Outputs,
    Payload,
)
from patchforge.support.errors import BadInput

_EXECUTED = {Execution.SEEN: True, Execution.NOT_RUN: False}
_PASSED = {Conclusion.PASSED: True, Conclusion.FAILED: False}


class _Released(msgspec.Struct):
    """The keys that a Run holds in another form."""

    kind: Kind
    details: dict[str, Any] = {}
    finished: bool = False
    passed: bool | None = None
    executed: bool | None = None


class _BesideTheFigures(msgspec.Struct):
    text: str = ""
    batches: tuple[AtBatch, ...] = ()
    noise: Divergence | None = None
    lines: tuple[ChangedLines, ...] | None = None


class _Whole(msgspec.Struct):
    run: dict[str, Any]
    samples: tuple[Sample, ...] = ()
    cases: tuple[Case, ...] = ()


def run_to_json(run: Run) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(run)
    released = {"passed": _PASSED.get(run.conclusion), "executed": _EXECUTED.get(run.execution)}
    return {"id": run.id, "kind": run.kind, **released, **document}


def run_from_json(document: dict[str, Any]) -> Run:
    """Raises msgspec.ValidationError for what is no run."""
    old = msgspec.convert(document, _Released)
    execution = next((item for item, value in _EXECUTED.items() if value is old.executed), Execution.UNKNOWN)
    run = msgspec.convert({"execution": execution, "conclusion": _conclusion(old), **document, "details": {}}, Run)
    return replace(run, details=_payload(old))


def result_to_json(result: Result) -> dict[str, Any]:
    return {"run": run_to_json(result.run), **msgspec.to_builtins({"samples": result.samples, "cases": result.cases})}


def result_from_json(document: object) -> Result:
    whole = msgspec.convert(document, _Whole)
    return result_of(whole.run, whole.samples, whole.cases)


def result_of(run: dict[str, Any], samples: tuple[Sample, ...], cases: tuple[Case, ...]) -> Result:
    result = Result(run_from_json(run), samples, cases)
    if needs_its_samples(run) and conclusion_of(result) is Conclusion.SLOWER:
        return concluded(result)
    return result


def needs_its_samples(run: dict[str, Any]) -> bool:
    """The first release did not store that a benchmark was slower."""
    return "conclusion" not in run and run.get("kind") in ("bench", "kernel-bench")


def _conclusion(old: _Released) -> Conclusion:
    if old.passed is not None:
        return Conclusion.PASSED if old.passed else Conclusion.FAILED
    if not old.finished:
        return Conclusion.UNFINISHED
    return Conclusion.UNDECIDED if old.kind == "quality" else Conclusion.DONE


def _payload(old: _Released) -> Payload:
    details = old.details
    if old.kind == "quality":
        return _outputs(details)
    if old.kind == "test":
        details = {"suites": {label: details[label] for label in (BASELINE, PATCHED) if label in details}, **details}
    if old.kind == "bench" and old.executed:
        counts = msgspec.convert(details.get("witness", {}), dict).items()
        details = {"executions": {model: "seen" if seen else "not-run" for model, seen in counts}, **details}
    return msgspec.convert(details, PAYLOADS[old.kind])


def _outputs(details: dict[str, Any]) -> Outputs:
    figures, rest = details.get("figures"), msgspec.convert(details, _BesideTheFigures)
    if isinstance(figures, dict) and "positions" in figures:
        return Outputs(msgspec.convert(figures, Agreement), rest.text, lines=rest.lines)
    return Outputs(
        None if figures is None else msgspec.convert(figures, Divergence),
        rest.text,
        rest.batches,
        rest.noise,
        rest.lines,
    )


FORMAT = 1
# One limit for writing and reading, so that every export can be imported.
MAX_BUNDLE_BYTES = 1 << 30
# A bundle says what it is within this many characters.
BUNDLE_HEAD_CHARS = 200
_KEY = "patchforge_results"


def dump_bundle(results: Iterable[Result]) -> str:
    """One result a line."""
    lines, size = [], BUNDLE_HEAD_CHARS
    for result in results:
        lines.append(json.dumps(result_to_json(result)))
        size += len(lines[-1]) + 2
        if size > MAX_BUNDLE_BYTES:
            raise BadInput(
                f"these results take over {MAX_BUNDLE_BYTES >> 20} MiB, which is more than `import` reads. "
                "Export them in parts, by ids or with filters such as --kind and --patch."
            )
    return f'{{"{_KEY}": {FORMAT}, "results": [\n' + ",\n".join(lines) + "\n]}\n"


def is_bundle(head: str) -> bool:
    return f'"{_KEY}"' in head[:BUNDLE_HEAD_CHARS]


def load_bundle(text: str, origin: str) -> list[Result]:
    try:
        document = json.loads(text)
        if document[_KEY] > FORMAT:
            raise BadInput(f"{origin} was exported by a newer patchforge. Upgrade patchforge to read it.")
        results = [result_from_json(item) for item in document["results"]]
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise BadInput(
            f"{origin}: the exported results are damaged or cut short ({error}). Export them again."
        ) from error
    for result in results:
        if not re.fullmatch(r"\w+", result.run.id):  # Ids become parts of file names.
            raise BadInput(f"{origin}: '{result.run.id}' is not the id of a result. Export the results again.")
    return results
