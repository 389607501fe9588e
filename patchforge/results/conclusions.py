"""The one place where a result passes or fails. Exit codes, lists, reports and the readiness list follow it."""

import math

from msgspec.structs import replace

from patchforge.results.cases import case_changes
from patchforge.results.model import Conclusion, Result, Run
from patchforge.results.payloads import (
    Agreement,
    Benchmark,
    Bisection,
    Breakdown,
    Check,
    Compilation,
    Divergence,
    Emulated,
    Execution,
    Imported,
    KernelBenchmark,
    MachineCode,
    Outputs,
    Shares,
    Tests,
    Tuning,
)
from patchforge.results.statistics import comparisons_of, unmeasured_tests

MAX_KL_DIVERGENCE = 1e-3
MIN_SAME_TOP_PERCENT = 98.0
# Quantized activations turn any other order of summation into as much divergence as two of the baseline's own kernels
# have. So these multiples of that pass too. Top tokens are few, and their count varies more.
_KL_NOISE_FACTOR, _TOP_TOKEN_NOISE_FACTOR = 2, 3
# Noise above this could hide a wrong kernel.
MAX_NOISE_KL_DIVERGENCE = 0.05
# Trained models stay under 100 on prose, and broken Strix Halo builds have given 1,500 to 6,500.
MAX_BASELINE_PERPLEXITY = 1000.0


def concluded(result: Result) -> Result:
    return replace(result, run=replace(result.run, conclusion=conclusion_of(result)))


def conclusion_of(result: Result) -> Conclusion:
    """From what the result holds. Work that was cut short may have failed already, but has not passed."""
    conclusion = _by_kind(result)
    if conclusion in (Conclusion.PASSED, Conclusion.DONE) and _missed_the_change(result.run):
        conclusion = Conclusion.UNDECIDED
    return conclusion if result.run.finished or conclusion is Conclusion.FAILED else Conclusion.UNFINISHED


def _missed_the_change(run: Run) -> bool:
    """A build claims nothing about running. Where the changed lines were watched, `unknown` is a miss too."""
    is_emulated = isinstance(run.details, Tests) and run.details.emulated is not None
    is_watched = is_emulated or (isinstance(run.details, Tests | Outputs) and run.details.lines is not None)
    is_missed = run.execution is Execution.NOT_RUN or (is_watched and run.execution is Execution.UNKNOWN)
    return is_missed and not isinstance(run.details, Compilation)


def limits_of_divergence(noise: Divergence | None) -> tuple[float, float]:
    """The highest mean KL divergence and the lowest percentage of equal top tokens that do not fail."""
    if noise is None or not math.isfinite(noise.mean_kl_divergence):
        return MAX_KL_DIVERGENCE, MIN_SAME_TOP_PERCENT
    return (
        max(MAX_KL_DIVERGENCE, _KL_NOISE_FACTOR * noise.mean_kl_divergence),
        min(MIN_SAME_TOP_PERCENT, 100 - _TOP_TOKEN_NOISE_FACTOR * (100 - noise.same_top_token_percent)),
    )


def conclusion_of_outputs(figures: Agreement | Divergence | None, noise: Divergence | None = None) -> Conclusion:
    if figures is None:
        return Conclusion.FAILED
    if isinstance(figures, Agreement):
        if figures.decided_mismatches or figures.not_finite:
            return Conclusion.FAILED
        return Conclusion.PASSED if figures.decided_positions else Conclusion.UNDECIDED
    if not figures.baseline_perplexity < MAX_BASELINE_PERPLEXITY:
        return Conclusion.UNDECIDED
    if not _is_within(figures, noise):
        return Conclusion.FAILED
    is_hidden = noise and noise.mean_kl_divergence > MAX_NOISE_KL_DIVERGENCE and not _is_within(figures, None)
    return Conclusion.UNDECIDED if is_hidden else Conclusion.PASSED


def _is_within(figures: Divergence, noise: Divergence | None) -> bool:
    most_divergence, least_same_top = limits_of_divergence(noise)
    return (
        figures.mean_kl_divergence <= most_divergence
        and figures.same_top_token_percent >= least_same_top
        and all(map(math.isfinite, (figures.mean_kl_divergence, figures.patched_perplexity)))
    )


def _by_kind(result: Result) -> Conclusion:
    run = result.run
    cases_pass = bool(result.cases) and all(case.outcome != "failed" for case in result.cases)
    match run.details:
        case Check(mutations=mutations) if run.level != "rendered":
            return _passed_if(cases_pass and all(fate.caught for fate in mutations))
        case MachineCode() as code:
            return _of_machine_code(code)
        case Tests(uncommitted_failures=failures) if failures:
            return Conclusion.FAILED
        case Tests(emulated=Emulated() as emulated) as tests:
            return _of_emulated_tests(result, tests, emulated)
        case Tests() as tests:
            return _passed_if(all(_passes_tests(result, tests, arm) for arm in run.candidates))
        case Tuning() if cases_pass and run.level == "emulated" and all(it.outcome != "passed" for it in result.cases):
            return Conclusion.UNDECIDED
        case Tuning(entries=entries, variants=0) if entries:
            return Conclusion.UNDECIDED
        case KernelBenchmark() | Tuning() if run.level == "emulated":
            return _passed_if(cases_pass)
        case Benchmark(declared=declared, dropouts=dropouts) if declared:
            if dropouts or not result.samples:
                return Conclusion.FAILED if run.finished else Conclusion.UNFINISHED
            return Conclusion.SLOWER if any(item.regression for item in comparisons_of(result)) else Conclusion.DONE
        case Bisection(culprit=culprit):
            return Conclusion.DONE if culprit else Conclusion.UNDECIDED
        case Benchmark(breakdown=breakdown) | KernelBenchmark(breakdown=breakdown):
            return _of_benchmark(result, breakdown)
        case Compilation(problem=problem):
            return _passed_if(not problem)
        case Shares(strayed=strayed) if strayed:
            return Conclusion.FAILED
        case Shares(verdict="unknown"):
            return Conclusion.UNDECIDED
        case Outputs(figures=figures, batches=batches, noise=noise):
            found = {conclusion_of_outputs(it, noise) for it in (figures, *(batch.figures for batch in batches))}
            return next(it for it in (Conclusion.FAILED, Conclusion.UNDECIDED, Conclusion.PASSED) if it in found)
        case Imported(crashed=True) if result.samples:
            return Conclusion.UNFINISHED
        case Imported(problem=None, shows_its_end=False) if cases_pass:
            return Conclusion.UNDECIDED
        case Imported(problem=problem) if not result.samples:
            return _passed_if(cases_pass and not problem)
    return Conclusion.DONE


def _of_machine_code(code: MachineCode) -> Conclusion:
    if code.errors or any(kernel.is_worse for kernel in code.kernels):
        return Conclusion.FAILED
    if any(compiled.uncompared for compiled in code.architectures):
        return Conclusion.UNDECIDED
    is_whole = not code.left_out and any(compiled.files for compiled in code.architectures)
    return Conclusion.PASSED if is_whole else Conclusion.DONE


def _of_emulated_tests(result: Result, tests: Tests, emulated: Emulated) -> Conclusion:
    run = result.run
    if emulated.new_faults or tests.new_failures or any(_is_broken(result, tests, arm) for arm in run.candidates):
        return Conclusion.FAILED
    if emulated.mutations and not any(fate.caught for fate in emulated.mutations):
        return Conclusion.UNDECIDED
    return Conclusion.PASSED if all(tests.suites[arm].passed for arm in run.candidates) else Conclusion.UNDECIDED


def _passes_tests(result: Result, tests: Tests, arm: str) -> bool:
    return not _is_broken(result, tests, arm) and bool(tests.suites[arm].passed)


def _is_broken(result: Result, tests: Tests, arm: str) -> bool:
    suite, changes = tests.suites.get(arm), case_changes(result, arm)
    # Other sources have other cases, and that is no doing of the patch.
    dropped_cases = changes.has_fewer and result.run.has_plain_baseline
    return bool(suite is None or suite.problem or changes.new_failures or changes.newly_unsupported or dropped_cases)


def _of_benchmark(result: Result, breakdown: Breakdown | None) -> Conclusion:
    if breakdown:
        return Conclusion.FAILED if breakdown.spares_reference else Conclusion.UNFINISHED
    if unmeasured_tests(result) and result.run.has_plain_baseline and result.run.level != "imported":
        return Conclusion.FAILED
    if not (comparisons := comparisons_of(result)):
        return Conclusion.UNDECIDED
    return Conclusion.SLOWER if any(item.regression for item in comparisons) else Conclusion.DONE


def _passed_if(condition: bool) -> Conclusion:
    return Conclusion.PASSED if condition else Conclusion.FAILED
