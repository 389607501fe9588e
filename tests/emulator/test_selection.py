"""Which cases a sample takes."""

from patchforge.emulator.runner import Listed
from patchforge.emulator.testing import sampled


def test_a_sample_takes_huge_cases_only_if_there_are_no_others():
    small = [Listed("ADD", f"n={number}", ("ADD",), 1e3, number) for number in range(3)]
    huge = [Listed("FUSED", f"n={number}", ("MUL", "ADD"), 6e8, number) for number in range(3, 6)]
    assert sampled(small + huge, 5) == small
    assert len(sampled(huge, 2)) == 2
