"""Turn a literal that a patch writes into a parameter with a list of values."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial

from msgspec.structs import replace

from patchforge.authoring.drafts import Draft
from patchforge.authoring.folders import is_shipped
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.expansion import GIVEN_NAMES
from patchforge.patching.manifest import Edit
from patchforge.patching.plan import Plan, Settings
from patchforge.patching.render import Renderer
from patchforge.patching.state import State
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.support.sandbox import GLOBALS
from patchforge.workspace.trees import Tree, differences

_VALUE = r"\s*-?[\w.]+(?:(?<=\d[eE])[+-]\w+)?\s*"
_LIST = re.compile(rf"\{{\s*(?:([a-z]\w*)\s*=)?((?:{_VALUE},)+{_VALUE})\}}")
# Stands for the literal while its place is looked for.
_MARK = "varied_literal"
_RENAME = "write {other_name=...}"


def vary(plan: Plan, name: str, codes: Sequence[str], settings: Settings) -> None:
    """Each code is a piece of the patched text, with `{1,2,4}` or `{name=1,2,4}` for a literal.

    Writes the folder, unless one of them is refused.
    """
    patch = original = plan.catalog.named(name, plan.checkout.target.name)
    if is_shipped(patch):
        raise BadInput(f"{name} is a shipped patch. Copy its folder among yours, or search the parameters that it has.")
    # The literal may stand in a branch that only these take.
    values = plan.values_in_use(original, settings)
    tree_without = cache(partial(_without, plan, original))
    with ExitStack() as stack:
        for code in codes:
            if draft := _varied(plan, patch, code, values, tree_without):
                patch = stack.enter_context(draft.loaded())
        if patch is original:
            return
        draft, known = Draft.of(patch), original.manifest.parameters
    plan.notices += [f"{name} now has the parameter {it}" for it in patch.manifest.parameters if it not in known]
    if not patch.manifest.harness and patch.manifest.tune_with != "bench":
        draft.set("tune_with", "bench")
        plan.notices.append(f'{name} has no harness to time, so it now says tune_with = "bench"')
    plan.overwritten_folders.append(original.folder)
    plan.notices.append(f"its folder as it was is kept in {plan.write(outside=draft.writes(original.folder))}")


def _varied(plan: Plan, patch: Patch, code: str, values: Values, tree_without: Callable[[], Tree]) -> Draft | None:
    """None if the patch has that parameter already."""
    before, parameter, words, after = _parsed(code)
    if known := patch.manifest.parameters.get(parameter):
        if set(map(str, known.choices)) <= set(words) and known.description == _described(code):
            return None
        raise BadInput(f"{patch.name} has a parameter {parameter} already. Edit its `choices`, or {_RENAME}.")
    written = partial(_written, plan, tree_without(), values)
    place = re.compile(r"\s*".join(map(re.escape, re.findall(r"\w+|\S", f"{before} {_MARK} {after}"))))
    fitting = [it for it in _literals(patch, words) if place.search(written(_with(patch, *it, _MARK)))]
    if len(fitting) != 1:
        advice = (
            "Quote more of its line" if fitting else "The list must hold the value that the patch's own text has now"
        )
        raise BadInput(f"--vary '{code}' matches {len(fitting)} literals that {patch.name} writes. {advice}.")
    number, literal = fitting[0]
    # With a value that undoes the patch, an untouched checkout would pass for a patched one.
    wanted = {it: text for it in words if (text := written(_with(patch, number, literal, it)))}
    plan.notices += [
        f"{it} is left out, since the checkout has it without {patch.name}" for it in words if it not in wanted
    ]
    draft = _with(patch, number, literal, f"{{{{ {parameter} }}}}")
    choices = {it: int(it) if re.fullmatch(r"0|-?[1-9]\d*", it) else it for it in wanted}
    keys = {"choices": [*choices.values()], "default": choices[literal[0]], "tune": True}
    draft.add_table(f"[parameters.{parameter}]", {"description": _described(code), **keys})
    is_taken = parameter in (*GIVEN_NAMES, *GLOBALS)
    if is_taken or any(written(draft, {parameter: choices[it]}) != wanted[it] for it in wanted):
        raise BadInput(
            f"--vary '{code}' would not give the same code: `{parameter}` has a meaning already in templates, or the "
            f"literal is inside Jinja's own braces. Nothing was written. Edit the template, or {_RENAME}."
        )
    return draft


def _parsed(code: str) -> tuple[str, str, list[str], str]:
    """The text before the list, the parameter's name, the values, and the text after them."""
    lists = [*_LIST.finditer(code)]
    # The code's own braces may look like a list.
    if len(lists := [it for it in lists if it[1]] or lists) > 1:
        raise BadInput(f"--vary '{code}' has several lists. Name the one to vary, as in {{n=2,4}}, and repeat --vary.")
    words = [*dict.fromkeys(map(str.strip, lists[0][2].split(",")))] if lists else []
    if len(words) < 2:
        raise BadInput(
            f"--vary '{code}' has no list of values. Put two or more numbers or names in the literal's place, "
            "as in 'n = {2,4}'."
        )
    before, after = code[: lists[0].start()], code[lists[0].end() :]
    return before, lists[0][1] or ["value", *re.findall(r"[A-Za-z]\w*", before)][-1].lower(), words, after


def _described(code: str) -> str:
    return f"The literal in `{' '.join(code.split())}`."


def _without(plan: Plan, patch: Patch) -> Tree:
    status, trial = plan.status(patch), plan.fork()
    if status.state not in (State.APPLIED, State.APPLICABLE):
        raise DoesNotFit(f"{patch.name} is {status.state}: {status.reason}. Its folder was not changed.")
    for held in reversed([patch, *trial.present_dependants(patch)]) if trial.presence(patch) else ():
        trial.take_out(held)
    trial.add_prerequisites([patch])
    return trial.tree


def _text_of(patch: Patch, edit: Edit) -> str:
    return patch.templates.source(edit.template) if edit.template else edit.text or ""


def _literals(patch: Patch, words: Sequence[str]) -> Iterator[tuple[int, re.Match[str]]]:
    """Each with the number of its edit."""
    pattern = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, words))})(?![\w.])")
    for number, edit in enumerate(patch.manifest.edits):
        yield from ((number, found) for found in pattern.finditer(_text_of(patch, edit)))


def _with(patch: Patch, number: int, literal: re.Match[str], new: str) -> Draft:
    draft, edits = Draft.of(patch), patch.manifest.edits
    before = literal.string[: literal.start()]
    if new.startswith("{") and before.endswith("{"):  # Jinja would open its own braces one too soon.
        before = before[:-1] + '{{ "{" }}'
    text = before + new + literal.string[literal.end() :]
    if template := edits[number].template:
        draft.files[template] = text
    else:
        draft.set_edits(edits, [(at, replace(it, text=text) if at == number else it) for at, it in enumerate(edits)])
    return draft


def _written(plan: Plan, base: Tree, values: Values, draft: Draft, more: Values | None = None) -> str:
    """The files that it changes. Empty if it does not fit."""
    with suppress(BadInput, DoesNotFit), draft.loaded() as patch:
        after = Renderer(patch, plan.checkout.layout).apply(base, {**patch.defaults, **values, **(more or {})})
        return "\n".join(filter(None, differences(base, after).values()))
    return ""
