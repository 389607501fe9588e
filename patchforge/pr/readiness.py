"""What a maintainer would send a pull request back for, each with the command that settles it. Unknown is open."""

import fnmatch
import itertools
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from patchforge.devices.backends import CPU, GPU_BACKENDS
from patchforge.devices.protocol import SOFTWARE
from patchforge.kernels.machine_code import ChangedUnits
from patchforge.measure.preparing import Experiment
from patchforge.patching.catalog import Patch
from patchforge.patching.project import Project
from patchforge.pr.evidence import Evidence, place_of, rounds_of
from patchforge.pr.format_rules import findings
from patchforge.reporting.phrases import change_of, device_of
from patchforge.results.conclusions import conclusion_of
from patchforge.results.model import Conclusion, Result, Run
from patchforge.results.payloads import Benchmark, Execution, Kind, MachineCode, Tests
from patchforge.results.provenance import relevant_environment
from patchforge.results.statistics import MAX_USEFUL_ROUNDS, MIN_ROUNDS, Comparison, comparisons_of
from patchforge.support.errors import listed

_LINE_CHECKS = {"ascii": "ASCII only", "whitespace": "no whitespace errors", "format": "the checkout's format rules"}
_NOT_FOR_A_FIX: tuple[Kind, ...] = ("profile", "quality", "bench")
# `tune` has changed only launch shapes, and has looked at each variant's spills and at the model's logits with it.
_NOT_FOR_TABLES: tuple[Kind, ...] = ("asm", "quality")
_NO_BENCHMARK = "unknown: no benchmark of the patched code as it ships"


@dataclass(frozen=True)
class Item:
    """One line of the readiness list."""

    name: str
    ok: bool
    detail: str
    command: str


@dataclass(frozen=True)
class Readiness:
    """Holds one patch's evidence against what a pull request needs."""

    project: Project
    experiment: Experiment
    patch: Patch
    # Those that `pr` was given, which each command needs too.
    settings: Mapping[str, str]
    evidence: Evidence

    def items(self) -> list[Item]:
        manifest, layout = self.patch.manifest, self.experiment.checkout.layout
        needed: dict[Kind, object] = {
            "profile": manifest.profile and self._command("profile", "--from TRACE", settings=()),
            "check": manifest.harness and self._command("check"),
            "asm": not manifest.harness and self._changes_kernels and self._command("asm"),
            "test": layout.test and self._command("test"),
            "quality": layout.quality and self._command("test", "--model MODEL --text TEXT"),
            "bench": (layout.bench or layout.operation_bench) and self._bench_command("--model MODEL"),
        }
        spared = (*_NOT_FOR_A_FIX * self._is_a_fix, *_NOT_FOR_TABLES * bool(self.evidence.of("tune")))
        wanted = {kind: str(it) for kind, it in needed.items() if it and kind not in spared}
        return [
            *itertools.starmap(self._evidence_item, wanted.items()),
            *([] if self._is_a_fix else [self._guarded()]),
            *([self._no_regression()] if self.evidence.of("bench") or not self._is_a_fix else []),
            *self._other_failures(wanted),
            *self._switch_items(),
            *self._line_items(),
        ]

    @cached_property
    def _is_a_fix(self) -> bool:
        """Whether some case fails without the patch, and passes with it."""
        counted = (result.run.details for result in self.evidence.of("test") if self._counts(result))
        return any(isinstance(tests, Tests) and tests.fixed for tests in counted)

    @property
    def _changes_kernels(self) -> bool:
        units = self.experiment.checkout.layout.units
        is_for_a_gpu = not {"hip", "cuda"}.isdisjoint(self._backends) and units and units.assembly_flags
        return bool(is_for_a_gpu and ChangedUnits.of(self.experiment).paths)

    @property
    def needs_a_gpu(self) -> bool:
        return CPU.name not in self._backends

    @cached_property
    def _backends(self) -> list[str]:
        """Those that it is for: as it says, or else as the files that it changes do."""
        layout, (old, new) = self.experiment.checkout.layout, self.experiment.arms
        paths = new.sources.differing_from(old.sources)
        owners = layout.backends_owning(paths)
        usual = [CPU] if paths and all(map(layout.is_for_the_cpu, paths)) else GPU_BACKENDS
        return [*(self.patch.manifest.backends or owners)] or [backend.name for backend in usual]

    def _command(self, verb: str, *more: str, settings: Sequence[str] | None = None) -> str:
        given = [f"{name}={value}" for name, value in self.settings.items()] if settings is None else settings
        flags = (word for setting in given for word in ("--set", setting))
        return " ".join([shlex.join(["patchforge", verb, self.patch.name, *self.project.flags, *flags]), *more])

    def _bench_command(self, *more: str) -> str:
        """A target with no model to run times the patch's operations."""
        layout = self.experiment.checkout.layout
        if layout.operation_bench and not layout.bench:
            tested = (it.run.details for it in self.evidence.of("test"))
            reaching = (op for it in tested if isinstance(it, Tests) for lines in it.lines or () for op in lines.tests)
            return self._command(
                "bench", f"-o {','.join(self.patch.manifest.operations or dict.fromkeys(reaching)) or 'OP'}"
            )
        return self._command("bench", *more)

    def _repeating(self, result: Result | None, *more: str) -> str | None:
        """The command that does a result's work again, with the variables that it had."""
        if result is None or not result.run.repeat:
            return None
        (verb, *flags), then = result.run.repeat, result.run.environment
        now = relevant_environment({}) if result.run.commands else {}
        variables = [
            *(f"-u{name}" for name in now if name not in then),
            *(f"{name}={it}" for name, it in then.items() if now.get(name) != it and name.isidentifier()),
        ]
        rounds = [f"--rounds={rounds_of(result)}"] if rounds_of(result) > MIN_ROUNDS and not more else []
        command = self._command(verb, *more, *rounds, shlex.join(flags))
        return f"{shlex.join(['env', *variables])} {command}" if variables else command

    def _evidence_item(self, kind: Kind, command: str) -> Item:
        problem, culprit = next(self._problems(kind), (None, None))
        ids = ", ".join(result.run.id for result in self.evidence.of(kind) if self._counts(result))
        return Item(f"{kind} evidence", problem is None, problem or ids, self._repeating(culprit) or command)

    def _problems(self, kind: Kind) -> Iterator[tuple[str, Result | None]]:
        """Each with the result that must be done again, if there is one."""
        results = self.evidence.of(kind)
        if not results:
            was_recorded = any(run.kind == kind for run in self.evidence.stale)
            yield "stale: it is about another diff, harness or upstream" if was_recorded else "missing", None
        latest = {place_of(result.run): result for result in results}.values()
        for result in filter(_can_hold_back, results):
            conclusion = _conclusion(result)
            # What may be no fault of the patch, such as a mistyped argument, holds only until something else is run.
            # Work that missed the patched code is named below, unless other work reached it.
            is_open = (
                not _is_good(conclusion) and not _missed_the_code(result) and any(result is other for other in latest)
            )
            if is_open or _is_the_patchs_failure(result):
                yield _named(result), result if _is_the_patchs_failure(result) else None
        if not (counted := [result.run for result in results if self._counts(result)]):
            yield self._why_none_counts(kind, results), None
        # `tune` runs every case of the types whose entries it changes.
        elif kind == "test" and not self.evidence.of("tune") and (untested := self._untested(counted)):
            yield f"{', '.join(untested)} of the patch's `operations` did not run in full", None

    def _untested(self, runs: Sequence[Run]) -> list[str]:
        whole = [run.details for run in runs if isinstance(run.details, Tests) and not run.details.arguments]
        operations = self.patch.manifest.operations
        return [name for name in operations if all(name not in (tests.only or name).split(",") for tests in whole)]

    def _why_none_counts(self, kind: Kind, results: Sequence[Result]) -> str:
        if all(self._lacks_a_model(result.run) for result in results):
            return "only single operations were timed, and no model"
        if all(_has_own_cases(result.run) for result in results):
            return "only the cases of --case, --model or `tune -o` ran, which a reviewer cannot repeat"
        if kind == "asm":
            return "it compared no file"
        if kind == "check":
            return "no mutation of the patched code was caught, so nothing shows that the code ran"
        if not (shipped := [result.run for result in results if self._is_as_shipped(result.run)]):
            devices = ", ".join(sorted({device_of(result.run) for result in results}))
            kind_of_device = "the CPU" if self._backends == ["cpu"] else "a GPU"
            said = f"from {devices}, not from the patched code as it ships on {', '.join(self._gate) or kind_of_device}"
            is_cpu_code = any(it.run.backend == CPU.name and it.run.execution is Execution.SEEN for it in results)
            return said + '. If it is meant for the CPU, put backends = ["cpu"] into patch.toml' * is_cpu_code
        if shipped[-1].execution is Execution.UNKNOWN:
            return "the patched code is not known to have run. A [[witness]] in patch.toml would show it"
        return f"the patched code did not run on {device_of(shipped[-1])}. Choose work that reaches it"

    def _counts(self, result: Result) -> bool:
        """Whether it shows something of the patched code. A trace is of the workload, and the emulator is no GPU."""
        run = result.run
        if not _is_good(_conclusion(result)) or self._lacks_a_model(run) or _has_own_cases(run):
            return False
        if isinstance(run.details, MachineCode):
            return any(compiled.files for compiled in run.details.architectures)
        return run.kind == "profile" or (
            run.execution is Execution.SEEN and (run.kind == "check" or self._is_as_shipped(run))
        )

    def _lacks_a_model(self, run: Run) -> bool:
        return run.kind == "bench" and not run.models and self.experiment.checkout.layout.bench is not None

    @property
    def _gate(self) -> tuple[str, ...]:
        return self.experiment.subject.patches[0].gate

    def _is_as_shipped(self, run: Run) -> bool:
        is_in_gate = any(fnmatch.fnmatchcase(run.machine.architecture, pattern) for pattern in self._gate or ("*",))
        is_real = not run.subject.measuring and not run.machine.device.endswith(SOFTWARE)
        return run.backend in self._backends and is_in_gate and is_real

    def _guarded(self) -> Item:
        benchmarks = [result for result in self.evidence.of("bench") if self._counts(result)]
        unguarded = [result for result in benchmarks if not result.run.guarded]
        detail = ", ".join(result.run.id for result in unguarded) if benchmarks else _NO_BENCHMARK
        command = self._repeating(next(iter(unguarded), None)) or self._bench_command()
        return Item("benchmarks guarded", not detail, detail, command)

    def _no_regression(self) -> Item:
        """A loss beyond the margin must be ruled out, also on models that do not reach the patched code."""
        benchmarks, slower, doubtful = self.evidence.of("bench"), [], dict[str, Result]()
        for result in (result for result in benchmarks if self._is_as_shipped(result.run)):
            # A wide margin on the command line must not turn a loss into parity.
            margin = min(self.project.config.bench.margin_percent, result.run.margin_percent)
            for item in comparisons_of(result):
                if item.interval_percent and item.interval_percent[1] < -margin:
                    slower.append(_describe(item, result.run))
                elif not item.rules_out_a_loss_of(margin) and (result.run.finished or item.change_percent < -margin):
                    doubtful[f"{_describe(item, result.run)} may be over {margin:g}% slower"] = result
        if slower:
            tunable = any(parameter.tune for parameter in self.patch.manifest.parameters.values())
            command = (
                self._command("tune", settings=()) if tunable else f"change the patch, then {self._bench_command()}"
            )
            return Item("no regression", False, "; ".join(slower), command)
        if doubtful:
            first = next(iter(doubtful.values()))
            more = f"--resume --rounds={min(max(2 * rounds_of(first), MIN_ROUNDS), MAX_USEFUL_ROUNDS)}"
            command = self._repeating(first, more) or self._bench_command()
            return Item("no regression", False, listed(doubtful, 2), command)
        is_known = self._is_a_fix or any(map(self._counts, benchmarks))
        return Item("no regression", is_known, "" if is_known else _NO_BENCHMARK, self._bench_command())

    def _other_failures(self, required: Collection[Kind]) -> Iterator[Item]:
        """Only when there is one: of work that nothing requires, or of this diff before the sources changed."""
        evidence, harness = self.evidence, self.patch.manifest.harness
        kernels, has_whole_kernels = evidence.of("kernel-bench"), bool(harness and not harness.omits)
        earlier = [result for result in evidence.left_behind if result.run.has_plain_baseline]
        kinds: tuple[Kind, ...] = ("build", "asm", *(_NOT_FOR_A_FIX if self._is_a_fix else ("quality",)))
        optional = [it for kind in kinds if kind not in required for it in evidence.of(kind)]
        found = [result for result in (*optional, *kernels, *earlier) if _is_the_patchs_failure(result)]
        timed = [result for result in (*kernels, *earlier) if result.run.kind == "bench" or has_whole_kernels]
        found += [item for item in timed if self._is_as_shipped(item.run) and _conclusion(item) is Conclusion.SLOWER]
        if found:
            details = (f"{item.run.kind} {_named(item)}" + ", on other sources" * (item in earlier) for item in found)
            command = self._repeating(found[0]) or f"patchforge results show {found[0].run.id}  # and run that again"
            yield Item("no other failure", False, listed(details), command)

    def _switch_items(self) -> Iterator[Item]:
        if switch := self.patch.manifest.switch:
            use = self.experiment.subject.patches[0]
            kept = [setting for setting in use.settings if not setting.startswith(f"{switch.parameter}=")]
            left_in = bool(use.parameters.get(switch.parameter))
            command = self._command("apply", settings=[*kept, f"{switch.parameter}=false"])
            yield Item("no measuring switch", not left_in, switch.variable * left_in, command)

    def _line_items(self) -> Iterator[Item]:
        found = list(findings(self.experiment.base, self.experiment.change.tree))
        command = f"correct the templates in {self.patch.folder}, then {self._command('apply')}"
        for kind, name in _LINE_CHECKS.items():
            texts = [finding.text for finding in found if finding.kind == kind]
            yield Item(name, not texts, "; ".join(texts[:5]), command)


def _conclusion(result: Result) -> Conclusion:
    """An earlier release may have passed what its own cases and figures speak against."""
    return conclusion_of(result) if _is_good(result.run.conclusion) else result.run.conclusion


def _is_good(conclusion: Conclusion) -> bool:
    """Being slower has an item of its own."""
    return conclusion in (Conclusion.PASSED, Conclusion.DONE, Conclusion.SLOWER)


def _has_own_cases(run: Run) -> bool:
    return isinstance(run.details, Tests | Benchmark) and run.details.has_own_cases


def _missed_the_code(result: Result) -> bool:
    return result.run.execution is Execution.NOT_RUN and _conclusion(result) is Conclusion.UNDECIDED


def _can_hold_back(result: Result) -> bool:
    """Tests on a GPU are needed in any case, and they settle what the emulator could not tell."""
    tests = result.run.details
    if not isinstance(tests, Tests) or tests.emulated is None:
        return True
    is_doubtful = bool(tests.new_failures) and set(tests.new_failures) == set(tests.emulated.lockstep_failures)
    return _conclusion(result) is Conclusion.FAILED and not is_doubtful


def _named(result: Result) -> str:
    return f"{_conclusion(result)} on {device_of(result.run)} ({result.run.id})"


def _is_the_patchs_failure(result: Result) -> bool:
    return _conclusion(result) is Conclusion.FAILED and not _fails_in_the_reference_too(result.run)


def _fails_in_the_reference_too(run: Run) -> bool:
    tests = run.details
    if not isinstance(tests, Tests) or tests.new_failures or run.reference not in tests.suites:
        return False
    reference = tests.suites[run.reference]
    return bool(reference.problem) and all(suite.passed >= reference.passed for suite in tests.suites.values())


def _describe(item: Comparison, run: Run) -> str:
    change, interval = change_of(item)
    return f"{item.model} {item.test} {change} ({interval}) on {device_of(run)}"
