"""What stands on which lines of a C++ file: its declarations and macros, and the names that each uses."""

import bisect
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from patchforge.cxx.declarations import declarations
from patchforge.cxx.source import Source

_DEFINE = re.compile(r"\s*#\s*define\s+(\w+)")
_CONDITIONAL = re.compile(r"\s*#\s*(if|el|endif)")
_LAMBDA = re.compile(r"(?:[=(,]|\breturn)\s*\[[^\[\]]*\]\s*(?=[({]|__device__)")
_WORD = re.compile(r"[A-Za-z_]\w*")


@dataclass(frozen=True)
class Entity:
    """A declaration at namespace level, or a macro. Lines count from 1."""

    names: tuple[str, ...]
    first: int
    last: int
    words: frozenset[str]
    # The line and column of a function's opening brace.
    body: tuple[int, int] | None = None
    is_constexpr: bool = False
    is_for_device: bool = False
    is_forward: bool = False
    is_macro: bool = False
    is_macro_call: bool = False
    is_type: bool = False


class Outline:
    def __init__(self, text: str) -> None:
        self._source = source = Source(text)
        self._starts = [0, *(found.end() for found in re.finditer("\n", text))]
        # Without comments and literals.
        self.lines = [
            source.skeleton[start:end] for start, end in zip(self._starts, [*self._starts[1:], None], strict=True)
        ]

    @cached_property
    def entities(self) -> list[Entity]:
        """Macros come first, since one may stand inside a function."""
        source, found = self._source, []
        for start, end in source.directives:
            if name := _DEFINE.match(source.skeleton, start):
                found.append(Entity((name[1],), *self._extent(start, end), is_macro=True))
        for item in declarations(source):
            brace = item.span.start + len(item.head)
            has_body = item.is_function and not item.is_forward
            entity = Entity(
                (item.name, *item.other_names),
                *self._extent(*item.span),
                body=self._position(brace) if has_body else None,
                is_constexpr=bool(re.search(r"\bconstexpr\b", item.head)),
                is_for_device=item.for_device,
                is_forward=item.is_forward,
                is_macro_call=item.is_macro_call,
                is_type=item.is_type,
            )
            found.append(entity)
        return found

    @cached_property
    def conditionals(self) -> list[list[int]]:
        """The lines of each #if, its #elif and #else, and its #endif."""
        found, unclosed = list[list[int]](), list[list[int]]()
        for number, text in enumerate(self.lines, 1):
            if directive := _CONDITIONAL.match(text):
                unclosed += [[]] * (directive[1] == "if" or not unclosed)
                unclosed[-1].append(number)
                if directive[1] == "endif":
                    found.append(unclosed.pop())
        return found

    def lambda_around(self, line: int) -> tuple[int, int] | None:
        """The line and column of the opening brace of the innermost one that began on an earlier line."""
        return max((brace for brace, last in self._lambdas if brace[0] < line <= last), default=None)

    def entity_at(self, line: int) -> Entity | None:
        return next((entity for entity in self.entities if entity.first <= line <= entity.last), None)

    def words_on(self, line: int) -> set[str]:
        return set(_WORD.findall(self.lines[line - 1]))

    @cached_property
    def _lambdas(self) -> list[tuple[tuple[int, int], int]]:
        source, found = self._source, []
        for start in _LAMBDA.finditer(source.skeleton):
            brace = source.skeleton.find("{", start.end())
            if brace >= 0 and (end := source.after_brackets(brace)):
                found.append((self._position(brace), self._line(end - 1)))
        return found

    def _position(self, offset: int) -> tuple[int, int]:
        return self._line(offset), offset - self._starts[self._line(offset) - 1] + 1

    def _line(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset)

    def _extent(self, start: int, end: int) -> tuple[int, int, frozenset[str]]:
        return self._line(start), self._line(end - 1), frozenset(_WORD.findall(self._source.skeleton, start, end))


@lru_cache(maxsize=1024)
def outline_of(text: str) -> Outline:
    return Outline(text)
