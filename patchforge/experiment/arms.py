"""The two arms of a comparison: the same sources but for the patch, worked out in memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from patchforge.patching import diffs
from patchforge.patching.catalog import Patch, Values, check_settings
from patchforge.patching.manifest import Edit, Mutation
from patchforge.patching.plan import Plan
from patchforge.patching.render import Renderer, make_all
from patchforge.patching.state import State
from patchforge.project import Project
from patchforge.results.model import BASELINE, PATCHED, PatchUse, Run, Subject
from patchforge.support.errors import BadInput, DoesNotFit, suggest
from patchforge.support.files import digest
from patchforge.workspace import sources
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.revisions import head_commit, other_sources
from patchforge.workspace.sources import Sources
from patchforge.workspace.trees import Edited, Tree, differences

MeasuringMode = Literal["auto", "both", "patched", "off"]
Pairing = Literal["on-off", "a-a"]
# A checkout that holds this file says that it only imitates its upstream.
STAND_IN_MARKER = "STAND_IN.md"


@dataclass(frozen=True)
class Choice:
    """What the user asked to compare."""

    names: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    baseline: str | None = None
    baseline_settings: Mapping[str, object] = field(default_factory=dict)
    measuring: MeasuringMode = "auto"
    mutation: str | None = None
    pairing: Pairing | None = None


@dataclass(frozen=True)
class Arm:
    name: str
    tree: Tree
    sources: Sources
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Arms:
    checkout: Checkout
    baseline: Arm
    patched: Arm
    patches: Mapping[Patch, Values]
    subject: Subject
    has_witness: bool
    # Where the patched arm holds an earlier form of a patch, whose own mutations are the ones that fit.
    earlier_forms: Mapping[Patch, Patch] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Arm]:
        return iter((self.baseline, self.patched))

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"This is about an earlier form of {patch.name}, which the checkout holds. `apply` updates it."
            for patch in self.earlier_forms
        )

    def required_patches(self) -> list[Patch]:
        if not self.patches:
            raise BadInput("this needs a patch, whose folder holds the kernels' harness. Name one.")
        return list(self.patches)


@contextmanager
def prepare(project: Project, choice: Choice, backend: str | None) -> Iterator[Arms]:
    """`backend` is that of an upstream build, which brings in the witness and the measuring mode."""
    checkout = project.checkout
    with ExitStack() as stack:
        with project.planning() as plan:
            folder = sources.of_folder(checkout.root)
            patches = _chosen(plan, choice)
            _drop_dependants(plan, patches)
            plan.add_prerequisites(patches)
            prerequisites = tuple(
                patch.name
                for patch in plan.with_prerequisites(patches)
                if patch not in patches and plan.status(patch).state.is_present
            )
            base, changed, values, earlier = _without_and_with(plan, patches, _with_switches(patches, choice))
            old = _without_and_with(plan, patches, choice.baseline_settings)[1] if choice.baseline_settings else base
        old_folder, baseline_name = folder, _describe_pairing(choice)
        if choice.baseline:
            old, old_folder, baseline_name = _other_baseline(project, choice.baseline, prerequisites, stack)

        held = {earlier.get(patch, patch): values[patch] for patch in patches}
        new = mutated(changed, held, checkout, choice.mutation, backend or "") if choice.mutation else changed
        measuring = []
        for form, chosen in held.items() if backend else ():
            renderer, mode = Renderer(form, checkout.layout), form.manifest.measuring
            new = _with_edits(renderer, form.manifest.witness, new, chosen, "witness")
            if mode and choice.measuring != "off" and (backend in mode.backends or choice.measuring != "auto"):
                new = _with_edits(renderer, mode.both_arms + mode.patched_arm, new, chosen, "measuring mode")
                if choice.measuring != "patched":
                    edits = mode.both_arms + (mode.patched_arm if choice.baseline_settings else ())
                    old = _with_edits(renderer, edits, old, chosen, "measuring mode")
                stock = "; but the baseline is left as upstream has it" if choice.measuring == "patched" else ""
                measuring.append(mode.description + stock)

        baseline, patched = _paired(_arm(BASELINE, old, old_folder), _arm(PATCHED, new, folder), patches, choice)
        diff = diffs.unified(base, changed)
        subject = Subject(
            target=checkout.target.name,
            checkout=str(checkout.root),
            commit=head_commit(checkout),
            patches=tuple(_use(patch, values[patch]) for patch in patches),
            diff=diff,
            diff_hash=digest(diff),
            base_sources=_arm(BASELINE, base, folder).sources.digest,
            arm_sources={arm.name: arm.sources.digest for arm in (baseline, patched)},
            baseline=baseline_name,
            prerequisites=prerequisites,
            measuring="; ".join(measuring) or None,
            mutation=choice.mutation,
            stand_in=(checkout.root / STAND_IN_MARKER).exists(),
        )
        has_witness = choice.pairing != "a-a" and any(form.manifest.witness for form in held)
        yield Arms(checkout, baseline, patched, values, subject, has_witness, earlier)


def prerequisite_diffs(project: Project, patch: Patch, names: Sequence[str]) -> dict[str, str]:
    """The diff of each of these prerequisites of the patch, on the tree with only those below it."""
    found = {}
    with project.planning() as plan:
        plan.add_prerequisites([patch])
        stack = plan.catalog.stack_of(patch)
        involved = set(names)
        for other in stack:
            involved |= {other.name} if involved & set(other.manifest.requires) else set()
        for other in reversed(stack):
            if other.name in involved and plan.presence(other):
                after = plan.tree
                plan.take_out(other, force=True)
                if other.name in names:
                    found[other.name] = diffs.unified(plan.tree, after)
    return {name: found[name] for name in names}


def current_subjects(project: Project, runs: Sequence[Run]) -> dict[str, Subject]:
    """For each run about this checkout's target, the code that the same command would measure now."""
    by_names: dict[tuple[str, ...], Subject] = {}
    subjects = {}
    for run in runs:
        names = tuple(use.name for use in run.subject.patches)
        if names and run.subject.target == project.checkout.target.name:
            if names not in by_names:
                by_names[names] = Subject()
                with suppress(BadInput, DoesNotFit), prepare(project, Choice(names), None) as arms:
                    by_names[names] = arms.subject
            subjects[run.id] = by_names[names]
    return subjects


def mutations_of(renderer: Renderer, tree: Tree, values: Values, backend: str) -> list[Mutation]:
    variables = {"backend": backend, **renderer.variables(tree, values)}
    return [mutation for mutation in renderer.patch.manifest.mutations if renderer.holds(mutation.when, variables)]


def mutated(tree: Tree, values: Mapping[Patch, Values], checkout: Checkout, name: str, backend: str) -> Tree:
    known = []
    for patch in values:
        renderer = Renderer(patch, checkout.layout)
        for mutation in mutations_of(renderer, tree, values[patch], backend):
            known.append(mutation.name)
            if mutation.name == name:
                return _with_edits(renderer, mutation.edits, tree, values[patch], f"mutation {name}")
    raise BadInput(f"there is no mutation '{name}'. {suggest(name, known)}")


def _chosen(plan: Plan, choice: Choice) -> list[Patch]:
    """The named patches; else those that the checkout holds; else, with no other baseline, those that fit."""
    patches = plan.select(choice.names)
    statuses = {patch: plan.status(patch) for patch in patches}
    if not choice.names:
        present = [patch for patch in patches if statuses[patch].state.is_present]
        fitting = [patch for patch in patches if statuses[patch].state.fits]
        patches = present or ([] if choice.baseline and not choice.settings else fitting)
        patches = [patch for patch in patches if all(patch.name not in other.manifest.requires for other in patches)]
    unfit = [
        status for patch, status in statuses.items() if not status.state.fits and (patch in patches or not patches)
    ]
    if choice.baseline and all(status.state is State.SUPERSEDED for status in unfit):
        patches = [patch for patch in patches if statuses[patch].state.fits]
    elif (unfit or not patches) and (patches or not (choice.baseline or choice.pairing == "a-a")):
        reasons = "".join(f"{status.name} is {status.state}: {status.reason}\n" for status in unfit)
        raise DoesNotFit(f"{reasons}There is no patched arm. To compare with another commit, pass --baseline REF.")
    check_settings({**choice.settings, **choice.baseline_settings}, patches)
    # A patch between two chosen ones cannot be in the baseline, and the upper one needs it.
    chosen = {patch.name for patch in patches}
    for patch in (stack := plan.with_prerequisites(patches)):
        if chosen & set(patch.manifest.requires) and plan.status(patch).state.fits:
            chosen.add(patch.name)
    return [patch for patch in stack if patch.name in chosen]


def _drop_dependants(plan: Plan, patches: Sequence[Patch]) -> None:
    """Patches that edit the chosen ones' lines cannot stay in the baseline, so they are in neither arm."""
    above = dict.fromkeys(
        other for patch in patches for other in plan.present_dependants(patch) if other not in patches
    )
    if not above:
        return
    trial = plan.fork()
    try:
        for patch in reversed(patches):
            if trial.presence(patch):
                trial.take_out(patch, force=True)
    except DoesNotFit:
        for patch in reversed(plan.with_prerequisites(above)):
            if patch in above:
                plan.take_out(patch, force=True)


def _with_switches(patches: Sequence[Patch], choice: Choice) -> Mapping[str, object]:
    if choice.pairing != "on-off":
        return choice.settings
    switches = [patch.manifest.switch for patch in patches]
    if not switches or not all(switches):
        raise BadInput("--on-off needs a patch that has a run-time switch. Leave it out to compare two builds.")
    return {**choice.settings, **{switch.parameter: True for switch in switches if switch}}


def _without_and_with(
    plan: Plan, patches: Sequence[Patch], settings: Mapping[str, object]
) -> tuple[Tree, Tree, dict[Patch, Values], dict[Patch, Patch]]:
    """A patch that the checkout holds is taken as it stands, edits and all, unless settings change it."""
    stripped = plan.fork()
    present: dict[Patch, Values] = {}
    earlier: dict[Patch, Patch] = {}
    for patch in reversed(patches):
        if stripped.presence(patch):
            found = stripped.take_out(patch, force=True)
            present[patch] = {**patch.defaults, **found.values}
            if found.form is not patch:
                earlier[patch] = found.form
    values: dict[Patch, Values] = {
        patch: plan.values(patch, {**present.get(patch, {}), **settings}) for patch in patches
    }
    changed = plan.fork()
    for patch in patches:
        # Settings always mean today's templates, or variants would differ in more than their parameters.
        if present.get(patch) != values[patch] or (patch in earlier and settings.keys() & values[patch].keys()):
            changed.apply([patch.name], values[patch])
            earlier.pop(patch, None)
    return stripped.tree, changed.tree, values, earlier


def _other_baseline(
    project: Project, ref: str, prerequisites: Sequence[str], stack: ExitStack
) -> tuple[Tree, Sources, str]:
    checkout = project.checkout
    tree, files, commit = other_sources(checkout, ref, stack)
    plan = Plan(checkout, project.catalog, tree, {})
    for patch in plan.select(prerequisites) if prerequisites else ():
        if plan.status(patch).state is State.APPLICABLE:
            plan.apply([patch.name], {})
    return plan.tree, files, f"{ref} ({commit[:9]})" if commit else ref


def _describe_pairing(choice: Choice) -> str | None:
    if choice.baseline_settings:
        return "the patch with " + " ".join(f"{name}={value}" for name, value in choice.baseline_settings.items())
    names = {"on-off": "the same build, switched off", "a-a": "the same build (A/A: any change is noise)"}
    return names[choice.pairing] if choice.pairing else None


def _paired(baseline: Arm, patched: Arm, patches: Sequence[Patch], choice: Choice) -> tuple[Arm, Arm]:
    if choice.pairing == "a-a":
        return baseline, Arm(PATCHED, baseline.tree, baseline.sources)
    if choice.pairing == "on-off":
        switches = [patch.manifest.switch for patch in patches if patch.manifest.switch]
        off, on = ({item.variable: item.on if state else item.off for item in switches} for state in (False, True))
        return Arm(BASELINE, patched.tree, patched.sources, off), Arm(PATCHED, patched.tree, patched.sources, on)
    return baseline, patched


def _with_edits(renderer: Renderer, edits: Sequence[Edit], tree: Tree, values: Values, what: str) -> Tree:
    try:
        return make_all(tree, renderer.render(edits, renderer.variables(tree, values))) if edits else tree
    except DoesNotFit as misfit:
        raise DoesNotFit(f"the {what} of {renderer.patch.name} does not fit: {misfit}") from misfit


def _arm(name: str, tree: Tree, files: Sources) -> Arm:
    return Arm(name, tree, files.with_changes(differences(tree.base, tree)) if isinstance(tree, Edited) else files)


def _use(patch: Patch, values: Values) -> PatchUse:
    gate = patch.templates.value(patch.manifest.gate, values) if patch.manifest.gate else ()
    return PatchUse(patch.name, dict(values), tuple(patch.settings(values)), tuple(gate))
