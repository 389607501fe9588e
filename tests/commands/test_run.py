import pytest

from tests.helpers import pf, pf_json

pytestmark = pytest.mark.slow


def test_run_says_that_nothing_ran_for_a_patch_with_no_harness(toy):
    check, tests, bench = pf_json("run", "-C", toy)["results"]
    assert (check["level"], check["passed"]) == ("rendered", None)
    assert "Nothing ran" in check["notes"][0]
    assert tests["passed"] and bench["comparisons"][0]["verdict"] == "faster"


def test_run_stops_at_the_first_stage_that_fails(toy):
    results = pf_json("run", "-C", toy, env={"TOY_HOOK": "false"}, code=1)["results"]
    assert [(result["kind"], result["conclusion"]) for result in results] == [
        ("check", "undecided"),
        ("test", "failed"),
    ]


def test_being_slower_fails_no_stage_in_the_measuring_mode(toy, isolated):
    pf("run", "-C", toy, "--set", "speed=50", code=1)
    with (isolated / "patches/faster/patch.toml").open("a") as manifest:
        manifest.write('[measuring]\ndescription = "anything"\nbackends = ["cpu"]\n')
    assert pf_json("run", "-C", toy, "--set", "speed=50")["results"][-1]["conclusion"] == "slower"
