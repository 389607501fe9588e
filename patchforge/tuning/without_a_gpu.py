"""With no GPU, the variants of launch tables are compiled for one, and tested on the emulator. None wins."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from patchforge.build.unit_sources import UnitSources
from patchforge.cases.own import shapes_of
from patchforge.devices import host
from patchforge.devices.emulator import EMULATOR
from patchforge.emulator.arms import emulated
from patchforge.emulator.testing import run_emulated_tests
from patchforge.emulator.work import Work
from patchforge.kernels.machine_code import Assembler, units_of
from patchforge.measure.arms import BuildOptions, ComparisonFlags
from patchforge.measure.preparing import prepare
from patchforge.measure.testing import DEFAULT_TIMEOUT_S
from patchforge.measure.witness import counts_in
from patchforge.patching.tracing import lines_of
from patchforge.results.model import Case, Outcome
from patchforge.results.payloads import Tests
from patchforge.support.progress import say
from patchforge.tuning.entries import Call, Changes, Entry, ModelTest, spelled, variant_label
from patchforge.tuning.libraries import DOES_NOT_BUILD, VariantCompiler
from patchforge.tuning.rows import Row
from patchforge.tuning.table_patch import TablePatch


def guessed_choices(patch: TablePatch) -> dict[Entry, list[Row]]:
    tables, calls = patch.tables, list[Call]()
    for model in patch.models:
        script = str(tables.folder / tables.file.guessed_calls)
        lines = shapes_of(model.path, patch.project.checkout.target, script)
        calls += [Call(ModelTest(model.name, 0, 0, 1), line, 0) for line in lines]
    entries = tables.entries_of(calls, {}, tables.file.tables)
    return {entry: own for entry in entries if (own := tables.choices_for(entry, {}))}


class EmulatedVariants:
    """A variant that a search would drop untimed is `unsupported`."""

    def __init__(self, patch: TablePatch, choices: Mapping[Entry, Sequence[Row]], options: BuildOptions) -> None:
        project, self._patch, self._options = patch.project, patch, options
        assembler, units = Assembler.of(project.checkout, options.architecture or ""), units_of(project.checkout)
        self._compiler = VariantCompiler(
            patch.tables,
            project.sources(),
            assembler.compiler.backend,
            assembler.compiler.units,
            lambda sources: assembler.unit(UnitSources(sources, units), patch.tables.file.unit),
            options.jobs or host.cpu_count(),
        )
        self._variants = {variant_label(entry, it): (entry, it) for entry, own in choices.items() for it in own}
        # The test cases are the same in each turn, so that they are compiled once.
        self._cases_for = {entry: own[0] for entry, own in choices.items()}
        self.labels, self.compiler_version = [*self._variants], assembler.compiler.units.version

    def turn(self, pending: Sequence[str]) -> Iterator[Case]:
        """Gives every entry its next setting."""
        settings, built = dict[Entry, Row](), dict[Entry, Row]()
        for label in pending:
            settings.setdefault(*self._variants[label])
        count = len(self.labels) - len(pending) + len(settings)
        say(f"compiling {count} of {len(self.labels)} variants for {self._options.architecture}")
        libraries = self._compiler.compile([*settings.items()], {}, math.inf)
        for entry, setting in settings.items():
            if isinstance(why := libraries[entry, spelled(setting)], str):
                if why.startswith(DOES_NOT_BUILD):
                    self._compiler.require_the_untuned_code(entry, setting)
                yield _case(entry, setting, "unsupported", " ".join(why.split())[:300])
            else:
                built[entry] = setting
        while built:
            # One entry may send the cases of another to some other kernel, so those get a run of their own.
            judged = dict(self._tested(built))
            judged = judged or {it: _case(it, own, "failed", "no case ran it") for it, own in built.items()}
            built = {entry: setting for entry, setting in built.items() if entry not in judged}
            yield from judged.values()

    def _tested(self, changes: Changes) -> Iterator[tuple[Entry, Case]]:
        """Leaves out the entries that no case took."""
        patch, options = self._patch, replace(self._options, backend=EMULATOR.name)
        draft = patch.draft(changes, self._cases_for, holds_its_witness=True)
        with patch.project_with(draft) as project, prepare(project, ComparisonFlags((patch.name,)), options) as it:
            narrowed = (patch.tables.file.case_filter, patch.cases_of([*changes]))
            work = Work(DEFAULT_TIMEOUT_S, arguments=narrowed, only_new_cases=True, shrinks=False)
            run, cases = run_emulated_tests(emulated(it, project.config.build.flags), work)
            tests = run.details
            assert isinstance(tests, Tests) and tests.emulated
            ran = (own for own in tests.emulated.lines if own.state == "ran")
            lines = (lines_of(it.change.tree.read(own.file))[own.first - 1 : own.last] for own in ran)
            witnessed = counts_in("\n".join(itertools.chain.from_iterable(lines)))
        for entry, name in patch.tables.witness_names(changes).items():
            own = [it for it in cases if it.arm != run.reference and re.search(patch.cases_of([entry]), it.name)]
            if name not in witnessed:
                continue
            if failure := next((it for it in own if it.name in tests.new_failures), None):
                why = f"with this turn's other settings, {failure.name}: {failure.detail}"
                yield entry, _case(entry, changes[entry], "failed", why)
            elif any(it.outcome == "passed" for it in own):
                yield entry, _case(entry, changes[entry], "passed")


def _case(entry: Entry, setting: Row, outcome: Outcome, detail: str = "") -> Case:
    return Case(label := variant_label(entry, setting), outcome, detail, label)
