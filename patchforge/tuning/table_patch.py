"""Changed entries as an ordinary patch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from patchforge.authoring.changeset import Changeset, Description
from patchforge.authoring.drafts import Draft
from patchforge.authoring.edit_tables import keys_of
from patchforge.authoring.new_patch import drafted
from patchforge.measure.built_arms import overlaid
from patchforge.measure.models import Model
from patchforge.patching.project import Project
from patchforge.patching.render import Renderer, make_all
from patchforge.support.errors import listed
from patchforge.tuning.entries import Changes, Entry
from patchforge.tuning.tables import LaunchTables
from patchforge.workspace.revisions import head_commit
from patchforge.workspace.trees import file_changes


@dataclass(frozen=True)
class TablePatch:
    """All but the changes."""

    name: str
    project: Project
    tables: LaunchTables
    backend: str
    models: Sequence[Model]
    # The benchmark's, as they were tuned with.
    arguments: Sequence[str]

    def draft(
        self,
        changes: Changes,
        cases_for: Changes | None = None,
        rounds: int | None = None,
        *,
        holds_its_witness: bool = False,
    ) -> Draft:
        """It has test cases for the changed entries, or else for those given.

        The emulator watches changed lines and runs no witness, so for it the witness can be among those.
        """
        tables, checkout = self.tables, self.project.checkout
        tree, witnesses = tables.changed(changes, cases_for or changes), tables.witnesses(changes)
        files = file_changes(tables.tree, make_all(tree, witnesses) if holds_its_witness else tree)
        summary = f"Tune the launch tables of {tables.family.title} for {', '.join(it.name for it in self.models)}."
        draft, _ = drafted(
            self.name, checkout, Changeset(files, Description(summary)), self.requires, head_commit(checkout)
        )
        tests = [vars(test) for entry in changes for test in entry.tests]
        narrowed = tables.templates.argv(tables.file.narrowed, {"tests": tests})
        arguments = overlaid(self.arguments, narrowed, checkout.part(checkout.layout.bench, "a benchmark"))
        models = [model.spelled for model in self.models]
        reach = {"models": models, "arguments": arguments, "cases": self.cases_of([*changes])}
        draft.set("reached_by", reach | ({"rounds": rounds} if rounds else {}))
        draft.set("operations", self.operations_of([*changes]))
        draft.set("gate", repr([*tables.family.architectures]))
        draft.set("backends", [self.backend])
        if not holds_its_witness:
            draft.add("witness", [replace(it.edit, text=it.text, template=None, when=None) for it in witnesses])
        self._keep_facts(draft, sorted({entry.table for entry in changes}))
        return draft

    def cases_of(self, entries: Sequence[Entry]) -> str:
        """A pattern for the parameters of the test cases that may take them."""
        tables = self.tables
        patterns = (
            it for entry in entries for it in tables.texts_for(entry, {}, tables.file.tables[entry.table].cases)
        )
        return "|".join(sorted(set(patterns)))

    def operations_of(self, entries: Sequence[Entry]) -> list[str]:
        return sorted({name for entry in entries for name in self.tables.file.tables[entry.table].operations})

    @contextmanager
    def project_with(self, draft: Draft) -> Iterator[Project]:
        with draft.loaded() as patch:
            yield self.project.with_patches(patch.folder)

    def _keep_facts(self, draft: Draft, tables: Sequence[str]) -> None:
        """So that the patch is `drifted` in a tree where it would still merge and compile, and be wrong."""
        relied_on = {table: own for table in tables if (own := self.tables.relied_on(table))}
        for name, (fact, _) in {name: it for own in relied_on.values() for name, it in own.items()}.items():
            draft.add_table(f"[facts.{name}]", keys_of(fact, ""))
        for table, own in relied_on.items():
            files = listed(fact.file for fact, _ in own.values())
            keys = {
                "state": "drifted",
                "when": " or ".join(f"{name} != {value!r}" for name, (_, value) in own.items()),
                "reason": f"the {table} entries rely on code in {files} that has changed, so tune this tree anew",
            }
            draft.add_table("[[conditions]]", keys)

    @property
    def requires(self) -> list[str]:
        """The applied patches on this backend's files, since the settings were chosen with them in."""
        layout = self.project.checkout.layout
        with self.project.planning() as plan:
            held = [patch for patch in plan.in_order(plan.select(())) if plan.presence(patch)]
        return [it.name for it in held if self.backend in layout.backends_owning(Renderer(it, layout).paths)]
