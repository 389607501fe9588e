"""Render a patch's own C++ harness around the lifted kernels, and read what it prints."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from patchforge.backends import host
from patchforge.experiment.arms import Arms, mutated, mutations_of
from patchforge.kernels.lift import Lifted, lift, side_by_side
from patchforge.patching.catalog import Patch
from patchforge.patching.manifest import Harness
from patchforge.patching.render import Renderer
from patchforge.results.model import BASELINE, PATCHED
from patchforge.support import process
from patchforge.support.errors import BadInput
from patchforge.workspace.trees import Tree

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Rig:
    """A patch's harness together with the kernels lifted from both arms."""

    patch: Patch
    harness: Harness
    arms: Arms
    lifted: Mapping[str, Lifted]
    variables: Mapping[str, object]

    @staticmethod
    def of(arms: Arms, patch: Patch) -> "Rig":
        harness, layout = patch.manifest.harness, arms.checkout.layout
        if harness is None:
            raise BadInput(f"{patch.name} has no harness, so its kernels cannot run alone. Add one, or use `bench`.")
        lifted = {arm.name: lift(arm.tree, layout, harness.lift) for arm in arms}
        return Rig(
            patch,
            harness,
            arms,
            lifted,
            Renderer(patch, layout).variables(arms.patched.tree, arms.patches[patch]),
        )

    def mutations(self, backend: str) -> list[str]:
        renderer = Renderer(self._form, self.arms.checkout.layout)
        found = mutations_of(renderer, self.arms.patched.tree, self.arms.patches[self.patch], backend)
        return [mutation.name for mutation in found]

    def mutant(self, name: str, backend: str) -> Tree:
        arms = self.arms
        return mutated(arms.patched.tree, {self._form: arms.patches[self.patch]}, arms.checkout, name, backend)

    @property
    def _form(self) -> Patch:
        return self.arms.earlier_forms.get(self.patch, self.patch)

    def source(self, template: str, patched: Tree | None = None, **more: object) -> str:
        lifted = {BASELINE: self.lifted[BASELINE], PATCHED: self.lifted[PATCHED]}
        if patched is not None:
            lifted[PATCHED] = lift(patched, self.arms.checkout.layout, self.harness.lift)
        return self.patch.templates.file(template, {**self.variables, "arms": side_by_side(lifted), **more})


def records(stdout: str) -> Iterator[dict[str, Any]]:
    """A harness prints one JSON object a line. A crash may cut the last one short."""
    for line in stdout.splitlines():
        if line.startswith("{") and line.endswith("}"):
            yield json.loads(line)


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(host.cpu_count()) as pool:
        try:
            return list(pool.map(work, items))
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            with process.cancelling():
                pool.shutdown()
            raise
