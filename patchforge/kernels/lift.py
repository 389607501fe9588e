"""Lift named definitions, and all that they use, out of a tree, as the text that ships."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from patchforge.errors import DoesNotFit
from patchforge.patching.manifest import Lift
from patchforge.patching.places import path_of, with_includes
from patchforge.patching.source import Source, Span, parse
from patchforge.targets import Layout
from patchforge.trees import Tree

_SCOPE = re.compile(r'(?:inline\s+)?namespace\b[\w:\s]*\{|extern\s*"[^"]*"\s*\{|[};]')
_STOP = re.compile(r"[;{(\[]")
_DECORATION = re.compile(r"\b(?:__launch_bounds__|__attribute__|__align__|alignas|decltype|static_assert)\s*\(")
_TYPE = re.compile(r"\b(?:struct|class|union|enum(?:\s+class)?)\s+(\w+)[^(=]*$")
_USED_NAME = re.compile(r"(?<![\w.])(?<!->)(?<!std::)[A-Za-z_]\w*")
_FOR_DEVICE = re.compile(r"\b(__device__|__global__|constexpr)\b|^\s*#")


@dataclass(frozen=True)
class Definition:
    name: str
    text: str
    uses: frozenset[str]
    calls: frozenset[str]
    for_device: bool
    is_function: bool


def lift(tree: Tree, layout: Layout, lifts: Sequence[Lift]) -> str:
    return "\n".join(_lift_file(tree, layout, item) for item in lifts)


def _lift_file(tree: Tree, layout: Layout, wanted: Lift) -> str:
    path = path_of(wanted.file, layout)
    if (text := tree.read(path)) is None:
        raise DoesNotFit(f"{path}: expected this file, to lift its kernels, but it does not exist")
    own = _definitions(path, text)
    own_names = {item.name for item in own}
    headers = [item for item in with_includes(tree, path, layout) if item[0] != path] if wanted.includes else []
    # Headers also hold host code, and functions such as `exp`, whose names a kernel's locals may share.
    included = [item for header in headers for item in _definitions(*header) if item.for_device]
    ordered = [*(item for item in included if item.name not in own_names), *own]
    by_name = defaultdict(list)
    for item in ordered:
        if not any(fnmatch.fnmatchcase(item.name, pattern) for pattern in wanted.provided):
            by_name[item.name].append(item)
    for name in wanted.names:
        if name not in by_name:
            raise DoesNotFit(f"{path}: expected a definition of {name}, to lift it, but found none")
    only_if_called = {item.name for item in included if item.is_function} - own_names
    needed: set[str] = set()
    pending = {*wanted.names, *wanted.optional}
    while pending := (pending & by_name.keys()) - needed:
        needed |= pending
        pending = {
            name for key in pending for item in by_name[key] for name in item.uses - (only_if_called - item.calls)
        }
    return "\n".join(item.text for item in ordered if item.name in needed)


@lru_cache(maxsize=256)
def _definitions(path: str, text: str) -> list[Definition]:
    source = parse(text)
    named = [*declarations(source)]
    for span in source.directives:
        if macro := re.match(r"\s*#\s*define\s+(\w+)", source.skeleton[span.start : span.end]):
            named.append((span, macro[1]))
    definitions = []
    for (span, name), conditions in _with_conditions(source, sorted(named)):
        body, skeleton = text[span.start : span.end].rstrip(), source.skeleton[span.start : span.end]
        # The other arm may have defined the same macro differently.
        reset = [f"#undef {name}"] if skeleton.lstrip().startswith("#") else []
        origin = f'#line {source.line_number(span.start)} "{path}"'
        opened = [line for chain in conditions for line in chain]
        lines = [*opened, *reset, origin, body, *["#endif"] * len(conditions)]
        uses = frozenset(_USED_NAME.findall(" ".join([skeleton, *opened])))
        calls = frozenset(re.findall(r"(\w+)\s*[(<]", skeleton))
        head = skeleton.partition("{")[0]
        is_function = not reset and bool(re.search(rf"\b{name}\s*\(", head))
        wrapped = "\n".join(lines) + "\n"
        definitions.append(Definition(name, wrapped, uses, calls, bool(_FOR_DEVICE.search(head)), is_function))
    return definitions


def _with_conditions(
    source: Source, named: list[tuple[Span, str]]
) -> Iterator[tuple[tuple[Span, str], list[list[str]]]]:
    """Each definition with the chains of #if, #elif and #else lines that lead to it."""
    stack: list[list[str]] = []
    directives = list(reversed(source.directives))
    for item in named:
        while directives and directives[-1].start < item[0].start:
            span = directives.pop()
            line = " ".join(source.code[span.start : span.end].split())
            word = line.lstrip("# ")
            if word.startswith("if"):
                stack.append([line])
            elif word.startswith("el") and stack:
                stack[-1] = [*stack[-1], line]
            elif word.startswith("endif") and stack:
                stack.pop()
        yield item, list(stack)


def declarations(source: Source) -> Iterator[tuple[Span, str]]:
    """What stands at namespace level. The namespaces themselves are dropped."""
    text, position = source.statements, 0
    while first := re.compile(r"\S").search(text, position):
        start = first.start()
        if scope := _SCOPE.match(text, start):
            position = scope.end()
            continue
        position = _declaration_end(source, start)
        if name := _declared_name(source, Span(start, position)):
            yield Span(start, position), name


def _declaration_end(source: Source, position: int) -> int:
    text = source.statements
    while stop := _STOP.search(text, position):
        if stop[0] == ";":
            return stop.end()
        position = source.after_brackets(stop.start()) or len(text)
        if stop[0] == "{" and not re.compile(r"\s*(?:[;,)]|\w+\s*;)").match(text, position):
            return position
    return len(text)


def _declared_name(source: Source, span: Span) -> str | None:
    head = source.statements[span.start : span.end].partition("{")[0]
    while decoration := _DECORATION.search(head):
        head = head[: decoration.start()] + head[_past_nesting(head, decoration.end() - 1, "()") :]
    if template := re.match(r"\s*template\s*<", head):
        head = head[_past_nesting(head, template.end() - 1, "<>") :]
    if re.match(r"\s*using\s+namespace\b", head):
        return None
    if found := _TYPE.search(head):
        return found[1]
    found = re.search(r"(\w+)\s*(?:<[^()=]*>\s*)?(?:\(|=|\[|;|$)", head)
    return found[1] if found else None


def _past_nesting(text: str, opening: int, pair: str) -> int:
    depth = 0
    for index in range(opening, len(text)):
        depth += (text[index] == pair[0]) - (text[index] == pair[1])
        if depth == 0:
            return index + 1
    return len(text)
