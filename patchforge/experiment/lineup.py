"""All the arms of an experiment, built: what a run of them records, and whom a failure is due to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.backends.machine_faults import fault_of, is_transient
from patchforge.backends.toolchains import Toolchain
from patchforge.backends.unused_gpus import unused_gpus
from patchforge.experiment.arms import BuildOptions
from patchforge.experiment.preparing import Experiment
from patchforge.experiment.programs import BuiltArm, Call
from patchforge.results.model import Run
from patchforge.results.payloads import ArmFacts, Dropout, Payload, Tests
from patchforge.results.provenance import relevant_environment, shareable, this_machine
from patchforge.support.errors import MachineFault
from patchforge.support.process import Finished


@dataclass(frozen=True)
class Lineup:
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
    def featured(self) -> BuiltArm:
        """The arm whose commands a result shows, and whose witness it asks."""
        return self.arms[-1]

    @property
    def toolchain(self) -> Toolchain:
        return self.featured.builder.toolchain

    @property
    def _compilers(self) -> str:
        if len({arm.built.compiler for arm in self.arms}) == 1:
            return self.featured.built.compiler
        return "; ".join(f"{arm.built.compiler} for the {arm.label} arm" for arm in self.arms)

    def labelled(self, label: str) -> BuiltArm:
        return next(arm for arm in self.arms if arm.label == label)

    def control_of(self, arm: BuiltArm) -> BuiltArm:
        """The arm that shows whether a failure is this one's own. An independent arm has only itself."""
        return arm if self.experiment.design.is_independent else self.reference

    def mirrors_the_reference(self, arm: BuiltArm) -> bool:
        return arm is not self.control_of(arm) and arm.behaves_as(self.reference)

    def new_run(self, details: Payload, calls: Sequence[Call]) -> Run:
        toolchain, featured = self.toolchain, self.featured
        return Run(
            details=details,
            level="ran",
            arms=tuple(arm.label for arm in self.arms),
            subject=self.experiment.subject,
            machine=this_machine(toolchain.gpu),
            backend=toolchain.backend.name,
            compiler=self._compilers,
            flags=featured.builder.flags,
            environment=relevant_environment(toolchain.backend.driver_settings() | featured.environment(calls[0])),
            commands=tuple(tuple(featured.argv(call, bin="build/bin")) for call in calls),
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
        return (command, *self.featured.builder.options, *self.experiment.options, *flags, *passed)

    def spares_the_reference(self, arm: BuiltArm, call: Call, log: Path) -> bool:
        """Whether the reference gets through what this arm did not. It is run to find out."""
        return not arm.behaves_as(self.control_of(arm)) and self.reference.run(call, log).ok

    def blame_the_machine(self, arm: BuiltArm, call: Call, finished: Finished, log: Path) -> None:
        """For a program that did not get through: raises MachineFault if the machine is the cause."""
        fault = fault_of(finished) or self._fault_of_the_test_program(arm.builder.toolchain, finished)
        if fault is None:
            return
        # A patch can bring about the same message, but then the reference is spared.
        if finished.ok or is_transient(finished) or not self.spares_the_reference(arm, call, log):
            raise MachineFault(f"{fault}\nThe whole log is {log}")

    def _fault_of_the_test_program(self, toolchain: Toolchain, finished: Finished) -> str | None:
        if toolchain.gpu is None or toolchain.backend.compiles_shaders or finished.timed_out:
            return None
        trial = KernelCompiler.of(toolchain.backend, toolchain.gpu.architecture).try_out()
        # An upstream that merely ran no case is not explained by a compiler that it may not even use.
        return trial.fault if not finished.ok or "links" in trial.steps else None
