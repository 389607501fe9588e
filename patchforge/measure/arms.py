"""An experiment as a value: a list of arms. The flags that choose a comparison only make such lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from patchforge.patching.catalog import Patch, check_settings
from patchforge.patching.plan import ADVICE, Plan
from patchforge.patching.state import State
from patchforge.results.model import BASELINE, PATCHED
from patchforge.support.errors import BadInput, DoesNotFit

MeasuringMode = Literal["auto", "both", "patched", "off"]
Pairing = Literal["on-off", "a-a"]

_NO_PATCH_YET = "Make your edits a patch with `patchforge new`, or give `test` or `bench` --baseline REF."
_PAIRINGS = {"on-off": "the same build, switched off", "a-a": "the same build (A/A: any change is noise)"}


@dataclass(frozen=True)
class BuildOptions:
    """How to build. What is left out comes from the configuration, or from the machine."""

    backend: str | None = None
    architecture: str | None = None
    # As for CMake, NAME=VALUE.
    defines: tuple[str, ...] = ()
    jobs: int | None = None
    # Only an arm of the configuration has these: its toolkit, and flags that CMake must use.
    rocm: str | None = None
    flags: tuple[str, ...] = ()

    @property
    def spelled(self) -> tuple[str, ...]:
        """As on the command line."""
        pairs = (("--backend", self.backend), ("--arch", self.architecture))
        return (*(word for flag, it in pairs if it for word in (flag, it)), *(f"-D{it}" for it in self.defines))


@dataclass(frozen=True)
class Arm:
    """One side of a comparison. Arms differ only in what they declare here."""

    label: str
    # Of the design's patches, those that this arm holds.
    patches: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    # A commit or another checkout, in the place of the work tree.
    ref: str | None = None
    mutation: str | None = None
    # Whether it gets the patches' measuring mode. None: on the backends that need it.
    measuring: bool | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    # For the benchmark, in the place of the same flags among those that all the arms get.
    arguments: tuple[str, ...] = ()
    # None for an arm whose kernels are only lifted. It gets no witness and no measuring mode.
    build: BuildOptions | None = None


@dataclass(frozen=True)
class Design:
    """Arms, of which the first is the reference, and the change that they are about."""

    arms: tuple[Arm, ...]
    patches: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    # What the reference is, where its own `ref` does not say and it is not just the checkout without the patches.
    reference_name: str | None = None
    # The arms share no sources and no toolchain. Each one's patches need to fit only its own `ref`.
    is_independent: bool = False
    # An arm that fails drops out, and the rest go on.
    keeps_going: bool = False


@dataclass(frozen=True)
class ComparisonFlags:
    """What the user asked to compare, flag by flag."""

    names: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    baseline: str | None = None
    baseline_settings: Mapping[str, object] = field(default_factory=dict)
    measuring: MeasuringMode = "auto"
    mutation: str | None = None
    pairing: Pairing | None = None


def design_of(plan: Plan, choice: ComparisonFlags, build: BuildOptions | None = None) -> Design:
    patches = _chosen(plan, choice)
    names, settings = tuple(patch.name for patch in patches), choice.settings
    measuring = None if choice.measuring == "auto" else choice.measuring != "off"
    patched = Arm(PATCHED, names, settings, mutation=choice.mutation, measuring=measuring, build=build)
    baseline = Arm(BASELINE, ref=choice.baseline, measuring=measuring and choice.measuring != "patched", build=build)
    reference_name = _PAIRINGS[choice.pairing] if choice.pairing else None
    if choice.baseline_settings and not choice.baseline:
        baseline = replace(baseline, patches=names, settings=choice.baseline_settings)
        spelled = " ".join(f"{name}={value}" for name, value in choice.baseline_settings.items())
        reference_name = reference_name or f"the patch with {spelled}"
    if choice.pairing == "a-a":
        patched = replace(baseline, label=PATCHED)
    elif choice.pairing == "on-off":
        baseline, patched = _switched(patched, patches)
        settings = patched.settings
    return Design((baseline, patched), names, settings, reference_name)


def against_the_checkout(arm: Arm) -> Design:
    """One arm as the patched one, against the checkout without its patches."""
    return Design(
        (Arm(BASELINE, measuring=arm.measuring, build=arm.build), replace(arm, label=PATCHED)),
        arm.patches,
        arm.settings,
    )


def chosen_to_fit(plan: Plan, names: Sequence[str], settings: Mapping[str, object]) -> tuple[str, ...]:
    """The named patches and those between them, in order. Raises DoesNotFit, and names no flag."""
    if not names:
        return ()
    if unfit := [status for status in map(plan.status, plan.select(names)) if not status.state.fits]:
        raise DoesNotFit(f"{unfit[0].name} is {unfit[0].state}: {unfit[0].reason}")
    return tuple(patch.name for patch in _chosen(plan, ComparisonFlags(tuple(names), settings)))


def _switched(arm: Arm, patches: Sequence[Patch]) -> tuple[Arm, Arm]:
    switches = [patch.manifest.switch for patch in patches if patch.manifest.switch]
    if not switches or len(switches) < len(patches):
        raise BadInput("--on-off needs a patch that has a run-time switch. Leave it out to compare two builds.")
    arm = replace(arm, settings={**arm.settings, **{switch.parameter: True for switch in switches}})
    off = replace(arm, label=BASELINE, environment={switch.variable: switch.off for switch in switches})
    return off, replace(arm, environment={switch.variable: switch.on for switch in switches})


def _chosen(plan: Plan, choice: ComparisonFlags) -> list[Patch]:
    """The named patches; else those that the checkout holds; else, with no other baseline, those that fit."""
    patches = plan.wanted(choice.names)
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
        advice = ADVICE.get(unfit[0].state, "").format(unfit[0].name) if unfit else _NO_PATCH_YET
        raise DoesNotFit(f"{reasons}There is no patched arm. {advice}".rstrip())
    check_settings({**choice.settings, **choice.baseline_settings}, patches)
    # A patch between two chosen ones cannot be in the baseline, and the upper one needs it.
    chosen = {patch.name for patch in patches}
    for patch in (stack := plan.with_prerequisites(patches)):
        if chosen & set(patch.manifest.requires) and plan.status(patch).state.fits:
            chosen.add(patch.name)
    return [patch for patch in stack if patch.name in chosen]
