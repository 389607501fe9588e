"""What is stored. A new field needs a default, so that older records still open."""

import datetime
import uuid
from typing import Any, Literal

import msgspec

Kind = Literal["check", "test", "bench", "kernel-bench", "tune", "profile", "quality", "import"]
Level = Literal["rendered", "compiled", "emulated", "ran", "imported"]
Outcome = Literal["passed", "failed", "unsupported"]

BASELINE = "baseline"
PATCHED = "patched"


class PatchUse(msgspec.Struct, frozen=True):
    name: str
    parameters: dict[str, Any] = {}
    settings: tuple[str, ...] = ()
    gate: tuple[str, ...] = ()


class Subject(msgspec.Struct, frozen=True):
    """The code that a result is about."""

    target: str = ""
    checkout: str = ""
    commit: str | None = None
    patches: tuple[PatchUse, ...] = ()
    diff: str = ""
    diff_hash: str = ""
    # Digests of all the sources: without the patches, and of each arm as it was built.
    base_sources: str = ""
    arm_sources: dict[str, str] = {}
    # What the baseline is, when it is not simply the checkout without the patches.
    baseline: str | None = None
    # These go into both arms and are no part of the diff.
    prerequisites: tuple[str, ...] = ()
    measuring: str | None = None
    mutation: str | None = None
    stand_in: bool = False


class Machine(msgspec.Struct, frozen=True):
    host: str = ""
    kernel: str = ""
    cpu: str = ""
    cpus: int = 0
    memory_bytes: int = 0
    memory_limits: dict[str, str] = {}
    device: str = ""
    architecture: str = ""
    driver: str = ""


class Run(msgspec.Struct, frozen=True, kw_only=True):
    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex[:12])
    started: str = msgspec.field(default_factory=lambda: datetime.datetime.now(datetime.UTC).isoformat())
    kind: Kind
    level: Level
    finished: bool = False
    passed: bool | None = None
    # Whether the patched path was seen to execute; None when nothing could tell.
    executed: bool | None = None
    guarded: bool | None = None
    alternated: bool = False
    subject: Subject = Subject()
    machine: Machine = Machine()
    backend: str = ""
    compiler: str = ""
    flags: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    commands: tuple[tuple[str, ...], ...] = ()
    models: dict[str, dict[str, Any]] = {}
    margin_percent: float = 1.0
    # Runs with the same value measure the same thing, so one can resume another.
    fingerprint: str = ""
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = {}

    @property
    def before_anything_ran(self) -> "Run":
        """What may be stored until the first measurement, which may never come."""
        return msgspec.structs.replace(self, level="compiled", executed=None)

    @property
    def is_undecided(self) -> bool:
        """A comparison of outputs whose baseline was itself unsound. It is no failure of the patch, and no pass."""
        return self.kind == "quality" and self.finished and self.passed is None


class Sample(msgspec.Struct, frozen=True):
    """One arm's figure for one test in one round."""

    model: str
    test: str
    value: float
    unit: str = "t/s"
    arm: str = PATCHED
    round: int = 0
    contended: bool = False
    raw: tuple[float, ...] = ()
    fields: dict[str, Any] = {}
    sensors: dict[str, str] = {}


class Case(msgspec.Struct, frozen=True):
    name: str
    outcome: Outcome
    detail: str = ""
    arm: str = PATCHED


class Result(msgspec.Struct, frozen=True):
    run: Run
    samples: tuple[Sample, ...] = ()
    cases: tuple[Case, ...] = ()

    @property
    def progress(self) -> tuple[int, bool]:
        """Of two copies of one result, the later has the greater."""
        return len(self.samples) + len(self.cases), self.run.finished
