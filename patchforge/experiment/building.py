"""Build all the arms of an experiment, and keep a record when one that holds a patch does not compile."""

from collections.abc import Sequence

from msgspec.structs import replace

from patchforge.experiment.builder import Builder, BuildFailed
from patchforge.experiment.lineup import Lineup
from patchforge.experiment.preparing import Experiment
from patchforge.experiment.programs import BuiltArm
from patchforge.results.model import Conclusion, Run
from patchforge.results.payloads import Compilation, Execution
from patchforge.results.provenance import this_machine
from patchforge.results.store import Store
from patchforge.support.files import digest


def build_lineup(
    experiment: Experiment,
    builder: Builder,
    store: Store,
    extra_targets: Sequence[str] = (),
    *,
    also_plain: bool = False,
) -> Lineup:
    """`also_plain` builds an arm without its witness too, since that may supply an #include which the diff lacks."""
    wanted = {arm.label: arm.sources for arm in experiment.arms}
    if also_plain:
        wanted |= {f"witness-free {arm.label}": arm.plain_sources for arm in experiment.arms if arm.witnesses}
    run = _record_of(experiment, builder)
    try:
        builds = builder.build_all(wanted, extra_targets)
    except BuildFailed as failure:
        if failure.arm != run.reference:  # That one is built first.
            store.finish(replace(run, details=Compilation(str(failure))))
        raise
    if also_plain and (last := store.latest(run.fingerprint)) and last.conclusion is Conclusion.FAILED:
        store.finish(run)
    arms = tuple(BuiltArm(arm, builder, builds[arm.label]) for arm in experiment.arms)
    return Lineup(experiment, arms, tuple(extra_targets))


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
