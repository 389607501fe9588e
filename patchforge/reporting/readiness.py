"""What a maintainer would send a pull request back for, each with the command that settles it. Unknown is open."""

import fnmatch
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from patchforge.backends.registry import GPU_BACKENDS
from patchforge.experiment.preparing import Experiment
from patchforge.patching.catalog import Patch
from patchforge.project import Project
from patchforge.reporting.evidence import Evidence, place_of
from patchforge.reporting.format_rules import findings
from patchforge.reporting.phrases import change_of, device_of
from patchforge.results.conclusions import conclusion_of
from patchforge.results.model import Conclusion, Result, Run
from patchforge.results.payloads import Execution, Kind, Tests
from patchforge.results.statistics import Comparison, comparisons_of
from patchforge.support.errors import listed

_LINE_CHECKS = {"ascii": "ASCII only", "whitespace": "no whitespace errors", "format": "the checkout's format rules"}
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
            "test": layout.test and self._command("test"),
            "quality": layout.quality and self._command("test", "--model MODEL --text TEXT"),
            "bench": layout.bench and self._command("bench", "--model MODEL"),
        }
        items = [self._evidence_item(kind, str(command)) for kind, command in needed.items() if command]
        return [*items, self._guarded(), self._no_regression(), *self._switch_items(), *self._line_items()]

    def _command(self, verb: str, *more: str, settings: Sequence[str] | None = None) -> str:
        given = [f"{name}={value}" for name, value in self.settings.items()] if settings is None else settings
        flags = (word for setting in given for word in ("--set", setting))
        return " ".join([shlex.join(["patchforge", verb, self.patch.name, *self.project.flags, *flags]), *more])

    def _evidence_item(self, kind: Kind, command: str) -> Item:
        problem = next(self._problems(kind), None)
        ids = ", ".join(result.run.id for result in self.evidence.of(kind) if self._counts(result))
        return Item(f"{kind} evidence", problem is None, problem or ids, command)

    def _problems(self, kind: Kind) -> Iterator[str]:
        results = self.evidence.of(kind)
        if not results:
            was_recorded = any(run.kind == kind for run in self.evidence.stale)
            yield "stale: it is about another diff or other upstream sources" if was_recorded else "missing"
        latest = {place_of(result.run): result for result in results}.values()
        for result in results:
            conclusion = _conclusion(result)
            # What may be no fault of the patch, such as a mistyped argument, holds only until something else is run.
            is_open = not _is_good(conclusion) and any(result is other for other in latest)
            if is_open or (conclusion is Conclusion.FAILED and not _fails_in_the_reference_too(result.run)):
                yield f"{conclusion} on {device_of(result.run)} ({result.run.id})"
        if any(map(self._counts, results)):
            return
        if kind == "check":
            yield "no mutation of the patched code was caught, so nothing shows that the code ran"
        elif not (shipped := [result.run for result in results if self._is_as_shipped(result.run)]):
            devices = ", ".join(sorted({device_of(result.run) for result in results}))
            yield f"from {devices}, not from the patched code as it ships on {', '.join(self._gate) or 'a GPU'}"
        elif any(run.execution is Execution.UNKNOWN for run in shipped):
            yield "the patched code is not known to have run. A [[witness]] in patch.toml would show it"
        else:
            yield f"the patched code did not run on {device_of(shipped[-1])}. Choose work that reaches it"

    def _counts(self, result: Result) -> bool:
        """Whether it shows something of the patched code. A trace is of the workload, and the emulator is no GPU."""
        run = result.run
        if not _is_good(_conclusion(result)):
            return False
        return run.kind == "profile" or (
            run.execution is Execution.SEEN and (run.kind == "check" or self._is_as_shipped(run))
        )

    @property
    def _gate(self) -> tuple[str, ...]:
        return self.experiment.subject.patches[0].gate

    def _is_as_shipped(self, run: Run) -> bool:
        backends = self.patch.manifest.backends or [backend.name for backend in GPU_BACKENDS]
        is_in_gate = any(fnmatch.fnmatchcase(run.machine.architecture, pattern) for pattern in self._gate or ("*",))
        return run.backend in backends and is_in_gate and not run.subject.measuring

    def _guarded(self) -> Item:
        benchmarks = [result.run for result in self.evidence.of("bench") if self._counts(result)]
        detail = ", ".join(run.id for run in benchmarks if not run.guarded) if benchmarks else _NO_BENCHMARK
        return Item("benchmarks guarded", not detail, detail, self._command("bench"))

    def _no_regression(self) -> Item:
        """A loss beyond the margin must be ruled out, also on models that do not reach the patched code."""
        benchmarks, slower, doubtful = self.evidence.of("bench"), [], []
        for result in (result for result in benchmarks if self._is_as_shipped(result.run)):
            # A wide margin on the command line must not turn a loss into parity.
            margin = min(self.project.config.bench.margin_percent, result.run.margin_percent)
            for item in comparisons_of(result):
                if item.interval_percent and item.interval_percent[1] < -margin:
                    slower.append(_describe(item, result.run))
                elif not item.rules_out_a_loss_of(margin) and (result.run.finished or item.change_percent < -margin):
                    doubtful.append(f"{_describe(item, result.run)} may be over {margin:g}% slower")
        if slower:
            tunable = any(parameter.tune for parameter in self.patch.manifest.parameters.values())
            command = (
                self._command("tune", settings=()) if tunable else f"change the patch, then {self._command('bench')}"
            )
            return Item("no regression", False, "; ".join(slower), command)
        if doubtful:
            command = self._command("bench", "--resume --rounds N  # with the models and arguments of that run")
            return Item("no regression", False, listed(doubtful), command)
        is_known = any(map(self._counts, benchmarks))
        return Item("no regression", is_known, "" if is_known else _NO_BENCHMARK, self._command("bench"))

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


def _fails_in_the_reference_too(run: Run) -> bool:
    tests = run.details
    if not isinstance(tests, Tests) or tests.new_failures or run.reference not in tests.suites:
        return False
    reference = tests.suites[run.reference]
    return bool(reference.problem) and all(suite.passed >= reference.passed for suite in tests.suites.values())


def _describe(item: Comparison, run: Run) -> str:
    change, interval = change_of(item)
    return f"{item.model} {item.test} {change} ({interval}) on {device_of(run)}"
