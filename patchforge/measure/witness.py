"""Tell whether the patched code ran, from what its witness printed and from what was built."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from patchforge.measure.build_only_edits import ANY_WITNESS_MARK
from patchforge.measure.built_arms import BuiltArm, BuiltArms, Call
from patchforge.measure.sightings import Sightings
from patchforge.patching.catalog import Patch
from patchforge.results.model import Run
from patchforge.results.payloads import ChangedLines, Execution
from patchforge.support.errors import listed
from patchforge.support.progress import say

VARIABLE = "PATCHFORGE_WITNESS"


@dataclass(frozen=True)
class ExecutionEvidence:
    """Whether the patched code ran, and what to tell the reader if that is not a plain yes."""

    execution: Execution
    note: str | None = None

    def recorded_in(self, run: Run, *more_notes: str) -> Run:
        """Its notes come first, since they say what the rest is worth."""
        return replace(run, execution=self.execution, notes=()).noting(self.note, *more_notes, *run.notes)


def counts_in(stderr: str, mark: str = ANY_WITNESS_MARK) -> dict[str, int]:
    """The sums of the counters that the patches' witnesses printed."""
    totals: Counter[str] = Counter()
    for line in re.findall(rf"{mark} (.*)", stderr):
        totals.update({name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line)})
    return dict(totals)


def sightings_in(
    arm: BuiltArm, call: Call, log: Path, tests_in: Callable[[str], Sequence[str]] | None = None, status: int = 0
) -> Sightings:
    """From a run of the arm's build with probes, if it has one. `status` is how the one without them ended."""
    if not (arm.probes and arm.probes.built):
        return Sightings(problem=arm.probes.problem if arm.probes else None)
    say("running the build with probes, to see which changed lines run")
    call = dataclasses.replace(call, environment={**call.program.probe_environment, **call.environment})
    finished = dataclasses.replace(arm, built=arm.probes.built).run(call, log)
    seen = Sightings.in_output(finished.stdout, tests_in if call.program.prints_in_order else None)
    is_whole = finished.status == status and not finished.timed_out
    return (
        seen if is_whole else dataclasses.replace(seen, problem=f"the build with probes {finished.ending}: see {log}")
    )


def changed_lines_of(arm: BuiltArm, seen: Sightings) -> tuple[ChangedLines, ...] | None:
    return arm.probes.changed_lines(seen) if arm.probes else None


def evidence_of_each(built_arms: BuiltArms, stderr: str, seen: Sightings) -> ExecutionEvidence:
    """For tests, where one patch's run says nothing of another."""
    built, arm = built_arms.candidate, built_arms.candidate.prepared
    found = evidence_of(built_arms, built, counts_in(stderr), seen)
    if found.execution not in (Execution.SEEN, Execution.UNKNOWN):
        return found
    silent = [name for name, mark in arm.witnesses.items() if not any(counts_in(stderr, mark).values())]
    silent += [name for name, it in _by_probes(built, seen).items() if it is Execution.NOT_RUN]
    idle = [patch.name for patch in arm.patches if patch.name in silent or not _compiles(built, patch)]
    if not idle:
        return found
    return ExecutionEvidence(
        Execution.NOT_RUN, f"The code of {listed(idle)} did not run. To judge the others, name only them."
    )


def can_be_seen(arm: BuiltArm) -> bool:
    return bool(arm.prepared.witnesses) and _is_compiled(arm)


def evidence_of(
    built_arms: BuiltArms, built: BuiltArm, counts: Mapping[str, int], seen: Sightings
) -> ExecutionEvidence:
    subject, toolchain, arm = built_arms.experiment.subject, built.builder.toolchain, built.prepared
    reference, is_mirror = built_arms.control_of(built).prepared, built_arms.mirrors_the_reference(built)
    if not arm.arm.patches or (is_mirror and arm.sources.digest == reference.sources.digest):
        return ExecutionEvidence(Execution.NO_PATCH)
    by_probes = _by_probes(built, seen)
    unseen = [it for it in arm.arm.patches if it not in arm.witnesses and it not in by_probes]
    unseen += [name for name, it in by_probes.items() if it is Execution.UNKNOWN]
    doubt = ExecutionEvidence(
        Execution.UNKNOWN, f"{listed(unseen)} was built but not seen to execute: {_why(built, seen)}."
    )
    if any(counts.values()) or Execution.SEEN in by_probes.values():
        return doubt if unseen else ExecutionEvidence(Execution.SEEN)
    if not _is_compiled(built):
        reason = f"the {toolchain.backend} backend does not compile it"
    elif not unseen:
        gate = ", ".join(pattern for use in arm.uses for pattern in use.gate) or "any GPU"
        device = toolchain.architecture or (toolchain.gpu.name if toolchain.gpu else "the CPU")
        reason = f"this workload never reached it on {device}"
        reason += "" if subject.measuring or not arm.witnesses else f" (its gate: {gate})"
    elif is_mirror:
        reason = "both arms built to the same binaries"
    else:
        return doubt
    if reference.arm.ref and reference.sources.digest != subject.base_sources and not is_mirror:
        note = f"The patched code did not run: {reason}. Any change comes from the other baseline."
        return ExecutionEvidence(Execution.NO_PATCH, note)
    note = f"The patched code did not run: {reason}. This result says nothing about the patch."
    return ExecutionEvidence(Execution.NOT_RUN, note)


def _why(arm: BuiltArm, seen: Sightings) -> str:
    if seen.problem:
        return seen.problem
    if arm.probes and arm.probes.ran_unjudged(seen):
        cause = "its lines ran only while the program set things up, or in cases that fail in both arms"
    else:
        cause = "not every changed line could be watched"
    return f"{cause}. A [[witness]] in patch.toml can show it"


def _by_probes(arm: BuiltArm, seen: Sightings) -> dict[str, Execution]:
    return arm.probes.executions(seen) if arm.probes else {}


def _is_compiled(arm: BuiltArm) -> bool:
    return any(_compiles(arm, patch) for patch in arm.prepared.patches)


def _compiles(arm: BuiltArm, patch: Patch) -> bool:
    return not patch.manifest.backends or arm.builder.toolchain.backend.name in patch.manifest.backends
