"""Run one of the upstream's programs from one built arm."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from patchforge.experiment.builder import Builder, Built
from patchforge.experiment.preparing import PreparedArm
from patchforge.formats.text import clean_lines
from patchforge.results.model import Run
from patchforge.support import cache, process
from patchforge.support.process import Finished
from patchforge.support.progress import Ticker
from patchforge.workspace.targets import Program

_USAGE_TIMEOUT_S = 60


@dataclass(frozen=True)
class Call:
    """A program with its arguments, for whichever arm runs it."""

    program: Program
    arguments: Sequence[str] = ()
    # For the program's templates, such as `model`.
    variables: Mapping[str, object] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    # These follow an arm's own, and so win over them.
    last_arguments: Sequence[str] = ()


@dataclass(frozen=True)
class BuiltArm:
    """An arm's binaries, and the way to run them."""

    prepared: PreparedArm
    builder: Builder
    built: Built
    _usages: dict[tuple[str, ...], str] = field(default_factory=dict, compare=False)

    @property
    def label(self) -> str:
        return self.prepared.label

    def behaves_as(self, other: "BuiltArm") -> bool:
        own, theirs = self.prepared.arm, other.prepared.arm
        runs_alike = (own.environment, own.arguments) == (theirs.environment, theirs.arguments)
        return runs_alike and self.built.content == other.built.content

    def argv(self, call: Call, **instead: object) -> list[str]:
        """`instead` replaces variables in the command, for a reader who has the files elsewhere."""
        call = replace(call, arguments=overlaid(call.arguments, self.prepared.arm.arguments, call.program))
        arguments = [*self._defaults(call), *call.arguments, *call.last_arguments]
        return self.builder.templates.argv(
            call.program.command, {**self._variables(call), **instead, "arguments": arguments}
        )

    def environment(self, call: Call, **instead: object) -> dict[str, str]:
        """What the target, the arm and the call ask for."""
        wanted = self.builder.environment(call.program.environment, self._variables(call) | instead)
        return {**wanted, **self.prepared.arm.environment, **call.environment}

    def run(self, call: Call, log: Path, launcher: Sequence[str] = ()) -> Finished:
        ticker = Ticker()
        finished = process.run(
            [*launcher, *self.argv(call)],
            env=self.environment(call) | self._loader_environment(),
            log=log,
            timeout=call.timeout,
            on_line=lambda line: ticker.show(f"{self.label}: {clean_lines(line)[0].strip()[:100]}"),
        )
        ticker.clear()
        return finished

    def _defaults(self, call: Call) -> list[str]:
        program, variables, render = call.program, self._variables(call), self.builder.templates.argv
        given = set(map(_flag_of, (*call.arguments, *call.last_arguments)))
        defaults = [
            word
            for spellings, value in program.defaults
            if not given & set(spellings)
            for word in render([spellings[0], value], variables)
        ]
        for spellings, value in program.defaults_if_offered:
            words = render([spellings[0], value], variables)
            if words[1:] and not given & set(spellings) and self._offers(call, spellings[0]):
                defaults += words
                given.add(spellings[0])
        return defaults

    def _offers(self, call: Call, flag: str) -> bool:
        variables = self._variables(call) | {"arguments": ["--help"]}
        argv = tuple(self.builder.templates.argv(call.program.command, variables))
        if argv not in self._usages:
            finished = process.run(argv, env=self._loader_environment(), timeout=_USAGE_TIMEOUT_S)
            self._usages[argv] = finished.stdout + finished.stderr
        return flag in re.findall(r"(?<![\w-])-[\w-]+", self._usages[argv])

    def _loader_environment(self) -> dict[str, str]:
        """An installed copy of the same libraries must not stand in for the arm's own."""
        needed, own = self.builder.toolchain.backend.environment(), self.prepared.arm.environment
        lists = {
            name: (str(self.built.binaries), own.get(name), needed.get(name) or os.environ.get(name))
            for name in ("LD_LIBRARY_PATH", "PYTHONPATH")
        }
        needed = {name: value for name, value in needed.items() if name not in own}
        return needed | {name: os.pathsep.join(filter(None, folders)) for name, folders in lists.items()}

    def _variables(self, call: Call) -> dict[str, object]:
        return {**self.builder.variables, "bin": self.built.binaries, **call.program.variables, **call.variables}


def overlaid(shared: Sequence[str], own: Sequence[str], program: Program) -> list[str]:
    """A flag that both give keeps only the arm's values, since a benchmark may take a repeated flag for a sweep."""
    replaced = set(map(_flag_of, filter(_is_flag, own)))
    for spellings, _ in (*program.defaults, *program.defaults_if_offered):
        replaced |= set(spellings) if replaced & set(spellings) else set()
    kept, is_replaced = [], False
    for word in shared:
        is_replaced = _flag_of(word) in replaced if _is_flag(word) else is_replaced
        kept += [] if is_replaced else [word]
    return [*kept, *own]


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word))


def _flag_of(word: str) -> str:
    return word.partition("=")[0].replace("_", "-")


def log_path(run: Run, name: str) -> Path:
    return cache.LOGS.use() / f"{run.kind}-{run.id}-{quote(name, safe='')[:100]}.log"
