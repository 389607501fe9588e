"""The user's own cases: shapes that they spell out, and those of a model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from patchforge.cases.listed import Listed
from patchforge.cases.variants import asked_for
from patchforge.support.errors import BadInput
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.scripts import run_script
from patchforge.workspace.targets import Target


@dataclass(frozen=True)
class OwnCases:
    """What --case and --model ask for. It is false if they ask for nothing."""

    cases: tuple[str, ...] = ()
    model: Path | None = None

    def __bool__(self) -> bool:
        return bool(self.cases or self.model)

    @property
    def spelled(self) -> tuple[str, ...]:
        return (*(f"--case={it}" for it in self.cases), *[f"--model={self.model}"] * bool(self.model))

    def among(self, listed: Sequence[Listed], checkout: Checkout, *, cut_down: bool) -> list[Listed]:
        """As variants of these. A model's case that the tests cannot spell is left out."""
        sizes = checkout.layout.emulation.sizes if checkout.layout.emulation else ()
        found = [asked_for(text, listed, sizes) for text in self.cases]
        for text in self._of_the_model(checkout, cut_down=cut_down):
            with suppress(BadInput):
                found.append(asked_for(text, listed, sizes))
        if not found:
            raise BadInput(f"{self.model} has no tensor that the tests have a case for. Name shapes with --case.")
        return list({case.key: case for case in found}.values())

    def _of_the_model(self, checkout: Checkout, *, cut_down: bool) -> list[str]:
        if self.model is None:
            return []
        script = checkout.part(checkout.layout.own_cases, "cases of a model's shapes").of_a_model
        return shapes_of(self.model, checkout.target, script, *["small"] * cut_down)


def shapes_of(model: Path, target: Target, script: str, *arguments: str) -> list[str]:
    """The lines that one of the target's scripts prints for the model."""
    finished = run_script(target, script, str(model), *arguments)
    if not finished.ok:
        cause = finished.tail(1).strip().rstrip(".")
        raise BadInput(f"cannot read the shapes of {model}. Check that the file is a whole model.\n  ({cause})")
    return [line for line in finished.stdout.splitlines() if line]


NO_OWN_CASES = OwnCases()
