"""Read what the emulator's runtime reports, and turn its addresses into lines of source."""

import json
import os
import re
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from patchforge.devices.llvm import Llvm
from patchforge.emulator.outline import outline_of
from patchforge.measure.changes import Difference, Place
from patchforge.support import process

MARK = "patchforge-emulator "
# A module, and an offset into it.
Frame = tuple[str, int]
# These are no faults. They say that a case leans on how a real wave runs.
LOCKSTEP_KINDS = ("lockstep", "divergence")
# A helper's line stands for many accesses, so its caller's counts too.
_COMPARED_PLACES = 2
_WIDTH = re.compile(r"^\d+ bytes, ")
_AMOUNT = re.compile(r"just|\d+(?: bytes)?")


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


def is_same_fault(difference: Difference, new: FaultReport, old: FaultReport) -> bool:
    def corresponds(now: Place, then: Place) -> bool:
        return now.file == then.file and then.line in difference.lines_before(now)

    # Other code may move a fault by some bytes. On a line that the patch wrote, that is another fault.
    is_rewritten = any(map(difference.is_changed, new.places[:1]))
    # But rewritten code may read the same row past a tensor's end on other lines, and in other widths.
    is_a_read = is_rewritten and new.kind == "bad read"
    ignored = _WIDTH if is_a_read else None if is_rewritten else _AMOUNT
    details = {ignored.sub("", it.detail) if ignored else it.detail for it in (new, old)}
    if new.kind != old.kind or bool(new.places) != bool(old.places) or len(details) > 1:
        return False
    pairs = list(zip(new.places[:_COMPARED_PLACES], old.places, strict=False))
    pairs += [(new.other, old.other)] if new.other and old.other else []
    return all(corresponds(*pair) for pair in pairs[is_a_read and _share_a_function(difference, *pairs[0]) :])


def lies_untouched_in(difference: Difference, fault: FaultReport, kernels: Collection[str]) -> bool:
    if not (kernels and fault.places) or any(map(difference.is_changed, fault.places)):
        return False
    file, line = fault.places[-1]
    kernel = outline_of(difference.new(file)).entity_at(line)
    return bool(kernel and any(name in kernels for name in kernel.names))


def _share_a_function(difference: Difference, now: Place, then: Place) -> bool:
    texts = (difference.new(now.file), difference.old(then.file))
    new, old = (outline_of(text).entity_at(place.line) for text, place in zip(texts, (now, then), strict=True))
    return bool(new and old and (now.file, new.names) == (then.file, old.names))
