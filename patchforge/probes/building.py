"""Build each patched arm once more, with probes. That build is never timed, and no verdict comes from it."""

import dataclasses

from patchforge.build.builder import BuildFailed
from patchforge.measure.built_arms import BuiltArm, BuiltArms
from patchforge.measure.sightings import Probes
from patchforge.probes.placing import Placing


def with_probes(built_arms: BuiltArms) -> BuiltArms:
    design = built_arms.experiment.design
    watched = built_arms.arms if design.is_independent else built_arms.candidates
    arms = (dataclasses.replace(it, probes=_probes(built_arms, it)) if it in watched else it for it in built_arms.arms)
    return dataclasses.replace(built_arms, arms=tuple(arms))


def _probes(built_arms: BuiltArms, arm: BuiltArm) -> Probes | None:
    names = tuple(patch.name for patch in arm.prepared.patches if patch.name not in arm.prepared.witnesses)
    if not names or built_arms.mirrors_the_reference(arm):
        return None
    label, tried, found = f"probed {arm.label}", None, None
    # Clang takes no constexpr function with a probe for a constant in __launch_bounds__.
    for in_constexpr in (True, False):
        placing = Placing(arm.prepared, arm.builder, in_constexpr=in_constexpr)
        if (sources := placing.sources()) is None:
            return Probes(names, placing.lines)
        if sources.digest != tried:
            try:
                built = arm.builder.build_all({label: sources}, built_arms.extra_targets)[label]
            except BuildFailed as failure:
                tried, found = sources.digest, Probes(names, placing.lines, problem=" ".join(str(failure).split()))
            else:
                return Probes(names, placing.lines, built)
    return found
