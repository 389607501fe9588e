"""What a search found: the best parameters of a patch, or the entries of launch tables."""

import math
import re
from collections import defaultdict

from patchforge.reporting.phrases import Table, View, count_of_cases, listing
from patchforge.results.model import Result
from patchforge.results.payloads import TunedEntry, Tuning


def add_tuning(result: Result, tuning: Tuning, view: View) -> None:
    failures = [(case.name, case.detail) for case in result.cases if case.outcome == "failed"]
    if tuning.entries:
        _add_entries(tuning, len(failures), view)
        if tuning.apply:
            view.notes.append(f"To use it: {tuning.apply}")
        elif result.run.finished:
            outcome = "No gain" if tuning.variants else "No variant could be timed"
            view.notes.append(f"{outcome}: the tables stay as they are.")
        return
    rows = [
        (
            rank.variant,
            f"{rank.screened:.2f}x",
            f"{rank.final:.2f}x" if rank.final else "",
            " to ".join(f"{1 + bound / 100:.2f}x" for bound in rank.interval_percent or ()),
        )
        for rank in tuning.ranking
    ]
    caption = "Speed against the default parameters, as a geometric mean. Only the second measurement picks the winner."
    view.tables.extend([Table(("variant", "first look", "measured again", "95% interval"), rows, caption)] * bool(rows))
    if failures:
        view.tables.append(listing("dropped variant", failures, "why"))
    if tuning.apply:
        view.notes.append(f"To use the best: {tuning.apply}")


def add_checked_variants(result: Result, view: View) -> None:
    view.facts.append(("variants", count_of_cases(result)))
    if failures := [(case.name, case.detail) for case in result.cases if case.outcome == "failed"]:
        view.tables.append(listing("failed variant", failures, "why"))
    if dropped := [(case.name, case.detail) for case in result.cases if case.outcome == "unsupported"]:
        view.tables.append(listing("unsupported variant", dropped, "why a search drops it untimed"))


def name_of_entry(entry: TunedEntry) -> str:
    """Names of constants speak for themselves."""
    cells = (str(it) if re.fullmatch(r"[A-Z]\w+", str(it)) else f"{column}={it}" for column, it in entry.key.items())
    return " ".join((entry.table, *cells))


def _add_entries(tuning: Tuning, dropped: int, view: View) -> None:
    changed = [entry for entry in tuning.entries if entry.setting]
    view.facts.append(("entries", f"{len(changed)} of {len(tuning.entries)} changed"))
    view.facts.append(("variants", f"{tuning.variants} timed; {dropped} spilled, did not build or went wrong"))
    if changed:
        rows = [(name_of_entry(it), it.was or "", it.setting or "", _best_gain(it)) for it in changed]
        caption = "Each gain is the whole model's, with that entry alone changed. The benchmark is the figure to quote."
        view.tables.extend((Table(("entry", "was", "is", "largest gain"), rows, caption), _by_type_and_batch(changed)))
    if held := [(name_of_entry(it), it.remark) for it in tuning.entries if it.remark not in ("", "no gain")]:
        view.tables.append(listing("entry that stays", held, "why"))


def _best_gain(entry: TunedEntry) -> str:
    best = max(entry.gains, key=lambda gain: gain.ratio)
    return f"{best.ratio - 1:+.1%} in {best.test}"


def _by_type_and_batch(changed: list[TunedEntry]) -> Table:
    ratios: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for entry in changed:
        for gain in entry.gains:
            ratios[gain.model, gain.test][str(entry.key.get("type", entry.table))].append(gain.ratio)
    kinds = sorted({kind for own in ratios.values() for kind in own})

    def place(model: str, test: str) -> tuple[object, ...]:
        size, *depth = map(int, re.findall(r"\d+", test))
        return model, depth, test.startswith("pp"), size

    rows = [
        (*test, *(f"{math.prod(own[it]) - 1:+.1%}" if it in own else "" for it in kinds))
        for test, own in sorted(ratios.items(), key=lambda it: place(*it[0]))
    ]
    caption = "By type and batch size, as the product of its entries' gains. No entry of another type has changed."
    return Table(("model", "test", *kinds), rows, caption)
