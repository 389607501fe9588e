"""Show on a real model and text that the patch leaves the outputs alone."""

import dataclasses
import math
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from patchforge.formats.outputs import Position, read_divergence, read_logit_trace
from patchforge.formats.text import naming, read_text
from patchforge.measure import witness
from patchforge.measure.built_arms import BuiltArm, BuiltArms, Call, log_path
from patchforge.measure.models import Model
from patchforge.measure.recipes import recipe_of
from patchforge.measure.sightings import Sightings
from patchforge.results.model import Result, Run
from patchforge.results.payloads import Agreement, AtBatch, Divergence, Execution, Outputs
from patchforge.results.store import Store
from patchforge.support import cache
from patchforge.support.errors import BadInput, Failed
from patchforge.support.files import encode
from patchforge.support.process import Finished
from patchforge.support.progress import say
from patchforge.workspace.targets import Program, Quality

DECIDED_GAP = 2.0
# The logits are decimals, so a gap of exactly 2.0 can come out a hair under it in binary.
_ROUNDING = 1e-9


# The chunk, the position, the reference's token and the candidate's.
Mismatch = tuple[int, int, int, int]


def _load(path: Path) -> list[Position]:
    with naming(path):
        return read_logit_trace(read_text(path))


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


def _is_sound(position: Position) -> bool:
    """A token that is masked out has a logit of minus infinity, and as the target an infinite loss."""
    best, *others = position.top_logits
    return math.isfinite(best) and all(logit < math.inf for logit in others) and not position.loss_is_nan


_REFERENCE_FILE = "base"


@dataclasses.dataclass(frozen=True)
class _Calls:
    """The commands of one comparison, for files under these names."""

    quality: Quality
    model: object
    text: object
    folder: Path
    timeout: float

    @property
    def batches(self) -> tuple[int, ...]:
        """0 stands for the one pass of a target that names none."""
        return self.quality.batches or (0,)

    def recording(self, batch: int) -> Call:
        return self._call(self.quality.baseline, batch, batch)

    def comparing(self, batch: int) -> Call:
        return self._call(self.quality.patched, batch, batch)

    @property
    def across_batches(self) -> list[Call]:
        """For the reference arm: its first batch size against its last, which shows what rounding alone does."""
        return [self._call(self.quality.patched, self.batches[0], self.batches[-1])] * (len(self.batches) > 1)

    def _call(self, words: tuple[str, ...], batch: int, recorded_at: int) -> Call:
        reference = self.folder / (_REFERENCE_FILE + f"-{recorded_at}" * (recorded_at != self.batches[0]))
        variables = {"model": self.model, "text": self.text, "reference": reference, "batch": batch}
        return Call(Program(words, "", environment=self.quality.environment), variables=variables, timeout=self.timeout)


def compare_outputs(built_arms: BuiltArms, store: Store, model: Model, text: Path, timeout: float) -> Result:
    """The candidate arm against the reference, at each of the target's batch sizes."""
    quality = built_arms.experiment.checkout.part(
        built_arms.experiment.checkout.layout.quality, "a comparison of outputs"
    )
    reference, candidate = built_arms.reference, built_arms.candidate
    calls = _Calls(quality, model.path, text.absolute(), Path(), timeout)
    run = _new_run(built_arms, calls, model, text)

    def finished(arm: BuiltArm, call: Call) -> Finished:
        call, log = dataclasses.replace(call, environment={witness.VARIABLE: "launch"}), log_path(run, arm.label)
        if (ended := arm.run(call, log)).ok:
            return ended
        built_arms.blame_the_machine(arm, call, ended, log)
        message = (
            f"the {arm.label} arm {ended.ending}: {ended.tail(3) or 'it printed nothing.'}\nThe whole log is {log}"
        )
        if arm is not reference:
            store.finish(run.noting(message.splitlines()[0]))
        raise Failed(message)

    def divergence(arm: BuiltArm, ended: Finished) -> Divergence:
        with naming(log_path(run, arm.label)):
            return msgspec.convert(read_divergence(ended.stdout + ended.stderr), Divergence)

    details, printed, sightings = Outputs(text=str(text)), "", list[Sightings]()
    with tempfile.TemporaryDirectory(dir=cache.SCRATCH.use()) as scratch:  # The base logits take gigabytes.
        calls = dataclasses.replace(calls, folder=Path(scratch))
        for batch in calls.batches:
            say("comparing the arms' outputs" + f" at a batch of {batch}" * bool(batch))
            old, new = finished(reference, calls.recording(batch)), finished(candidate, calls.comparing(batch))
            printed += new.stderr
            sightings.append(witness.sightings_in(candidate, calls.comparing(batch), log_path(run, "probed")))
            if quality.kind == "logit-trace":
                traces = _saved(run, reference.label, old), _saved(run, candidate.label, new)
                details = replace(details, figures=compare_traces(*traces)[0])
                continue
            found = AtBatch(batch, divergence(candidate, new), _execution(built_arms, new, sightings[-1]))
            batches = (*details.batches, found) if batch else ()
            details = replace(details, figures=details.figures or found.figures, batches=batches)
        for call in calls.across_batches:
            details = replace(details, noise=divergence(reference, finished(reference, call)))
    details = replace(details, lines=witness.changed_lines_of(candidate, seen := Sightings.joined(sightings)))
    return store.finish(witness.evidence_of_each(built_arms, printed, seen).recorded_in(replace(run, details=details)))


def _new_run(built_arms: BuiltArms, calls: _Calls, model: Model, text: Path) -> Run:
    pairs = [call for batch in calls.batches for call in (calls.recording(batch), calls.comparing(batch))]
    run = built_arms.new_run(Outputs(text=str(text)), [*pairs, *calls.across_batches])
    named = dataclasses.replace(calls, model=model.file_name, text=text.name)
    recording = [*map(named.recording, named.batches), *named.across_batches]
    comparing = list(map(named.comparing, named.batches))
    by_hand = {arm.label: recording if arm is built_arms.reference else comparing for arm in built_arms.arms}
    return replace(
        run,
        repeat=built_arms.repeating("test", "--model", model.spelled, "--text", str(text)),
        models={model.name: model.facts},
        recipe=recipe_of(built_arms, by_hand, [model], [text.name]),
    )


def _execution(built_arms: BuiltArms, finished: Finished, seen: Sightings) -> Execution:
    return witness.evidence_of(built_arms, built_arms.candidate, witness.counts_in(finished.stderr), seen).execution


def _saved(run: Run, label: str, finished: Finished) -> Path:
    path = log_path(run, label).with_suffix(".tsv")
    path.write_bytes(encode(finished.stdout))
    return path
