"""The search on simulated timings, as noisy as those of a model on an H200."""

import math
import random
import time
from dataclasses import dataclass

import pytest

from patchforge.measure.arms import Arm
from patchforge.measure.guard import Guard
from patchforge.results.model import Run, Sample, Subject
from patchforge.results.payloads import Tuning
from patchforge.results.provenance import this_machine
from patchforge.results.store import Store
from patchforge.tuning.search import Search

ARMS = [Arm("as it is"), *(Arm(f"variant {number}", settings={"number": number}) for number in range(6))]


@dataclass
class Noisy:
    """The first variant is `gain` times as fast as the rest."""

    gain: float
    random: random.Random
    parallel = False

    def prepare(self, arm, *, thorough):
        speed = self.gain if arm is ARMS[1] else 1
        return lambda: [Sample("model", "pp4", speed * math.exp(self.random.gauss(0, 0.012)))]


def winners(gain, searches):
    store, variants, machine = Store(), Noisy(gain, random.Random(0)), this_machine(None)
    for _ in range(searches):
        run = Run(details=Tuning(), level="ran", subject=Subject("toy", "", ""), machine=machine, backend="hip")
        search = Search(run, store, Guard(None, None), 3, 3, 0.5, is_quiet=True)
        search.begin(restart=True)
        outcome = search.among(ARMS, variants, time.monotonic() + 600)
        yield next((label for label, _ in search.sure_gains(outcome)), None)


@pytest.mark.slow
def test_noise_alone_crowns_hardly_any_variant():
    assert sum(map(bool, winners(1, 200))) <= 2


@pytest.mark.slow
def test_a_gain_of_three_percent_is_mostly_found():
    assert list(winners(1.03, 50)).count("variant 0") >= 37
