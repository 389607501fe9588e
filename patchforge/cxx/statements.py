"""Where the functions of a file are, member functions too, and where each of their statements starts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from patchforge.cxx.declarations import declarations
from patchforge.cxx.source import Source, Span

_NOT_SPACE = re.compile(r"\S")
_ATTRIBUTES = r"(?:\[\[[^\]]*\]\]\s*)*"
_HEAD = re.compile(_ATTRIBUTES + r"(?:if(?:\s+constexpr)?|for|while|switch|catch)\s*\(")
_BARE_HEAD = re.compile(r"(?:else|do|try)\b")
_LABEL = re.compile(r"(?:case\b(?:[^:;]|::)*|\w+\s*):(?!:)")
_STOP = re.compile(r"[;{}(\[]")
_LAMBDA = re.compile(r"(?:[=(,{?:]|\breturn)\s*\[[^\[\]]*\]\s*(?=[({]|__device__|__host__)")
_GOES_ON = re.compile(r"\s*[;,.)(]")
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(if|el|endif)", re.MULTILINE)
_ACCESS = re.compile(r"\b(?:public|protected|private)\s*:(?!:)")


@dataclass(frozen=True)
class Definition:
    """A declaration. A type gives one for each of its member functions, and then one for itself."""

    names: tuple[str, ...]
    span: Span
    # A function's, with its braces, and what stands before it.
    body: Span | None = None
    head: str = ""
    is_forward: bool = False

    @property
    def is_constexpr(self) -> bool:
        return bool(re.search(r"\bconstexpr\b", self.head))

    @property
    def is_marked_for_device(self) -> bool:
        return bool(re.search(r"\b__(?:device|global)__\b", self.head))

    @property
    def is_for_device(self) -> bool:
        return self.is_marked_for_device or self.is_constexpr


@dataclass(frozen=True)
class Statement:
    """Of `if`, `for` and their like, only the head."""

    span: Span
    kind: Literal["simple", "head", "label"]
    # Whether it is all that a head governs, with no braces around it.
    is_only: bool


def definitions(source: Source, start: int = 0) -> Iterator[Definition]:
    for item in declarations(source):
        span, names = Span(start + item.span.start, start + item.span.end), (item.name, *item.other_names)
        brace = _body_brace(source, item.span) if item.is_function or item.is_type else None
        end = source.after_brackets(brace) if brace else None
        # In GLSL, `layout(...) uniform name {...}` is a block of variables.
        if item.is_function and brace and end and not item.head.startswith("layout"):
            yield Definition(names, span, Span(start + brace, start + end), source.statements[item.span.start : brace])
            continue
        if item.is_type and brace and end and not re.search(r"\benum\b", item.head):
            inside = _ACCESS.sub(lambda found: " " * len(found[0]), source.statements[brace + 1 : end - 1])
            yield from (it for it in definitions(Source(inside, is_cxx=False), start + brace + 1) if it.body)
        yield Definition(names, span, is_forward=item.is_forward and item.name != "layout")


def _body_brace(source: Source, span: Span) -> int | None:
    """The first outside brackets that is no initialiser of a member."""
    text, at = source.statements, span.start
    while (stop := _STOP.search(text, at, span.end)) and stop[0] != ";":
        after = source.after_brackets(stop.start()) if stop[0] != "}" else None
        if stop[0] == "{" and not re.compile(r"\s*[,{]").match(text, after or span.end, span.end):
            return stop.start()
        at = after or span.end
    return None


def statements(source: Source, body: Span) -> Iterator[Statement]:
    """In order, and those of a lambda after the one that holds it. Braces are not paired, as an #if may part them."""
    text, at, is_only = source.statements, body.start + 1, False
    while first := _NOT_SPACE.search(text, at, body.end):
        start = first.start()
        if first[0] in "{};":
            at, is_only = first.end(), False
            continue
        kind: Literal["simple", "head", "label"] = "head"
        if head := _HEAD.match(text, start):
            at = source.after_brackets(head.end() - 1) or body.end
        elif head := _BARE_HEAD.match(text, start):
            at = head.end()
        elif label := _LABEL.match(text, start):
            at, kind = label.end(), "label"
        else:
            end = _end_of_simple(source, start, body.end)
            at, kind = _past_other_branches(source, at if is_only else start, end, body.end), "simple"
        yield Statement(Span(start, at), kind, is_only)
        for inner in lambda_bodies(source, Span(start, at)):
            yield from statements(source, inner)
        is_only = kind == "head"


def _end_of_simple(source: Source, start: int, limit: int) -> int:
    """A macro may stand for the head of a block, which then ends it."""
    text, at = source.statements, start
    while stop := _STOP.search(text, at, limit):
        if stop[0] in ";}":
            return stop.end() if stop[0] == ";" else stop.start()
        at = source.after_brackets(stop.start()) or limit
        if stop[0] == "{" and text[start : stop.start()].rstrip().endswith(")") and not _GOES_ON.match(text, at):
            return stop.start()
    return limit


def is_parted(source: Source, start: int, end: int) -> bool:
    """Whether the two places are compiled under different conditions."""
    depth = 0
    for directive in _CONDITIONAL.findall(source.skeleton, start, end):
        if not depth and directive != "if":
            return True
        depth += (directive == "if") - (directive == "endif")
    return depth > 0


def _past_other_branches(source: Source, start: int, end: int, limit: int) -> int:
    """A statement that ends within an #if ends again in its #else."""
    if not is_parted(source, start, end):
        return end
    endings = (it.start() for it in _CONDITIONAL.finditer(source.skeleton, end, limit) if it[1] == "endif")
    return next((at for at in endings if not is_parted(source, start, source.line_end(at))), end)


def lambda_bodies(source: Source, span: Span) -> Iterator[Span]:
    at = span.start
    while found := _LAMBDA.search(source.statements, at, span.end):
        brace = _body_brace_of_lambda(source, found.end(), span.end)
        at = (source.after_brackets(brace) if brace else None) or span.end
        if brace:
            yield Span(brace, at)


def _body_brace_of_lambda(source: Source, at: int, limit: int) -> int | None:
    while (stop := _STOP.search(source.statements, at, limit)) and stop[0] in "([":
        at = source.after_brackets(stop.start()) or limit
    return stop.start() if stop and stop[0] == "{" else None
