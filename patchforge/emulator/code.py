"""One arm's sources as the emulator compiles them."""

import re
from functools import cached_property

from patchforge.build.unit_sources import UnitSources
from patchforge.cxx.respelling import respelled
from patchforge.support.errors import BadInput
from patchforge.workspace.sources import Sources
from patchforge.workspace.targets import Layout


class Code(UnitSources):
    def __init__(self, sources: Sources, layout: Layout) -> None:
        assert layout.emulation
        super().__init__(sources, layout.emulated_units, layout.emulation.excluded)
        self.settings = layout.emulation
        self._respelled: dict[str, str] = {}
        self.host_units = self.matching(self.settings.host_sources)

    def compiled_text(self, path: str) -> str:
        if path not in self._respelled:
            text = self.text(path)
            if path in self.device_files:
                for substitution in self.settings.substitutions:
                    text = text.replace(substitution.find, substitution.text)
                text = respelled(text)
            self._respelled[path] = text
        return self._respelled[path]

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

    @property
    def notes(self) -> list[str]:
        texts = [self.text(path) for path in self.device_files]
        return [item.otherwise for item in self.settings.substitutions if not any(item.find in text for text in texts)]
