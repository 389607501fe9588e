"""With no GPU, variants are checked turn by turn, and none wins."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from patchforge.devices.emulator import EMULATOR, emulated_gpu
from patchforge.kernels.dry_run import NO_SPEED
from patchforge.results.model import Case, Result, Run, Subject
from patchforge.results.payloads import Execution, Tuning
from patchforge.results.provenance import this_machine
from patchforge.results.store import Store
from patchforge.tuning.search import resumed

# Checks one or more of the variants that it is given, and has a case for each of those.
Turn = Callable[[Sequence[str]], Iterable[Case]]


@dataclass(frozen=True)
class UntimedSearch:
    """Each turn is stored, so that a search which was cut short repeats nothing."""

    store: Store
    deadline: float
    restart: bool

    def checked(self, run: Run, labels: Sequence[str], turn: Turn, notes: Iterable[str] = ()) -> Result:
        """The first turn is taken whatever the deadline. `notes` are read after the last."""
        run = resumed(self.store, replace(run, details=Tuning(variants=len(labels))), restart=self.restart)
        done = {case.arm: case.outcome for case in self.store.get(run.id).cases}
        while pending := [label for label in labels if label not in done]:
            self.store.save(run, cases=(cases := list(turn(pending))))
            done |= {case.arm: case.outcome for case in cases}
            if time.monotonic() > self.deadline:
                break
        if run.execution is Execution.SEEN and "passed" not in done.values():
            run = replace(run, execution=Execution.UNKNOWN)
        is_complete = len(done) == len(labels)
        cut = f"The budget ended after {len(done)} of {len(labels)} variants. Run it again to go on."
        return self.store.finish(run.noting(NO_SPEED, *notes, None if is_complete else cut), is_complete=is_complete)


def untimed_run(subject: Subject, architecture: str | None, execution: Execution) -> Run:
    architecture = emulated_gpu(architecture).architecture
    return Run(
        details=Tuning(),
        level="emulated",
        execution=execution,
        subject=subject,
        machine=this_machine(None),
        backend=EMULATOR.name,
        flags=(f"--arch={architecture}",),
        notes=(f"The emulated GPU is a {architecture}.",),
    )
