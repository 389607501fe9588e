"""`bench --arm`: from the `[arms]` of the configuration to built arms, and their benchmark."""

import dataclasses
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from patchforge.backends.protocol import Gpu
from patchforge.backends.registry import BACKENDS
from patchforge.experiment.arms import Arm, Choice
from patchforge.experiment.benchmark import Workload
from patchforge.experiment.entrants import Entrant, run_entrants
from patchforge.experiment.lineup import Lineup
from patchforge.experiment.preparing import Experiment, prepare_alone
from patchforge.patching.catalog import check_settings
from patchforge.project import Project
from patchforge.results.counting import ArmOfRun
from patchforge.results.model import Result, Run, Subject
from patchforge.results.payloads import ArmFacts, Benchmark
from patchforge.results.provenance import shareable, this_machine
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, DoesNotFit, Failed, suggest
from patchforge.support.progress import say
from patchforge.workflows.equipment import backend_for, builder_for, guard_for
from patchforge.workflows.requests import BenchRequest, BuildOptions
from patchforge.workspace.config import FILE_NAME, DeclaredArm
from patchforge.workspace.revisions import head_commit, other_sources


def declared_arms(project: Project, request: BenchRequest) -> dict[str, DeclaredArm]:
    """Those that were asked for. A slip in one is an error now, and not after the others are built."""
    if request.kernel or request.choice != Choice():
        raise BadInput(
            f"with --arm, each arm's patches and settings come from {FILE_NAME}. "
            "Leave out --kernel, patch names, --set and the other flags that choose a comparison."
        )
    known, names = project.config.arms, request.arms
    for name in names:
        if name not in known:
            hint = suggest(name, known) if known else f"Declare it as [arms.NAME] in {FILE_NAME}."
            raise BadInput(f"there is no arm '{name}'. {hint}")
        if names.count(name) > 1:
            raise BadInput(f"the arm '{name}' is named twice. To see the noise, declare the same arm under two names.")
        try:
            _check(project, known[name])
        except BadInput as error:
            raise BadInput(f"the arm '{name}': {error}") from error
    return {name: known[name] for name in names}


def _check(project: Project, arm: DeclaredArm) -> None:
    catalog = project.catalog  # A mistake in it is the user's to mend now, and no arm's failure.
    patches = catalog.select(arm.patches, project.checkout.target.name) if arm.patches else []
    check_settings(arm.settings, patches)
    for patch in patches:
        patch.values(arm.settings)
    if arm.ref:
        with ExitStack() as stack:
            other_sources(project.checkout, arm.ref, project.sources(), stack)


def stale_arms(project: Project, runs: Sequence[Run]) -> dict[ArmOfRun, str]:
    """When -C names a checkout: the arms that it would build from other sources now, on the very same commit."""

    @functools.cache
    def today(label: str, backend: str, named: frozenset[str]) -> Experiment | None:
        declared = project.config.arms[label]
        arm = Arm(label, declared.patches, declared.settings, declared.ref)
        with suppress(BadInput, DoesNotFit), prepare_alone(project, arm, backend, named) as experiment:
            return experiment
        return None

    stale, known = {}, project.config.arms
    for run in (run for run in runs if project.is_named and run.subject.target == project.checkout.target.name):
        declared = run.details.declared if isinstance(run.details, Benchmark) else {}
        named = frozenset(name for label in declared.keys() & known.keys() for name in known[label].patches)
        for label, facts in declared.items():
            now = today(label, facts.backend, named) if label in known and facts.backend in BACKENDS else None
            then = run.subject.arm_sources.get(label)
            if now and then and now.subject.commit == facts.commit and now.subject.arm_sources[label] != then:
                stale[run.id, label] = "the checkout gives other code for it now"
    return stale


def options_of(arm: DeclaredArm, shared: BuildOptions) -> BuildOptions:
    """`--arch` is that of the backend which it was given with."""
    backend = arm.backend or ("hip" if arm.rocm else shared.backend)
    architecture = shared.architecture if shared.backend in (None, backend) else None
    return dataclasses.replace(shared, backend=backend, architecture=architecture)


def bench_arms(
    project: Project, arms: Mapping[str, DeclaredArm], request: BenchRequest, workload: Workload, store: Store
) -> Result:
    named = {name for arm in arms.values() for name in arm.patches}
    entrants = {label: _entrant(project, label, arm, request.build, named) for label, arm in arms.items()}
    gpus = [gpu for it in entrants.values() if it.lineup and (gpu := it.lineup.toolchain.gpu)]
    guard = guard_for(project, request.guarding, min(gpus, key=_least_guardable_first, default=None))
    checkout = project.checkout
    subject = Subject(target=checkout.target.name, checkout=str(checkout.root), commit=head_commit(checkout))
    return run_entrants(entrants, subject, store, guard, workload)


def _least_guardable_first(gpu: Gpu) -> tuple[bool, bool]:
    return gpu.is_software, not BACKENDS[gpu.backend].compiles_shaders


def _entrant(
    project: Project, label: str, declared: DeclaredArm, shared: BuildOptions, named: Collection[str]
) -> Entrant:
    """`named` are the patches of all the arms. Those that this one does not name are taken out of it."""
    environment = {name: str(value) for name, value in declared.environment.items()}
    arguments, options = tuple(map(str, declared.arguments)), options_of(declared, shared)
    arm = Arm(label, declared.patches, declared.settings, declared.ref, environment=environment, arguments=arguments)
    backend = backend_for(project, options)
    facts = ArmFacts(
        arm.ref, None, arm.patches, backend.name, declared.rocm, declared.flags, shareable(environment), arguments
    )
    try:
        backend = (backend.installed_at(declared.rocm) if declared.rocm else backend).started_with(environment)
        builder = builder_for(project, options, backend)
        builder = dataclasses.replace(builder, extra_flags=(*builder.extra_flags, *declared.flags))
        builder.toolchain.require_gpu()
        with prepare_alone(project, arm, backend.name, named) as experiment:
            uses = (*experiment.bystanders, *experiment.subject.patches)
            patches: Sequence[str] = [" ".join((use.name, *use.settings)) for use in uses]
            facts = replace(facts, commit=experiment.subject.commit, patches=tuple(patches))
            lineup = Lineup.of_one(experiment, builder, experiment.arms[0])
    except (Failed, BadInput, DoesNotFit) as error:
        say(f"going on without {label}: {error}")
        return Entrant(facts, None, str(error))
    for name in lineup.featured.built.origin.unused_definitions:
        if any(re.match(rf"(?:-D)?{re.escape(name)}[:=]", flag) for flag in declared.flags):
            raise BadInput(
                f"the arm '{label}' sets {name}, which CMake did not use, so the arm would not be what it declares. "
                f"Correct or remove that flag in {FILE_NAME}."
            )
    device = this_machine(builder.toolchain.gpu).device
    return Entrant(replace(facts, device=device, compiler=lineup.featured.built.compiler), lineup)
