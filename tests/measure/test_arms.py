"""Experiments of more than two arms, which no flag makes yet."""

from dataclasses import replace

from patchforge.measure.arms import Arm, BuildOptions, Design
from patchforge.measure.benchmark import Workload, run_benchmark
from patchforge.measure.building import build_arms
from patchforge.measure.guard import Guard
from patchforge.measure.models import resolve_models
from patchforge.measure.preparing import prepare
from patchforge.measure.testing import run_tests
from patchforge.patching.project import Project
from patchforge.results.statistics import comparisons_of
from patchforge.results.store import Store
from tests.helpers import pf

ARMS = (
    Arm("stock"),
    Arm("broken", ("faster",), {"speed": 50}, mutation="wrong-sum"),
    Arm("quick", ("faster",), {"speed": 150}),
)


def test_any_number_of_arms_runs_in_rotating_order_against_the_first(toy):
    project = Project(toy)
    arms = tuple(replace(arm, build=BuildOptions("cpu")) for arm in ARMS)
    with prepare(project, Design(arms, ("faster",))) as experiment:
        built_arms = build_arms(project, experiment)
    models = resolve_models(["m.gguf"], project.checkout.target, "cpu")
    result = run_benchmark(built_arms, Store(), Guard(None, None), Workload(models, (), 3))
    assert "".join(sample.arm[0] for sample in result.samples) == "sbq" + "bqs" + "qsb"
    assert {item.arm: round(item.change_percent) for item in comparisons_of(result)} == {"broken": -50, "quick": 50}
    assert result.run.conclusion == "slower" and "quick" in pf("results", "show").stdout

    tests = Store().finish(run_tests(built_arms, Store(), (), None, 60)).run
    assert {arm: suite.failed for arm, suite in tests.details.suites.items()} == {"stock": 0, "broken": 1, "quick": 0}
    assert tests.conclusion == "failed"
