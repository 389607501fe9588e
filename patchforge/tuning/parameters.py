"""Search a patch's parameters. On the emulator each variant is only checked."""

import random
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from patchforge.devices import host
from patchforge.kernels.assembly import inspect_assembly
from patchforge.kernels.check import failures_among, run_cases, wave_sizes
from patchforge.kernels.dry_run import shapes_run
from patchforge.kernels.timing import NoShape
from patchforge.measure.arms import Arm
from patchforge.patching.catalog import Patch, Values, spell
from patchforge.results.model import PATCHED, Case, Result, Run
from patchforge.results.payloads import Tuning
from patchforge.support.errors import Failed
from patchforge.support.process import in_parallel
from patchforge.support.progress import say
from patchforge.tuning.search import Search, Variants, dropped
from patchforge.tuning.untimed import UntimedSearch
from patchforge.tuning.variants import KernelVariants

DEFAULT = "defaults"


def variant_arms(patch: Patch, start: Values, fixed: Collection[str], measuring: bool | None) -> list[Arm]:
    """The starting point first, and the rest shuffled, so that the order of the parameters favours none."""
    free = [name for name, item in patch.manifest.parameters.items() if item.tune and name not in fixed]
    others = [values for values in patch.combinations(free, start) if values != start and not patch.refusal(values)]
    random.Random(0).shuffle(others)

    def label(values: Values) -> str:
        telling = (name for name, value in values.items() if value != start[name] or value != patch.defaults[name])
        return " ".join(f"{name}={spell(values[name])}" for name in telling)

    labelled = {DEFAULT: start} | {label(values): values for values in others}
    return [Arm(name, (patch.name,), values, measuring=measuring) for name, values in labelled.items()]


def search_parameters(
    search: Search, arms: Sequence[Arm], variants: Variants, deadline: float, command: Sequence[str], *, restart: bool
) -> Result:
    """`command` is the `apply` command, but for its settings."""
    search.run = replace(search.run, arms=tuple(arm.label for arm in arms))
    search.begin(restart=restart)
    outcome = search.among(arms, variants, deadline)
    winner = next((label for label, it in outcome.leaders.items() if it.overall.verdict == "faster"), DEFAULT)
    best = dict(next(arm.settings for arm in arms if arm.label == winner))
    # Every parameter is spelled out, since a configuration file may change any default.
    settings = (word for name, value in best.items() for word in ("--set", f"{name}={spell(value)}"))
    details = Tuning(outcome.ranking, best, shlex.join([*command, *settings]), len(arms))
    cut = f"The budget ended after {len(outcome.ranking)} of {len(arms)} variants. Run it again to go on."
    no_gain = "No variant was surely faster than the starting point." if winner == DEFAULT else None
    run = replace(search.run, details=details).noting(no_gain if outcome.is_complete else cut)
    return search.store.finish(run, is_complete=outcome.is_complete)


def dry_run_search(search: UntimedSearch, run: Run, variants: KernelVariants, arms: Sequence[Arm]) -> Result:
    """Each variant meets the quick cases on every wave size, the AMD compiler and the benchmark."""
    compiler, notes = variants.compiler, list[str]()

    def dry_run(arm: Arm) -> Case:
        try:
            harness = variants.harness(arm)
            found = [
                case
                for wave in wave_sizes(harness, compiler)
                for case in run_cases(harness, compiler, wave, quick=True)
            ]
            inspection = inspect_assembly(harness)
            notes.append(inspection.note or "")
            found += filter(None, [inspection.case])
            found += shapes_run(harness, compiler, variants.workload, (PATCHED,)) if harness.spec.bench else ()
        except NoShape:
            raise
        except Failed as error:
            return dropped(arm.label, str(error))
        failures = failures_among(found)
        return dropped(arm.label, failures[0]) if failures else Case(arm.label, "passed", arm=arm.label)

    return checked_one_by_one(search, run, arms, dry_run, host.cpu_count(), notes)


def checked_one_by_one(
    search: UntimedSearch,
    run: Run,
    arms: Sequence[Arm],
    check: Callable[[Arm], Case],
    at_once: int = 1,
    notes: Iterable[str] = (),
) -> Result:
    by_label = {arm.label: arm for arm in arms}

    def turn(pending: Sequence[str]) -> list[Case]:
        say(f"trying {len(arms) - len(pending[at_once:])} of {len(arms)} variants")
        return in_parallel(check, [by_label[label] for label in pending[:at_once]], at_once)

    run = replace(run, arms=tuple(by_label))
    return search.checked(run, run.arms, turn, notes)
