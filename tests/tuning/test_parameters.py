"""The search's own logic. Timings are scripted, since noise and failures cannot be had on demand."""

import itertools
import math
import shlex
import time

import pytest

from patchforge.measure.arms import Arm
from patchforge.measure.guard import Guard
from patchforge.patching.catalog import Catalog
from patchforge.results.model import Run, Sample
from patchforge.results.payloads import Tuning
from patchforge.results.store import Store
from patchforge.support.errors import Failed
from patchforge.tuning.parameters import search_parameters, variant_arms
from patchforge.tuning.search import Search, in_search_order
from tests.helpers import edit, pf, pf_json


class Scripted:
    parallel = False

    def __init__(self, times, stop_at=None):
        self.times, self.stop_at, self.prepared = times, stop_at, []

    def prepare(self, arm, *, thorough):
        width = arm.settings["tile_width"]
        if len(self.prepared) == self.stop_at:
            raise KeyboardInterrupt
        self.prepared.append(width)
        first, again = self.times[width]
        if (again if thorough else first) is None:
            raise Failed("it fails the check")
        return lambda: [Sample("kernel", "shape", again if thorough else first, "us")]


def search(variants, budget=1000):
    patch = Catalog().named("moe-compact-grid")
    found = Search(Run(details=Tuning(), level="ran", fingerprint="same"), Store(), Guard(None, None), 2, 3)
    arms = variant_arms(patch, patch.defaults, (), None)
    return search_parameters(found, arms, variants, time.monotonic() + budget, (), restart=False)


TIMES = {"batch": (10, 10), 1: (2, 11), "1.5": (12, 12), 2: (7, 7), 3: (None, None), 4: (1, None)}


def test_a_lucky_first_look_does_not_win_and_failing_variants_are_dropped():
    result = search(Scripted(TIMES))
    assert result.run.details.apply.endswith("--set tile_width=2")
    assert sorted(case.name for case in result.cases) == ["tile_width=3", "tile_width=4"]


def test_the_defaults_stay_unless_something_is_clearly_faster():
    result = search(Scripted({**TIMES, 2: (7, 9.95)}))
    assert result.run.details.best["tile_width"] == "batch"


def test_an_interrupted_search_resumes_without_repeating():
    first, second = Scripted(TIMES, stop_at=3), Scripted(TIMES)
    with pytest.raises(KeyboardInterrupt):
        search(first)
    assert search(second).run.finished
    assert sorted(map(str, first.prepared + second.prepared[:3])) == sorted(map(str, TIMES))
    assert len(Store().runs()) == 1


def test_the_budget_ends_the_search_and_says_so():
    variants = Scripted(TIMES)
    run = search(variants, budget=0).run
    assert (set(variants.prepared), run.finished) == ({"batch"}, False)
    assert "budget ended" in run.notes[-1]


def test_the_best_of_many_variants_is_among_the_first_few_tried():
    grid = [dict(zip("abcdefg", values, strict=True)) for values in itertools.product(range(3), repeat=7)]
    arms, speeds = [Arm(str(values), settings=values) for values in grid], {}
    best = grid[0] | {"a": 2, "c": 1, "d": 2, "g": 1}
    settings = {arm.label: arm.settings for arm in arms}
    while len(speeds) < 25:
        label = in_search_order(arms, speeds, speeds)[0]
        changed = settings[label].items() - grid[0].items()
        speeds[label] = math.prod(1.1 if item in best.items() else 0.9 for item in changed)
    assert settings[max(speeds, key=speeds.get)] == best


def test_timing_without_a_gpu_is_refused(fork):
    assert "needs a GPU" in pf("bench", "--kernel", "--backend", "cpu", "-C", fork, code=2).stderr


@pytest.mark.slow
def test_tuning_by_whole_builds_prints_a_command_that_applies_the_best(toy, pretend_gfx1151):
    result = pf_json("tune", "faster", "-C", toy, "--backend", "hip")
    assert [item["variant"] for item in result["ranking"]] == ["speed=150", "defaults", "speed=101", "speed=50"]
    pf(*shlex.split(result["apply"])[1:])
    assert "return 150;" in (toy / "kernel.c").read_text()


@pytest.mark.parametrize(("configured", "held"), [("speed = 50", []), ("switch = true", ["--set", "switch=false"])])
@pytest.mark.slow
def test_the_command_applies_the_winner_whatever_the_configuration_says(
    toy, pretend_gfx1151, isolated, configured, held
):
    edit(isolated / "patches/faster/patch.toml", "[50, 101, 120, 150]", "[50, 120]")
    edit(isolated / "patchforge.toml", 'patches = ["patches"]\n', "")
    with (isolated / "patchforge.toml").open("a") as config:
        config.write(f"[parameters.faster]\n{configured}\n")
    result = pf_json("tune", "faster", "-C", toy, "--backend", "hip", "--patches", "patches", *held)
    assert result["best"] == {"speed": 120, "switch": False}
    pf(*shlex.split(result["apply"])[1:])
    assert "return 120;" in (toy / "kernel.c").read_text()


@pytest.mark.slow
def test_a_search_claims_only_the_execution_that_it_saw(toy, pretend_gfx1151, isolated):
    manifest, search = isolated / "patches/faster/patch.toml", ("tune", "faster", "-C", toy, "--backend", "hip")
    edit(manifest, "[50, 101, 120, 150]", "[120, 150]")
    assert pf_json(*search)["execution"] == "seen"
    edit(manifest, "launches=1", "launches=0")
    assert "nothing to tune" in pf_json(*search, code=1)["error"]
    edit(manifest, "[[witness]]", '[[witness]]\nwhen = "false"')
    result = pf_json(*search)
    # The automatic witness sees the line in the benchmark, and in no test.
    assert result["execution"] == "seen" and "no variant was checked" in result["notes"][-1]
    edit(toy / "main.c", "argv[argc - 1], speed());", "argv[argc - 1], 100);")
    assert "nothing to tune" in pf_json(*search, code=1)["error"]


@pytest.mark.slow
def test_a_toolchain_that_changes_among_the_leaders_ends_the_search(toy, pretend_gfx1151, isolated, tmp_path):
    edit(isolated / "patches/faster/patch.toml", "[50, 101, 120, 150]", "[120, 150]")
    (tmp_path / "k.h").write_text("#define K 1\n")
    edit(toy / "main.c", "int speed", f'#include "{tmp_path}/k.h"\nint speed')
    # A probe, two runs of the tests, a probe and a look at each variant, and then the probe of the first leader.
    hook = f"echo >> {tmp_path}/calls; [ $(wc -l < {tmp_path}/calls) != 8 ] || echo '#define K 2' > {tmp_path}/k.h"
    found = pf_json("tune", "faster", "-C", toy, "--backend", "hip", env={"TOY_HOOK": hook}, code=2)
    assert "toolchain changed" in found["error"]


@pytest.mark.slow
def test_a_variant_that_leaves_out_a_test_is_dropped(toy, pretend_gfx1151, isolated):
    edit(isolated / "patches/faster/patch.toml", "[50, 101, 120, 150]", "[120, 150]")
    row = r"""if (speed() != 150) puts("{\"n_prompt\": 0, \"n_gen\": 8, \"avg_ts\": 5}");"""
    edit(toy / "main.c", "        return 0;", f"{row}\n        return 0;")
    result = pf_json("tune", "faster", "-C", toy, "--backend", "hip")
    assert (result["best"]["speed"], [case["name"] for case in result["cases"]]) == (120, ["speed=150"])


def test_a_patch_with_nothing_to_time_is_told_both_ways_out(toy, pretend_gfx1151, isolated):
    edit(isolated / "patches/faster/patch.toml", 'tune_with = "bench"', "")
    assert 'Add one, or set tune_with = "bench"' in pf("tune", "faster", "-C", toy, "--backend", "hip", code=2).stderr
