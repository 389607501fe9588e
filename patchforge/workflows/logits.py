"""`logits`."""

from pathlib import Path

import msgspec

from patchforge.experiment.logits import compare_traces
from patchforge.reporting.outputs import remarks_on_outputs
from patchforge.results.conclusions import conclusion_of_outputs
from patchforge.workflows.answers import Answer

_LISTED = 20


def compare_logits(reference: Path, candidate: Path, gap: float) -> Answer:
    found, mismatches = compare_traces(reference, candidate, gap)
    conclusion = conclusion_of_outputs(found)
    lines = [
        f"{found.positions} positions, {found.decided_positions} decided; "
        f"{found.mismatches} mismatches, {found.decided_mismatches} of them decided",
        *(f"  chunk {chunk}, position {at}: {old} became {new}" for chunk, at, old, new in mismatches[:_LISTED]),
        *remarks_on_outputs(found),
    ]
    document = {**msgspec.structs.asdict(found), "decided_mismatches_at": mismatches, "conclusion": conclusion}
    return Answer(document, text="\n".join(lines), succeeded=not conclusion.is_trouble)
