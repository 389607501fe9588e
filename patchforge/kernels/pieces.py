"""A source file and the headers that it includes, as the compiler meets them: one piece after another."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from patchforge.cxx.declarations import Declaration, declarations
from patchforge.cxx.source import Source, Span
from patchforge.patching.places import included_paths
from patchforge.support.files import digest
from patchforge.workspace.targets import Layout
from patchforge.workspace.trees import Tree

_DIRECTIVE = re.compile(r'\s*#\s*(\w+)\s*(?:(["<][^">\n]+)|(\w+))?')
_MACRO_STACK = re.compile(r'\s*#\s*pragma\s+(?:push|pop)_macro\s*\(\s*"(\w+)"')
_DEFINE = re.compile(r"\s*#\s*define\s+\w+(?:\(([^)]*)\))?(.*)", re.DOTALL)
_PRAGMA_ONCE = re.compile(r"#\s*pragma\s+once\b")
_INCLUDE_GUARD = re.compile(r"\s*#\s*if(?:ndef\s|\s*!\s*defined)[\s(]*(\w+)[\s)]*#\s*define\s+\1\b")

Kind = Literal["declaration", "define", "undef", "push or pop", "condition"]


@dataclass(eq=False)
class Conditional:
    """One `#if` with its `#elif`, `#else` and `#endif` lines."""

    lines: list["Piece"] = field(default_factory=list)
    # It only keeps a header from being read twice.
    is_guard: bool = False


# A conditional, and which of its branches.
Branch = tuple[Conditional, int]


@dataclass(frozen=True, eq=False)
class Piece:
    """A declaration or a preprocessor line."""

    kind: Kind
    name: str
    position: int
    text: str
    skeleton: str
    path: str
    line: int
    under: tuple[Branch, ...]
    # The declaration whose text holds this line.
    inside: "Piece | None" = None
    declaration: Declaration | None = None

    def is_certain_for(self, other: "Piece") -> bool:
        """Whether the preprocessor keeps this piece whenever it keeps the other."""
        return _choices(self.under) <= _choices(other.under)


def _choices(branches: Iterable[Branch]) -> set[Branch]:
    return {branch for branch in branches if not branch[0].is_guard}


@dataclass(frozen=True)
class _File:
    source: Source
    # Its declarations and preprocessor lines in order, with their line numbers.
    spans: list[tuple[Span, Declaration | None, int]]
    has_guard: bool
    is_once: bool
    used_namespaces: list[str]


class SourcePieces:
    """The pieces of one translation unit. Headers outside the tree are not part of it."""

    def __init__(self, tree: Tree, layout: Layout, path: str, *, follow_includes: bool) -> None:
        self.pieces: list[Piece] = []
        self.conditional_of: dict[Piece, Conditional] = {}
        # One for most pieces, but a macro's call may declare several things or none.
        self.declared_by: dict[Piece, list[Declaration]] = {}
        self.used_namespaces: set[str] = set()
        self._tree, self._layout, self._follow_includes = tree, layout, follow_includes
        self._open: list[Branch] = []
        self._included_under: dict[str, list[set[Branch]]] = {}
        self._reading: list[str] = []
        self._macros: dict[str, Piece] = {}
        self._include(path)

    def _include(self, path: str) -> None:
        """A header with a guard comes again only if the preprocessor may have skipped it before."""
        file = _scanned(self._tree.read(path) or "")
        branches = _choices(self._open)
        earlier = self._included_under.setdefault(path, [])
        if path in self._reading or (file.is_once and any(then <= branches for then in earlier)):
            return
        earlier.append(branches)
        self._reading.append(path)
        self._read(path, file, guarded=file.is_once and (bool(branches) or len(earlier) > 1))
        self._reading.pop()

    def _read(self, path: str, file: _File, *, guarded: bool) -> None:
        self.used_namespaces.update(file.used_namespaces)
        depth = len(self._open)
        if guarded:  # `#pragma once` means nothing in lifted text.
            guard = f"PATCHFORGE_INCLUDED_{digest(path)}"
            self._directive(f"#ifndef {guard}", path)
            self._directive(f"#define {guard}", path)
            self._open[-1][0].is_guard = True
        source, has_guard = file.source, file.has_guard
        holder, holder_end = None, 0
        for span, declared, line in file.spans:
            text, skeleton = source.text[span.start : span.end].rstrip(), source.skeleton[span.start : span.end]
            if declared:
                place = (len(self.pieces), text, skeleton, path, line, tuple(self._open))
                holder, holder_end = Piece("declaration", declared.name, *place, declaration=declared), span.end
                self.pieces.append(holder)
                self.declared_by[holder] = self._expanded(declared)
                continue
            inside = holder if span.start < holder_end else None
            self._directive(text, path, line, source.code[span.start : span.end], skeleton, inside)
            if has_guard:
                self._open[-1][0].is_guard = True
                has_guard = False
        while len(self._open) > depth:
            self._directive("#endif", path)

    def _expanded(self, declared: Declaration) -> list[Declaration]:
        """With the macros in its head replaced, which may hide `__device__` or the whole declaration."""
        if declared.is_macro_call:
            macro = self._macros.get(declared.name)
            inner = (
                declarations(Source(_expansion(macro, declared.head) + ";" * declared.head.endswith(";")))
                if macro
                else ()
            )
            return [replace(item, namespace=declared.namespace) for item in inner]
        bodies = (_expansion(self._macros[word]) for word in re.findall(r"\w+", declared.head) if word in self._macros)
        return [replace(declared, head=" ".join((*bodies, declared.head)))]

    def _directive(
        self, text: str, path: str, line: int = 1, code: str = "", skeleton: str = "", inside: Piece | None = None
    ) -> None:
        found = _DIRECTIVE.match(code or text)
        word, header, name = found.groups() if found else ("", None, None)

        def add(kind: Kind) -> Piece:
            place = (len(self.pieces), text, skeleton or text, path, line, tuple(self._open))
            self.pieces.append(Piece(kind, name or "", *place, inside))
            return self.pieces[-1]

        if word in ("define", "undef"):
            piece = add("define" if word == "define" else "undef")
            if word == "define":
                self._macros[piece.name] = piece
            else:
                self._macros.pop(piece.name, None)
        elif stacked := _MACRO_STACK.match(code):
            name = stacked[1]
            add("push or pop")
        elif word.startswith("if") or (self._open and word.startswith(("el", "endif"))):
            conditional, branch = (Conditional(), -1) if word.startswith("if") else self._open.pop()
            piece = add("condition")
            conditional.lines.append(piece)
            self.conditional_of[piece] = conditional
            if word != "endif":
                self._open.append((conditional, branch + 1))
        elif word == "include" and header and self._follow_includes and not inside:
            candidates = included_paths(path if header[0] == '"' else None, header[1:], self._layout)
            if target := next((name for name in candidates if self._tree.read(name) is not None), None):
                self._include(target)


def _expansion(macro: Piece, call: str = "") -> str:
    """One level deep, which is enough to see what it declares."""
    parts = _DEFINE.match(macro.skeleton)
    assert parts
    given = call.partition("(")[2].rpartition(")")[0].split(",")
    arguments = dict(zip(re.findall(r"\w+", parts[1] or ""), given, strict=False))
    return re.sub(r"\s*##\s*", "", re.sub(r"\w+", lambda word: arguments.get(word[0], word[0]), parts[2]))


@lru_cache(maxsize=256)
def _scanned(text: str) -> _File:
    """Each arm, mutant and variant is lifted anew, and they differ in one or two files of many."""
    source = Source(text)
    spans: list[tuple[Span, Declaration | None]] = [(item.span, item) for item in declarations(source)]
    spans += [(span, None) for span in source.directives]
    numbered, line, counted = [], 1, 0
    for span, declared in sorted(spans, key=lambda item: item[0]):
        line, counted = line + text.count("\n", counted, span.start), span.start
        numbered.append((span, declared, line))
    has_guard = bool(_INCLUDE_GUARD.match(source.code))
    is_once = has_guard or bool(_PRAGMA_ONCE.search(source.skeleton))
    namespaces = re.findall(r"\busing\s+namespace\s+[\w:]*?(\w+)\s*;", source.skeleton)
    return _File(source, numbered, has_guard, is_once, namespaces)
