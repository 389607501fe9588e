"""`import`: other people's files as results. Their ids come from their content."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import astuple, replace

from patchforge.formats import logs
from patchforge.formats.apart import with_variants
from patchforge.formats.records import BenchLog, BenchRow, SuiteLog
from patchforge.formats.text import (
    MAX_BYTES,
    Holed,
    NoResult,
    Unreadable,
    clean_lines,
    is_fatal,
    last_trouble,
    naming,
    open_text,
    read_text,
)
from patchforge.reporting.answers import Answer
from patchforge.reporting.views import view_of
from patchforge.results.bench_settings import CRASHED, PROMPT
from patchforge.results.conclusions import concluded
from patchforge.results.labels import label_of, stem_of, with_part
from patchforge.results.model import PATCHED, Machine, Result, Run, Sample, Subject
from patchforge.results.payloads import Execution, Imported
from patchforge.results.points import grouped
from patchforge.results.ranking import crashes_of
from patchforge.results.store import Store
from patchforge.results.stored import BUNDLE_HEAD_CHARS, MAX_BUNDLE_BYTES, is_bundle, load_bundle
from patchforge.support.errors import BadInput
from patchforge.support.files import digest
from patchforge.support.progress import say


def results_of_bench(named: Imported, log: BenchLog) -> Iterator[Result]:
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
        environments = [row.environment for row in rows if row.environment]
        own_name = replace(named, label=with_part(named.label, part), part=part, model=log.model)
        run = replace(
            _run(own_name, figures, astuple(origin), *environments),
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


def result_of_tests(named: Imported, log: SuiteLog) -> Result:
    content = [(case.name, case.outcome) for case in log.cases], log.finished, log.device, log.wording, log.flaw
    details = replace(named, problem=log.problem, shows_its_end=log.shows_its_end)
    run = replace(_run(details, *content), machine=Machine(device=log.device), backend=log.backend).noting(
        log.problem and f"Not a pass: {log.problem}.",
        None if log.shows_its_end else "This format does not show whether the run ended. The console output does.",
    )
    return concluded(Result(run, cases=log.cases))


def result_of_crash(named: Imported, crash: str, text: str) -> Result:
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


# More than this many results are only counted, since each takes a screen.
_SHOWN_RESULTS = 20
_EXPORT, _CRASH = "patchforge", "crash"
_OF_STDERR = re.compile(r"\.(?:std)?err(?:\.log|\.txt)?$")


@dataclass(frozen=True)
class _File:
    """One file's results, and what `import --json` says of it."""

    format: str
    results: list[Result]
    rows: Sequence[object] = ()
    facts: Mapping[str, object] = field(default_factory=dict)
    tests: SuiteLog | None = None


def import_files(paths: Sequence[Path], label: str | None = None, *, keep_going: bool = False) -> Answer:
    """Without `keep_going`, if one file cannot be read, none is stored. A repeat adds nothing."""
    if label is not None and not (label.strip() and label.isprintable()):
        raise BadInput("a label must be one line of text. Give --label a name, such as rocm-7.2.")
    files, problems = _read_all(paths, label, keep_going)
    for problem in problems.values():
        say(f"not stored: {problem}")
    if not files:
        raise BadInput("none of the files could be read, so nothing was stored. The lines above say why.")
    for path, file in files.items() if label else ():
        if file.format == _EXPORT and len({label_of(it.run) for it in file.results if it.run.kind == "import"}) > 1:
            raise BadInput(f"{path} holds results with labels of their own, which --label would erase. Leave it out.")
    stored = _stored(files.values(), label)
    results = [result for own in stored for result in own]
    summaries = [
        {"file": path, "ids": [it.run.id for it in own], "labels": [label_of(it.run) for it in own]}
        | {"format": file.format, **file.facts}
        for (path, file), own in zip(files.items(), stored, strict=True)
    ]
    document: dict[str, object] = {
        **(summaries[0] if len(files) == 1 else {}),
        "rows": [row for file in files.values() for row in file.rows],
        "ids": [result.run.id for result in results],
        "files": summaries,
        "unreadable": [{"file": path, "error": problem} for path, problem in problems.items()],
    }
    if suites := [file.tests for file in files.values() if file.tests]:
        document |= {outcome: sum(log.count(outcome) for log in suites) for outcome in suites[0].counts}
    if crashes := sum(file.format == _CRASH for file in files.values()):
        say(f"{crashes} of them gave no result, and {'are' if crashes > 1 else 'is'} stored as failed")
    of_logs = (result for file in files.values() if file.format != _EXPORT for result in file.results)
    succeeded = not problems and not any(it.run.conclusion.is_trouble or crashes_of(it.run) for it in of_logs)
    if len(results) > _SHOWN_RESULTS:
        text = "`patchforge results` lists them, and `patchforge results rank` ranks them."
        return Answer(document, text=text, succeeded=succeeded)
    return Answer(document, results, succeeded=succeeded)


def _read_all(paths: Sequence[Path], label: str | None, keep_going: bool) -> tuple[dict[Path, _File], dict[Path, str]]:
    """What each file holds, or why it cannot be read. NAME.stderr.log belongs to the run whose output is NAME."""
    files: dict[Path, _File] = {}
    problems: dict[Path, str] = {}
    outputs = {(path.parent, stem_of(path.name)): path for path in paths if not _OF_STDERR.search(path.name)}
    for path in sorted(dict.fromkeys(paths), key=lambda path: bool(_OF_STDERR.search(path.name))):
        output = outputs.get((path.parent, stem_of(path.name)), path) if _OF_STDERR.search(path.name) else path
        named = Imported(output.name, label=label or output.name, folder=output.absolute().parent.name)
        text = ""
        try:
            with naming(path):
                try:
                    text = read_text(path, MAX_BUNDLE_BYTES if _is_large_export(path) else MAX_BYTES)
                    files[path] = _read(path, text, named, keep_going)
                except Holed as error:
                    files[path] = _with_a_hole(error, named)
                except NoResult as error:
                    if output != path and output in files:
                        files[output] = _with_stderr(files[output], path, text)
                    elif keep_going and error.crash and (error.has_message or not _OF_STDERR.search(path.name)):
                        files[output] = _File(_CRASH, [result_of_crash(named, error.crash, text)])
                        problems.pop(output, None)
                    else:
                        raise
        except (BadInput, OSError) as error:
            if not keep_going:
                raise
            problems[path] = str(error)
    return files, problems


def _with_a_hole(error: Holed, named: Imported) -> _File:
    """Test cases are kept, as no pass. A speed beside a hole may be made of two rows."""
    with suppress(Unreadable):
        if (log := logs.read(error.text)).tests and not log.bench:
            return _of_log(dataclasses.replace(log, tests=replace(log.tests, flaw=error.hole)), named, False)
    raise error


def _with_stderr(file: _File, path: Path, text: str) -> _File:
    _, said = last_trouble(clean_lines(text)) or (0, "")
    note = f"{path.name} reports: {said}" if said else None
    results = [replace(result, run=result.run.noting(note)) for result in file.results]
    if is_fatal(said) and (timed := [at for at, result in enumerate(results) if result.samples]):
        results[timed[-1]] = cut_short(results[timed[-1]], said)
    return _File(file.format, results, file.rows, {**file.facts, "stderr": path}, file.tests)


def _read(path: Path, text: str, named: Imported, with_crashes: bool) -> _File:
    if is_bundle(text):
        return _File(_EXPORT, _presentable(load_bundle(text, str(path))))
    return _of_log(logs.read(text), named, with_crashes)


def _of_log(log: logs.Log, named: Imported, with_crashes: bool) -> _File:
    results = list(results_of_bench(named, log.bench)) if log.bench else []
    for number, crash in enumerate(log.bench.failed_runs if log.bench and with_crashes else (), 1):
        part = f"failed run {number}"
        failed = replace(named, label=with_part(named.label, part), part=part)
        results.append(result_of_crash(failed, crash, f"{part} {results[0].run.id}"))
    rows, facts = (log.bench.rows, log.bench.facts) if log.bench else ((), {})
    if not log.tests:
        return _File(log.format, results, rows, facts)
    tested = result_of_tests(named, log.tests)
    verdict = {**log.tests.counts, "ok": not tested.run.conclusion.is_trouble, "problem": log.tests.problem}
    return _File(log.format, [tested, *results], (*log.tests.cases, *rows), {**facts, **verdict}, log.tests)


def _is_large_export(path: Path) -> bool:
    if (size := path.stat().st_size) > MAX_BYTES:
        with suppress(Unreadable), open_text(path, size) as stream:
            return is_bundle(stream.read(BUNDLE_HEAD_CHARS))
    return False


def _presentable(results: list[Result]) -> list[Result]:
    """A sample's fields are the benchmark's own and have no type, so a damaged one shows only in use."""
    for result in results:
        try:
            view_of(result)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise BadInput(f"the result {result.run.id} is incomplete ({error!r}). Have it exported again.") from error
    return results


def _stored(files: Iterable[_File], label: str | None) -> list[list[Result]]:
    """Each file's results, with the ids and labels that they have in the store."""
    store = Store()
    imports = [(run, run.details) for run in store.runs() if isinstance(run.details, Imported)]
    known = {details.content or run.id: run for run, details in imports}
    # The first release's ids left out the build, and it read some logs wrongly. A new reading takes their place.
    released = store.get_all([run.id for run, it in imports if not (it.content or it.problem)])
    by_figures = {_figures([result]): result.run for result in released}
    stored, rewritten = [], {}
    for file in files:
        results = list(file.results)
        if file.format != _EXPORT and (old := by_figures.pop(_figures(results), None)):
            results[0] = replace(results[0], run=replace(results[0].run, id=old.id, started=old.started))
            rewritten[old.id] = results[0]
        for at, result in enumerate(results):
            if isinstance(details := result.run.details, Imported):
                content = details.content or result.run.id
                run = known.setdefault(content, result.run)
                if details.crashed and not crashes_of(run):  # It was first imported while it still ran.
                    say(f"{run.id} is now marked as crashed: {details.problem}")
                    marked = replace(result, run=run.noting(*result.run.notes))
                    rewritten[run.id] = cut_short(marked, details.problem or "")
                    run = known[content] = rewritten[run.id].run
                if label and label_of(run) != (wanted := with_part(label, details.part)):
                    say(f"{run.id} is now labelled {wanted}, and was {label_of(run)}")
                    run = known[content] = _labelled(run, wanted)
                    rewritten[run.id] = replace(result, run=run)
                elif label_of(run) != label_of(result.run) and not label:
                    say(f"{details.file} is stored already, as {run.id} with the label {label_of(run)}")
                if file.format != _EXPORT or run.id != result.run.id or run.id in rewritten:
                    results[at] = replace(result, run=run)
                elif label_of(run) != label_of(result.run):
                    results[at] = replace(result, run=_labelled(result.run, label_of(run)))
        stored.append(results)
    every = [result for results in stored for result in results]
    say(f"stored {store.merge(every, rewritten.values())} new of {len(every)} results")
    return stored


def _labelled(run: Run, label: str) -> Run:
    assert isinstance(run.details, Imported)
    return replace(run, details=replace(run.details, label=label))


def _figures(results: Sequence[Result]) -> str:
    """What every release reads alike in a file."""
    run, cases = results[0].run, [(case.name, case.outcome) for case in results[0].cases]
    samples = (it for result in results for it in result.samples)
    rows = sorted(
        str((it.model, it.value, [pair for pair in it.fields.items() if pair[0] != PROMPT])) for it in samples
    )
    # Many runs pass the same cases.
    of_tests = cases and (cases, getattr(run.details, "file", ""), run.machine.device.partition(", ")[0])
    return digest(rows, run.subject.commit, of_tests)
