"""Read what the emulator's runtime reports, and turn its addresses into lines of source."""

import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from patchforge.devices.llvm import Llvm
from patchforge.support import process

MARK = "patchforge-emulator "
# A module, and an offset into it.
Frame = tuple[str, int]
# These are no faults. They say that a case leans on how a real wave runs.
LOCKSTEP_KINDS = ("lockstep", "divergence")


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class PrintedFault(msgspec.Struct, tag="finding"):
    """A fault as the runtime prints it."""

    kind: str
    detail: str
    frames: list[Frame]
    other: Frame | None


class FaultReport(msgspec.Struct, frozen=True):
    """One finding in one case."""

    kind: str
    detail: str
    # The innermost first. Those in a kernel end with the kernel itself.
    places: tuple[Place, ...]
    other: Place | None = None


class Symbolizer:
    """Safe to use from many threads."""

    def __init__(self, llvm: Llvm, folder: Path) -> None:
        """`folder` holds the compiled units."""
        self._llvm, self._folder = llvm, folder
        self._known: dict[Frame, list[Place]] = {}
        self._lock = threading.Lock()

    def located(self, finding: PrintedFault) -> FaultReport:
        kind, detail, frames, other = msgspec.structs.astuple(finding)
        self._learn([*frames, *filter(None, [other])])
        return FaultReport(kind, detail, self._places(frames), next(iter(self._places([other] if other else [])), None))

    def _places(self, frames: Sequence[Frame]) -> tuple[Place, ...]:
        places: list[Place] = []
        for place in (item for frame in frames for item in self._known.get(frame, ())):
            if not os.path.isabs(place.file):
                places += [place] * bool(place.line)
            elif place.file.endswith("/emulator/device.h") and len(places) > 1:
                return tuple(places[:-1])  # That one is the launch.
        return tuple(places)

    def _has_lines(self, module: str) -> bool:
        """The upstream's units do, which are loaded by a relative path, and a harness."""
        return module.startswith("./") or (Path(module).parent == self._folder and not Path(module).suffix)

    def _learn(self, frames: Sequence[Frame]) -> None:
        with self._lock:
            new = [frame for frame in dict.fromkeys(frames) if frame not in self._known and self._has_lines(frame[0])]
            if not new:
                return
            tool = self._llvm.tools["llvm-symbolizer"]
            argv = [tool, "--output-style=JSON", "--functions=none", *(f"{module} {at:#x}" for module, at in new)]
            answers = json.loads(process.run(argv, cwd=self._folder, env={"DEBUGINFOD_URLS": ""}).require().stdout)
            for frame, answer in zip(new, answers, strict=True):
                self._known[frame] = [
                    Place(os.path.normpath(item["FileName"]), item["Line"]) for item in answer.get("Symbol", ())
                ]
