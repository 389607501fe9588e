"""The tables and remarks of a comparison of outputs."""

import msgspec

from patchforge.reporting.phrases import Table, View
from patchforge.results.conclusions import MAX_NOISE_KL_DIVERGENCE, conclusion_of_outputs, limits_of_divergence
from patchforge.results.model import Conclusion
from patchforge.results.payloads import Agreement, Divergence, Execution, Outputs

_RAN = {Execution.SEEN: "ran", Execution.NOT_RUN: "did not run", Execution.UNKNOWN: "unknown", Execution.NO_PATCH: ""}


def add_outputs(outputs: Outputs, view: View) -> None:
    if outputs.batches:
        view.tables.append(_by_batch(outputs))
    elif outputs.figures:
        measures = msgspec.to_builtins(outputs.figures).items()
        view.tables.append(Table(("measure", "value"), [(name.replace("_", " "), f"{it:g}") for name, it in measures]))
    for figures in filter(None, (outputs.figures, *(batch.figures for batch in outputs.batches))):
        view.notes.extend(remark for remark in remarks_on_outputs(figures) if remark not in view.notes)
    if outputs.noise and not outputs.noise.mean_kl_divergence <= MAX_NOISE_KL_DIVERGENCE:
        view.notes.append(
            "The baseline differs from itself by enough to hide a wrong kernel. Try another model or text."
        )


def _by_batch(outputs: Outputs) -> Table:
    def cells(figures: Divergence) -> tuple[str, ...]:
        perplexities = (f"{figures.baseline_perplexity:g}", f"{figures.patched_perplexity:g}")
        return (f"{figures.mean_kl_divergence:zg}", f"{figures.same_top_token_percent:g}%", *perplexities)

    rows = [
        (str(it.batch), *cells(it.figures), _RAN[it.execution], conclusion_of_outputs(it.figures, outputs.noise))
        for it in outputs.batches
    ]
    divergence, same_top = limits_of_divergence(outputs.noise)
    caption = f"The limits are a divergence of {divergence:.2g} and {same_top:.3g}% equal top tokens."
    if noise := outputs.noise:
        caption += (
            f" The baseline against itself, at batches of {outputs.batches[0].batch} and {outputs.batches[-1].batch}, "
            f"has {noise.mean_kl_divergence:.2g} and {noise.same_top_token_percent:.3g}%."
        )
    headers = ("batch", "mean KL divergence", "same top token", "baseline perplexity", "patched perplexity")
    return Table((*headers, "patched code", "result"), rows, caption)


def remarks_on_outputs(figures: Agreement | Divergence) -> list[str]:
    is_undecided = conclusion_of_outputs(figures) is Conclusion.UNDECIDED
    if isinstance(figures, Divergence):
        return is_undecided * [
            f"The baseline's own perplexity is {figures.baseline_perplexity:.0f}, so its outputs are noise and "
            "say nothing about the patch. Check the model, the text and the unpatched build on this GPU."
        ]
    if figures.not_finite:
        return [f"The candidate's numbers are NaN or infinite at {figures.not_finite} of the positions."]
    return is_undecided * [
        "No position was decided, so this could not have shown a decided mismatch. Use a longer text."
    ]
