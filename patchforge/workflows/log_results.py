"""The results that one log holds. Their ids come from their content."""

from collections.abc import Iterator, Sequence

from msgspec.structs import astuple, replace

from patchforge.formats.llama_bench import with_variants
from patchforge.formats.records import BenchLog, BenchRow, SuiteLog
from patchforge.results.bench_settings import CRASHED
from patchforge.results.conclusions import concluded
from patchforge.results.labels import with_part
from patchforge.results.model import PATCHED, Machine, Result, Run, Sample, Subject
from patchforge.results.payloads import Execution, Imported
from patchforge.results.points import grouped
from patchforge.support.files import digest


def of_bench(named: Imported, log: BenchLog) -> Iterator[Result]:
    """One for each build, backend and device in the log."""
    groups = grouped(log.rows, lambda row: row.origin)
    telling = [at for at in range(3) if len({astuple(origin)[at] for origin in groups}) > 1]
    if len({(origin.build, origin.backend) for origin in groups}) == len(groups):
        telling = [at for at in telling if at < 2]  # Each backend spells a device in its own way.
    has_crashes = any(row.crash for row in log.rows)
    for origin, own in groups.items():
        crash = next((row.crash for row in own if row.crash), "")
        rows, part = with_variants(own), ", ".join(astuple(origin)[at] or "not named" for at in telling)
        figures = [(row.model, row.test, row.mean, row.stddev, sorted(map(str, row.fields.items()))) for row in rows]
        run = replace(
            _run(
                replace(named, label=with_part(named.label, part), part=part, model=log.model), figures, astuple(origin)
            ),
            subject=Subject(commit=origin.build or None),
            machine=Machine(device=origin.device, architecture=origin.architecture),
            backend=origin.backend,
            models={row.model: _model_facts(row) for row in rows},
            notes=log.warnings if crash or not has_crashes else (),
        )
        result = concluded(Result(run, tuple(_samples(rows))))
        yield cut_short(result, crash) if crash else result


def cut_short(result: Result, crash: str) -> Result:
    """A benchmark that died after some figures. They are kept, and not ranked."""
    details = result.run.details
    assert isinstance(details, Imported)
    if not result.samples:
        return result
    return concluded(replace(result, run=replace(result.run, details=replace(details, problem=crash, crashed=True))))


def of_tests(named: Imported, log: SuiteLog) -> Result:
    content = [(case.name, case.outcome) for case in log.cases], log.finished, log.device
    details = replace(named, problem=log.problem, shows_its_end=log.shows_its_end)
    run = replace(_run(details, *content), machine=Machine(device=log.device)).noting(
        log.problem and f"Not a pass: {log.problem}.",
        None if log.shows_its_end else "This format does not show whether the run ended. The console output does.",
    )
    return concluded(Result(run, cases=log.cases))


def of_crash(named: Imported, crash: str, text: str) -> Result:
    """Many runs end with the same words, so the file's name is part of what it says."""
    run = _run(replace(named, problem=crash, crashed=True), text.split(), named.folder, named.file)
    return concluded(Result(run.noting(f"It gave no result: {crash}")))


def _run(details: Imported, *content: object) -> Run:
    name = digest(*content)[:12]
    return Run(
        id=name,
        level="imported",
        finished=True,
        execution=Execution.NO_PATCH,
        arms=(PATCHED,),
        details=replace(details, content=name),
    )


def _model_facts(row: BenchRow) -> dict[str, str]:
    return {"file": str(file)} if (file := row.fields.get("model_filename")) else {}


def _samples(rows: Sequence[BenchRow]) -> Iterator[Sample]:
    """Each process is a round. A table that was pasted twice is still one."""
    rounds: dict[object, int] = {}
    for own in grouped(rows, lambda row: row.process).values():
        number = rounds.setdefault(tuple((row.model, row.label, row.mean, row.stddev) for row in own), len(rounds))
        for row in own:
            told = {"environment": row.environment, CRASHED: bool(row.crash)}
            fields = {**row.fields, "stddev_ts": row.stddev, **{name: it for name, it in told.items() if it}}
            yield Sample(row.model, row.label, row.mean, row.unit, round=number, raw=row.samples, fields=fields)
