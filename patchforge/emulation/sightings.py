"""Turn the addresses in the emulator's findings into lines of the checkout."""

import json
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from patchforge.emulation.compiler import Compiler
from patchforge.support import process

# A module, and an offset into it.
Frame = tuple[str, int]
# These are no faults. They say that a case leans on how a real wave runs.
LOCKSTEP_KINDS = ("lockstep", "divergence")


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Sighting(msgspec.Struct, frozen=True):
    """One finding in one case."""

    kind: str
    detail: str
    # The innermost first. Those in a kernel end with the kernel itself.
    places: tuple[Place, ...]
    other: Place | None = None


class Symbolizer:
    """Safe to use from many threads."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._known: dict[Frame, list[Place]] = {}
        self._lock = threading.Lock()

    def sighting(self, kind: str, detail: str, frames: Sequence[Frame], other: Frame | None) -> Sighting:
        self._learn([*frames, *filter(None, [other])])
        return Sighting(kind, detail, self._places(frames), next(iter(self._places([other] if other else [])), None))

    def _places(self, frames: Sequence[Frame]) -> tuple[Place, ...]:
        places: list[Place] = []
        for place in (item for frame in frames for item in self._known.get(frame, ())):
            if not os.path.isabs(place.file):
                places += [place] * bool(place.line)
            elif place.file.endswith("/emulator/device.h") and len(places) > 1:
                return tuple(places[:-1])  # That one is the launch.
        return tuple(places)

    def _learn(self, frames: Sequence[Frame]) -> None:
        with self._lock:
            # Only the units have lines, and only they are loaded by a relative path.
            new = [frame for frame in dict.fromkeys(frames) if frame not in self._known and frame[0].startswith("./")]
            if not new:
                return
            tool = self._compiler.llvm.tools["llvm-symbolizer"]
            argv = [tool, "--output-style=JSON", "--functions=none", *(f"{module} {at:#x}" for module, at in new)]
            answers = json.loads(
                process.run(argv, cwd=self._compiler.folder, env={"DEBUGINFOD_URLS": ""}).require().stdout
            )
            for frame, answer in zip(new, answers, strict=True):
                self._known[frame] = [
                    Place(os.path.normpath(item["FileName"]), item["Line"]) for item in answer.get("Symbol", ())
                ]
