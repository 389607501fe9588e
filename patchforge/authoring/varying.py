"""Turn a literal that a patch writes into a parameter with a list of values."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from patchforge.authoring.drafts import Draft
from patchforge.authoring.folders import is_shipped
from patchforge.patching.catalog import Patch
from patchforge.patching.expansion import GIVEN_NAMES
from patchforge.patching.manifest import Edit
from patchforge.patching.plan import Plan
from patchforge.patching.render import Renderer
from patchforge.patching.state import State
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.workspace.trees import Tree, differences

_LIST = re.compile(r"(.*)\{\s*(?:([a-z]\w*)\s*=)?((?:\s*[\w.]+\s*,)+\s*[\w.]+)\s*\}(.*)", re.DOTALL)
# Stands for the literal while its place is looked for.
_MARK = "varied_literal"


def vary(plan: Plan, name: str, code: str) -> None:
    """`code` is a piece of the patched text, with `{1,2,4}` or `{name=1,2,4}` for the literal. Writes the folder."""
    patch = plan.catalog.named(name, plan.checkout.target.name)
    if is_shipped(patch):
        raise BadInput(f"{name} is a shipped patch. Copy its folder among yours, or search the parameters that it has.")
    if not (found := _LIST.fullmatch(code)):
        raise BadInput(f"--vary '{code}' has no list of values. Put one in the literal's place, as in 'n = {{2,4}}'.")
    before, after, words = found[1], found[4], list(dict.fromkeys(map(str.strip, found[3].split(","))))
    parameter = found[2] or ["value", *re.findall(r"[A-Za-z]\w*", before)][-1].lower()
    if parameter in GIVEN_NAMES:
        raise BadInput(f"`{parameter}` has a meaning already in templates. Write {{other_name=...}}.")
    if known := patch.manifest.parameters.get(parameter):
        if set(map(str, known.choices)) <= set(words) and known.description == _described(code):
            return
        raise BadInput(f"{name} has a parameter {parameter} already. Edit its `choices`, or write {{other_name=...}}.")
    base = _without(plan, patch)
    place = re.compile(r"\s*".join(map(re.escape, re.findall(r"\w+|\S", f"{before} {_MARK} {after}"))))
    fitting = [it for it in _literals(patch, words) if place.search(_written(plan, _with(patch, *it, _MARK), base))]
    if len(fitting) != 1:
        advice = (
            "Quote more of its line" if fitting else "The list must hold the value that the patch's own text has now"
        )
        raise BadInput(f"--vary '{code}' matches {len(fitting)} literals that {name} writes. {advice}.")
    number, literal = fitting[0]
    # With a value that undoes the patch, an untouched checkout would pass for a patched one.
    kept = [it for it in words if _written(plan, _with(patch, number, literal, it), base)]
    plan.notices += [f"{it} is left out, since the checkout has it without {name}" for it in words if it not in kept]
    draft = _with(patch, number, literal, f"{{{{ {parameter} }}}}")
    choices, default = [int(it) if re.fullmatch(r"0|[1-9]\d*", it) else it for it in kept], kept.index(literal[0])
    keys = {"description": _described(code), "choices": choices, "default": choices[default], "tune": True}
    draft.add_table(f"[parameters.{parameter}]", keys)
    if not patch.manifest.harness:
        draft.set("tune_with", "bench")
    with draft.loaded():
        plan.overwritten_folders.append(patch.folder)
        plan.notices.append(f"{name} now has the parameter {parameter}")
        plan.write(outside=draft.writes(patch.folder))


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
    text = literal.string[: literal.start()] + new + literal.string[literal.end() :]
    if template := edits[number].template:
        draft.files[template] = text
    else:
        draft.set_edits(edits, [(at, replace(it, text=text) if at == number else it) for at, it in enumerate(edits)])
    return draft


def _written(plan: Plan, draft: Draft, base: Tree) -> str:
    """The files that it changes. Empty if it does not fit."""
    with suppress(BadInput, DoesNotFit), draft.loaded() as patch:
        after = Renderer(patch, plan.checkout.layout).apply(base, patch.defaults)
        return "\n".join(filter(None, differences(base, after).values()))
    return ""
