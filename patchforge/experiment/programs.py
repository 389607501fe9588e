"""Run an upstream's programs from the two built arms, and tell whether the patched code executed."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.backends.machine_faults import fault_of, is_transient
from patchforge.backends.unused_gpus import unused_gpus
from patchforge.experiment.arms import Arm, Arms
from patchforge.experiment.builder import Builder, Built
from patchforge.formats.text import clean_lines
from patchforge.results.model import BASELINE, PATCHED, Kind, Run
from patchforge.results.provenance import relevant_environment, this_machine
from patchforge.support import paths, process
from patchforge.support.errors import MachineFault
from patchforge.support.process import Finished
from patchforge.support.progress import Ticker
from patchforge.workspace.targets import Program

WITNESS_VARIABLE = "PATCHFORGE_WITNESS"
_USAGE_TIMEOUT_S = 60


def witnessed(stderr: str) -> dict[str, int]:
    """The sums of the counters that a patch's witness printed."""
    totals: Counter[str] = Counter()
    for line in re.findall(r"patchforge-witness (.*)", stderr):
        totals.update({name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line)})
    return dict(totals)


@dataclass(frozen=True)
class BuiltArms:
    """Both arms' binaries, and the way to run them."""

    arms: Arms
    builder: Builder
    builds: Mapping[str, Built]
    _usages: dict[tuple[str, ...], str] = field(default_factory=dict)

    @staticmethod
    def of(arms: Arms, builder: Builder, targets: Sequence[str] = ()) -> "BuiltArms":
        return BuiltArms(arms, builder, {arm.name: builder.build(arm.name, arm.sources, targets) for arm in arms})

    @staticmethod
    def of_one(arms: Arms, builder: Builder, arm: Arm) -> "BuiltArms":
        """For work that runs a single arm. The other is never built."""
        return BuiltArms(arms, builder, dict.fromkeys((BASELINE, PATCHED), builder.build(arm.name, arm.sources)))

    @property
    def identical(self) -> bool:
        same_environment = self.arms.baseline.environment == self.arms.patched.environment
        return same_environment and self.builds[BASELINE].content == self.builds[PATCHED].content

    def command(self, program: Program, arguments: Sequence[str], arm: str, **more: object) -> list[str]:
        variables = self._variables(arm, **program.variables, **more)
        given = {argument.partition("=")[0].replace("_", "-") for argument in arguments}
        argv = self.builder.templates.argv
        defaults = [
            word
            for spellings, value in program.defaults
            if not given & set(spellings)
            for word in argv([spellings[0], value], variables)
        ]
        for spellings, value in program.defaults_if_offered:
            words = argv([spellings[0], value], variables)
            if words[1:] and not given & set(spellings) and self._offers(program, spellings[0], arm, variables):
                defaults += words
                given.add(spellings[0])
        return argv(program.command, variables | {"arguments": [*defaults, *arguments]})

    def _offers(self, program: Program, flag: str, arm: str, variables: Mapping[str, object]) -> bool:
        argv = tuple(self.builder.templates.argv(program.command, {**variables, "arguments": ["--help"]}))
        if argv not in self._usages:
            finished = process.run(argv, env=self._loader_environment(arm), timeout=_USAGE_TIMEOUT_S)
            self._usages[argv] = finished.stdout + finished.stderr
        return flag in re.findall(r"(?<![\w-])-[\w-]+", self._usages[argv])

    def words(self, words: Sequence[str], arm: str, **more: object) -> list[str]:
        return self.builder.templates.argv(words, self._variables(arm, **more))

    def environment(self, wanted: Mapping[str, str], arm: str) -> dict[str, str]:
        own = self.arms.baseline if arm == BASELINE else self.arms.patched
        return self.builder.environment(wanted, self._variables(arm)) | dict(own.environment)

    def execute(
        self, argv: Sequence[str], arm: str, environment: Mapping[str, str], log: Path, timeout: float | None
    ) -> Finished:
        ticker = Ticker()
        finished = process.run(
            argv,
            env={**environment, **self._loader_environment(arm)},
            log=log,
            timeout=timeout,
            on_line=lambda line: ticker.show(f"{arm}: {clean_lines(line)[0].strip()[:100]}"),
        )
        ticker.clear()
        return finished

    def blame_the_machine(
        self, finished: Finished, arm: str, environment: Mapping[str, str], log: Path, timeout: float | None
    ) -> None:
        """For a program that did not get through: raises MachineFault if the machine is the cause."""
        fault = fault_of(finished) or self._fault_of_the_test_program(finished)
        if fault is None:
            return
        if arm == PATCHED and not finished.ok and not self.identical and not is_transient(finished):
            # A patch can bring about the same message, but then the baseline is spared.
            old, new = (str(self.builds[name].binaries) for name in (BASELINE, PATCHED))
            argv = [word.replace(new, old) for word in finished.argv]
            if self.execute(argv, BASELINE, {**environment, **self.arms.baseline.environment}, log, timeout).ok:
                return
        raise MachineFault(f"{fault}\nThe whole log is {log}")

    def _fault_of_the_test_program(self, finished: Finished) -> str | None:
        toolchain = self.builder.toolchain
        if toolchain.gpu is None or finished.timed_out:
            return None
        trial = KernelCompiler.of(toolchain.backend, toolchain.gpu.architecture).try_out()
        # An upstream that merely ran no case is not explained by a compiler that it may not even use.
        return trial.fault if not finished.ok or "links" in trial.steps else None

    def _loader_environment(self, arm: str) -> dict[str, str]:
        """An installed copy of the same libraries must not stand in for the arm's own."""
        needed = self.builder.toolchain.backend.environment()
        return needed | {
            name: os.pathsep.join(
                filter(None, (str(self.builds[arm].binaries), needed.get(name) or os.environ.get(name)))
            )
            for name in ("LD_LIBRARY_PATH", "PYTHONPATH")
        }

    def execution(self, witness: Mapping[str, int]) -> tuple[bool | None, str | None]:
        """Whether the patched code ran, and what to tell the reader if that is not a plain yes."""
        subject, toolchain = self.arms.subject, self.builder.toolchain
        if not self.arms.patches or (self.arms.baseline.sources is self.arms.patched.sources and self.identical):
            return None, None
        if witness:
            return True, None
        if all(
            patch.manifest.backends and toolchain.backend.name not in patch.manifest.backends
            for patch in self.arms.patches
        ):
            reason = f"the {toolchain.backend} backend does not compile it"
        elif self.arms.has_witness:
            gate = ", ".join(pattern for use in subject.patches for pattern in use.gate) or "any GPU"
            reason = f"this workload never reached it on {toolchain.architecture or 'the CPU'}"
            reason += "" if subject.measuring else f" (its gate: {gate})"
        elif self.identical:
            reason = "both arms built to the same binaries"
        else:
            return None, "The patch has no witness, so its code was built but not seen to execute."
        if subject.baseline and self.arms.baseline.sources.digest != subject.base_sources and not self.identical:
            return None, f"The patched code did not run: {reason}. Any change comes from the other baseline."
        return False, f"The patched code did not run: {reason}. This result says nothing about the patch."

    def new_run(self, kind: Kind, environment: Mapping[str, str]) -> Run:
        toolchain = self.builder.toolchain
        return Run(
            kind=kind,
            level="ran",
            subject=self.arms.subject,
            machine=this_machine(toolchain.gpu),
            backend=toolchain.backend.name,
            compiler=self.builds[PATCHED].compiler,
            flags=self.builder.flags,
            environment=relevant_environment(environment),
            notes=(*self.arms.notes, *unused_gpus(toolchain.backend, first_only=kind == "test")),
        )

    def portable(self, argv: Sequence[str]) -> tuple[str, ...]:
        """A command as someone would type it in a checkout that they built themselves."""
        return tuple(word.replace(str(self.builds[PATCHED].binaries), "build/bin") for word in argv)

    def _variables(self, arm: str, **more: object) -> dict[str, object]:
        return self.builder.variables | {"bin": self.builds[arm].binaries, **more}


def log_path(run: Run, name: str) -> Path:
    return paths.cache_dir() / "logs" / f"{run.kind}-{run.id}-{name}.log"
