"""`import`: other people's files as results."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from patchforge.formats import backend_ops, llama_bench
from patchforge.formats.records import BenchLog, SuiteLog
from patchforge.formats.text import MAX_BYTES, Unreadable, naming, open_text, read_text
from patchforge.reporting.views import view_of
from patchforge.results import bundle
from patchforge.results.conclusions import concluded
from patchforge.results.model import PATCHED, Machine, Result, Run, Sample, Subject
from patchforge.results.payloads import Execution, Imported
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.support.files import digest
from patchforge.support.progress import say
from patchforge.workflows.answers import Answer

# More than this many results are only counted, since each takes a screen.
_SHOWN_RESULTS = 500


@dataclass(frozen=True)
class _File:
    """One file's results, and what `import --json` says of it."""

    format: str
    results: list[Result]
    rows: Sequence[object] = ()
    facts: Mapping[str, object] = field(default_factory=dict)
    tests: SuiteLog | None = None


def import_files(paths: Sequence[Path]) -> Answer:
    """If one file cannot be read, none is stored. Ids come from content, so a repeat adds nothing."""
    files = [_read(path) for path in paths]
    results = [result for file in files for result in file.results]
    added = Store().merge(results)
    say(f"stored {added} new of {len(results)} results")
    summaries = [
        {"file": path, "ids": [result.run.id for result in file.results], "format": file.format, **file.facts}
        for path, file in zip(paths, files, strict=True)
    ]
    document: dict[str, object] = {
        **(summaries[0] if len(files) == 1 else {}),
        "rows": [row for file in files for row in file.rows],
        "ids": [result.run.id for result in results],
        "files": summaries,
    }
    if logs := [file.tests for file in files if file.tests]:
        document |= {outcome: sum(log.count(outcome) for log in logs) for outcome in logs[0].counts}
    succeeded = not any(file.results[0].run.conclusion.is_trouble for file in files if file.tests)
    if len(results) > _SHOWN_RESULTS:
        return Answer(document, text="`patchforge results` lists them.", succeeded=succeeded)
    return Answer(document, results, succeeded=succeeded)


def _read(path: Path) -> _File:
    with naming(path):
        text = read_text(path, bundle.MAX_BYTES if _is_large_export(path) else MAX_BYTES)
        if bundle.is_bundle(text):
            return _File("patchforge", _presentable(bundle.load_bundle(text, str(path))))
        if backend_ops.recognises(text):
            return _from_tests(path, backend_ops.read(text))
        return _from_bench(path, llama_bench.read(text))


def _is_large_export(path: Path) -> bool:
    if (size := path.stat().st_size) > MAX_BYTES:
        with suppress(Unreadable), open_text(path, size) as stream:
            return bundle.is_bundle(stream.read(bundle.HEAD_CHARS))
    return False


def _presentable(results: list[Result]) -> list[Result]:
    """A sample's fields are the benchmark's own and have no type, so a damaged one shows only in use."""
    for result in results:
        try:
            view_of(result)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise BadInput(f"the result {result.run.id} is incomplete ({error!r}). Have it exported again.") from error
    return results


def _from_bench(path: Path, log: BenchLog) -> _File:
    run = Run(
        id=digest([(row.model, row.label, row.mean, row.stddev, row.fields.get("test_time")) for row in log.rows])[:12],
        level="imported",
        finished=True,
        execution=Execution.NO_PATCH,
        arms=(PATCHED,),
        subject=Subject(commit=log.facts.get("build")),
        machine=Machine(device=log.facts.get("device", ""), architecture=log.facts.get("architecture", "")),
        models={row.model: {} for row in log.rows},
        notes=log.warnings,
        details=Imported(path.name),
    )
    samples = (
        Sample(row.model, row.label, row.mean, raw=row.samples, fields={**row.fields, "stddev_ts": row.stddev})
        for row in log.rows
    )
    return _File("llama-bench", [concluded(Result(run, tuple(samples)))], log.rows, log.facts)


def _from_tests(path: Path, log: SuiteLog) -> _File:
    if not log.cases and not log.finished:
        raise Unreadable(1, "the test-backend-ops log ends before its first case. Run the tests again.")
    run = Run(
        id=digest([(case.name, case.outcome) for case in log.cases], log.finished, log.device)[:12],
        level="imported",
        finished=True,
        execution=Execution.NO_PATCH,
        arms=(PATCHED,),
        machine=Machine(device=log.device),
        notes=(f"Not a pass: {log.problem}.",) if log.problem else (),
        details=Imported(path.name, log.problem),
    )
    result = concluded(Result(run, cases=log.cases))
    facts = {**log.counts, "ok": not result.run.conclusion.is_trouble, "problem": log.problem}
    return _File("test-backend-ops", [result], log.cases, facts, log)
