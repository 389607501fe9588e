"""Work out each arm's sources in memory, from the checkout as it is."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from patchforge.devices.backends import backend_named
from patchforge.measure.arms import Arm, BuildOptions, ComparisonFlags, Design, chosen_to_fit, design_of
from patchforge.measure.build_only_edits import mutated, with_edits, witnessed
from patchforge.patching import diffs
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.harness_templates import harness_digest
from patchforge.patching.plan import Plan
from patchforge.patching.project import Project
from patchforge.patching.recognise import Recognised
from patchforge.patching.render import Renderer
from patchforge.patching.state import State, drift_beneath
from patchforge.results.model import PatchUse, Run, Subject
from patchforge.results.payloads import Dropout
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.support.files import digest
from patchforge.support.progress import say
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.revisions import head_commit, other_sources
from patchforge.workspace.sources import Sources
from patchforge.workspace.trees import Edited, Tree, file_changes, past_links

# A checkout that holds this file says that it only imitates its upstream.
STAND_IN_MARKER = "STAND_IN.md"


@dataclass(frozen=True)
class Rendering:
    """A tree with some patches in it."""

    tree: Tree
    values: Mapping[Patch, Values]
    # Where it holds an earlier form of a patch, whose own mutations are the ones that fit.
    earlier_forms: Mapping[Patch, Patch]

    @property
    def forms(self) -> dict[Patch, Values]:
        return {self.earlier_forms.get(patch, patch): values for patch, values in self.values.items()}


@dataclass(frozen=True)
class PreparedArm:
    """An arm with the sources that are built for it."""

    arm: Arm
    tree: Tree
    sources: Sources
    plain_sources: Sources  # Without the witness.
    # The patches whose witness is in it, each with the word that it prints.
    witnesses: Mapping[str, str]
    # The descriptions of the measuring modes that are in it.
    measuring: tuple[str, ...]
    # The commit of its `ref`, and the diff from there or from the base, but for the witness.
    commit: str | None
    diff: str
    # Its own patches, and how it holds them.
    patches: tuple[Patch, ...]
    uses: tuple[PatchUse, ...]
    # For an independent arm: those that the work tree had, and that stay in it.
    other_patches: tuple[PatchUse, ...] = ()
    # For an arm that is built: the sources before its first patch, and after each.
    steps: tuple[Sources, ...] = ()

    @property
    def label(self) -> str:
        return self.arm.label


@dataclass(frozen=True)
class Experiment:
    """A design, worked out on a checkout."""

    checkout: Checkout
    design: Design
    arms: tuple[PreparedArm, ...]
    subject: Subject
    # The checkout without the patches, and with them.
    base: Tree
    change: Rendering
    base_sources: Sources
    # Applied patches that require the chosen ones, and are in neither arm.
    dropped: tuple[str, ...] = ()
    # Independent arms whose patches do not fit.
    dropouts: tuple[Dropout, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(arm.label for arm in self.design.arms)

    @property
    def patches(self) -> list[Patch]:
        return list(self.change.values)

    @property
    def options(self) -> tuple[str, ...]:
        """The command-line flags that ask for its measuring mode."""
        reference, last = self.arms[0].arm.measuring, self.arms[-1].arm.measuring
        return () if last is None else ("--measuring", "off" if not last else "both" if reference else "patched")

    @property
    def notes(self) -> tuple[str, ...]:
        earlier = "This is about an earlier form of {}, which the checkout holds. `apply` updates it."
        above = "{} is in neither arm, since it requires a patch under test. Name it too to have it in."
        return (*(earlier.format(patch.name) for patch in self.change.earlier_forms), *map(above.format, self.dropped))

    def uncommitted_paths(self) -> list[str]:
        """The files in which the base differs from the last commit."""
        if not self.subject.commit:
            return []
        with ExitStack() as stack:
            return self.base_sources.differing_from(other_sources(self.checkout, "HEAD", self.base_sources, stack)[1])

    def required_patches(self) -> list[Patch]:
        if not self.patches:
            raise BadInput("this needs a patch, whose folder holds the kernels' harness. Name one.")
        return self.patches


@contextmanager
def prepare(
    project: Project, wanted: ComparisonFlags | Design, build: BuildOptions | None = None
) -> Iterator[Experiment]:
    """`build` is for the arms that a choice makes."""
    with ExitStack() as stack:
        with project.planning() as plan:
            design = design_of(plan, wanted, build) if isinstance(wanted, ComparisonFlags) else wanted
            if design.is_independent:
                experiment = _of_independent_arms(project, plan, design, stack)
            else:
                experiment = _Preparation(project, plan, design, stack).experiment()
        yield experiment


def _of_independent_arms(project: Project, plan: Plan, design: Design, stack: ExitStack) -> Experiment:
    checkout, files, named = project.checkout, project.sources(), {it for arm in design.arms for it in arm.patches}
    arms, dropouts = [], []
    for arm in design.arms:
        try:
            arms.append(_alone(project, plan.fork(), arm, named, files, stack))
        except (BadInput, DoesNotFit) as error:
            if not design.keeps_going:
                raise
            say(f"going on without {arm.label}: {error}")
            dropouts.append(Dropout(arm.label, None, str(error)))
    subject = Subject(
        target=checkout.target.name,
        checkout=str(checkout.root),
        commit=head_commit(checkout),
        arm_sources={arm.label: arm.sources.digest for arm in arms},
    )
    unchanged = Rendering(plan.tree, {}, {})
    return Experiment(checkout, design, tuple(arms), subject, plan.tree, unchanged, files, dropouts=tuple(dropouts))


def _alone(
    project: Project, plan: Plan, arm: Arm, named: Collection[str], files: Sources, stack: ExitStack
) -> PreparedArm:
    """`named` are the patches of all the arms. Those that this one does not name are taken out of the work tree."""
    commit = head_commit(project.checkout)
    if arm.ref:
        tree, files, commit = other_sources(project.checkout, arm.ref, files, stack)
        plan = plan.on(tree)
    names = chosen_to_fit(plan, arm.patches, arm.settings)
    needed = plan.with_prerequisites(plan.select(names)) if names else []
    held = [it for it in plan.in_order(plan.select(())) if plan.presence(it)] if not arm.ref else []
    unwanted = [patch for patch in held if patch.name in named and patch not in needed]
    _drop_dependants(plan, unwanted)
    plan = _without(plan, unwanted)[0]
    others = tuple(_use(it, plan.values_in_use(it, {})) for it in held if plan.presence(it) and it.name not in names)
    design = Design((dataclasses.replace(arm, ref=None, patches=names, measuring=False),), names, arm.settings)
    (prepared,) = _Preparation(project, plan, design, stack, files).experiment().arms
    return dataclasses.replace(prepared, commit=commit, other_patches=others)


def current_subjects(project: Project, runs: Sequence[Run]) -> dict[str, Subject]:
    """For each run about this checkout's target, the code that the same command would measure now."""
    by_names: dict[tuple[str, ...], Subject] = {}
    subjects = {}
    for run in runs:
        names = tuple(use.name for use in run.subject.patches)
        if names and run.subject.target == project.checkout.target.name:
            if names not in by_names:
                by_names[names] = Subject()
                with suppress(BadInput, DoesNotFit), prepare(project, ComparisonFlags(names)) as experiment:
                    by_names[names] = experiment.subject
            subjects[run.id] = by_names[names]
    return subjects


class _Preparation:
    """What all the arms of one design share."""

    def __init__(
        self,
        project: Project,
        plan: Plan,
        design: Design,
        stack: ExitStack,
        files: Sources | None = None,
    ) -> None:
        """`files` are those of the plan's tree, if that is not the work tree."""
        self._project, self._plan, self._design, self._stack = project, plan, design, stack
        build = design.arms[-1].build
        backend = backend_named(build.backend or project.config.build.backend) if build else None
        self._backend, self._is_emulated = backend.name if backend else None, bool(backend and backend.is_emulated)
        self._files = files or project.sources()
        self._patches = patches = [plan.catalog.named(name, plan.checkout.target.name) for name in design.patches]
        _refuse_outdated(plan, patches, design.settings)
        old = [it for it in patches if plan.is_from_other_templates(it) and not design.settings.keys() & it.defaults]
        self._dropped = _drop_dependants(plan, patches)
        plan.add_prerequisites(patches)
        self._prerequisites = tuple(
            patch.name
            for patch in plan.with_prerequisites(patches)
            if patch not in patches and plan.status(patch).state.is_present
        )
        stripped, held = _without(plan, patches)
        self._base, self._change = stripped.tree, _rendered(plan, patches, design.settings, held)
        if updated := [patch.name for patch in old if patch not in self._change.earlier_forms]:
            raise DoesNotFit(
                f"the checkout holds an earlier form of {updated[-1]}, which cannot be measured on today's "
                f"prerequisites. `patchforge apply {updated[-1]}` updates it."
            )
        self._base_files = sources_of(self._base, self._files)

    def experiment(self) -> Experiment:
        checkout, design = self._project.checkout, self._design
        arms = tuple(map(self._with_steps, design.arms))
        reference, diff = arms[0], _diff(self._base, self._change.tree)
        ref = reference.arm.ref and reference.arm.ref + (f" ({reference.commit[:9]})" if reference.commit else "")
        modes = dict.fromkeys(mode for arm in arms for mode in arm.measuring)
        stock = "" if reference.measuring else "; but the baseline is left as upstream has it"
        subject = Subject(
            target=checkout.target.name,
            checkout=str(checkout.root),
            commit=head_commit(checkout),
            patches=tuple(_use(patch, values) for patch, values in self._change.values.items()),
            diff=diff,
            diff_hash=digest(diff),
            base_sources=self._base_files.digest,
            arm_sources={arm.label: arm.sources.digest for arm in arms},
            baseline=design.reference_name or ref,
            prerequisites=self._prerequisites,
            measuring="; ".join(mode + stock for mode in modes) or None,
            mutation=next(filter(None, (arm.mutation for arm in design.arms)), None),
            harnesses=digest([harness_digest(patch, checkout.target) for patch in self._patches]),
            stand_in=(checkout.root / STAND_IN_MARKER).exists(),
        )
        return Experiment(checkout, design, arms, subject, self._base, self._change, self._base_files, self._dropped)

    def _with_steps(self, arm: Arm) -> PreparedArm:
        prepared = self._prepared(arm)
        if not (self._backend and prepared.patches):
            return prepared
        names = tuple(patch.name for patch in prepared.patches)
        earlier = (Arm("", names[:count], arm.settings, arm.ref, measuring=False) for count in range(len(names) + 1))
        return dataclasses.replace(prepared, steps=tuple(self._prepared(it).plain_sources for it in earlier))

    def _prepared(self, arm: Arm) -> PreparedArm:
        checkout, held = self._project.checkout, [patch for patch in self._patches if patch.name in arm.patches]
        start, files, commit = self._base, self._files, None
        if arm.ref:
            start, files, commit = other_sources(checkout, arm.ref, self._base_files, self._stack)
            own = _rendered(self._with_prerequisites(start), held, arm.settings)
        elif not held:
            own = Rendering(self._base, {}, {})
        elif (held, arm.settings) == (self._patches, self._design.settings):
            own = self._change
        else:
            others = [patch for patch in self._patches if patch not in held]
            own = _rendered(_without(self._plan, others)[0], held, arm.settings)
        plain = mutated(own.tree, own.forms, checkout, arm.mutation, self._backend or "") if arm.mutation else own.tree
        built, witnesses = plain, dict[str, str]()
        # The emulator sees for itself what runs.
        for form, values in own.forms.items() if self._backend and not self._is_emulated else ():
            number = len(witnesses) if sum(bool(it.manifest.witness) for it in own.forms) > 1 else None
            built, mark = witnessed(Renderer(form, checkout.layout), built, values, number)
            witnesses |= {form.name: mark} if mark else {}
        built, modes = self._in_measuring_mode(built, arm, own)
        plain = self._in_measuring_mode(plain, arm, own)[0] if witnesses else built
        built_files = sources_of(built, files)
        plain_files = sources_of(plain, files) if witnesses else built_files
        uses, diff = tuple(_use(patch, values) for patch, values in own.values.items()), _diff(start, plain)
        return PreparedArm(arm, built, built_files, plain_files, witnesses, modes, commit, diff, tuple(held), uses)

    def _in_measuring_mode(self, tree: Tree, arm: Arm, own: Rendering) -> tuple[Tree, tuple[str, ...]]:
        """The tree, and the descriptions of the modes that went into it."""
        descriptions = []
        for patch in self._patches if self._backend else ():
            holder = own if patch in own.values else self._change
            form = holder.earlier_forms.get(patch, patch)
            mode = form.manifest.measuring
            if mode and (self._backend in mode.backends if arm.measuring is None else arm.measuring):
                edits = mode.both_arms + (mode.patched_arm if patch in own.values else ())
                renderer = Renderer(form, self._project.checkout.layout)
                tree = with_edits(renderer, edits, tree, holder.values[patch], "measuring mode")
                descriptions.append(mode.description)
        return tree, tuple(descriptions)

    def _with_prerequisites(self, tree: Tree) -> Plan:
        plan = Plan(self._project.checkout, self._project.catalog, tree, {})
        for patch in plan.select(self._prerequisites) if self._prerequisites else ():
            if plan.status(patch).state is State.APPLICABLE:
                plan.apply([patch.name], {})
        return plan


def _without(plan: Plan, patches: Sequence[Patch]) -> tuple[Plan, dict[Patch, Recognised]]:
    """A fork without these patches, and those of them that it held."""
    stripped, held = plan.fork(), {}
    for patch in reversed(patches):
        if stripped.presence(patch):
            held[patch] = stripped.take_out(patch, force=True)
    return stripped, held


def without_patches(plan: Plan) -> Tree:
    return _without(plan, plan.in_order(plan.select(())))[0].tree


def _rendered(
    plan: Plan, patches: Sequence[Patch], settings: Mapping[str, object], held: Mapping[Patch, Recognised] | None = None
) -> Rendering:
    """A patch that the tree holds is taken as it stands, edits and all, unless settings change it."""
    held = _without(plan, patches)[1] if held is None else held
    present = {patch: {**patch.defaults, **found.values} for patch, found in held.items()}
    earlier = {patch: found.form for patch, found in held.items() if found.form is not patch}
    values: dict[Patch, Values] = {}
    changed = plan.fork()
    for patch in patches:
        # Settings always mean today's templates, or variants would differ in more than their parameters.
        is_old = patch in earlier or plan.is_from_other_templates(patch)
        is_set = bool(settings.keys() & patch.defaults.keys())
        if patch in earlier and not is_set:
            values[patch] = present[patch]
            continue
        values[patch] = plan.values(patch, {**(held[patch].settings_for(patch) if patch in held else {}), **settings})
        if present.get(patch) != values[patch] or (is_old and is_set):
            changed.apply([patch.name], values[patch])
    now = {patch: presence.found for patch in earlier if (presence := changed.presence(patch))}
    kept = {patch: found.form for patch, found in now.items() if found and found.form is not patch}
    return Rendering(changed.tree, values, kept)


def _refuse_outdated(plan: Plan, patches: Sequence[Patch], settings: Mapping[str, object]) -> None:
    """When a patch's folder has changed since `apply`, a verdict on either text would be taken for the other's."""
    for patch in plan.with_prerequisites(patches):
        presence = plan.presence(patch)
        if not (presence and presence.found and presence.found.form is patch):
            continue
        if reason := drift_beneath(plan.renderer(patch), plan.tree, presence.found):
            raise DoesNotFit(f"{patch.name} is outdated: {reason}.\nTake it out with `patchforge revert {patch.name}`.")
        if presence.is_from_other_templates and not settings.keys() & patch.defaults.keys():
            raise DoesNotFit(
                f"{patch.name} is outdated: {plan.status(patch).reason}.\n"
                "The checkout and the patch's folder differ, so a result would be about only one of them."
            )


def _drop_dependants(plan: Plan, patches: Sequence[Patch]) -> tuple[str, ...]:
    """Patches that require the chosen ones cannot stay in the baseline, so they are in neither arm."""
    above = dict.fromkeys(
        other for patch in patches for other in plan.present_dependants(patch) if other not in patches
    )
    for patch in reversed(plan.with_prerequisites(above)):
        if patch in above:
            plan.take_out(patch, force=True)
    return tuple(patch.name for patch in above)


def _diff(before: Tree, after: Tree) -> str:
    return diffs.unified(past_links(before), past_links(after))


def sources_of(tree: Tree, files: Sources) -> Sources:
    changes = file_changes(real.base, real) if isinstance(real := past_links(tree), Edited) else {}
    modes = {path: it.mode_after for path, it in changes.items() if it.mode_after != it.mode_before}
    return files.with_changes({path: it.after for path, it in changes.items()}, modes) if changes else files


def _use(patch: Patch, values: Values) -> PatchUse:
    gate = patch.templates.value(patch.manifest.gate, values) if patch.manifest.gate else ()
    return PatchUse(patch.name, dict(values), tuple(patch.settings(values)), tuple(gate))
