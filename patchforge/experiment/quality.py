"""Show on a real model and text that the patch leaves the outputs alone."""

import tempfile
from dataclasses import asdict
from pathlib import Path

from msgspec.structs import replace

from patchforge.experiment.logits import compare_traces
from patchforge.experiment.models import Model
from patchforge.experiment.programs import WITNESS_VARIABLE, BuiltArms, log_path, witnessed
from patchforge.formats import perplexity
from patchforge.formats.text import naming
from patchforge.results.model import BASELINE, PATCHED, Result
from patchforge.results.store import Store
from patchforge.support import paths
from patchforge.support.errors import Failed
from patchforge.support.progress import say

# A change of launch geometry or summation order stays far below these; a wrong tile does not.
MAX_KL_DIVERGENCE = 1e-3
MIN_SAME_TOP_PERCENT = 98.0
# Trained models stay under 100 on prose, and broken Strix Halo builds have given 1,500 to 6,500.
MAX_BASELINE_PERPLEXITY = 1000.0


def compare_outputs(built: BuiltArms, store: Store, model: Model, text: Path, timeout: float) -> Result:
    quality = built.builder.part(built.arms.checkout.layout.quality, "a comparison of outputs")
    run = replace(
        built.new_run("quality", built.environment(quality.environment, PATCHED)), models={model.name: model.facts}
    )
    outputs, commands = {}, []
    with tempfile.TemporaryDirectory(dir=paths.cache_dir()) as scratch:  # The base logits take gigabytes.
        for arm, words in ((BASELINE, quality.baseline), (PATCHED, quality.patched)):
            say(f"recording the outputs of the {arm} arm")
            argv = built.words(words, arm, model=model.path, text=text.absolute(), reference=Path(scratch, "base"))
            environment = built.environment(quality.environment, arm) | {WITNESS_VARIABLE: "launch"}
            outputs[arm] = finished = built.execute(argv, arm, environment, log_path(run, arm), timeout)
            commands.append(tuple(word.replace(scratch + "/", "") for word in built.portable(argv)))
            if not finished.ok:
                built.blame_the_machine(finished, arm, environment, log_path(run, arm), timeout)
                raise Failed(
                    f"the {arm} arm {finished.ending}: {finished.tail(3)}\nThe whole log is {log_path(run, arm)}"
                )
    executed, note = built.execution(witnessed(outputs[PATCHED].stderr))
    notes = [*filter(None, [note]), *run.notes]
    passed: bool | None
    if quality.kind == "logit-trace":
        traces = [log_path(run, arm).with_suffix(".tsv") for arm in (BASELINE, PATCHED)]
        for path, finished in zip(traces, outputs.values(), strict=True):
            path.write_text(finished.stdout)
        figures = asdict(compare_traces(traces[0], traces[1]))
        del figures["decided_mismatches_at"]
        passed = not figures["decided_mismatches"]
        if not figures["decided_positions"]:
            notes.append("No position was decided, so this text could not have shown a decided mismatch.")
    else:
        with naming(log_path(run, PATCHED)):
            figures = perplexity.read(outputs[PATCHED].stdout + outputs[PATCHED].stderr)
        passed = (
            figures["mean_kl_divergence"] <= MAX_KL_DIVERGENCE
            and figures["same_top_token_percent"] >= MIN_SAME_TOP_PERCENT
        )
        if not figures["baseline_perplexity"] < MAX_BASELINE_PERPLEXITY:
            passed = None
            notes.append(
                f"The baseline's own perplexity is {figures['baseline_perplexity']:.0f}, so its outputs are noise and "
                "say nothing about the patch. Check the model, the text and the unpatched build on this GPU."
            )
    details = {"figures": figures, "text": str(text)}
    return store.finish(
        replace(run, passed=passed, executed=executed, commands=tuple(commands), notes=tuple(notes), details=details)
    )
