"""Benchmark samples from many results, each placed by the model that it ran and the build that ran it."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TypeVar

from msgspec import structs

from patchforge.results.bench_settings import TestSettings, model_file_name
from patchforge.results.counting import counted
from patchforge.results.labels import FileName, is_named_after_its_file, label_of, squashed, stem_of, with_part
from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import ArmFacts, Benchmark, Execution, Imported
from patchforge.results.statistics import OPERATIONS
from patchforge.support.files import digest

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# Drivers spell one GPU as `Radeon 8060S Graphics` and as `AMD Radeon 8060S Graphics (RADV GFX1151) (radv)`.
_DEVICE_FILLER = re.compile(r"\([^()]*\)|\b(?:AMD|NVIDIA|GeForce|Graphics)\b")
_VULKAN_DRIVERS = {"radv": "RADV", "amd open-source driver": "AMDVLK", "amd proprietary driver": "AMD proprietary"}
_LARGEST = 1e12


@dataclass(frozen=True)
class ModelKey:
    """One model file, as far as logs can tell files apart."""

    name: str
    size: str
    file: str
    # The shortest of these that no other model has.
    title: str = ""


@dataclass(frozen=True)
class RankedBuild:
    """What is ranked. Fields after the name tell apart those that share one."""

    name: str
    folder: str = ""
    build: str = ""
    backend: str = ""
    device: str = ""
    driver: str = ""
    # A digest of what a declared arm was.
    declaration: str = ""


@dataclass(frozen=True)
class Point:
    run: Run
    sample: Sample
    trial: TestSettings
    label: str
    model: ModelKey
    contestant: RankedBuild
    file_name: FileName | None


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def is_ranked(run: Run) -> bool:
    """The two arms of a plain `bench` have the same labels in every result, so they name no build."""
    return isinstance(run.details, Imported) or (isinstance(run.details, Benchmark) and bool(run.details.declared))


def is_plausible(sample: Sample) -> bool:
    return 1 / _LARGEST < sample.value <= _LARGEST


def plain_device(name: str) -> str:
    return " ".join(_DEVICE_FILLER.sub(" ", name).split()).replace(" ,", ",") or name


def pooled(repeats: Sequence[Sample]) -> tuple[float, float]:
    """The mean of one process's repeats of a test, and the deviation of all that they timed."""
    values = [sample.value for sample in repeats]
    own = [it if isinstance(it := sample.fields.get("stddev_ts"), int | float) else 0 for sample in repeats]
    mean = statistics.fmean(values)
    return mean, math.hypot(*own, *(value - mean for value in values)) / math.sqrt(len(values))


def figure_of(points: Sequence[Point]) -> tuple[float, float, int]:
    """The mean, its spread and the number of rounds. With one round, the spread is the log's own."""
    rounds = [pooled([it.sample for it in own]) for own in grouped(points, _round).values()]
    means = [mean for mean, _ in rounds]
    return statistics.fmean(means), statistics.stdev(means) if means[1:] else rounds[0][1], len(rounds)


def _round(point: Point) -> tuple[str, int]:
    return point.run.id, point.sample.round


def points_of(results: Sequence[Result], *, are_of_one_model: bool = False) -> list[Point]:
    """`are_of_one_model` is the user's word for the logs that name none. Without it, each of those stands alone."""
    points = [point for result in counted(results) for point in _of_result(result, are_of_one_model)]
    models = _told_apart(dict.fromkeys(point.model for point in points))
    placed = []
    for model, own in grouped(points, lambda point: models[point.model]).items():
        named = _named(own)
        placed += [replace(point, model=model, contestant=named[point.contestant]) for point in own]
    return placed


def _of_result(result: Result, are_of_one_model: bool) -> Iterator[Point]:
    run, details, samples = result.run, result.run.details, result.samples
    if isinstance(details, Imported) and any(not it.model for it in samples):
        first, *others = stem_of(details.file).split("__")
        unnamed = "" if are_of_one_model else f"the model of {first}"
        name = details.model or (first if others else unnamed)
        samples = tuple(structs.replace(it, model=it.model or name) for it in samples)
    clean = [(sample, TestSettings.of(sample)) for sample in samples if not sample.contended and is_plausible(sample)]
    for (name, arm), own in grouped(clean, lambda pair: (pair[0].model, pair[0].arm)).items():
        label, file_name = arm, None
        if isinstance(details, Imported):
            label, file_name = label_of(run), FileName.of(details.file, name, [trial for _, trial in own])
            backend = run.backend or own[0][1].facts.get("backends", "")
            contestant = RankedBuild(label, "", run.subject.commit or "", backend, plain_device(run.machine.device))
            driver = next((it for mark, it in _VULKAN_DRIVERS.items() if mark in run.machine.device.lower()), "")
            contestant = replace(contestant, driver=driver)
            if is_named_after_its_file(details):
                contestant = replace(contestant, name=with_part(file_name.rest, details.part), folder=details.folder)
        else:
            facts = details.declared.get(arm, ArmFacts()) if isinstance(details, Benchmark) else ArmFacts()
            made_of = (facts.patches, facts.rocm, facts.flags, facts.environment, facts.arguments, facts.compiler)
            declaration = digest(made_of, run.environment, run.subject.arm_sources.get(arm))[:6]
            device = plain_device(facts.device or run.machine.device)
            is_idle = facts.executions.get(name if run.models else OPERATIONS) is Execution.NOT_RUN
            shown = with_part(arm, "its patches did NOT run" * is_idle)
            contestant = RankedBuild(
                shown, "", (facts.commit or "")[:9], facts.backend, device, declaration=declaration
            )
        for sample, trial in own:
            file = trial.facts.get("model_filename") or model_file_name(file_name.model if file_name else "")
            if not file_name and file and "/" in name:
                file = name  # `bench` adds the folder to tell apart files of one name.
            model = ModelKey(trial.facts.get("model_type", name), trial.facts.get("model_size", ""), file)
            yield Point(run, sample, trial, label, model, contestant, file_name)


def _told_apart(models: Iterable[ModelKey]) -> dict[ModelKey, ModelKey]:
    """A log that leaves out the size or the file joins the one model that it can be, if there is only one."""
    whole = {}
    for namesakes in grouped(models, lambda model: model.name).values():
        spellings = {squashed(model.file): model.file for model in namesakes}
        for model in namesakes:
            fitting = [
                other
                for other in namesakes
                if all(
                    not ours or not theirs or squashed(ours) == squashed(theirs)
                    for ours, theirs in ((model.size, other.size), (model.file, other.file))
                )
            ]
            sizes, files = {it.size for it in fitting} - {""}, {spellings[squashed(it.file)] for it in fitting} - {""}
            whole[model] = ModelKey(model.name, *("" if len(it) != 1 else min(it) for it in (sizes, files)))
    titled = {}
    for title, alike in grouped(set(whole.values()), _plainest_name).items():
        telling = [it for it in ("name", "file", "size") if len({getattr(model, it) for model in alike}) > 1]
        for model in alike:
            mark = " ".join(getattr(model, it) for it in telling if getattr(model, it))
            titled[model] = replace(model, title=with_part(title, mark))
    return {model: titled[same] for model, same in whole.items()}


def _plainest_name(model: ModelKey) -> str:
    """A file such as model.gguf says less than the log."""
    return model.file if any(map(str.isdigit, model.file)) else model.name or "unnamed"


def _named(points: Sequence[Point]) -> dict[RankedBuild, RankedBuild]:
    """Each contestant of one model gets a name of its own, which holds its device if they have several."""
    devices = _devices(points)
    known = {it: replace(it, device=devices[it.device]) for it in dict.fromkeys(point.contestant for point in points)}
    are_mixed = len(set(devices.values()) - {""}) > 1
    names = {it: it.name + f" on {it.device}" * (are_mixed and it.device not in it.name) for it in known.values()}
    for column in fields(RankedBuild)[1:]:
        for namesakes in grouped(names, names.__getitem__).values():
            marks = [getattr(it, column.name) for it in namesakes]
            short = [re.sub(r"^.{10,}?[-_](?=.{1,16}$)", "", mark) if len(mark) > 24 else mark for mark in marks]
            if len(set(marks)) > 1:
                for it, mark in zip(namesakes, short if len(set(short)) == len(set(marks)) else marks, strict=True):
                    names[it] = with_part(names[it], mark)
    return {old: replace(new, name=names[new]) for old, new in known.items()}


def _devices(points: Sequence[Point]) -> dict[str, str]:
    """Some drivers say only `AMD Radeon Graphics`, which is the one GPU that others name with that architecture."""
    pairs = {(point.contestant.device, point.run.machine.architecture) for point in points}
    devices = {device: device for device, _ in pairs}
    unnamed = {architecture for device, architecture in pairs if device == "Radeon"}
    named = {device for device, architecture in pairs if architecture in unnamed} - {"Radeon"}
    if len(unnamed) == len(named) == 1 and "" not in unnamed:
        devices["Radeon"] = min(named)
    return devices
