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
from patchforge.experiment.programs import Call, log_path
from patchforge.experiment.recipes import recipe_of
from patchforge.formats import perplexity
from patchforge.formats.text import naming
from patchforge.results.model import Result, Run
from patchforge.results.payloads import Agreement, Divergence, Outputs
from patchforge.results.store import Store
from patchforge.support import paths
from patchforge.support.errors import Failed
from patchforge.support.files import encode
from patchforge.support.process import Finished
from patchforge.support.progress import say
from patchforge.workspace.targets import Program

_REFERENCE_FILE = "base"


def compare_outputs(lineup: Lineup, store: Store, model: Model, text: Path, timeout: float) -> Result:
    """The featured arm against the reference."""
    quality = lineup.featured.builder.part(lineup.experiment.checkout.layout.quality, "a comparison of outputs")
    reference, candidate = arms = lineup.reference, lineup.featured

    def calls(**files: object) -> list[Call]:
        programs = (
            Program(words, "", environment=quality.environment) for words in (quality.baseline, quality.patched)
        )
        return [Call(program, variables=files, timeout=timeout) for program in programs]

    files: dict[str, object] = {"model": model.path, "text": text.absolute()}
    run = lineup.new_run(Outputs(text=str(text)), calls(**files, reference=_REFERENCE_FILE))
    first, second = calls(model=model.file_name, text=text.name, reference=_REFERENCE_FILE)
    by_hand = {arm.label: [first if arm is reference else second] for arm in lineup.arms}
    repeat = lineup.repeating("test", "--model", model.spelled, "--text", str(text))
    run = replace(
        run, repeat=repeat, models={model.name: model.facts}, recipe=recipe_of(lineup, by_hand, [model], [text.name])
    )
    outputs = []
    with tempfile.TemporaryDirectory(dir=paths.cache_dir()) as scratch:  # The base logits take gigabytes.
        for arm, plain in zip(arms, calls(**files, reference=Path(scratch, _REFERENCE_FILE)), strict=True):
            say(f"recording the outputs of the {arm.label} arm")
            call, log = dataclasses.replace(plain, environment={witness.VARIABLE: "launch"}), log_path(run, arm.label)
            outputs.append(finished := arm.run(call, log))
            if not finished.ok:
                lineup.blame_the_machine(arm, call, finished, log)
                message = f"the {arm.label} arm {finished.ending}: {finished.tail(3)}\nThe whole log is {log}"
                if arm is not reference:
                    store.finish(run.noting(message.splitlines()[0]))
                raise Failed(message)
    figures: Agreement | Divergence
    if quality.kind == "logit-trace":
        figures = compare_traces(_saved(run, reference.label, outputs[0]), _saved(run, candidate.label, outputs[1]))[0]
    else:
        with naming(log_path(run, candidate.label)):
            figures = msgspec.convert(perplexity.read(outputs[1].stdout + outputs[1].stderr), Divergence)
    seen = witness.sighting(lineup, witness.counts_in(outputs[1].stderr))
    details = Outputs(figures, str(text))
    return store.finish(seen.recorded_in(replace(run, details=details)))


def _saved(run: Run, label: str, finished: Finished) -> Path:
    path = log_path(run, label).with_suffix(".tsv")
    path.write_bytes(encode(finished.stdout))
    return path
