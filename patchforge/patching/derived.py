"""A patch's templates and expressions, with the values of its `[derived]` table filled in."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import nodes

from patchforge.support.errors import BadInput
from patchforge.support.templating import Templates

Variables = Mapping[str, object]


class PatchTemplates(Templates):
    """Derived values are worked out for each rendering, so they follow whatever variables it is given."""

    def __init__(self, folder: Path, derived: Mapping[str, str]) -> None:
        super().__init__(folder)
        self._derived = derived
        self.names_in = cache(self._names_in)

    def file(self, name: str, variables: Variables) -> str:
        return super().file(name, self._completed(variables, self._derived))

    def text(self, text: str, variables: Variables) -> str:
        return super().text(text, self._completed(variables, (name for name in self._derived if name in text)))

    def value(self, expression: str, variables: Variables) -> Any:
        mentioned = (name for name in self._derived if name in expression)
        return super().value(expression, self._completed(variables, mentioned))

    @property
    def work_done(self) -> int:
        """By this thread's last rendering, in the sandbox's units."""
        return self._sandbox.budget.spent

    def with_inputs(self, names: Iterable[str]) -> set[str]:
        """These names, and all that the derived ones among them are made from."""
        found = set(names)
        for name in reversed(list(self._derived)):
            found |= self.names_in(self._derived[name]) if name in found else set()
        return found

    def _names_in(self, expression: str) -> set[str]:
        with self._rendering(repr(expression)):
            self._expression(expression)
            parsed = self._sandbox.parse("{{ " + expression + " }}")
            return {node.name for node in parsed.find_all(nodes.Name)} - self._sandbox.globals.keys()

    def _completed(self, variables: Variables, wanted: Iterable[str]) -> Variables:
        needed, completed = self.with_inputs(wanted), dict(variables)
        for name, expression in self._derived.items():
            if name in needed:
                inputs = {key: completed[key] for key in self.names_in(expression) if key in completed}
                completed[name] = self._evaluated(name, inputs)
        return completed

    def _evaluated(self, name: str, inputs: Variables) -> object:
        """A value that cannot be had is an error only where it is used."""
        expression = self._derived[name]
        try:
            value = super().value(expression, inputs)
            # A filter's result can be read only once.
            return super().value(f"({expression}) | list", inputs) if isinstance(value, Iterator) else value
        except BadInput as error:
            cause = str(error.__cause__ or error)
            is_passed_on = cause.startswith("`derived.")
            return jinja2.StrictUndefined(cause if is_passed_on else f"`derived.{name}` in patch.toml fails: {cause}")


@cache
def patch_templates(folder: Path, derived: tuple[tuple[str, str], ...]) -> PatchTemplates:
    return PatchTemplates(folder, dict(derived))
