"""How wide an interval must be, for the number of claims that are made and the way in which the rounds end."""

import math
from dataclasses import dataclass, replace
from functools import cache

ERROR_RATE = 0.05
_FIRST_LOOKS_RATE = 0.04
# Beyond this, a rate is lost in the rounding of a float near 1.
_MOST_HALVINGS = 30
# Of the normal prior on the effect size. Any value keeps the error rate; this one is narrowest from 5 to 30 rounds.
_PRIOR_PRECISION = 0.25


@dataclass(frozen=True)
class Confidence:
    """All of `claims` intervals hold together in 95% of runs (Bonferroni); if `sequential`, after every round."""

    claims: int = 1
    sequential: bool = False
    # Where rounds can be added after the verdicts were seen: which look at them this is. All looks share the 5%.
    look: int = 0

    @property
    def error_rate(self) -> float:
        if self.look <= 1:
            return _FIRST_LOOKS_RATE if self.look and not self.sequential else ERROR_RATE
        return (ERROR_RATE - _FIRST_LOOKS_RATE) / 2.0 ** min(self.look - 1, _MOST_HALVINGS)

    @property
    def with_more_rounds(self) -> "Confidence":
        """Intervals that hold after every round need no further share."""
        return self if self.sequential or not self.look else replace(self, look=self.look + 1)

    def reach(self, rounds: int) -> float | None:
        """An interval's half-width in standard deviations of a round, or None while it is unbounded."""
        return (_anytime_reach if self.sequential else _student_reach)(rounds, self.error_rate / self.claims)


EACH_ALONE = Confidence()


@cache
def _student_reach(rounds: int, error_rate: float) -> float | None:
    from scipy.special import stdtrit

    return float(stdtrit(rounds - 1, 1 - error_rate / 2)) / math.sqrt(rounds)


@cache
def _anytime_reach(rounds: int, error_rate: float) -> float | None:
    """The means that the mixture t-test's martingale has not rejected (Lai, 1976; Wang and Ramdas, 2023)."""
    weight = rounds + _PRIOR_PRECISION
    share = (1 - (error_rate**2 * _PRIOR_PRECISION / weight) ** (1 / rounds)) * weight / rounds
    return math.sqrt(share / (1 - share) * (rounds - 1) / rounds) if share < 1 else None
