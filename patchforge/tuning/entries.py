"""What a model asks of the launch tables: its calls, and the entries that they take."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from patchforge.tuning.rows import Row, cell_of
from patchforge.tuning.schema import Cell


@dataclass(frozen=True, order=True)
class ModelTest:
    """One test of the upstream's benchmark, on one model."""

    model: str
    depth: int
    prompt: int
    generated: int

    @property
    def name(self) -> str:
        """As the benchmark's results have it."""
        return (f"pp{self.prompt}" if self.prompt else f"tg{self.generated}") + f" @ d{self.depth}" * bool(self.depth)

    @property
    def tokens(self) -> int:
        """In one batch."""
        return max(self.prompt, 1)


@dataclass(frozen=True)
class Call:
    """One shape that one test hands to one family of kernels."""

    test: ModelTest
    # As NAME=VALUE words.
    text: str
    # A guess of its part in the time that all the test's calls take. 0 for a call that only chooses a kernel.
    share: float

    @cached_property
    def fields(self) -> dict[str, Cell]:
        return {name: cell_of(value) for name, _, value in (word.partition("=") for word in self.text.split())}


@dataclass(frozen=True)
class Entry:
    """One row of one table, and the calls that take it."""

    table: str
    key: tuple[tuple[str, Cell], ...]
    calls: tuple[Call, ...]

    def __str__(self) -> str:
        return f"{self.table} {spelled(dict(self.key))}"

    def __hash__(self) -> int:
        return hash((self.table, self.key))

    @cached_property
    def shapes(self) -> list[Call]:
        """One of each."""
        return list({call.text: call for call in self.calls}.values())

    @cached_property
    def tests(self) -> dict[ModelTest, list[Call]]:
        """Where it weighs most first, and without those that bring no other shape."""
        by_test: dict[ModelTest, list[Call]] = defaultdict(list)
        for call in self.calls:
            by_test[call.test].append(call)
        kept, seen = {}, set[tuple[str, str]]()
        for test in sorted(by_test, key=lambda it: (-sum(call.share for call in by_test[it]), it)):
            if not (own := {(test.model, call.text) for call in by_test[test]}) <= seen:
                kept[test], seen = by_test[test], seen | own
        return kept

    @property
    def share(self) -> float:
        return sum(call.share for call in next(iter(self.tests.values())))


# The setting that each changed entry gets.
Changes = Mapping[Entry, Row]


def spelled(row: Mapping[str, object]) -> str:
    return " ".join(f"{column}={cell}" for column, cell in row.items())


def variant_label(entry: Entry, setting: Row) -> str:
    return f"{entry}: {spelled(setting)}"
