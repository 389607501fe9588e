"""Jinja in a sandbox: no Python internals, no files outside one folder, bounded work and output."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from patchforge.support.errors import BadInput
from patchforge.support.files import decode
from patchforge.support.sandbox import MAX_OUTPUT_CHARS, Sandbox, limit


class Templates:
    """The templates of one folder, and the small inline ones of its manifest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sandbox = Sandbox(
            loader=jinja2.FunctionLoader(self._loaded),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        self._inline = cache(self._sandbox.from_string)
        self._expression = cache(lambda text: self._sandbox.compile_expression(text, undefined_to_none=False))

    def source(self, name: str) -> str:
        path = (self.folder / name).resolve()
        if not path.is_relative_to(self.folder.resolve()):
            raise BadInput(f"the template {name} is outside {self.folder}. Move it into that folder.")
        if not path.is_file():
            raise BadInput(f"{self.folder / name} does not exist. Create it or correct its name.")
        if path.stat().st_size > MAX_OUTPUT_CHARS:
            raise BadInput(f"{path} is over the limit of {MAX_OUTPUT_CHARS >> 20} MiB. Split it.")
        return decode(path.read_bytes()).removeprefix("\ufeff")

    def file(self, name: str, variables: Mapping[str, object]) -> str:
        with self._rendering(name):
            return _collect(self._sandbox.get_template(name).generate(variables))

    def text(self, text: str, variables: Mapping[str, object]) -> str:
        if "{" not in text:
            return text
        with self._rendering(repr(text[:60])):
            return _collect(self._inline(text).generate(variables))

    def value(self, expression: str, variables: Mapping[str, object]) -> Any:
        with self._rendering(repr(expression)):
            value = self._sandbox.budget.weighed(self._expression(expression)(variables))
            bool(value)  # An undefined name raises only when it is used.
            return value

    def argv(self, words: Sequence[str], variables: Mapping[str, object]) -> list[str]:
        """Render a command word by word. `@name` splices a list in, and an empty word is dropped."""
        rendered: list[str] = []
        for word in words:
            if word.startswith("@"):
                rendered.extend(map(str, self.value(word[1:], variables)))
            elif text := self.text(word, variables):
                rendered.append(text)
        return rendered

    def _loaded(self, name: str) -> tuple[str, None, Callable[[], bool]]:
        """With the test for Jinja's cache: a command may rewrite a template, and then render it."""
        text = self.source(name)
        return text, None, lambda: self.source(name) == text

    @contextmanager
    def _rendering(self, what: str) -> Iterator[None]:
        self._sandbox.budget.reset()
        try:
            yield
        except BadInput:
            raise
        except Exception as error:  # A template can raise whatever Python's operators can.
            line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise BadInput(f"{self.folder}: cannot render {what}{line}: {error}. Correct the template.") from error


def _collect(pieces: Iterator[str]) -> str:
    collected, size = [], 0
    for piece in pieces:
        size += len(piece)
        limit(size)
        collected.append(piece)
    return "".join(collected)


@cache
def templates_in(folder: Path) -> Templates:
    return Templates(folder)
