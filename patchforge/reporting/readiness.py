"""What a maintainer would send a pull request back for, each with the command that settles it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from patchforge.experiment.arms import Arms
from patchforge.patching.catalog import Patch
from patchforge.reporting.evidence import Evidence
from patchforge.reporting.format_rules import findings
from patchforge.reporting.views import device_of
from patchforge.results.statistics import comparisons_of

_LINE_CHECKS = {"ascii": "ASCII only", "whitespace": "no whitespace errors", "format": "the checkout's format rules"}


@dataclass(frozen=True)
class Item:
    name: str
    ok: bool
    detail: str
    command: str


def readiness(arms: Arms, patch: Patch, evidence: Evidence) -> list[Item]:
    manifest, layout, use = patch.manifest, arms.checkout.layout, arms.subject.patches[0]

    def command(verb: str, *more: str) -> str:
        return " ".join([shlex.join(["patchforge", verb, patch.name, "-C", str(arms.checkout.root)]), *more])

    needed = {
        "profile": manifest.profile and command("profile", "--from TRACE"),
        "check": manifest.harness and command("check"),
        "test": layout.test and command("test"),
        "quality": layout.quality and command("test", "--model MODEL --text TEXT"),
        "bench": layout.bench and command("bench", "--model MODEL"),
    }
    items = [_evidence(evidence, kind, settle) for kind, settle in needed.items() if settle]
    benches = [result for result in evidence.of("bench") if evidence.is_on_gate(result.run)]
    unguarded = [result.run.id for result in benches if not result.run.guarded]
    items.append(Item("benchmarks guarded", not unguarded, ", ".join(unguarded), command("bench")))
    slower = [
        f"{item.model} {item.test} {item.change_percent:+.1f}% on {device_of(result.run)}"
        for result in benches
        for item in comparisons_of(result)
        if item.regression
    ]
    items.append(Item("no regression", not slower, "; ".join(slower), command("tune")))
    if switch := manifest.switch:
        kept = [
            f"--set {shlex.quote(setting)}"
            for setting in use.settings
            if not setting.startswith(f"{switch.parameter}=")
        ]
        left_in = bool(use.parameters.get(switch.parameter))
        items.append(Item("no measuring switch", not left_in, switch.variable * left_in, command("apply", *kept)))
    found = list(findings(arms.baseline.tree, arms.patched.tree))
    for kind, name in _LINE_CHECKS.items():
        texts = [finding.text for finding in found if finding.kind == kind]
        items.append(
            Item(
                name,
                not texts,
                "; ".join(texts[:5]),
                f"correct the templates in {patch.folder}, then {command('apply')}",
            )
        )
    return items


def _evidence(evidence: Evidence, kind: str, command: str) -> Item:
    name = f"{kind} evidence"
    results = evidence.of(kind)
    for problem in _problems(evidence, kind):
        return Item(name, False, problem, command)
    return Item(name, True, ", ".join(result.run.id for result in results), command)


def _problems(evidence: Evidence, kind: str) -> Iterator[str]:
    runs = [result.run for result in evidence.of(kind)]
    if not runs:
        was_recorded = any(run.kind == kind for run in evidence.stale)
        yield "stale: it is about another diff or other upstream sources" if was_recorded else "missing"
    yield from (f"failed on {device_of(run)} ({run.id})" for run in runs if run.passed is False)
    yield from (f"undecided on {device_of(run)} ({run.id})" for run in runs if run.is_undecided)
    # The emulator and a trace read from a file have no architecture of their own.
    if kind not in ("check", "profile") and not any(map(evidence.is_on_gate, runs)):
        gate = ", ".join(evidence.subject.patches[0].gate) or "any device"
        yield f"from {', '.join(sorted(set(map(device_of, runs))))}, not from the patched code as it ships on {gate}"
