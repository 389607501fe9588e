"""Compare two logit traces at the positions where the reference had made up its mind."""

import math
from pathlib import Path

from patchforge.formats import logit_trace
from patchforge.formats.text import naming, read_text
from patchforge.results.payloads import Agreement
from patchforge.support.errors import BadInput

DECIDED_GAP = 2.0
# The logits are decimals, so a gap of exactly 2.0 can come out a hair under it in binary.
_ROUNDING = 1e-9


# The chunk, the position, the reference's token and the candidate's.
Mismatch = tuple[int, int, int, int]


def _load(path: Path) -> list[logit_trace.Position]:
    with naming(path):
        return logit_trace.read(read_text(path))


def compare_traces(
    reference_path: Path, candidate_path: Path, gap: float = DECIDED_GAP
) -> tuple[Agreement, list[Mismatch]]:
    """The counts, and the decided mismatches."""
    reference, candidate = _load(reference_path), _load(candidate_path)
    advice = "Record both with the same model, text and settings."
    if len(reference) != len(candidate):
        raise BadInput(
            f"{reference_path} has {len(reference)} rows and {candidate_path} has {len(candidate)}. {advice}"
        )
    decided = mismatches = not_finite = 0
    wrong = []
    for old, new in zip(reference, candidate, strict=True):
        if (old.chunk, old.position, old.target) != (new.chunk, new.position, new.target):
            raise BadInput(
                f"{candidate_path}: line {new.line} has another position or target than the reference. {advice}"
            )
        if not _is_sound(old):
            raise BadInput(
                f"{reference_path}: line {old.line} has numbers that are not finite, so it is no reference. "
                "Fix that run first."
            )
        is_decided = old.top_logits[0] - old.top_logits[1] >= gap - _ROUNDING
        is_broken = not _is_sound(new)
        differs = old.top_ids[0] != new.top_ids[0] or is_broken
        decided += is_decided
        mismatches += differs
        not_finite += is_broken
        if is_decided and differs:
            wrong.append((old.chunk, old.position, old.top_ids[0], new.top_ids[0]))
    return Agreement(len(reference), decided, mismatches, len(wrong), not_finite), wrong


def _is_sound(position: logit_trace.Position) -> bool:
    """A token that is masked out has a logit of minus infinity, and as the target an infinite loss."""
    best, *others = position.top_logits
    return math.isfinite(best) and all(logit < math.inf for logit in others) and not position.loss_is_nan
