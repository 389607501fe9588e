"""`bench --arm`: the `[arms]` of the configuration as a design."""

import dataclasses
import functools
import io
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, suppress

from patchforge.backends.registry import BACKENDS
from patchforge.experiment.arms import Arm, BuildOptions, Choice, Design
from patchforge.experiment.building import backend_for
from patchforge.experiment.preparing import PreparedArm, prepare
from patchforge.patching.catalog import check_settings
from patchforge.project import Project
from patchforge.results.counting import ArmOfRun
from patchforge.results.model import Run
from patchforge.results.payloads import Benchmark
from patchforge.support.errors import BadInput, suggest
from patchforge.workflows.requests import BenchRequest
from patchforge.workspace.config import FILE_NAME, DeclaredArm
from patchforge.workspace.revisions import other_sources


def declared_design(project: Project, request: BenchRequest) -> Design:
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
    return _design(project, names, request.build)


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
    def today(labels: tuple[str, ...], backend: str) -> dict[str, PreparedArm]:
        design = _design(project, labels, BuildOptions(backend))
        with suppress(BadInput), redirect_stderr(io.StringIO()), prepare(project, design) as experiment:
            return {arm.label: arm for arm in experiment.arms}
        return {}

    stale = {}
    for run in (run for run in runs if project.is_named and run.subject.target == project.checkout.target.name):
        declared = run.details.declared if isinstance(run.details, Benchmark) else {}
        labels = tuple(label for label in declared if label in project.config.arms)
        for label, facts in declared.items():
            now = today(labels, facts.backend).get(label) if label in labels and facts.backend in BACKENDS else None
            then = run.subject.arm_sources.get(label)
            if now and then and now.commit == facts.commit and now.sources.digest != then:
                stale[run.id, label] = "the checkout gives other code for it now"
    return stale


def _design(project: Project, labels: Sequence[str], shared: BuildOptions) -> Design:
    return Design(tuple(_arm(project, label, shared) for label in labels), is_independent=True, keeps_going=True)


def _arm(project: Project, label: str, shared: BuildOptions) -> Arm:
    declared = project.config.arms[label]
    backend = declared.backend or ("hip" if declared.rocm else shared.backend)
    build = dataclasses.replace(
        shared,
        backend=backend_for(project, BuildOptions(backend)).name,
        # It is that of the backend which it was given with.
        architecture=shared.architecture if shared.backend in (None, backend) else None,
        rocm=declared.rocm,
        flags=declared.flags,
    )
    return Arm(
        label,
        declared.patches,
        declared.settings,
        declared.ref,
        environment={name: str(value) for name, value in declared.environment.items()},
        arguments=tuple(map(str, declared.arguments)),
        build=build,
    )
