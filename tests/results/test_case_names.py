"""Cases whose names have gained parameters."""

from patchforge.results.cases import akin, aligned
from patchforge.results.model import Sample


def names(**arms):
    samples = [Sample("ADD", test, 1, "us", arm) for arm, tests in arms.items() for test in tests]
    return [sample.test for sample in aligned(samples)]


def test_timings_are_matched_by_the_parameters_that_all_arms_know():
    assert names(old=["ne=[1,2]"], new=["ne=[1,2],nf=1"], newer=["v=0,ne=[1,2],nf=1"]) == ["ne=[1,2]"] * 3


def test_a_case_that_became_two_is_matched_with_neither():
    tests = ["n=1,nf=1", "n=1,nf=2"]
    assert names(old=["n=1", "n=2"], new=[*tests, "n=2,nf=1"]) == ["n=1", "n=2", *tests, "n=2"]


def test_a_failing_case_is_found_under_its_older_name():
    wanted = ["ADD(n=1,nf=1)", "ADD(n=2,nf=1)", "MUL(n=1)", "no case"]
    assert akin(wanted, ["ADD(n=1)", "SUB(n=1)"]) == {"ADD(n=1,nf=1)"}
