"""Build an experiment's arms, each as its own options say. Every command that builds an upstream comes through here."""

import dataclasses
import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from patchforge.build.builder import Builder, BuildFailed
from patchforge.devices.backends import Toolchain, backend_named, warn_of_unused_gpus
from patchforge.devices.protocol import Backend
from patchforge.measure.arms import Arm, BuildOptions
from patchforge.measure.built_arms import BuiltArm, BuiltArms
from patchforge.measure.preparing import Experiment, PreparedArm
from patchforge.patching.project import Project
from patchforge.results.model import Conclusion, Run
from patchforge.results.payloads import Compilation, Dropout, Execution
from patchforge.results.provenance import this_machine
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed
from patchforge.support.files import digest
from patchforge.support.progress import say
from patchforge.workspace.config import FILE_NAME


def backend_for(project: Project, options: BuildOptions) -> Backend:
    return backend_named(options.backend or project.config.build.backend)


def builder_for(project: Project, options: BuildOptions, arm: Arm | None = None) -> Builder:
    """An arm's variables may choose another driver or device."""
    backend, configured = backend_for(project, options), project.config.build
    if backend.is_emulated:
        raise BadInput(
            "the emulator runs tests and lifted kernels, and no model. Add --kernel, or name another backend."
        )
    backend = backend.installed_at(options.rocm) if options.rocm else backend
    backend = backend.started_with(arm.environment) if arm and arm.environment else backend
    toolchain = Toolchain.of(backend, options.architecture)
    warn_of_unused_gpus(backend)
    flags = (*configured.flags, *(f"-D{define}" for define in options.defines), *options.flags)
    spelled = dataclasses.replace(options, backend=backend.name).spelled
    return Builder(project.checkout, toolchain, flags, options.jobs or configured.jobs, spelled)


def build_arms(
    project: Project,
    experiment: Experiment,
    labels: Collection[str] | None = None,
    *,
    extra_targets: Sequence[str] = (),
    also_plain: bool = False,
) -> BuiltArms:
    """All the arms, or those with these labels.

    `also_plain` builds an arm without its witness too, since that may supply an #include which the diff lacks.
    """
    design, wanted = experiment.design, [it for it in experiment.arms if labels is None or it.label in labels]
    built, dropouts = list[BuiltArm](), list(experiment.dropouts)
    for group in [[arm] for arm in wanted] if design.is_independent else [wanted]:
        try:
            own = _built_alike(project, experiment, group, extra_targets, also_plain)
        except (Failed, BadInput) as error:
            if not design.keeps_going:
                raise
            say(f"going on without {group[0].label}: {error}")
            dropouts.append(Dropout(group[0].label, None, str(error)))
        else:
            built += map(_as_declared, own)
    return BuiltArms(experiment, tuple(built), tuple(extra_targets), tuple(dropouts))


def _built_alike(
    project: Project, experiment: Experiment, arms: Sequence[PreparedArm], targets: Sequence[str], also_plain: bool
) -> list[BuiltArm]:
    """Arms that differ in their sources alone. If only one with a patch does not compile, that is stored."""
    last = arms[-1].arm
    builder = builder_for(project, last.build or BuildOptions(), last)
    if experiment.design.is_independent:
        builder.toolchain.require_gpu()
    wanted = {arm.label: arm.sources for arm in arms}
    if also_plain:
        wanted |= {f"witness-free {arm.label}": arm.plain_sources for arm in arms if arm.witnesses}
    store, run = Store(), _record_of(experiment, builder)
    try:
        builds = builder.build_all(wanted, targets)
    except BuildFailed as failure:
        if failure.arm != arms[0].label:  # That one is built first.
            store.finish(replace(run, details=Compilation(str(failure))))
        raise
    if also_plain and (earlier := store.latest(run.fingerprint)) and earlier.conclusion is Conclusion.FAILED:
        store.finish(run)
    return [BuiltArm(arm, builder, builds[arm.label]) for arm in arms]


def _as_declared(arm: BuiltArm) -> BuiltArm:
    flags = arm.prepared.arm.build.flags if arm.prepared.arm.build else ()
    for name in arm.built.origin.unused_definitions:
        if any(re.match(rf"(?:-D)?{re.escape(name)}[:=]", flag) for flag in flags):
            raise BadInput(
                f"the arm '{arm.label}' sets {name}, which CMake did not use, so the arm would not be what it "
                f"declares. Correct or remove that flag in {FILE_NAME}."
            )
    return arm


def _record_of(experiment: Experiment, builder: Builder) -> Run:
    subject, machine = experiment.subject, this_machine(builder.toolchain.gpu)
    return Run(
        details=Compilation(),
        level="compiled",
        execution=Execution.NOT_RUN,
        arms=experiment.labels,
        subject=subject,
        machine=machine,
        backend=builder.toolchain.backend.name,
        flags=builder.flags,
        repeat=("build", *builder.options, *experiment.options),
        fingerprint=digest(Compilation.kind, subject.diff_hash, subject.measuring, builder.flags, machine.device),
    )
