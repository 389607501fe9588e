"""What to say about a bisection."""

from patchforge.reporting.phrases import Table, View
from patchforge.results.payloads import Bisection


def add_bisection(bisection: Bisection, view: View) -> None:
    view.facts.append(("range", f"{bisection.good[:9]}..{bisection.bad[:9]}"))
    view.facts.append(("commits", f"{bisection.commits}, of which {bisection.candidates} change the build"))
    if bisection.symptom:
        more = f" and {len(bisection.symptom) - 1} more" if bisection.symptom[1:] else ""
        view.facts.append(("followed", bisection.symptom[0] + more))
    rows = [(visit.commit[:9], visit.verdict, visit.title[:70], visit.detail) for visit in bisection.visits]
    if rows:
        view.tables.append(Table(("commit", "verdict", "title", "why"), rows, "In the order tried."))
    if bisection.finding:
        view.notes.append(bisection.finding)
