"""The search along a line of commits. What makes a commit good or bad is a judge's matter."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

Verdict = Literal["good", "bad", "skipped"]


class Untriable(Exception):
    """A commit does not build or run, for a reason that is not the one looked for."""


@dataclass(frozen=True)
class Confirmation:
    """A difference between two commits that fresh runs have shown."""

    words: str
    change_percent: float | None = None
    interval_percent: tuple[float, float] | None = None


class Judge(Protocol):
    """Tries commits. Both methods may raise Untriable."""

    def is_bad(self, commit: str) -> tuple[bool, str]:
        """With the reason."""

    def confirm(self, before: str, after: str) -> Confirmation | None: ...


class Journal(Protocol):
    """The verdicts so far, those of an interrupted search too."""

    @property
    def verdicts(self) -> Mapping[str, Verdict]: ...

    def record(self, commit: str, verdict: Verdict, why: str) -> None: ...


@dataclass(frozen=True)
class Finding:
    """The step lies in one of `suspects`, oldest first. Without a confirmation it is only where the search ended."""

    suspects: tuple[str, ...]
    confirmation: Confirmation | None


def search(line: Sequence[str], candidates: Collection[str], judge: Judge, journal: Journal) -> Finding:
    """`line` goes from a good commit to a bad one. Of the others, only `candidates` are expected to matter."""
    while True:
        low, high = _bounds(line, journal.verdicts)
        between = [commit for commit in line[low + 1 : high] if commit in candidates]
        if commit := _next_to_try(between, journal.verdicts):
            _try(commit, judge, journal)
            continue
        parent = line[high - 1]
        if between or journal.verdicts.get(parent) == "skipped":
            return Finding((*between, line[high]), judge.confirm(line[low], line[high]))
        try:
            confirmation = judge.confirm(parent, line[high])
        except Untriable as error:
            if parent == line[low]:
                raise
            journal.record(parent, "skipped", str(error))
            candidates = line
            continue
        if confirmation or parent == line[low]:
            return Finding((line[high],), confirmation)
        # A commit that was passed over may matter after all.
        if _try(parent, judge, journal) == "good":
            return Finding((line[high],), None)
        candidates = line


def _bounds(line: Sequence[str], verdicts: Mapping[str, Verdict]) -> tuple[int, int]:
    high = next((index for index, commit in enumerate(line) if verdicts.get(commit) == "bad"), len(line) - 1)
    return max((index for index in range(high) if verdicts.get(line[index]) == "good"), default=0), high


def _next_to_try(commits: Sequence[str], verdicts: Mapping[str, Verdict]) -> str | None:
    """The middle of the longest untried stretch, since the neighbours of a broken commit are likely broken too."""
    stretches: list[list[str]] = [[]]
    for commit in commits:
        if commit in verdicts:
            stretches.append([])
        else:
            stretches[-1].append(commit)
    longest = max(stretches, key=len)
    return longest[len(longest) // 2] if longest else None


def _try(commit: str, judge: Judge, journal: Journal) -> Verdict:
    verdict: Verdict
    try:
        is_bad, why = judge.is_bad(commit)
        verdict = "bad" if is_bad else "good"
    except Untriable as error:
        verdict, why = "skipped", str(error)
    journal.record(commit, verdict, why)
    return verdict
