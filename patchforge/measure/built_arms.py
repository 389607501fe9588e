"""Built arms: how to run the upstream's programs from them, and whom a failure is due to."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from patchforge.build.builder import Builder, Built
from patchforge.build.harnesses import HarnessCompiler
from patchforge.devices.backends import Toolchain, unused_gpus
from patchforge.devices.machine_faults import fault_of, is_transient
from patchforge.formats.text import clean_lines
from patchforge.measure.arms import BuildOptions
from patchforge.measure.preparing import Experiment, PreparedArm
from patchforge.measure.sightings import Probes, without_marks
from patchforge.results.model import Run
from patchforge.results.payloads import ArmFacts, Dropout, Payload, Tests
from patchforge.results.provenance import relevant_environment, shareable, this_machine
from patchforge.support import cache, process
from patchforge.support.errors import MachineFault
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
    # None where no patch lacks a witness of its own, or none was asked for.
    probes: Probes | None = None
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
        call = dataclasses.replace(call, arguments=overlaid(call.arguments, self.prepared.arm.arguments, call.program))
        arguments = [*self._defaults(call), *call.arguments, *call.last_arguments]
        return self.builder.templates.argv(
            call.program.command, {**self._variables(call), **instead, "arguments": arguments}
        )

    def environment(self, call: Call, **instead: object) -> dict[str, str]:
        """What the target, the arm and the call ask for."""
        wanted = self.builder.environment(call.program.environment, self._variables(call) | instead)
        return {**wanted, **self.prepared.arm.environment, **call.environment}

    def whole_environment(self, call: Call) -> dict[str, str]:
        """With what leads a program to this arm's libraries."""
        return self.environment(call) | self._loader_environment()

    def run(self, call: Call, log: Path, launcher: Sequence[str] = ()) -> Finished:
        ticker = Ticker()
        finished = process.run(
            [*launcher, *self.argv(call)],
            env=self.whole_environment(call),
            log=log,
            timeout=call.timeout,
            on_line=lambda line: ticker.show(f"{self.label}: {clean_lines(without_marks(line))[0].strip()[:100]}"),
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


@dataclass(frozen=True)
class BuiltArms:
    """Built arms. The first is the reference."""

    experiment: Experiment
    arms: tuple[BuiltArm, ...]
    # What was built beside the target's usual programs.
    extra_targets: tuple[str, ...] = ()
    # Those that were not built, if the design goes on without them.
    dropouts: tuple[Dropout, ...] = ()

    @property
    def reference(self) -> BuiltArm:
        return self.arms[0]

    @property
    def candidates(self) -> tuple[BuiltArm, ...]:
        return self.arms[1:]

    @property
    def candidate(self) -> BuiltArm:
        """The arm whose commands a result shows, and whose witness it asks."""
        return self.arms[-1]

    @property
    def toolchain(self) -> Toolchain:
        return self.candidate.builder.toolchain

    @property
    def _compilers(self) -> str:
        if len({arm.built.compiler for arm in self.arms}) == 1:
            return self.candidate.built.compiler
        return "; ".join(f"{arm.built.compiler} for the {arm.label} arm" for arm in self.arms)

    def labelled(self, label: str) -> BuiltArm:
        return next(arm for arm in self.arms if arm.label == label)

    def control_of(self, arm: BuiltArm) -> BuiltArm:
        """The arm that shows whether a failure is this one's own. An independent arm has only itself."""
        return arm if self.experiment.design.is_independent else self.reference

    def mirrors_the_reference(self, arm: BuiltArm) -> bool:
        return arm is not self.control_of(arm) and arm.behaves_as(self.reference)

    def new_run(self, details: Payload, calls: Sequence[Call]) -> Run:
        toolchain, candidate = self.toolchain, self.candidate
        return Run(
            details=details,
            level="ran",
            arms=tuple(arm.label for arm in self.arms),
            subject=self.experiment.subject,
            machine=this_machine(toolchain.gpu),
            backend=toolchain.backend.name,
            compiler=self._compilers,
            flags=candidate.builder.flags,
            environment=relevant_environment(toolchain.backend.driver_settings() | candidate.environment(calls[0])),
            commands=tuple(tuple(candidate.argv(call, bin="build/bin")) for call in calls),
            notes=(*self.experiment.notes, *unused_gpus(toolchain.backend, first_only=isinstance(details, Tests))),
        )

    @property
    def facts(self) -> dict[str, ArmFacts]:
        """What each arm of the design is, as far as it got."""
        prepared, built = {it.label: it for it in self.experiment.arms}, {it.label: it for it in self.arms}
        found = {}
        for arm in self.experiment.design.arms:
            how, environment = arm.build or BuildOptions(), shareable(arm.environment)
            facts = ArmFacts(
                arm.ref, None, arm.patches, how.backend or "", how.rocm, how.flags, environment, arm.arguments
            )
            if sources := prepared.get(arm.label):
                patches = tuple(" ".join((use.name, *use.settings)) for use in (*sources.other_patches, *sources.uses))
                facts = replace(facts, commit=sources.commit, patches=patches)
            if made := built.get(arm.label):
                device = this_machine(made.builder.toolchain.gpu).device
                facts = replace(facts, device=device, compiler=made.built.compiler)
            found[arm.label] = facts
        return found

    def repeating(self, command: str, *flags: str, arguments: Sequence[str] = ()) -> tuple[str, ...]:
        """A run's `repeat`."""
        passed = ("--", *arguments) if arguments else ()
        return (command, *self.candidate.builder.options, *self.experiment.options, *flags, *passed)

    def reference_passes(self, arm: BuiltArm, call: Call, log: Path) -> bool:
        """Whether the reference gets through what this arm did not. It is run to find out."""
        return not arm.behaves_as(self.control_of(arm)) and self.reference.run(call, log).ok

    def blame_the_machine(self, arm: BuiltArm, call: Call, finished: Finished, log: Path) -> None:
        """For a program that did not get through: raises MachineFault if the machine is the cause."""
        fault = fault_of(finished) or self._fault_of_the_test_program(arm.builder.toolchain, finished)
        if fault is None:
            return
        # A patch can bring about the same message, but then the reference is spared.
        if finished.ok or is_transient(finished) or not self.reference_passes(arm, call, log):
            raise MachineFault(f"{fault}\nThe whole log is {log}")

    def _fault_of_the_test_program(self, toolchain: Toolchain, finished: Finished) -> str | None:
        if toolchain.gpu is None or toolchain.backend.compiles_shaders or finished.timed_out:
            return None
        trial = HarnessCompiler.of(toolchain.backend, toolchain.gpu.architecture).try_out()
        # An upstream that merely ran no case is not explained by a compiler that it may not even use.
        return trial.fault if not finished.ok or "links" in trial.steps else None
