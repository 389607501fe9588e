"""With no GPU, the variants of launch tables are compiled for one, and tested on the emulator. None wins."""

import itertools
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from patchforge.build.unit_sources import UnitSources
from patchforge.devices import host
from patchforge.devices.emulator import EMULATOR
from patchforge.emulator.arms import emulated
from patchforge.emulator.testing import run_emulated_tests
from patchforge.emulator.work import Work
from patchforge.kernels.machine_code import Assembler, units_of
from patchforge.measure.arms import BuildOptions, ComparisonFlags
from patchforge.measure.preparing import prepare
from patchforge.measure.testing import DEFAULT_TIMEOUT_S
from patchforge.results.model import Case, Outcome
from patchforge.results.payloads import Execution, Tests
from patchforge.support.errors import BadInput
from patchforge.support.progress import say
from patchforge.tuning.entries import Call, Changes, Entry, ModelTest, spelled
from patchforge.tuning.libraries import VariantCompiler
from patchforge.tuning.rows import Row
from patchforge.tuning.table_patch import TablePatch
from patchforge.workspace.scripts import run_script


def guessed_choices(patch: TablePatch) -> dict[Entry, list[Row]]:
    tables, calls = patch.tables, list[Call]()
    for model in patch.models:
        finished = run_script(
            patch.project.checkout.target, str(tables.folder / tables.file.guessed_calls), str(model.path)
        )
        if not finished.ok:
            raise BadInput(f"cannot read the shapes of {model.path}: {finished.tail(1)}. Check that the file is whole.")
        calls += [Call(ModelTest(model.name, 0, 0, 1), line, 0) for line in finished.stdout.splitlines()]
    entries = tables.entries_of(calls, {}, tables.file.tables)
    return {entry: own for entry in entries if (own := tables.choices_for(entry, {}))}


def checked_variants(
    patch: TablePatch, choices: Mapping[Entry, Sequence[Row]], options: BuildOptions, deadline: float
) -> Iterator[Case]:
    """Each turn gives every entry its next setting. A variant that a search would drop untimed is `unsupported`."""
    project, tables = patch.project, patch.tables
    assembler, units = Assembler.of(project.checkout, options.architecture or ""), units_of(project.checkout)
    compiler = VariantCompiler(
        tables,
        project.sources(),
        assembler.compiler.backend,
        assembler.compiler.units,
        lambda sources: assembler.unit(UnitSources(sources, units), tables.file.unit),
        options.jobs or host.cpu_count(),
    )
    turns = list(itertools.zip_longest(*choices.values()))
    for number, settings in enumerate(turns, 1):
        variants = [(entry, setting) for entry, setting in zip(choices, settings, strict=True) if setting]
        say(f"turn {number} of {len(turns)}: compiling {len(variants)} variants for {assembler.architecture}")
        libraries, built = compiler.compile(variants, {}, math.inf), dict[Entry, Row]()
        for entry, setting in variants:
            if isinstance(why := libraries[entry, spelled(setting)], str):
                yield _case(entry, setting, "unsupported", " ".join(why.split())[:300])
            else:
                built[entry] = setting
        yield from _emulated(patch, built, {entry: own[0] for entry, own in choices.items()}, options) if built else ()
        if time.monotonic() > deadline:
            return


def _emulated(patch: TablePatch, changes: Changes, cases_for: Changes, options: BuildOptions) -> Iterator[Case]:
    """The test cases are the same in each turn, so that they are compiled once."""
    draft, options = patch.draft(changes, cases_for), replace(options, backend=EMULATOR.name)
    with patch.project_with(draft) as project, prepare(project, ComparisonFlags((patch.name,)), options) as experiment:
        narrowed = (patch.tables.file.case_filter, patch.cases_of([*changes]))
        work = Work(DEFAULT_TIMEOUT_S, arguments=narrowed, only_new_cases=True, shrinks=False)
        run, cases = run_emulated_tests(emulated(experiment, project.config.build.flags), work)
    assert isinstance(run.details, Tests)
    for entry, setting in changes.items():
        own = [it for it in cases if it.arm != run.reference and re.search(patch.cases_of([entry]), it.name)]
        if failure := next((it for it in own if it.name in run.details.new_failures), None):
            yield _case(entry, setting, "failed", f"with this turn's other settings, {failure.name}: {failure.detail}")
        elif run.execution is Execution.SEEN and any(it.outcome == "passed" for it in own):
            yield _case(entry, setting, "passed")
        else:
            yield _case(entry, setting, "failed", "no case ran it")


def _case(entry: Entry, setting: Row, outcome: Outcome, detail: str = "") -> Case:
    return Case(label := f"{entry}: {spelled(setting)}", outcome, detail, label)
