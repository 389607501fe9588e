"""The two arms of an experiment, set up for the emulator."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from patchforge.build.unit_sources import macro_flags
from patchforge.build.units import UnitCompiler
from patchforge.devices import host, llvm
from patchforge.devices.emulator import emulated_gpu
from patchforge.emulator.build import EmulatedBuild, Setup
from patchforge.emulator.builtins import Builtins
from patchforge.emulator.code import SIDES, Code, Side
from patchforge.emulator.preprocessing import Preprocessing
from patchforge.measure.arms import BuildOptions
from patchforge.measure.changes import Change, Difference, changes_by_step
from patchforge.measure.preparing import Experiment
from patchforge.support.errors import BadInput
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.targets import Emulation, script_of

# The changes that no patch makes, in a comparison with another commit.
NO_PATCH = ""


@dataclass(frozen=True)
class EmulatedArms:
    """Both builds, and what the second changes."""

    experiment: Experiment
    options: BuildOptions
    reference: EmulatedBuild
    patched: EmulatedBuild
    # By patch, at their places in the patched arm.
    changes: dict[str, list[Change]]
    # Changed files that are no part of the GPU backend.
    unwatched: list[str]

    @property
    def all_changes(self) -> list[Change]:
        return [change for changes in self.changes.values() for change in changes]

    @cached_property
    def preprocessing(self) -> dict[Side, Preprocessing]:
        return {side: Preprocessing(self.reference, self.patched, side) for side in SIDES}

    @property
    def changed_units(self) -> list[str]:
        files = {change.place.file for change in self.all_changes}
        return [unit for unit in self.patched.code.device_units if unit in files]


def settings_of(checkout: Checkout) -> Emulation:
    if checkout.layout.emulation is None:
        raise BadInput(
            f"the emulator cannot run {checkout.target.name}'s own tests, since its target file has no `emulation`. "
            "`patchforge check` runs a patch's kernels on the emulator, and `--on ssh://HOST` uses another GPU."
        )
    return checkout.layout.emulation


def changes_gpu_code(experiment: Experiment) -> bool:
    if experiment.checkout.layout.emulation is None:
        return False
    old, new = (Code(arm.sources, experiment.checkout.layout) for arm in experiment.arms)
    return bool(new.device_files.intersection(new.sources.differing_from(old.sources)))


def emulated(experiment: Experiment, configured_flags: Sequence[str]) -> EmulatedArms:
    """The configured flags may be meant for other backends."""
    settings, target, layout = settings_of(experiment.checkout), experiment.checkout.target, experiment.checkout.layout
    options = experiment.arms[-1].arm.build or BuildOptions()
    gpu, cases, prelude = (
        emulated_gpu(options.architecture),
        script_of(target, settings.cases),
        script_of(target, settings.prelude),
    )
    (first, old), (second, new) = ((arm.label, Code(arm.sources, layout)) for arm in experiment.arms)
    steps = [*([Code(sources, layout) for sources in experiment.arms[-1].steps[:-1]] or [old]), new]
    changes, unwatched = dict[str, list[Change]](), set[str]()
    names = [patch.name for patch in experiment.patches] or [NO_PATCH]
    for name, (before, after), found in zip(names, itertools.pairwise(steps), changes_by_step(steps, new), strict=True):
        changes[name] = [change for change in found if change.place.file in after.device_files]
        unwatched |= set(after.sources.differing_from(before.sources)) - after.device_files
    if experiment.patches and experiment.arms[0].arm.ref:
        whole, known = Difference(old.text, new.text), {change.place for found in changes.values() for change in found}
        others = {*old.sources.differing_from(new.sources)} & {*old.sources.differing_from(steps[0].sources)}
        unwatched |= others - new.device_files
        if rest := [
            it for file in sorted(others & new.device_files) for it in whole.changes(file) if it.place not in known
        ]:
            changes[NO_PATCH] = rest
    defines, clang = macro_flags(configured_flags, options.defines, (old, new)), llvm.require()
    texts = [code.text(path) for code in (old, new) for path in code.device_files]
    old.builtins = new.builtins = Builtins(clang.clang, gpu.architecture, texts)
    compiler = UnitCompiler(clang.clang, clang.version, own_folders=(cases.parent, prelude.parent))
    setup = Setup(clang, compiler, gpu, cases, prelude, defines, options.jobs or host.cpu_count())
    files = {change.place.file for found in changes.values() for change in found}
    return EmulatedArms(
        experiment,
        options,
        EmulatedBuild(first, old, setup),
        EmulatedBuild(second, new, setup, files),
        changes,
        sorted(unwatched),
    )
