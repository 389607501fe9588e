"""What a C++ file declares at namespace level."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from patchforge.cxx.source import Source, Span

_SCOPE = re.compile(r'(inline\s+)?namespace\b([\w:\s]*)\{|extern\s*"[^"]*"\s*\{')
_NOT_SPACE = re.compile(r"\S")
_STOP = re.compile(r"[;{(\[]")
_GOES_ON = re.compile(r"\s*(?:[;,){]|\w+\s*;)")
_DECORATION = re.compile(r"\b(?:__launch_bounds__|__attribute__|__align__|alignas|decltype|static_assert)\s*\(")
_TYPE = re.compile(r"\b(?:struct|class|union|enum(?:\s+class)?)\s+(\w+)[^()=]*$")
_LAST_NAME = re.compile(r"(\w+)\s*;\s*$")
_NAME = re.compile(r"(\w+)\s*(<[^()=]*>\s*)?(\(|=|\[|;|$)")
_MACRO_CALL = re.compile(r"[A-Z][A-Z0-9_]+\s*\(")
_AFTER_MACRO_CALL = re.compile(r"\s*;|(?=[ \t\r]*\n\s*[^\s{]|\s*\Z)")
_OPERATOR = re.compile(r"\b(operator)\s*[^\w\s(]+\s*\(")
_BUILT_IN = frozenset(["bool", "char", "const", "double", "float", "int", "long", "short", "unsigned", "void"])
_FOR_DEVICE = re.compile(r"\b(__device__|__global__|__constant__|constexpr)\b")


@dataclass(frozen=True)
class Declaration:
    """A function, type, alias or variable, with what decides who can see it."""

    name: str
    span: Span
    # Unnamed and inline namespaces hide nothing, so they are left out.
    namespace: tuple[str, ...]
    head: str
    is_function: bool = False
    is_type: bool = False
    is_template: bool = False
    is_specialization: bool = False
    # A prototype, `struct name;` or `extern`: the definition may stand further down.
    is_forward: bool = False
    # A line such as `DEFINE_KERNEL(name)`, which declares whatever it expands to.
    is_macro_call: bool = False
    # An enum's constants, a type's name from `typedef`, the types that an operator takes, or `Class::method`.
    other_names: tuple[str, ...] = ()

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
        elif end := _macro_call_end(source, start):
            position, name = end, re.split(r"\W", text[start:end])[0]
            yield Declaration(name, Span(start, end), _flat(scopes), text[start:end], is_macro_call=True)
        else:
            position = _end(source, start)
            if found := _described(source, Span(start, position), _flat(scopes)):
                yield found


def _flat(scopes: list[list[str]]) -> tuple[str, ...]:
    return tuple(name for names in scopes for name in names)


def _macro_call_end(source: Source, start: int) -> int | None:
    call = _MACRO_CALL.match(source.statements, start)
    close = source.after_brackets(call.end() - 1) if call else None
    ending = _AFTER_MACRO_CALL.match(source.statements, close) if close else None
    return ending.end() if ending else None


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
    kind, operator = _TYPE.search(bare), _OPERATOR.search(bare)
    found = operator or kind or _NAME.search(bare)
    if not found or re.match(r"\s*using\s+namespace\b", bare):
        return None
    is_function = bool(operator) or (not kind and found[3] == "(")
    has_arguments = not operator and bool(re.match(r"\s*<", bare[found.end(1) :]))
    other_names: list[str] = []
    if operator:
        other_names = [
            word for word in re.findall(r"(\w+)[\s&*]+(?=\w)", bare[operator.end() :]) if word not in _BUILT_IN
        ]
    elif is_function and (owner := re.search(r"(\w+)\s*::\s*$", bare[: found.start(1)])):
        other_names = [f"{owner[1]}::{found[1]}"]
    elif re.match(r"\s*(?:typedef\s+)?enum\b(?!\s+(?:class|struct))", bare):
        other_names = re.findall(r"[{,]\s*(\w+)", source.statements[span.start : span.end])
    if re.match(r"\s*typedef\s+(?:struct|union|enum)\b", bare):
        other_names += _LAST_NAME.findall(source.statements[span.start : span.end])
    return Declaration(
        found[1],
        span,
        namespace,
        head,
        is_function=is_function,
        is_type=bool(kind) and not operator,
        is_template=bool(template),
        is_specialization=bool(template and (template[1] or has_arguments)),
        is_forward=not body and bool(is_function or kind or re.search(r"\bextern\b", bare)),
        other_names=tuple(other_names),
    )


def _past_nesting(text: str, opening: int, pair: str) -> int:
    depth = 0
    for index in range(opening, len(text)):
        depth += (text[index] == pair[0]) - (text[index] == pair[1])
        if depth == 0:
            return index + 1
    return len(text)
