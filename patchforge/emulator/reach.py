"""Which operations may reach some changed lines, going by who names whom. Coverage later shows which do."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from patchforge.cases.listed import Listed
from patchforge.emulator.code import Code
from patchforge.emulator.outline import Entity, Outline, outline_of
from patchforge.measure.changes import Change, Place

_Item = tuple[str, Entity]
_NEAR_STEPS = 3


@dataclass(frozen=True)
class Reach:
    """Operations as the tests name them."""

    likely: list[str]
    # These have cases of several steps, and are worth running only if a few of those enter the changed code.
    possible: list[str]


@dataclass(frozen=True)
class Focus:
    """What tells the cases that matter to a change from the others."""

    # The functions that lead to it, and the kernels that its host code may launch.
    names: frozenset[str] = frozenset()
    # The words at the changed lines, then the names of their users, and so on. Each word stands between two _.
    surroundings: tuple[str, ...] = ()
    has_host_code: bool = False
    has_device_code: bool = False


def focus_of(code: Code, changes: Iterable[Change]) -> Focus:
    places, reached = _reached(code, changes)
    near = [[entity for (_, entity), steps in reached.items() if steps == at] for at in range(_NEAR_STEPS)]
    is_shared = any(not it.is_for_device or "__host__" in it.words for it in near[0] if not _is_host_code(it))
    hosts = list(filter(_is_host_code, [*near[0], *near[1] * is_shared]))
    words = [{name for entity in entities for name in entity.names} for entities in near]
    words[0].update(word for place in places for word in _words_around(outline_of(code.text(place.file)), place.line))
    names = {name for _, entity in reached for name in entity.names} | _named_by(code, hosts)
    surroundings = tuple(f"_{'_'.join(sorted(it))}_".lower() for it in words)
    return Focus(frozenset(names), surroundings, bool(hosts), not all(map(_is_host_code, near[0])))


def _is_host_code(entity: Entity) -> bool:
    return bool(entity.body) and not entity.is_for_device and not entity.is_constexpr


def _words_around(outline: Outline, line: int) -> Iterator[str]:
    """On it, and on the lines above that it is indented under, such as a condition or a label."""
    entity, depth = outline.entity_at(line), math.inf
    for text in reversed(outline.lines[(entity.first if entity else line) - 1 : line]):
        indent = len(text) - len(text.lstrip())
        if text.strip() and indent < depth and (depth == math.inf or not text.lstrip().startswith("#")):
            depth = indent
            yield from re.findall(r"\w+", text)


def _named_by(code: Code, hosts: Sequence[Entity]) -> set[str]:
    """Through any other host code."""
    words: dict[str, set[str]] = defaultdict(set)
    for entity in (it for file in code.device_files for it in outline_of(code.text(file)).entities) if hosts else ():
        if (entity.body or entity.is_macro) and not entity.is_for_device:
            words[entity.names[0]] |= entity.words
    found = {word for entity in hosts for word in entity.words}
    pending = list(found)
    while pending:
        pending += (new := words[pending.pop()] - found)
        found |= new
    return found


def _reached(code: Code, changes: Iterable[Change]) -> tuple[list[Place], dict[_Item, int]]:
    places = [change.place for change in changes if change.place.file in code.device_files]
    return places, _users(code, {item for file, line in places for item in _changed_entities(code, file, line)})


def reach_of(code: Code, changes: Iterable[Change], cases: Sequence[Listed]) -> Reach:
    places, reached = _reached(code, changes)
    names = {name for _, entity in reached for name in entity.names}
    steps = _labels_leading_to(code, names, {line for file, line in places if file == code.dispatching_unit})
    likely = {
        case.operation for case in cases if case.operation in steps or (len(case.steps) == 1 and case.steps[0] in steps)
    }
    is_fused = code.settings.fuser in names
    possible = {
        case.operation for case in cases if steps.intersection(case.steps) or (is_fused and len(case.steps) > 1)
    }
    if not steps and not is_fused and any(file == code.dispatching_unit for file, _ in reached):
        possible = {case.operation for case in cases}
    return Reach(sorted(likely), sorted(possible - likely))


def _changed_entities(code: Code, file: str, line: int) -> list[_Item]:
    """A line between declarations, such as an #if, may bear on any of the file's."""
    outline = outline_of(code.text(file))
    entity = outline.entity_at(line)
    return [(file, item) for item in ([entity] if entity else outline.entities)]


def _users(code: Code, changed: set[_Item]) -> dict[_Item, int]:
    """These and all that lead to them, but not through the dispatcher, each with the number of steps."""
    naming: dict[str, list[_Item]] = defaultdict(list)
    visible = {file: code.read_by(file) for file in code.device_files}
    declaring: dict[str, set[str]] = defaultdict(set)
    for file in code.device_files:
        for entity in outline_of(code.text(file)).entities:
            if entity.is_forward:
                declaring[entity.names[0]].add(file)
            elif not entity.is_macro_call and code.settings.dispatcher not in entity.names:
                for word in entity.words:
                    naming[word].append((file, entity))
    reached, pending = dict.fromkeys(changed, 0), list(changed)
    for home, entity in pending:
        for name in entity.names if code.settings.dispatcher not in entity.names else ():
            sources = {home, *declaring[name]}
            # A header may use what was included before it.
            users = {
                (file, user)
                for file, user in naming[name]
                if sources & visible[file] or not (file in code.device_units or home in code.device_units)
            }
            pending += (new := users - reached.keys())
            reached |= dict.fromkeys(new, reached[home, entity] + 1)
    return reached


def _labels_leading_to(code: Code, names: set[str], changed_lines: set[int]) -> set[str]:
    outline = outline_of(code.text(code.dispatching_unit))
    found, labels, has_statements = set(), list[str](), False
    for entity in outline.entities:
        for line in range(entity.first, entity.last + 1) if code.settings.dispatcher in entity.names else ():
            text = outline.lines[line - 1]
            if new := re.findall(code.settings.label, text):
                labels, has_statements = ([] if has_statements else labels) + new, False
            has_statements |= ";" in text
            if line in changed_lines or outline.words_on(line) & names:
                found.update(labels)
    return found
