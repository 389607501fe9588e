"""Which operations may reach some changed lines, going by who names whom. Coverage later shows which do."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from patchforge.emulator.code import Code
from patchforge.emulator.outline import Entity, outline_of
from patchforge.emulator.runner import Listed
from patchforge.measure.changes import Change

_Item = tuple[str, Entity]


@dataclass(frozen=True)
class Reach:
    """Operations as the tests name them."""

    likely: list[str]
    # These have cases of several steps, and are worth running only if a few of those enter the changed code.
    possible: list[str]


def reach_of(code: Code, changes: Iterable[Change], cases: Sequence[Listed]) -> Reach:
    places = [change.place for change in changes if change.place.file in code.device_files]
    reached = _users(code, {item for file, line in places for item in _changed_entities(code, file, line)})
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


def _users(code: Code, changed: set[_Item]) -> set[_Item]:
    """These and all that lead to them, but not through the dispatcher."""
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
    reached, pending = set(changed), list(changed)
    while pending:
        home, entity = pending.pop()
        for name in entity.names if code.settings.dispatcher not in entity.names else ():
            sources = {home, *declaring[name]}
            # A header may use what was included before it.
            users = {
                (file, user)
                for file, user in naming[name]
                if sources & visible[file] or not (file in code.device_units or home in code.device_units)
            }
            pending += users - reached
            reached |= users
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
