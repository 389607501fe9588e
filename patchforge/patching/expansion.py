"""Turn a manifest as it is written into the one that is used: each loop unrolled, and each `file` filled in."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from patchforge.patching.derived import patch_templates
from patchforge.patching.manifest import PLACEHOLDER_KEYS, Edit, Fact, Item, Lift, Manifest, Mutation, Place, Repeatable
from patchforge.support import tomlfile
from patchforge.support.errors import BadInput, suggest

MAX_DERIVED = 100
MAX_TURNS = 1000
# For all of a manifest's placeholders together: about 200,000 of the sandbox's steps.
_MAX_WORK = 25_000_000
# patchforge gives templates these itself.
GIVEN_NAMES = ("layout", "backend", "arms", "arm", "wave_size", "quick")

PlaceT = TypeVar("PlaceT", bound=Place)
FiledT = TypeVar("FiledT", bound=Place | Lift)
Turn = Mapping[str, Item]


def load_manifest(folder: Path) -> Manifest:
    return _Expansion(folder, tomlfile.load(folder / "patch.toml", Manifest)).run()


class _Expansion:
    def __init__(self, folder: Path, written: Manifest) -> None:
        self._path, self._written = folder / "patch.toml", written
        self._templates = patch_templates(folder, tuple(written.derived.items()))
        self._turns_made = self._work = 0

    def run(self) -> Manifest:
        self._check_names()
        written = self._written
        measuring, harness = written.measuring, written.harness
        return replace(
            written,
            edits=self._places("edits", written.edits),
            witness=self._places("witness", written.witness),
            marks=tuple(replace(mark, each=None) for mark in self._places("marks", written.marks)),
            facts=dict(self._facts()),
            mutations=tuple(self._mutations()),
            measuring=measuring
            and replace(
                measuring,
                both_arms=self._places("measuring.both_arms", measuring.both_arms),
                patched_arm=self._places("measuring.patched_arm", measuring.patched_arm),
            ),
            harness=harness
            and replace(
                harness, lift=tuple(self._filed(f"harness.lift[{n}]", lift) for n, lift in enumerate(harness.lift))
            ),
        )

    def _error(self, where: str, problem: str) -> BadInput:
        return BadInput(f"{self._path}: in `{where}`: {problem}")

    def _check_names(self) -> None:
        written = self._written
        if len(written.derived) > MAX_DERIVED:
            raise self._error("derived", f"there are over {MAX_DERIVED} values. Move some into the templates.")
        for table, names in (("parameters", written.parameters), ("facts", written.facts)):
            for name in names:
                self._check_name(table, name, taken=())
        known = [*written.parameters, *written.facts, "layout"]
        for name, expression in written.derived.items():
            self._check_name("derived", name, taken=(*known, *GIVEN_NAMES))
            for used in sorted(self._names_in(f"derived.{name}", expression) - set(known)):
                hint = "Use only those above it." if used in written.derived else suggest(used, known)
                raise self._error(f"derived.{name}", f"`{used}` is no parameter, fact or earlier derived value. {hint}")
            known.append(name)
        # These are evaluated before any checkout is read.
        early = {"gate": written.gate} | {f"refuse[{n}].when": rule.when for n, rule in enumerate(written.refuse)}
        for where, text in early.items() if written.derived else ():
            for name in sorted(self._names_in(where, text or "none") & written.derived.keys()):
                if read := sorted(self._templates.with_inputs([name]) & {*written.facts, "layout"}):
                    raise self._error(where, f"`{name}` is derived from `{read[0]}`. Use only parameters here.")

    def _check_name(self, where: str, name: str, taken: Iterable[str]) -> None:
        if not re.fullmatch(r"[A-Za-z]\w*", name):
            raise self._error(where, f"templates cannot use the name `{name}`. Keep to letters, digits and `_`.")
        if name in taken:
            raise self._error(where, f"the name `{name}` has a meaning already. Choose another.")

    def _names_in(self, where: str, expression: str) -> set[str]:
        try:
            return self._templates.names_in(expression)
        except BadInput as error:
            raise self._error(where, f"this is no Jinja expression: {error.__cause__}. Correct it.") from error

    def _facts(self) -> Iterator[tuple[str, Fact]]:
        for name, fact in self._written.facts.items():
            if fact.each and any(isinstance(item, dict) for items in fact.each.values() for item in items):
                raise self._error(f"facts.{name}.each", "a fact is looked up by its item. List texts or numbers.")
            if fact.each and fact.changed_by_patch:
                raise self._error(f"facts.{name}", "`changed_by_patch` cannot go with `each`. Write these facts out.")
            for number, unrolled in enumerate(self._unrolled(f"facts.{name}", fact, {})):
                yield f"{name}[{number}]" if fact.each else name, unrolled

    def _mutations(self) -> Iterator[Mutation]:
        names = {mutation.name for mutation in self._written.mutations if not mutation.each}
        for number, mutation in enumerate(self._written.mutations):
            where = f"mutations[{number}]"
            for turn in self._turns(where, mutation, {}):
                name = self._filled(f"{where}.name", mutation.name, turn) if turn else mutation.name
                if turn and name in names:
                    raise self._error(f"{where}.name", f"two mutations are called '{name}'. Put the variable in it.")
                names.add(name)
                edits: tuple[Edit, ...] = self._places(f"{where}.edits", mutation.edits, turn)
                yield replace(mutation, name=name, edits=edits, each=_as_loop(turn))

    def _places(self, where: str, places: Iterable[PlaceT], outer: Turn | None = None) -> tuple[PlaceT, ...]:
        unrolled = (self._unrolled(f"{where}[{n}]", place, outer or {}) for n, place in enumerate(places))
        return tuple(place for turns in unrolled for place in turns)

    def _unrolled(self, where: str, place: PlaceT, outer: Turn) -> Iterator[PlaceT]:
        for turn in self._turns(where, place, outer):
            yield self._filed(where, self._in_turn(where, place, turn) if turn else place)

    def _turns(self, where: str, table: Repeatable, outer: Turn) -> list[Turn]:
        turns = [outer]
        if table.each is not None:
            if len(table.each) != 1 or not all(table.each.values()):
                raise self._error(f"{where}.each", 'give one variable and its items, as `{ side = ["a", "b"] }`.')
            [(name, items)] = table.each.items()
            written = self._written
            self._check_name(
                f"{where}.each",
                name,
                taken=(*written.parameters, *written.facts, *written.derived, *GIVEN_NAMES, *outer),
            )
            if repeated := [item for at, item in enumerate(items[:MAX_TURNS]) if item in items[:at]]:
                raise self._error(f"{where}.each", f"{describe({name: repeated[0]})} is listed twice. Remove one.")
            turns = [{**outer, name: item} for item in items]
        self._turns_made += sum(map(bool, turns))
        if self._turns_made > MAX_TURNS:
            raise self._error(where, f"the manifest's loops take over {MAX_TURNS} turns. Split the patch.")
        return turns

    def _in_turn(self, where: str, place: PlaceT, turn: Turn) -> PlaceT:
        keys: dict[str, Any] = asdict(place) | {"each": None}
        keys |= {key: self._filled(f"{where}.{key}", keys[key], turn) for key in PLACEHOLDER_KEYS if keys.get(key)}
        try:
            return replace(type(place)(**keys), each=_as_loop(turn))
        except ValueError as error:
            raise self._error(where, f"with {describe(turn)}: {error}") from error

    def _filled(self, where: str, text: str, turn: Turn) -> str:
        try:
            filled = self._templates.text(text, turn)
        except BadInput as error:
            raise self._error(
                where,
                f"with {describe(turn)}: {error.__cause__ or error}. A placeholder here is Jinja, and can use the "
                "loop's variable and the derived values that depend on no parameter or fact.",
            ) from error
        self._work += len(filled) + (self._templates.work_done if "{" in text else 0)
        if self._work > _MAX_WORK:
            raise self._error(where, "the placeholders of the manifest's loops take too much work. Simplify them.")
        return filled

    def _filed(self, where: str, table: FiledT) -> FiledT:
        if not table.file and not self._written.file:
            raise BadInput(f"{self._path}: the key `file` is missing in `{where}`. Add it there or at the top level.")
        return table if table.file else replace(table, file=self._written.file)


def describe(turn: Turn) -> str:
    return ", ".join(f"{name} = {item}" for name, item in turn.items())[:120]


def _as_loop(turn: Turn) -> dict[str, tuple[Item, ...]] | None:
    return {name: (item,) for name, item in turn.items()} or None
