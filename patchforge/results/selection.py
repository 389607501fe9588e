"""Choose among results, tell whether one is still about the code at hand, and pair imports as arms."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from patchforge.results.conclusions import concluded
from patchforge.results.model import BASELINE, PATCHED, Result, Run, Subject
from patchforge.results.payloads import Benchmark, Execution
from patchforge.results.statistics import comparisons_of
from patchforge.support.errors import BadInput


@dataclass(frozen=True)
class Filter:
    """Which results a command is about. A field that is None lets all through."""

    kind: str | None = None
    patch: str | None = None
    device: str | None = None
    model: str | None = None
    commit: str | None = None
    last: int | None = None

    def select(self, runs: Iterable[Run]) -> list[Run]:
        matching = [run for run in runs if self._matches(run)]
        return matching[-self.last :] if self.last else matching

    def _matches(self, run: Run) -> bool:
        return (
            self.kind in (None, run.kind)
            and self.patch in (None, *(use.name for use in run.subject.patches))
            and (self.device or "").lower() in f"{run.machine.device} {run.machine.architecture}".lower()
            and (self.model or "").lower() in " ".join(run.models).lower()
            and (run.subject.commit or "").startswith(self.commit or "")
        )


def staleness(run: Run, current: Subject) -> str | None:
    if run.kind == "profile" and not run.subject.diff_hash:
        return None  # A trace of someone's own command is of the workload, which no diff changes.
    if run.subject.diff_hash != current.diff_hash:
        return "another diff"
    if run.subject.base_sources != current.base_sources:
        return "other upstream sources"
    if run.kind in ("check", "kernel-bench") and run.subject.harnesses not in ("", current.harnesses):
        return "another harness"
    return None


def as_arms(baseline: Sequence[Result], patched: Sequence[Result], margin_percent: float) -> Result:
    """A test that an arm holds several times, in one file or in several, counts as that many rounds."""
    samples = []
    for arm, results in ((BASELINE, baseline), (PATCHED, patched)):
        seen: Counter[tuple[str, str]] = Counter()
        for result in {result.run.id: result for result in results}.values():
            if result.run.kind != "import" or not result.samples:
                raise BadInput(f"{result.run.id} is not an imported benchmark. `patchforge results` lists those.")
            for sample in result.samples:
                seen[sample.model, sample.test] += 1
                samples.append(replace(sample, arm=arm, round=seen[sample.model, sample.test]))
    old, new = baseline[0].run, patched[0].run
    devices = {result.run.machine.device for result in (*baseline, *patched)} - {""}
    notes = (f"The arms come from different devices: {', '.join(sorted(devices))}.",) if len(devices) > 1 else ()
    run = Run(
        id=f"{old.id}_{new.id}",
        details=Benchmark(),
        execution=Execution.NO_PATCH,
        level="imported",
        finished=True,
        guarded=False,
        machine=new.machine,
        margin_percent=margin_percent,
        notes=notes,
    )
    result = Result(run, tuple(samples))
    if not comparisons_of(result):
        raise BadInput("the two arms have no model and test in common. Compare runs of the same model and sizes.")
    return concluded(result)
