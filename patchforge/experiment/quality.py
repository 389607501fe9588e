"""Show on a real model and text that the patch leaves the outputs alone."""

import dataclasses
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from patchforge.experiment import witness
from patchforge.experiment.lineup import Lineup
from patchforge.experiment.logits import compare_traces
from patchforge.experiment.models import Model
from patchforge.experiment.programs import BuiltArm, Call, log_path
from patchforge.experiment.recipes import recipe_of
from patchforge.formats import perplexity
from patchforge.formats.text import naming
from patchforge.results.model import Result, Run
from patchforge.results.payloads import AtBatch, Divergence, Execution, Outputs
from patchforge.results.store import Store
from patchforge.support import cache
from patchforge.support.errors import Failed
from patchforge.support.files import encode
from patchforge.support.process import Finished
from patchforge.support.progress import say
from patchforge.workspace.targets import Program, Quality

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


def compare_outputs(lineup: Lineup, store: Store, model: Model, text: Path, timeout: float) -> Result:
    """The featured arm against the reference, at each of the target's batch sizes."""
    quality = lineup.experiment.checkout.part(lineup.experiment.checkout.layout.quality, "a comparison of outputs")
    reference, candidate = lineup.reference, lineup.featured
    calls = _Calls(quality, model.path, text.absolute(), Path(), timeout)
    run = _new_run(lineup, calls, model, text)

    def finished(arm: BuiltArm, call: Call) -> Finished:
        call, log = dataclasses.replace(call, environment={witness.VARIABLE: "launch"}), log_path(run, arm.label)
        if (ended := arm.run(call, log)).ok:
            return ended
        lineup.blame_the_machine(arm, call, ended, log)
        message = f"the {arm.label} arm {ended.ending}: {ended.tail(3)}\nThe whole log is {log}"
        if arm is not reference:
            store.finish(run.noting(message.splitlines()[0]))
        raise Failed(message)

    def divergence(arm: BuiltArm, ended: Finished) -> Divergence:
        with naming(log_path(run, arm.label)):
            return msgspec.convert(perplexity.read(ended.stdout + ended.stderr), Divergence)

    details, printed = Outputs(text=str(text)), ""
    with tempfile.TemporaryDirectory(dir=cache.SCRATCH.use()) as scratch:  # The base logits take gigabytes.
        calls = dataclasses.replace(calls, folder=Path(scratch))
        for batch in calls.batches:
            say("comparing the arms' outputs" + f" at a batch of {batch}" * bool(batch))
            old, new = finished(reference, calls.recording(batch)), finished(candidate, calls.comparing(batch))
            printed += new.stderr
            if quality.kind == "logit-trace":
                traces = _saved(run, reference.label, old), _saved(run, candidate.label, new)
                details = replace(details, figures=compare_traces(*traces)[0])
                continue
            found = AtBatch(batch, divergence(candidate, new), _execution(lineup, new))
            batches = (*details.batches, found) if batch else ()
            details = replace(details, figures=details.figures or found.figures, batches=batches)
        for call in calls.across_batches:
            details = replace(details, noise=divergence(reference, finished(reference, call)))
    return store.finish(witness.sighting_of_each(lineup, printed).recorded_in(replace(run, details=details)))


def _new_run(lineup: Lineup, calls: _Calls, model: Model, text: Path) -> Run:
    pairs = [call for batch in calls.batches for call in (calls.recording(batch), calls.comparing(batch))]
    run = lineup.new_run(Outputs(text=str(text)), [*pairs, *calls.across_batches])
    named = dataclasses.replace(calls, model=model.file_name, text=text.name)
    recording = [*map(named.recording, named.batches), *named.across_batches]
    comparing = list(map(named.comparing, named.batches))
    by_hand = {arm.label: recording if arm is lineup.reference else comparing for arm in lineup.arms}
    return replace(
        run,
        repeat=lineup.repeating("test", "--model", model.spelled, "--text", str(text)),
        models={model.name: model.facts},
        recipe=recipe_of(lineup, by_hand, [model], [text.name]),
    )


def _execution(lineup: Lineup, finished: Finished) -> Execution:
    return witness.sighting(lineup, lineup.featured, witness.counts_in(finished.stderr)).execution


def _saved(run: Run, label: str, finished: Finished) -> Path:
    path = log_path(run, label).with_suffix(".tsv")
    path.write_bytes(encode(finished.stdout))
    return path
