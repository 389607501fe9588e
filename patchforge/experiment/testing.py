"""The upstream's own tests, on both arms."""

from collections.abc import Sequence

from msgspec.structs import replace

from patchforge.experiment.programs import WITNESS_VARIABLE, BuiltArms, log_path, witnessed
from patchforge.formats.records import SuiteLog
from patchforge.formats.registry import TEST_READERS, reader_named
from patchforge.formats.text import Unreadable
from patchforge.results.model import BASELINE, PATCHED, Result
from patchforge.results.store import Store
from patchforge.support.progress import say

DEFAULT_TIMEOUT_S = 3600.0


def run_tests(built: BuiltArms, store: Store, arguments: Sequence[str], only: str | None, timeout: float) -> Result:
    program = built.builder.part(built.arms.checkout.layout.test, "tests")
    read = reader_named(program.reader, TEST_READERS)
    run = built.new_run("test", built.environment(program.environment, PATCHED))
    run = replace(run, commands=(built.portable(built.command(program, arguments, PATCHED, only=only)),))
    logs: dict[str, SuiteLog] = {}
    summaries: dict[str, dict[str, object]] = {}
    witness: dict[str, int] = {}
    for arm in (PATCHED, BASELINE):
        if arm == BASELINE and built.identical:
            say("both arms built to the same binaries, so one run serves for both")
            logs[arm], summaries[arm] = logs[PATCHED], summaries[PATCHED]
        else:
            say(f"testing the {arm} arm")
            environment = built.environment(program.environment, arm) | {WITNESS_VARIABLE: "launch"}
            argv = built.command(program, arguments, arm, only=only)
            finished = built.execute(argv, arm, environment, log_path(run, arm), timeout)
            try:
                log = read(finished.stdout + "\n" + finished.stderr if program.reads_stderr else finished.stdout)
                problem = log.problem
            except Unreadable as error:
                log, problem = SuiteLog((), finished=False), f"its output cannot be read ({error})"
            if not finished.ok and (problem or not log.count("failed")):
                problem = f"it {finished.ending}" + (f": {last}" if (last := _last_words(finished.stderr)) else "")
            if problem:
                built.blame_the_machine(finished, arm, environment, log_path(run, arm), timeout)
            logs[arm], summaries[arm] = log, {**log.counts, "problem": problem, "log": str(log_path(run, arm))}
            witness = witnessed(finished.stderr) if arm == PATCHED else witness
        store.save(run, cases=[replace(case, arm=arm) for case in logs[arm].cases])

    old, new = ({case.name for case in logs[arm].cases if case.outcome == "failed"} for arm in (BASELINE, PATCHED))
    executed, note = built.execution(witness)
    details = {
        **summaries,
        "new_failures": sorted(new - old),
        "shared_failures": sorted(new & old),
        "witness": witness,
    }
    passed = not summaries[PATCHED]["problem"] and not new - old and logs[PATCHED].count("passed") > 0
    return store.finish(
        replace(run, passed=passed, executed=executed, notes=(*filter(None, [note]), *run.notes), details=details)
    )


def _last_words(stderr: str) -> str:
    lines = [line for line in stderr.splitlines() if line.strip() and not witnessed(line)]
    return lines[-1].strip()[:200] if lines else ""
