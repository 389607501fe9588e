"""Choose among results, and tell whether one is still about the code at hand."""

from collections.abc import Iterable
from dataclasses import dataclass

from patchforge.results.bench_settings import model_file_name
from patchforge.results.labels import label_of, squashed
from patchforge.results.model import Run, Subject
from patchforge.results.payloads import ArmFacts, Benchmark, Imported
from patchforge.results.points import Point


@dataclass(frozen=True)
class Filter:
    """Which results a command is about. A field that is None lets all through. Case and punctuation are ignored."""

    kind: str | None = None
    patch: str | None = None
    device: str | None = None
    model: str | None = None
    commit: str | None = None
    last: int | None = None
    label: str | None = None

    def select(self, runs: Iterable[Run]) -> list[Run]:
        matching = [run for run in runs if self._matches(run)]
        # Two patches may differ only in punctuation.
        matching = [run for run in matching if self.patch in _patch_names(run)] or matching
        return matching[-self.last :] if self.last else matching

    def narrow(self, points: Iterable[Point]) -> list[Point]:
        """A result that was selected may hold other models and arms too."""
        return [
            point
            for point in points
            if _is_in(self.model, point.sample.model, point.model.title, *_model_names_in_the_file_name(point.run))
            and _is_in(self.label, point.label)
        ]

    def _matches(self, run: Run) -> bool:
        arms = _declared_arms(run)
        files = (model_file_name(str(facts.get("file", ""))) for facts in run.models.values())
        commits = (run.subject.commit, *(arm.commit for arm in arms))
        return (
            self.kind in (None, run.kind)
            and (self.patch is None or squashed(self.patch) in map(squashed, _patch_names(run)))
            and _is_in(self.device, f"{run.machine.device} {run.machine.architecture}", *(arm.device for arm in arms))
            and _is_in(self.model, *run.models, *files, *_model_names_in_the_file_name(run))
            and _is_in(self.label, label_of(run))
            and any(_is_commit((self.commit or "").lower(), (commit or "").lower()) for commit in commits)
        )


def _is_commit(wanted: str, known: str) -> bool:
    """A log has only the start of a hash."""
    return known.startswith(wanted) or (bool(known) and wanted.startswith(known))


def _is_in(wanted: str | None, *texts: str) -> bool:
    if not wanted:
        return True
    return any(squashed(wanted) in squashed(text) if squashed(wanted) else wanted in text for text in texts)


def _declared_arms(run: Run) -> list[ArmFacts]:
    return list(run.details.declared.values()) if isinstance(run.details, Benchmark) else []


def _patch_names(run: Run) -> list[str]:
    return [use.name for use in run.subject.patches]


def _model_names_in_the_file_name(run: Run) -> list[str]:
    """Markdown names only a model's architecture, and a crash names nothing."""
    details = run.details
    return [details.file] if isinstance(details, Imported) and (details.crashed or "__" in details.file) else []


def staleness(run: Run, current: Subject) -> str | None:
    if run.kind == "profile" and not run.subject.diff_hash:
        return None  # A trace of someone's own command is of the workload, which no diff changes.
    if run.subject.diff_hash != current.diff_hash:
        return "another diff"
    if run.subject.base_sources != current.base_sources:
        return "other upstream sources"
    if run.kind in ("check", "kernel-bench") and run.subject.harnesses not in ("", current.harnesses):
        return "another harness"
    return None
