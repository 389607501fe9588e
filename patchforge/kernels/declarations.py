"""What a C++ file declares at namespace level."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from patchforge.patching.source import Source, Span

_SCOPE = re.compile(r'(inline\s+)?namespace\b([\w:\s]*)\{|extern\s*"[^"]*"\s*\{')
_NOT_SPACE = re.compile(r"\S")
_STOP = re.compile(r"[;{(\[]")
_GOES_ON = re.compile(r"\s*(?:[;,)]|\w+\s*;)")
_DECORATION = re.compile(r"\b(?:__launch_bounds__|__attribute__|__align__|alignas|decltype|static_assert)\s*\(")
_TYPE = re.compile(r"\b(?:struct|class|union|enum(?:\s+class)?)\s+(\w+)[^(=]*$")
_NAME = re.compile(r"(\w+)\s*(<[^()=]*>\s*)?(\(|=|\[|;|$)")
_FOR_DEVICE = re.compile(r"\b(__device__|__global__|__constant__|constexpr)\b")


@dataclass(frozen=True)
class Declaration:
    """A function, type, alias or variable, with what decides who can see it."""

    name: str
    span: Span
    # Unnamed and inline namespaces hide nothing, so they are left out.
    namespace: tuple[str, ...]
    head: str
    is_function: bool
    is_type: bool
    is_template: bool
    is_specialization: bool
    # A prototype, `struct name;` or `extern`: the definition may stand further down.
    is_forward: bool

    @property
    def for_device(self) -> bool:
        return bool(_FOR_DEVICE.search(self.head))


def declarations(source: Source) -> Iterator[Declaration]:
    text, position = source.statements, 0
    scopes: list[list[str]] = []
    while first := _NOT_SPACE.search(text, position):
        start = first.start()
        if first[0] in "};":
            position = first.end()
            if first[0] == "}" and scopes:
                scopes.pop()
        elif scope := _SCOPE.match(text, start):
            position = scope.end()
            scopes.append([] if scope[1] else re.findall(r"\w+", scope[2] or ""))
        else:
            position = _end(source, start)
            if found := _described(source, Span(start, position), tuple(name for names in scopes for name in names)):
                yield found


def _end(source: Source, position: int) -> int:
    text = source.statements
    while stop := _STOP.search(text, position):
        if stop[0] == ";":
            return stop.end()
        position = source.after_brackets(stop.start()) or len(text)
        if stop[0] == "{" and not _GOES_ON.match(text, position):
            return position
    return len(text)


def _described(source: Source, span: Span, namespace: tuple[str, ...]) -> Declaration | None:
    head, body, _ = source.statements[span.start : span.end].partition("{")
    bare = head
    while decoration := _DECORATION.search(bare):
        bare = bare[: decoration.start()] + bare[_past_nesting(bare, decoration.end() - 1, "()") :]
    if template := re.match(r"\s*template\s*<(\s*>)?", bare):
        bare = bare[_past_nesting(bare, bare.index("<"), "<>") :]
    kind = _TYPE.search(bare)
    found = kind or _NAME.search(bare)
    if not found or re.match(r"\s*using\s+namespace\b", bare):
        return None
    is_function = not kind and found[3] == "("
    has_arguments = bool(re.match(r"\s*<", bare[found.end(1) :]))
    return Declaration(
        found[1],
        span,
        namespace,
        head,
        is_function=is_function,
        is_type=bool(kind),
        is_template=bool(template),
        is_specialization=bool(template and (template[1] or has_arguments)),
        is_forward=not body and bool(is_function or kind or re.search(r"\bextern\b", bare)),
    )


def _past_nesting(text: str, opening: int, pair: str) -> int:
    depth = 0
    for index in range(opening, len(text)):
        depth += (text[index] == pair[0]) - (text[index] == pair[1])
        if depth == 0:
            return index + 1
    return len(text)
