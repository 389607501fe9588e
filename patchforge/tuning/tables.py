"""The launch tables that one GPU has in one tree, and that tree with other rows in them."""

import dataclasses
import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import asdict, replace

from patchforge.cxx.source import parse
from patchforge.patching.catalog import load_patch
from patchforge.patching.edits import Rendered
from patchforge.patching.manifest import Fact
from patchforge.patching.render import Renderer
from patchforge.support import tomlfile
from patchforge.support.errors import BadInput, DoesNotFit
from patchforge.tuning.entries import Call, Changes, Entry
from patchforge.tuning.rows import Row, order_of, rows_in, with_rows
from patchforge.tuning.schema import Cell, TablesFile
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.targets import script_of
from patchforge.workspace.trees import Edited, Tree

Variables = Mapping[str, object]


class LaunchTables:
    """Every change is made to the same `tree`, which stays as it is."""

    def __init__(self, checkout: Checkout, tree: Tree, architecture: str) -> None:
        path = script_of(checkout.target, checkout.part(checkout.layout.tables, "launch tables to tune"))
        self.folder, self.file, self.tree = path.parent, tomlfile.load(path, TablesFile), tree
        families = self.file.gpus.items()
        found = [it for it in families if any(fnmatch.fnmatchcase(architecture, p) for p in it[1].architectures)]
        if not found:
            known = ", ".join(family.title for _, family in families)
            raise BadInput(f"the launch tables can be tuned for {known}, and {architecture} is none of these.")
        name, self.family = found[0]
        patch = load_patch(self.folder)
        patch = dataclasses.replace(patch, manifest=replace(patch.manifest, derived=self.file.derived))
        self._renderer, self.templates = Renderer(patch, checkout.layout), patch.templates
        self._facts = self._renderer.variables(tree, {}) | {"gpu": asdict(self.family) | {"name": name}}
        if condition := next(self._renderer.conditions(self._for_edits({})), None):
            raise DoesNotFit(
                f"`tune --model` cannot tune this checkout, which is `{condition.state}`: {condition.reason}."
            )

    def entries_of(self, calls: Iterable[Call], changes: Changes, tables: Iterable[str]) -> list[Entry]:
        """Those of these tables that the calls take once the changes are made, the weightiest first."""
        found: dict[tuple[str, tuple[tuple[str, Cell], ...]], list[Call]] = defaultdict(list)
        by_text: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            by_text[call.text].append(call)
        shared = self.variables(changes)
        for name in tables:
            table = self.file.tables[name]
            for same in by_text.values():
                if self.templates.value(table.takes, variables := {**shared, **same[0].fields}):
                    key = tuple((column, self.templates.value(it, variables)) for column, it in table.key.items())
                    found[name, key] += same
        entries = (Entry(name, key, tuple(own)) for (name, key), own in found.items())
        return sorted((it for it in entries if self._can_be_written(it)), key=lambda it: -it.share)

    def setting_of(self, entry: Entry) -> Row | None:
        """What the tree has for it, if a row or the table's default says."""
        table, row = self.file.tables[entry.table], self._row_of(entry)
        return (
            {it: row[it] for it in table.settings}
            if row
            else dict(zip(table.settings, table.default, strict=False)) or None
        )

    def choices_for(self, entry: Entry, changes: Changes) -> list[Row]:
        table, shared = self.file.tables[entry.table], self.variables(changes)
        choices = (dict(zip(table.settings, cells, strict=True)) for cells in table.choices)
        return [
            choice
            for choice in choices
            if choice != self.setting_of(entry)
            and all(self._renderer.holds(table.allows, {**shared, **it.fields, **choice}) for it in entry.shapes)
        ]

    def variables(self, changes: Changes) -> Variables:
        changed = self._changed_rows(changes)
        rows = {
            name: [*changed[name], *(row for it in tables for row in it or ())] for name, tables in self._rows.items()
        }
        return self._facts | {"rows": rows}

    def texts_for(self, entry: Entry, changes: Changes, text: str) -> list[str]:
        """A template of its table, for each of its shapes."""
        shared = {**self.variables(changes), **changes.get(entry, {})}
        return list(dict.fromkeys(self.templates.text(text, shared | call.fields) for call in entry.shapes))

    def changed(self, changes: Changes, cases_for: Changes | None = None) -> Edited:
        """The tree with these settings, and with test cases that reach some entries."""
        tree = Edited(self.tree, {})
        for name, rows in self._changed_rows(changes).items():
            if rows and self._rows[name][0] is not None:
                table, (file, function) = self.file.tables[name], self._places[name][0]
                if not self._rows[name][0]:
                    raise DoesNotFit(f"{file}: expected rows such as `{table.row}` in {function}, found none")
                tree = Edited(tree, {file: with_rows(tree.read(file) or "", function, table.row, rows, [*table.key])})
        variables = {**self._for_edits(changes), "new_cases": self._new_cases(cases_for or {})}
        edits = self._renderer.render(self._renderer.patch.manifest.edits, variables)
        try:
            return self._renderer.made_unless_ruled_out(tree, edits, variables)
        except DoesNotFit as misfit:
            advice = "patchforge does not know this code. Undo your edits there, or tune one of the snapshots."
            raise DoesNotFit(f"{misfit}\n{advice}") from misfit

    def relied_on(self, table: str) -> dict[str, tuple[Fact, object]]:
        """Each fact that its entries take for granted, with the value in this tree."""
        facts = self._renderer.patch.manifest.facts
        return {name: (facts[name], self._facts[name]) for name in self.file.tables[table].relies_on}

    def witnesses(self, changes: Changes) -> list[Rendered]:
        return self._renderer.render(self._renderer.patch.manifest.witness, self._for_edits(changes))

    def witness_names(self, changes: Changes) -> dict[Entry, str]:
        """The counter that shows each entry's use. The witness has it as a row's `witness`."""
        ordered = sorted(changes, key=lambda it: order_of(dict(it.key), [column for column, _ in it.key]))
        return {entry: f"{entry.table.replace('-', '_')}_{number}" for number, entry in enumerate(ordered, 1)}

    def unit_for(self, entries: Sequence[Entry], changes: Changes, *, is_untuned: bool = False) -> Edited:
        """The changed tree with one more unit, which compiles only what these entries of one table need."""
        table, tree = self.file.tables[entries[0].table], self.changed({} if is_untuned else changes)
        for cut in table.cuts:
            kept = dict.fromkeys(it for entry in entries for it in self.texts_for(entry, changes, cut.keeps))
            condition = "false" if is_untuned else " || ".join(f"({it})" for it in kept)
            opening, closing = (self.templates.text(it, {"condition": condition}) for it in self.file.cut)
            if not (functions := parse(text := tree.read(cut.file) or "").functions(cut.function)):
                raise DoesNotFit(f"{cut.file}: expected the function {cut.function}, found none")
            start, end = functions[0].body
            body = f"{{ {opening}{text[start + 1 : end - 1]}{closing} }}"
            tree = Edited(tree, {cut.file: text[:start] + body + text[end:]})
        calls = [call.fields for entry in entries for call in entry.shapes]
        return Edited(tree, {self.file.unit: self.templates.file(table.unit, {"calls": calls})})

    def _for_edits(self, changes: Changes) -> Variables:
        changed, had = self._changed_rows(changes), {name: tables[0] or [] for name, tables in self._rows.items()}
        created = {
            name: [self.file.tables[name].row.format_map(row) for row in rows]
            for name, rows in changed.items()
            if rows and self._rows[name][0] is None
        }
        return self._facts | {"changed": changed, "had": had, "created": created}

    def _new_cases(self, changes: Changes) -> list[tuple[tuple[int, ...], list[str]]]:
        """Each list of token counts, with the cases that run at all of them."""
        counts: dict[str, set[int]] = defaultdict(set)
        shared = self.variables(changes)
        for entry in changes:
            # The weightiest of its shapes with experts, and of those without.
            by_share = sorted(entry.calls, key=lambda it: it.share)
            for call in {bool(it.fields.get("experts")): it for it in by_share}.values():
                variables = {**shared, **call.fields}
                for case in self.file.tables[entry.table].new_cases:
                    if self._renderer.holds(case.when, variables):
                        counts[self.templates.text(case.text, variables)].add(self.templates.value(case.n, variables))
        loops: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for text in sorted(counts):
            loops[tuple(sorted(counts[text]))].append(text)
        return sorted(loops.items())

    def _changed_rows(self, changes: Changes) -> dict[str, list[Row]]:
        rows: dict[str, list[Row]] = {name: [] for name in self.file.tables}
        for entry, name in self.witness_names(changes).items():
            row = {**(self._row_of(entry) or {}), **dict(entry.key), **changes[entry], "witness": name}
            rows[entry.table].append(row)
        return rows

    def _can_be_written(self, entry: Entry) -> bool:
        """A row's other columns come from the one that it has now."""
        table = self.file.tables[entry.table]
        return bool(self._row_of(entry)) or set(re.findall(r"\{(\w+)", table.row)) <= {*table.key, *table.settings}

    def _row_of(self, entry: Entry) -> Row | None:
        key = dict(entry.key).items()
        return next((row for rows in self._rows[entry.table] for row in rows or () if key <= row.items()), None)

    @cached_property
    def _places(self) -> dict[str, list[tuple[str, str]]]:
        return {
            name: [
                (self.templates.text(place.file, self._facts), self.templates.text(place.function, self._facts))
                for place in table.places
                if self._renderer.holds(place.when, self._facts)
            ]
            for name, table in self.file.tables.items()
        }

    @cached_property
    def _rows(self) -> dict[str, list[list[Row] | None]]:
        """For each of a table's places. None stands for a function that the tree lacks."""
        return {
            name: [rows_in(self.tree.read(file) or "", function, self.file.tables[name].row) for file, function in own]
            for name, own in self._places.items()
        }
