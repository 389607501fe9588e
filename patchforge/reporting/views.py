"""What to say about a result, in a form that the terminal, Markdown and HTML all render."""

from patchforge.reporting.details import add_details
from patchforge.reporting.phrases import View, evidence, name_of, outcome_of
from patchforge.results.model import Result
from patchforge.results.statistics import standing_samples


def view_of(result: Result) -> View:
    run, subject = result.run, result.run.subject
    facts = [
        ("evidence", evidence(run)),
        ("code", " ".join(filter(None, (subject.target, (subject.commit or "")[:9])))),
        ("backend", run.backend if run.kind == "import" else ""),
        ("device", run.machine.device if run.kind == "import" else ""),
        ("diff", subject.diff_hash if subject.diff else ""),
        ("baseline", subject.baseline or ""),
        ("in both arms", ", ".join(subject.prerequisites)),
        ("measuring mode", subject.measuring or ""),
        ("mutation", subject.mutation or ""),
        ("compiler", run.compiler),
    ]
    notes = list(run.notes)
    stored = {(it.arm, it.model, it.test) for it in result.samples}
    if any((it.arm, it.model, it.test) not in stored for it in standing_samples(result)):
        notes.append("The arms name their cases differently, so these are matched by the parameters that all know.")
    if subject.stand_in:
        notes.append("This comes from a stand-in checkout, not from the upstream's own file.")
    if contended := len({sample.round for sample in result.samples if sample.contended}):
        notes.append(f"{contended} contended round{'s were' if contended > 1 else ' was'} left out.")
    title = f"{run.kind} {run.id}: {name_of(run)}: {outcome_of(run)}"
    view = View(title, [(name, value) for name, value in facts if value], [], notes)
    add_details(result, view)
    return view
