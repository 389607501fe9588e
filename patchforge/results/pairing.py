"""Two sets of imports as the arms of one benchmark."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from patchforge.results.bench_settings import TestSettings, shared_names
from patchforge.results.conclusions import concluded
from patchforge.results.counting import counted
from patchforge.results.labels import label_of
from patchforge.results.model import BASELINE, PATCHED, Result, Run, Sample
from patchforge.results.payloads import Benchmark, Execution
from patchforge.results.points import grouped, is_plausible, plain_device, pooled
from patchforge.support.errors import BadInput, listed

# The run holds these in one form, whatever the log's format.
_OF_THE_RUN = {"build_commit", "build_number", "backends", "gpu_info", "model_type"}
# Only some formats state these, so their absence is no difference.
_OFTEN_UNSTATED = {"cpu_info", "model_filename", "model_size", "model_n_params"}

# A sample with its arm set, and where it comes from.
_Member = tuple[Run, Sample, TestSettings]


def as_arms(baseline: Sequence[Result], patched: Sequence[Result], margin_percent: float) -> Result:
    """Each process that ran a test is one round of it, however often it repeated the test."""
    members = [*_members(BASELINE, baseline), *_members(PATCHED, patched)]
    if dead := [arm for arm in (BASELINE, PATCHED) if all(sample.arm != arm for _, sample, _ in members)]:
        raise BadInput(f"every run of the {dead[0]} arm crashed, so it has no figure that counts. Name other runs.")
    tests = shared_names([(sample.model, sample.test, trial) for _, sample, trial in members])
    members = [(run, replace(sample, test=it), trial) for (run, sample, trial), it in zip(members, tests, strict=True)]
    by_test = grouped(members, lambda member: (member[1].model, member[1].test, member[1].unit))
    paired = [own for own in by_test.values() if len({sample.arm for _, sample, _ in own}) > 1]
    if not paired:
        old, new = (listed(f"{s.model} {s.test}" for it in arm for s in it.samples) for arm in (baseline, patched))
        raise BadInput(
            f"the two arms have no model and test in common: one has {old}; the other has {new}. "
            "Compare runs of the same model and sizes."
        )
    devices = {result.run.machine.device for result in (*baseline, *patched)} - {""}
    mixed = f"The arms come from different devices: {', '.join(sorted(devices))}."
    old, new = (listed(label_of(result.run) for result in arm) for arm in (baseline, patched))
    run = Run(
        id=f"{baseline[0].run.id}_{patched[0].run.id}",
        details=Benchmark(labels={BASELINE: old, PATCHED: new}, looks=1),
        execution=Execution.NO_PATCH,
        level="imported",
        finished=True,
        guarded=False,
        machine=patched[0].run.machine,
        margin_percent=margin_percent,
    ).noting(mixed if len(set(map(plain_device, devices))) > 1 else None, *_differences(paired))
    samples, are_uneven = _rounds(members)
    uneven = "One arm has more runs than the other. All of them count, and the rounds named are those of the other."
    return concluded(Result(run.noting(uneven if are_uneven else None), tuple(samples)))


def _members(arm: str, results: Sequence[Result]) -> Iterator[_Member]:
    for result in results:
        if result.run.kind != "import" or not result.samples:
            raise BadInput(f"{result.run.id} is not an imported benchmark. `patchforge results` lists those.")
    for result in counted(list({result.run.id: result for result in results}.values())):
        for sample in result.samples:
            if not is_plausible(sample):
                raise BadInput(
                    f"{result.run.id} holds {sample.value:g} for {sample.test}, which no benchmark gives. "
                    "Remove it with `patchforge results remove`, and import a corrected file."
                )
            yield result.run, replace(sample, arm=arm), TestSettings.of(sample)


def _rounds(members: Sequence[_Member]) -> tuple[list[Sample], bool]:
    """One sample for each process and test. Also says whether one arm has more than the other."""
    samples, are_uneven = [], False
    for own in grouped(members, lambda it: (it[1].model, it[1].test)).values():
        arms = [
            [
                _as_one([sample for _, sample, _ in it])
                for it in grouped(arm, lambda it: (it[0].id, it[1].round)).values()
            ]
            for arm in grouped(own, lambda it: it[1].arm).values()
        ]
        are_uneven |= len(set(map(len, arms))) > 1
        samples += [replace(sample, round=number) for arm in arms for number, sample in enumerate(arm, 1)]
    return samples, are_uneven


def _as_one(repeats: Sequence[Sample]) -> Sample:
    mean, spread = pooled(repeats)
    raw = tuple(value for sample in repeats for value in sample.raw)
    return replace(repeats[0], value=mean, raw=raw, fields=repeats[0].fields | {"stddev_ts": spread})


def _differences(paired: Sequence[Sequence[_Member]]) -> Iterator[str]:
    """All that is not the same throughout the rounds of some test."""
    found: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: {BASELINE: {}, PATCHED: {}})
    for members in paired:
        names = dict.fromkeys(name for _, _, trial in members for name in trial.facts if name not in _OF_THE_RUN)
        stated = [
            {"build": run.subject.commit or "", "backend": run.backend or trial.facts.get("backends", "")}
            | {name: trial.facts.get(name, "") if name in _OFTEN_UNSTATED else trial.value(name) for name in names}
            for run, _, trial in members
        ]
        for name in stated[0]:
            if len({values[name] for values in stated} - {""}) > 1:
                for (_, sample, _), values in zip(members, stated, strict=True):
                    found[name][sample.arm][values[name] or "not stated"] = None
    for name, arms in found.items():
        yield f"The arms differ in {name}: {listed(arms[BASELINE])} against {listed(arms[PATCHED])}."
