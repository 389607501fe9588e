"""Other people's files as results."""

from pathlib import Path

from patchforge.formats import backend_ops, llama_bench
from patchforge.formats.records import BenchLog, SuiteLog
from patchforge.formats.text import Unreadable, naming, read_text
from patchforge.results.bundle import is_bundle, load_bundle
from patchforge.results.model import Machine, Result, Run, Sample, Subject
from patchforge.support.files import digest


def read_results(path: Path) -> tuple[list[Result], dict[str, object]]:
    """The file's results, and what `import --json` says of it. Ids come from content, so a repeat adds nothing."""
    with naming(path):
        text = read_text(path)
        if is_bundle(text):
            return load_bundle(text, str(path)), {"format": "patchforge", "rows": []}
        if backend_ops.recognises(text):
            return _from_tests(path, backend_ops.read(text))
        return _from_bench(path, llama_bench.read(text))


def _from_bench(path: Path, log: BenchLog) -> tuple[list[Result], dict[str, object]]:
    run = Run(
        id=digest([(row.model, row.label, row.mean, row.stddev, row.fields.get("test_time")) for row in log.rows])[:12],
        kind="import",
        level="imported",
        finished=True,
        subject=Subject(commit=log.facts.get("build")),
        machine=Machine(device=log.facts.get("device", ""), architecture=log.facts.get("architecture", "")),
        models={row.model: {} for row in log.rows},
        notes=log.warnings,
        details={"file": path.name},
    )
    samples = (
        Sample(row.model, row.label, row.mean, raw=row.samples, fields={**row.fields, "stddev_ts": row.stddev})
        for row in log.rows
    )
    return [Result(run, tuple(samples))], {"format": "llama-bench", "rows": list(log.rows), **log.facts}


def _from_tests(path: Path, log: SuiteLog) -> tuple[list[Result], dict[str, object]]:
    if not log.cases and not log.finished:
        raise Unreadable(1, "the test-backend-ops log ends before its first case. Run the tests again.")
    passed = not log.problem and not log.count("failed")
    run = Run(
        id=digest([(case.name, case.outcome) for case in log.cases], log.finished, log.device)[:12],
        kind="import",
        level="imported",
        finished=True,
        passed=passed,
        machine=Machine(device=log.device),
        notes=(f"Not a pass: {log.problem}.",) if log.problem else (),
        details={"file": path.name},
    )
    summary: dict[str, object] = {
        "format": "test-backend-ops",
        "rows": list(log.cases),
        **log.counts,
        "ok": passed,
        "problem": log.problem,
    }
    return [Result(run, cases=log.cases)], summary
