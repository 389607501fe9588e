"""Render a patch's own C++ harness around the lifted kernels, and read what it prints."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from patchforge.build.harnesses import SOURCE_NAME, HarnessCompiler
from patchforge.devices.backends import unused_gpus
from patchforge.kernels.lift import Lifted, lift, side_by_side
from patchforge.measure.build_only_edits import mutated, mutations_of
from patchforge.measure.preparing import Experiment
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.harness_templates import HarnessTemplates
from patchforge.patching.manifest import Harness
from patchforge.patching.render import Renderer
from patchforge.results.model import BASELINE, PATCHED, Run
from patchforge.results.payloads import Execution, Payload
from patchforge.results.provenance import this_machine
from patchforge.support.errors import BadInput, Failed
from patchforge.workspace.trees import Tree

T = TypeVar("T")
# It ends an arm's text, and gets its number once the whole source is there.
_BACK_IN_THE_HARNESS = f'#line {{}} "{SOURCE_NAME}"'


@dataclass(frozen=True)
class LiftedHarness:
    """A patch's harness with the kernels of two arms. A harness knows them as `baseline` and `patched`."""

    patch: Patch
    spec: Harness
    experiment: Experiment
    lifted: Mapping[str, Lifted]
    variables: Mapping[str, object]

    @staticmethod
    def of(experiment: Experiment, patch: Patch) -> "LiftedHarness":
        harness, layout = patch.manifest.harness, experiment.checkout.layout
        if harness is None:
            raise BadInput(f"{patch.name} has no harness, so its kernels cannot run alone. Add one, or use `bench`.")
        reference, candidate = experiment.arms
        renderer = Renderer(patch, layout)
        variables = renderer.variables(candidate.tree, experiment.change.values[patch])
        harness = msgspec.structs.replace(
            harness, lift=tuple(item for item in harness.lift if renderer.holds(item.when, variables))
        )
        lifted = {
            BASELINE: lift(reference.tree, layout, harness.lift, patch.manifest.target),
            PATCHED: lift(candidate.tree, layout, harness.lift, patch.manifest.target),
        }
        return LiftedHarness(patch, harness, experiment, lifted, variables)

    @property
    def holds_the_change(self) -> bool:
        return self.lifted[BASELINE].code != self.lifted[PATCHED].code

    def mutations(self, backend: str) -> list[str]:
        form, values = self._form
        found = mutations_of(Renderer(form, self.experiment.checkout.layout), self._patched_tree, values, backend)
        return [mutation.name for mutation in found]

    def mutant(self, name: str, backend: str) -> Tree:
        return mutated(self._patched_tree, dict([self._form]), self.experiment.checkout, name, backend)

    def source(self, template: str, patched: Tree | None = None, **more: object) -> str:
        lifted = {**self.lifted, BASELINE: self.lifted[BASELINE].below(BASELINE)}
        if patched is not None:
            lifted[PATCHED] = lift(patched, self.experiment.checkout.layout, self.spec.lift, self.patch.manifest.target)
        templates = HarnessTemplates(self.patch, self.experiment.checkout.target)
        arms = {arm: f"{text}{_BACK_IN_THE_HARNESS}\n" for arm, text in side_by_side(lifted).items()}
        lines = templates.file(template, {**self.variables, "arms": arms, **more}).split("\n")
        return "\n".join(
            line.format(at + 1) if line.strip() == _BACK_IN_THE_HARNESS else line for at, line in enumerate(lines, 1)
        )

    def files(self, source: str, patched: Tree | None = None) -> Callable[[str], str]:
        """Gives the text of a file by the name that the program made from `source` has for it."""

        def text(name: str) -> str:
            if name == SOURCE_NAME:
                return source
            path = name.removeprefix(f"{BASELINE}/")
            return (self.experiment.arms[0].tree if path != name else patched or self._patched_tree).read(path) or ""

        return text

    def new_run(self, details: Payload, compiler: HarnessCompiler) -> Run:
        """A harness has no witness. All that is known beforehand is whether it has the patched code at all."""
        notes = (*omission_notes(self.patch), *(item.note for item in self.spec.lift))
        run = new_run(details, self.experiment, compiler).noting(*notes)
        if self.holds_the_change:
            return run
        if not self.experiment.arms[-1].arm.patches or len({arm.sources.digest for arm in self.experiment.arms}) == 1:
            return msgspec.structs.replace(run, execution=Execution.NO_PATCH)
        note = "The patched code did not run: the harness lifts the same text from both arms."
        return msgspec.structs.replace(run, execution=Execution.NOT_RUN).noting(note)

    @property
    def _patched_tree(self) -> Tree:
        return self.experiment.arms[-1].tree

    @property
    def _form(self) -> tuple[Patch, Values]:
        change = self.experiment.change
        return change.earlier_forms.get(self.patch, self.patch), change.values[self.patch]


def omission_notes(patch: Patch) -> tuple[str, ...]:
    omits = patch.manifest.harness and patch.manifest.harness.omits
    return (f"The harness takes out {omits}, so its figures are not those of the whole kernel.",) if omits else ()


def new_run(details: Payload, experiment: Experiment, compiler: HarnessCompiler) -> Run:
    return Run(
        details=details,
        level="emulated" if compiler.backend.is_emulated else "ran",
        subject=experiment.subject,
        machine=this_machine(compiler.gpu),
        backend=compiler.backend.name,
        compiler=compiler.version,
        flags=compiler.flags,
        notes=(*experiment.notes, *unused_gpus(compiler.backend, first_only=True)),
    )


def records(stdout: str, kind: type[T]) -> Iterator[tuple[T, dict[str, Any]]]:
    """A harness prints one JSON object a line, which comes typed and whole. A crash may cut the last one short."""
    for line in stdout.splitlines():
        if line.startswith("{") and line.endswith("}"):
            try:
                members = json.loads(line)
                yield msgspec.convert(members, kind), members
            except (ValueError, msgspec.ValidationError) as error:
                raise Failed(f"the harness printed {line[:200]}, which cannot be read: {error}. Correct it.") from error
