"""Which variants of a search to try next, for when the budget does not reach to all of them."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from patchforge.experiment.arms import Arm


def by_promise(arms: Sequence[Arm], tried: Collection[str], speeds: Mapping[str, float]) -> list[str]:
    """The labels not yet tried. The first arm is the starting point, and `speeds` are of those that gave one.

    Variants that change one parameter come first. The rest are ordered as if the gains of the changes multiplied.
    """
    start = arms[0].settings
    changes = {arm.label: {item for item in arm.settings.items() if item[1] != start[item[0]]} for arm in arms}
    known = sorted({change for label in speeds for change in changes[label]}, key=repr)
    gains: dict[tuple[str, object], float] = {}
    if known:
        design = [[1.0, *(change in changes[label] for change in known)] for label in speeds]
        fitted = np.linalg.lstsq(np.array(design), np.array([math.log(value) for value in speeds.values()]))[0]
        gains = dict(zip(known, fitted[1:].tolist(), strict=True))

    def place(label: str) -> tuple[int, float]:
        return min(len(changes[label]), 2), -sum(gains.get(change, 0.0) for change in changes[label])

    return sorted((arm.label for arm in arms if arm.label not in tried), key=place)
