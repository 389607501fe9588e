"""Source files that probes are being put into."""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from patchforge.build.unit_sources import UnitSources
from patchforge.build.units import RUNTIME
from patchforge.cxx.source import SHADER_ENDINGS, Source, Span
from patchforge.cxx.statements import Definition, Statement, definitions, is_parted, lambda_bodies, statements

HEADER = (RUNTIME / "witness.h").read_text()
TEXTS: Any = jinja2.Template(Path(__file__).with_name("probes.j2").read_text(), trim_blocks=True).module

_DEFINE = re.compile(r"\s*#\s*define\s+(\w+)")
_JUMP = re.compile(r"(?:return|break|continue|goto)\b")
# A type's functions run apart from it, and a release build leaves out an assertion.
_UNWATCHABLE = re.compile(r"(?:struct|class|union)\b[^=(]*\{|assert\s*\(")
_OPENING = re.compile(r"#\s*(ifdef|ifndef|if)\b\s*(.+)", re.DOTALL)
_WITHIN_A_STATEMENT = 0
_PRAGMA = re.compile(r"\s*#\s*pragma\b")


def header_number(name: str) -> int:
    (number,) = re.findall(rf"#define PATCHFORGE_{name} (\d+)", HEADER)
    return int(number)


class ProbedFile:
    """Offsets are those of the text without probes."""

    def __init__(self, path: str, text: str) -> None:
        self.path, self.source = path, Source(text)
        self.is_shader = path.endswith(SHADER_ENDINGS)
        self._insertions: list[tuple[int, str]] = []
        self._statements: dict[Span, list[Statement]] = {}

    @cached_property
    def definitions(self) -> list[Definition]:
        """Macros come first, since one may stand inside a function."""
        source = self.source
        macros = ((_DEFINE.match(source.skeleton, span.start), span) for span in source.directives)
        return [*(Definition((name[1],), span) for name, span in macros if name), *definitions(source)]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.source.text))]

    def offset_of(self, line: int, column: int = 1) -> int:
        return self._line_starts[line - 1] + column - 1

    def definition_at(self, offset: int) -> Definition | None:
        return next((it for it in self.definitions if it.span.start <= offset < it.span.end), None)

    def naming(self, name: str) -> Iterator[tuple[Definition, int]]:
        for found in re.finditer(rf"\b{re.escape(name)}\b", self.source.skeleton):
            if (user := self.definition_at(found.start())) and not user.is_forward:
                yield user, found.start()

    def mark_as_compiled(self, offset: int, probe: int) -> None:
        directive = self.source.directive_at(offset)
        self.insert(directive.start if directive else self.source.line_start(offset), TEXTS.compiled(probe))

    def probe(self, function: Definition, offset: int, number: int, *, if_compiled: bool = False) -> bool:
        """Before the statement that holds the offset, or else the next. False if none would run just when that does."""
        assert function.body
        if offset <= function.body.start:
            return self._put(function, function.body.start + 1, "statement", number, if_compiled)
        found = self._statements_of(function.body)
        holders = [it for it in found if it.span.start <= offset < it.span.end]
        following = (
            it for it in found if it.span.start > offset and (not holders or it.span.end <= holders[-1].span.end)
        )
        # At a lambda's brace, its first statement is meant.
        is_opening = bool(holders) and self.source.statements[offset] == "{"
        statement = (next(following, None) if is_opening or not holders else None) or next(reversed(holders), None)
        return statement is not None and self._probe_statement(function, statement, offset, number, if_compiled)

    def probe_gap(self, function: Definition, offset: int, number: int) -> bool:
        """At the start of a line, where others were removed."""
        if (place := self._gap_at(function, offset)) == _WITHIN_A_STATEMENT:
            return self.probe(function, offset, number)
        return self._put(function, place, "statement", number, False)

    def _gap_at(self, function: Definition, offset: int) -> int | None:
        """Where a statement may go that runs when this place is passed. None if nothing passes it."""
        assert function.body
        found = self._statements_of(function.body)
        before = max((it for it in found if it.span.end <= offset), key=lambda it: it.span.end, default=None)
        around = [it for it in found if it.span.start < offset < it.span.end]
        since = self.source.statements[before.span.end if before else function.body.start : offset]
        is_inside = around and not any(it.start < offset < it.end for it in lambda_bodies(self.source, around[-1].span))
        is_bound = re.compile(r"\s*(?:else|catch|while)\b").match(self.source.statements, offset)
        if (
            offset <= function.body.start
            or is_inside
            or is_bound
            or (before and before.kind == "head" and not since.strip())
        ):
            return _WITHIN_A_STATEMENT
        if before and self._ends_the_way(before) and (before.kind == "head" or "}" not in since):
            return None
        return self._above_pragmas(offset)

    def probe_other_branch(self, function: Definition, offset: int, number: int, was: Sequence[str]) -> bool:
        """At an #if that took the place of another: it counts only where the two come out differently."""
        directive = self.source.directive_at(offset)
        texts = (" ".join(was), self.source.code[directive.start : directive.end] if directive else "")
        old, new = (_OPENING.fullmatch(text.strip()) for text in texts)
        if not (old and new) or "#" in old[2] or not (place := self._gap_at(function, offset)):
            return False
        conditions = (
            {"if": "{}", "ifdef": "defined({})", "ifndef": "!defined({})"}[it[1]].format(it[2]) for it in (old, new)
        )
        self.insert(place, TEXTS.if_differing(*conditions, TEXTS.statement(number, self.is_shader)))
        self._declare(function, number)
        return True

    def insert(self, offset: int, text: str) -> None:
        if (offset, text) not in self._insertions:
            self._insertions.append((offset, text))

    @property
    def text(self) -> str | None:
        """None if it got nothing."""
        text, pieces, done = self.source.text, [] if self.is_shader else [HEADER], 0
        for offset, inserted in sorted(self._insertions, key=lambda it: it[0]):
            pieces += [text[done:offset], inserted]
            done = offset
        return "".join(pieces) + text[done:] if self._insertions else None

    def _statements_of(self, body: Span) -> list[Statement]:
        if body not in self._statements:
            self._statements[body] = list(statements(self.source, body))
        return self._statements[body]

    def _ends_the_way(self, statement: Statement) -> bool:
        """Whether what follows it is reached only by a label."""
        text, start = self.source.statements, statement.span.start
        return text.startswith("switch", start) or bool(_JUMP.match(text, start) and not statement.is_only)

    def _probe_statement(
        self, function: Definition, statement: Statement, offset: int, number: int, if_compiled: bool
    ) -> bool:
        text, (start, end) = self.source.statements, statement.span
        if is_parted(self.source, start, offset) or _UNWATCHABLE.match(text, start):
            return False
        if statement.kind == "label":
            if self.is_shader or if_compiled:
                return self._put(function, end, "statement", number, if_compiled)
            self.insert(start, TEXTS.before_label(number))
            self.insert(end, TEXTS.after_label(number))
            return True
        if re.match(r"else\b|catch\b", text[start:end]):
            return self.probe(function, end, number, if_compiled=if_compiled)
        if re.match(r"while\b", text[start:end]):
            place = None if self.is_shader else text.index("(", start) + 1
            return self._put(function, place, "in_condition", number, if_compiled)
        form = "before_only_statement" if statement.is_only else "statement"
        return self._put(function, self._above_pragmas(start), form, number, if_compiled)

    def _above_pragmas(self, offset: int) -> int | None:
        """One such as `unroll` binds to the statement below it. None if there is no place under the same #if."""
        source, starts = self.source, [offset]
        for span in reversed(source.directives[: bisect_right(source.directives, offset, key=lambda it: it.end)]):
            if source.code[span.end : starts[-1]].strip():
                break
            starts.append(span.start)
        top = max((at for at, start in enumerate(starts) if at and _PRAGMA.match(source.skeleton, start)), default=0)
        return next((start for start in starts[top:] if not is_parted(source, start, offset)), None)

    def _put(self, function: Definition, offset: int | None, form: str, number: int, if_compiled: bool) -> bool:
        if offset is None:
            return False
        text = getattr(TEXTS, form)(number, self.is_shader) + "\n"
        self.insert(offset, TEXTS.if_compiled(number, text) if if_compiled else text)
        self._declare(function, number)
        return True

    def _declare(self, function: Definition, number: int) -> None:
        if self.is_shader:
            first = self._line_starts[bisect_right(self._line_starts, function.span.start) - 1]
            self.insert(first, TEXTS.shader_constant(number, header_number("FIRST_CONSTANT")))


# A place that names something, in the definition around it.
Use = tuple[ProbedFile, Definition, int]


class ProbedSources:
    """An arm's files, each read when it is first asked for."""

    def __init__(self, code: UnitSources) -> None:
        self.code, self.files = code, dict[str, ProbedFile]()

    def file(self, path: str) -> ProbedFile:
        if path not in self.files:
            self.files[path] = ProbedFile(path, self.code.text(path))
        return self.files[path]

    def naming(self, name: str, paths: Iterable[str]) -> list[ProbedFile]:
        return [self.file(path) for path in sorted(paths) if name in self.code.text(path)]

    def uses_of(
        self, names: Sequence[str], paths: Collection[str], ends: Callable[[Definition], object]
    ) -> Iterator[Use]:
        """In the definitions that `ends` picks, through any chain of others."""
        pending, seen = list(names), set(names)
        for name in pending:
            for file in self.naming(name, paths):
                for user, offset in file.naming(name):
                    if ends(user):
                        yield file, user, offset
                    else:
                        pending += [it for it in user.names if it not in seen]
                        seen.update(user.names)
