"""Runs as JSON, in format 1. Every key that a release has written is still read, and newer ones may be absent."""

from typing import Any

import msgspec
from msgspec.structs import replace

from patchforge.results.conclusions import concluded, conclusion_of
from patchforge.results.model import BASELINE, PATCHED, Case, Conclusion, Result, Run, Sample
from patchforge.results.payloads import (
    PAYLOADS,
    Agreement,
    AtBatch,
    Divergence,
    Execution,
    Kind,
    Outputs,
    Payload,
)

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
        return Outputs(msgspec.convert(figures, Agreement), rest.text)
    return Outputs(
        None if figures is None else msgspec.convert(figures, Divergence), rest.text, rest.batches, rest.noise
    )
