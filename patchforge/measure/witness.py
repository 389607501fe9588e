"""Tell whether the patched code ran, from what its witness printed and from what was built."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from patchforge.measure.build_only_edits import ANY_WITNESS_MARK
from patchforge.measure.built_arms import BuiltArm, BuiltArms
from patchforge.patching.catalog import Patch
from patchforge.results.model import Run
from patchforge.results.payloads import Execution
from patchforge.support.errors import listed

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


def evidence_of_each(built_arms: BuiltArms, stderr: str) -> ExecutionEvidence:
    """For tests, where one patch's run says nothing of another."""
    found, arm = evidence_of(built_arms, built_arms.candidate, counts_in(stderr)), built_arms.candidate.prepared
    if found.execution not in (Execution.SEEN, Execution.UNKNOWN):
        return found
    silent = [name for name, mark in arm.witnesses.items() if not any(counts_in(stderr, mark).values())]
    idle = [patch.name for patch in arm.patches if patch.name in silent or not _compiles(built_arms.candidate, patch)]
    if not idle:
        return found
    return ExecutionEvidence(
        Execution.NOT_RUN, f"The code of {listed(idle)} did not run. To judge the others, name only them."
    )


def can_be_seen(arm: BuiltArm) -> bool:
    return bool(arm.prepared.witnesses) and _is_compiled(arm)


def evidence_of(built_arms: BuiltArms, built: BuiltArm, counts: Mapping[str, int]) -> ExecutionEvidence:
    subject, toolchain, arm = built_arms.experiment.subject, built.builder.toolchain, built.prepared
    reference, is_mirror = built_arms.control_of(built).prepared, built_arms.mirrors_the_reference(built)
    if not arm.arm.patches or (is_mirror and arm.sources.digest == reference.sources.digest):
        return ExecutionEvidence(Execution.NO_PATCH)
    if any(counts.values()):
        if unseen := [name for name in arm.arm.patches if name not in arm.witnesses]:
            return ExecutionEvidence(
                Execution.UNKNOWN, f"{', '.join(unseen)} has no witness, so only the rest was seen to run."
            )
        return ExecutionEvidence(Execution.SEEN)
    if not _is_compiled(built):
        reason = f"the {toolchain.backend} backend does not compile it"
    elif set(arm.witnesses) == set(arm.arm.patches):
        gate = ", ".join(pattern for use in arm.uses for pattern in use.gate) or "any GPU"
        reason = f"this workload never reached it on {toolchain.architecture or 'the CPU'}"
        reason += "" if subject.measuring else f" (its gate: {gate})"
    elif is_mirror:
        reason = "both arms built to the same binaries"
    else:
        return ExecutionEvidence(
            Execution.UNKNOWN, "The patch has no witness, so its code was built but not seen to execute."
        )
    if reference.arm.ref and reference.sources.digest != subject.base_sources and not is_mirror:
        note = f"The patched code did not run: {reason}. Any change comes from the other baseline."
        return ExecutionEvidence(Execution.NO_PATCH, note)
    note = f"The patched code did not run: {reason}. This result says nothing about the patch."
    return ExecutionEvidence(Execution.NOT_RUN, note)


def _is_compiled(arm: BuiltArm) -> bool:
    return any(_compiles(arm, patch) for patch in arm.prepared.patches)


def _compiles(arm: BuiltArm, patch: Patch) -> bool:
    return not patch.manifest.backends or arm.builder.toolchain.backend.name in patch.manifest.backends
