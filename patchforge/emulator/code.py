"""One arm's sources as the emulator compiles them."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from patchforge.build.unit_sources import UnitSources
from patchforge.cxx.respelling import respelled
from patchforge.emulator.builtins import Builtins
from patchforge.support.errors import BadInput
from patchforge.workspace.sources import Sources
from patchforge.workspace.targets import Layout

# As hipcc does, the emulator compiles each unit twice. Only the device's side has the GPU's macros.
Side = Literal["host", "device"]
SIDES: tuple[Side, ...] = ("host", "device")


class Code(UnitSources):
    # Set for an arm that is built.
    builtins: Builtins | None = None

    def __init__(self, sources: Sources, layout: Layout) -> None:
        assert layout.emulation
        super().__init__(sources, layout.emulated_units, layout.emulation.excluded)
        self.settings = layout.emulation
        self._respelled: dict[tuple[str, Side], str] = {}
        self.host_units = self.matching(self.settings.host_sources)

    def compiled_text(self, path: str, side: Side = "device") -> str:
        if (path, side) not in self._respelled:
            if path in self.device_files:
                text = self.substituted(path)
                text = respelled(self.builtins.answered_in(text) if self.builtins else text, for_host=side == "host")
            else:
                text = self.text(path)
            self._respelled[path, side] = text
        return self._respelled[path, side]

    def substituted(self, path: str) -> str:
        text = self.text(path)
        for substitution in self.settings.substitutions:
            text = text.replace(substitution.find, substitution.text)
        return text

    @cached_property
    def dispatching_unit(self) -> str:
        definition = re.compile(rf"\b{re.escape(self.settings.dispatcher)}\s*\([^;{{}}]*\)\s*\{{")
        for unit in self.device_units:
            if definition.search(self.text(unit)):
                return unit
        raise BadInput(
            f"no file of the GPU backend defines {self.settings.dispatcher}, so the emulator does not know this tree. "
            "Correct `emulation` in the target file, or use another backend."
        )

    def notes_on(self, paths: Iterable[str]) -> list[str]:
        texts = list(map(self.text, paths))
        return [item.otherwise for item in self.settings.substitutions if not any(item.find in text for text in texts)]
