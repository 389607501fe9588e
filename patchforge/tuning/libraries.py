"""Compile variants of launch tables: each setting of a few entries is one small library."""

import dataclasses
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from patchforge.build.units import DoesNotCompile, Unit, UnitCompiler, messages_of
from patchforge.cxx.symbols import split_name
from patchforge.devices.machine_faults import fault_of, first_error
from patchforge.devices.protocol import Backend
from patchforge.kernels.listings import spilling_kernels
from patchforge.measure.preparing import sources_of
from patchforge.support.errors import BadInput
from patchforge.support.process import in_parallel
from patchforge.support.progress import Ticker
from patchforge.tuning.entries import Changes, Entry, spelled
from patchforge.tuning.rows import Row
from patchforge.tuning.tables import LaunchTables
from patchforge.workspace.sources import Sources

DOES_NOT_BUILD = "it does not build"
# A library, or why the variant is dropped. By the entry and its spelled setting.
Libraries = dict[tuple[Entry, str], Path | str]


@dataclass(frozen=True)
class VariantCompiler:
    tables: LaunchTables
    sources: Sources
    backend: Backend
    compiler: UnitCompiler
    # For sources that hold the variant's file.
    unit_of: Callable[[Sources], Unit]
    jobs: int

    def compile(self, variants: Sequence[tuple[Entry, Row]], changes: Changes, deadline: float) -> Libraries:
        """On top of the `changes`. Those that would start after the deadline are left out."""
        groups: dict[tuple[object, ...], dict[Entry, Row]] = defaultdict(dict)
        for entry, setting in variants:
            together = (dict(entry.key)[column] for column in self.tables.file.tables[entry.table].compiled_by)
            groups[entry.table, spelled(setting), *together][entry] = setting
        found, ticker, done = Libraries(), Ticker(), list[Changes]()

        def work(group: Changes) -> None:
            if time.monotonic() < deadline:
                found.update(self._of(group, {**changes, **group}))
            done.append(group)
            ticker.show(f"compiled {len(done)} of {len(groups)} units")

        in_parallel(work, groups.values(), self.jobs)
        ticker.clear()
        return found

    def require_the_untuned_code(self, entry: Entry, setting: Row) -> None:
        """For a variant that does not build. The cause may lie in the checkout, or in the compiler's headers."""
        tree = self.tables.unit_for([entry], {entry: setting}, is_untuned=True)
        try:
            self.compiler.compile(self.unit_of(sources_of(tree, self.sources)))
        except DoesNotCompile as error:
            raise BadInput(
                f"the code around the {entry.table} table does not compile even with no variant in it:\n"
                f"{first_error(str(error))}\nMend that, and run this again."
            ) from error

    def _of(self, group: Changes, changes: Changes) -> Iterator[tuple[tuple[Entry, str], Path | str]]:
        unit = self.unit_of(sources_of(self.tables.unit_for([*group], changes), self.sources))
        entry, setting = next(iter(group.items()))
        title, arguments = f"{entry.table} with {spelled(setting)}", (*unit.arguments, *self.backend.spill_flags)
        try:
            library = self.compiler.compile(
                dataclasses.replace(unit, title=title, arguments=arguments, keeps_messages=True)
            )
        except DoesNotCompile as error:
            if fault := fault_of(error.finished):
                raise fault from error
            yield from (((it, spelled(setting)), f"{DOES_NOT_BUILD}: {first_error(str(error))}") for it in group)
            return
        spilling = [f"{name}<{','.join(it)}>" for name, it in map(split_name, spilling_kernels(messages_of(library)))]
        for entry in group:
            pattern = self.tables.file.tables[entry.table].kernels
            patterns = self.tables.texts_for(entry, changes, pattern) if pattern else ()
            own = next((kernel for kernel in spilling if any(re.match(it, kernel) for it in patterns)), None)
            yield (entry, spelled(setting)), f"{own} spills" if own else library
