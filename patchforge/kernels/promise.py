"""Which variants of a search to try next, for when the budget does not reach to all of them."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from patchforge.experiment.arms import Arm


def by_promise(arms: Sequence[Arm], tried: Collection[str], speeds: Mapping[str, float]) -> list[str]:
    """The labels not yet tried. The first arm is the starting point, and `speeds` are of those that gave one.

    Those nearest to the fastest so far come first, and among them those whose settings have gained most.
    """
    settings = {arm.label: set(arm.settings.items()) for arm in arms}
    start, fastest = settings[arms[0].label], settings[max(speeds, key=speeds.__getitem__, default=arms[0].label)]
    gains: dict[tuple[str, object], float] = {}
    if changes := sorted({change for label in speeds for change in settings[label] - start}, key=repr):
        design = [[1.0, *(change in settings[label] for change in changes)] for label in speeds]
        fitted = np.linalg.lstsq(np.array(design), np.array([math.log(value) for value in speeds.values()]))[0]
        gains = dict(zip(changes, fitted[1:].tolist(), strict=True))

    def place(label: str) -> tuple[int, float]:
        return len(settings[label] - fastest), -sum(gains.get(setting, 0.0) for setting in settings[label])

    return sorted((arm.label for arm in arms if arm.label not in tried), key=place)
