"""Run cases of one arm's test program, many to a process, and go on past any that crashes."""

import math
import random
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from patchforge.cases.listed import Listed
from patchforge.devices.machine_faults import fault_of
from patchforge.emulator.build import EmulatedBuild, Gap
from patchforge.emulator.faults import MARK, FaultReport, PrintedFault, Symbolizer
from patchforge.results.model import Outcome
from patchforge.support import process
from patchforge.support.errors import Failed
from patchforge.support.files import digest, write_atomically
from patchforge.support.process import Finished, in_parallel
from patchforge.support.progress import Ticker

Mode = Literal["support", "dry", "forward", "reversed"]
ORDERS: tuple[Mode, ...] = ("forward", "reversed")

# As the system's loader and the stand-ins say it.
_UNDEFINED = re.compile(r"symbol lookup error: (.*): undefined (symbol|kernel): (\w+)")
_PROFILES = {"host": "LLVM_PROFILE_FILE", "device": "EMULATOR_DEVICE_PROFILE_FILE"}
_BATCH_CASES, _FEWEST_CASES = 400, 8
_BATCH_SIZE = 3e7


class TimedOut(Exception):
    """The arm's time is up."""


class Launches(msgspec.Struct, frozen=True, tag="launches"):
    """What a case does in a dry run, as symbols."""

    kernels: frozenset[str] = frozenset()
    # Those whose units were not loaded, and behind which more kernels may lie.
    functions: frozenset[str] = frozenset()
    threads: int = 0
    # A hash of their grids, blocks and shared memory.
    geometry: int = 0


class CaseRun(msgspec.Struct, frozen=True):
    """One case in one thread order."""

    outcome: Outcome
    detail: str = ""
    faults: tuple[FaultReport, ...] = ()
    # A relative mean squared error that it was let pass with, because its inputs are unusual.
    excused_error: float = 0


class _Start(msgspec.Struct, tag="start"):
    # Among the program's arguments.
    number: int


class _Again(msgspec.Struct, tag="again"):
    """What the case printed so far is not about the output that counts."""


class _End(msgspec.Struct, tag="end"):
    outcome: Outcome
    excused_error: float = 0


_Event = Listed | Launches | _Start | _Again | PrintedFault | _End
_DECODER = msgspec.json.Decoder(_Event)


@dataclass(frozen=True)
class Job:
    """Cases to run in one way. Their coverage goes into `profiles`."""

    cases: Sequence[Listed]
    mode: Mode
    profiles: Path


@dataclass
class Runner:
    """`attempts` holds all that is known so far, by mode and by a case's key."""

    build: EmulatedBuild
    environment: Mapping[str, str]
    log: Path
    seconds_left: float
    symbolizer: Symbolizer
    # For the coverage that nobody reads.
    scratch: Path
    attempts: dict[Mode, dict[str, CaseRun]] = field(
        default_factory=lambda: {mode: {} for mode in ("support", *ORDERS)}
    )
    # By a case's key, from its latest dry run.
    launches: dict[str, Launches] = field(default_factory=dict)

    @cached_property
    def listed(self) -> list[Listed]:
        kept = self.build.program.with_suffix(".cases")
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(kept.read_bytes(), type=list[Listed])
        finished = self._start(["list"], {}, None, log=None)
        if not finished.ok:
            raise fault_of(finished) or Failed(
                f"the {self.build.label} arm's test program {finished.ending} while listing its cases:\n"
                f"{finished.tail(4)}"
            )
        cases, seen = list[Listed](), dict[str, int]()
        for event in _events(finished.stdout):
            if isinstance(event, Listed):
                seen[event.name] = seen.get(event.name, -1) + 1
                cases.append(msgspec.structs.replace(event, number=len(cases), repeat=seen[event.name]))
        write_atomically(kept, msgspec.json.encode(cases))
        return cases

    def counterparts(self, cases: Iterable[Listed]) -> list[Listed]:
        """Those of another arm's cases and variants that this one has too. They may have other numbers here."""
        found = ((case, self._numbers.get(case.origin or case.key)) for case in cases)
        return [msgspec.structs.replace(case, number=number) for case, number in found if number is not None]

    def supported(self, cases: Sequence[Listed]) -> list[Listed]:
        self.run([Job(cases, "support", self.scratch)])
        return [case for case in cases if self.attempts["support"][case.key].outcome == "passed"]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {case.key: case.number for case in self.listed}

    def recall(self) -> None:
        """Takes in what earlier commands found with the same code."""
        with suppress(OSError, msgspec.DecodeError):
            self.attempts = msgspec.json.decode(self._memory.read_bytes(), type=dict[Mode, dict[str, CaseRun]])

    def remember(self) -> None:
        write_atomically(self._memory, msgspec.json.encode(self.attempts))

    def run(self, jobs: Sequence[Job], patience: float = math.inf) -> None:
        """Raises TimedOut, with what has ended in `attempts`. After `patience` seconds it just returns."""
        shares = -(-self.build.setup.jobs // max(len(jobs), 1))
        batches = [batch for job in jobs for batch in self._batches(job, shares)]
        # Neighbours need the same units, and would all wait for one compiler.
        random.Random(0).shuffle(batches)
        # A case starts again for each unit that it lacks, so the others should have called for those.
        batches.sort(key=lambda batch: any(case.is_huge for case in batch.cases))
        deadline, ticker = time.monotonic() + self.seconds_left, Ticker()
        total, ended = sum(len(batch.cases) for batch in batches), list[int]()

        end = min(deadline, time.monotonic() + patience)

        def work(batch: Job) -> None:
            self._run_batch(batch, end)
            ended.append(len(batch.cases))
            if batch.mode in ORDERS:
                ticker.show(f"{self.build.label}: {sum(ended)} of {total} runs")

        try:
            with suppress(*[TimedOut] * (end < deadline)):
                in_parallel(work, batches, self.build.setup.jobs)
        finally:
            self.seconds_left = deadline - time.monotonic()
            ticker.clear()

    @property
    def _memory(self) -> Path:
        return self.build.program.with_name(f"{digest(self.build.digest, self.environment)}.attempts")

    def _batches(self, job: Job, shares: int) -> Iterator[Job]:
        cases = [case for case in job.cases if case.key not in self.attempts.get(job.mode, ())]
        batch, size, most = list[Listed](), 0.0, min(_BATCH_CASES, max(-(-len(cases) // shares), _FEWEST_CASES))
        for case in cases:
            batch.append(case)
            size += case.size * (job.mode in ORDERS)
            if len(batch) == most or size > _BATCH_SIZE or case is cases[-1]:
                yield Job(batch, job.mode, job.profiles)
                batch, size = [], 0.0

    def _run_batch(self, batch: Job, deadline: float) -> None:
        pending = {case.key: case for case in batch.cases}
        for side in _PROFILES:  # Only a process's first library would make its own.
            (batch.profiles / side).mkdir(exist_ok=True)
        loader, is_dry = self.build.loader, batch.mode == "dry"
        while pending:
            libraries = loader.preloaded(is_dry=is_dry)
            variables = {name: f"{batch.profiles / side}/%p-%m%c.profraw" for side, name in _PROFILES.items()}
            variables["LD_PRELOAD"] = " ".join(f"./{library.name}" for library in libraries)
            words = [case.word for case in pending.values()]
            finished = self._start([batch.mode, *words], variables, deadline - time.monotonic(), self.log)
            given = list(pending.values())
            before, running, findings, said = len(pending), None, list[PrintedFault](), list[str]()
            for event in _events(finished.stdout):
                if isinstance(event, _Start):
                    running, findings, said = given[event.number], [], []
                elif isinstance(event, _Again):
                    said = []
                elif isinstance(event, Launches) and running:
                    self.launches[running.key] = event
                elif isinstance(event, PrintedFault):
                    findings.append(event)
                elif isinstance(event, str):
                    said.append(event)
                elif isinstance(event, _End) and running:
                    self._record(batch.mode, pending.pop(running.key), event, said, findings)
                    running = None
            if finished.timed_out:
                raise TimedOut
            if undefined := _UNDEFINED.search(finished.stderr):
                caller, kind, symbol = undefined.groups()
                loader.provide(symbol, Path(caller).name, is_a_kernel=kind == "kernel")
                if loader.preloaded(is_dry=is_dry) == libraries:
                    raise loader.lack_of(symbol)
            elif running and not (finished.status < 0 and fault_of(finished)):
                last_words = finished.stderr.strip().splitlines()[-1:] if "Aborted" in finished.stdout[-4000:] else []
                self._record(
                    batch.mode,
                    pending.pop(running.key),
                    _End("failed"),
                    [*said, *last_words] or [f"it {finished.ending}" * (not findings)],
                    findings,
                )
            elif not finished.ok or len(pending) == before:
                raise fault_of(finished) or Failed(
                    f"the {self.build.label} arm's test program {finished.ending} outside any case:\n"
                    f"{finished.tail(4)}\nThe whole log is {self.log}"
                )

    def _record(self, mode: Mode, case: Listed, end: _End, said: list[str], findings: list[PrintedFault]) -> None:
        if mode == "dry":
            return
        faults = tuple(dict.fromkeys(map(self.symbolizer.located, findings)))
        if gap := next((item for item in faults if item.kind == "gap"), None):
            raise Gap(gap.detail, f"in {case.name}" + "".join(f", at {place}." for place in gap.places[:1]))
        # A case that fails may be run twice, and say the same again.
        detail = " ".join(" ".join(dict.fromkeys(said)).split())[:300] if end.outcome == "failed" else ""
        self.attempts[mode][case.key] = CaseRun(end.outcome, detail, faults, end.excused_error)

    def _start(
        self, arguments: list[str], variables: Mapping[str, str], timeout: float | None, log: Path | None
    ) -> Finished:
        # The user's own would undo what the program sets up, or load every function at once.
        cleared = dict.fromkeys(("ASAN_OPTIONS", "UBSAN_OPTIONS", "LD_BIND_NOW", "LD_PRELOAD"), "")
        program = self.build.program
        environment = {**self.environment, **cleared, **variables}
        return process.run([program, *arguments], cwd=program.parent, env=environment, timeout=timeout, log=log)


def _events(output: str) -> Iterator[_Event | str]:
    """What the upstream itself printed comes as text."""
    for line in output.split("\n"):
        if line.startswith(MARK) and line.endswith("}"):
            yield _DECODER.decode(line.removeprefix(MARK))
        elif line.strip():
            yield line
