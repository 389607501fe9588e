"""What is stored. A new field needs a default, so that older records still open."""

import datetime
import uuid
from enum import StrEnum
from typing import Any, Literal

import msgspec

from patchforge.results.payloads import Execution, Kind, Payload

Level = Literal["rendered", "compiled", "emulated", "ran", "imported"]
Outcome = Literal["passed", "failed", "unsupported"]

# The labels of the two arms that every command makes unless it is told otherwise.
BASELINE = "baseline"
PATCHED = "patched"


class Conclusion(StrEnum):
    """How a result came out. `conclusions` decides it."""

    PASSED = "passed"
    FAILED = "failed"
    # A benchmark with a test that is surely slower by more than the margin.
    SLOWER = "slower"
    # It could have shown neither a pass nor a failure.
    UNDECIDED = "undecided"
    # A measurement, which has nothing to pass.
    DONE = "done"
    UNFINISHED = "unfinished"

    @property
    def is_trouble(self) -> bool:
        """Such a result makes its command exit 1."""
        return self in (Conclusion.FAILED, Conclusion.SLOWER, Conclusion.UNDECIDED)


class PatchUse(msgspec.Struct, frozen=True):
    """A patch with the parameters that it was rendered with."""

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
    # A digest of the patches' harnesses and mutations.
    harnesses: str = ""


class Machine(msgspec.Struct, frozen=True):
    """Where a result comes from."""

    host: str = ""
    kernel: str = ""
    cpu: str = ""
    cpus: int = 0
    memory_bytes: int = 0
    memory_limits: dict[str, str] = {}
    device: str = ""
    architecture: str = ""
    driver: str = ""


class Step(msgspec.Struct, frozen=True):
    """A command for a reader to run. CHECKOUT and PYTHON in it stand for the reader's own."""

    argv: tuple[str, ...]
    environment: dict[str, str] = {}


CHECKOUT, PYTHON = "@CHECKOUT@", "@PYTHON@"


class ArmRecipe(msgspec.Struct, frozen=True):
    """How to make and run one arm by hand."""

    label: str
    # The ref or folder that it starts from and its commit, unless that is the checkout without the patches.
    ref: str | None
    commit: str | None
    # From there to what was built, but for the witness. None stands for the subject's own diff.
    diff: str | None
    build: tuple[Step, ...]
    work: tuple[Step, ...]


class Recipe(msgspec.Struct, frozen=True):
    """How someone without patchforge gets the same result."""

    arms: tuple[ArmRecipe, ...]
    setup: tuple[Step, ...] = ()
    # Files of the target's folder that the steps run, and files that the reader must bring.
    scripts: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """One result without its samples and cases: what ran, where, and how it came out."""

    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex[:12])
    started: str = msgspec.field(default_factory=lambda: datetime.datetime.now(datetime.UTC).isoformat())
    level: Level
    finished: bool = False
    conclusion: Conclusion = Conclusion.UNFINISHED
    execution: Execution = Execution.UNKNOWN
    guarded: bool | None = None
    alternated: bool = False
    # Their labels. The first is the reference.
    arms: tuple[str, ...] = (BASELINE, PATCHED)
    subject: Subject = Subject()
    machine: Machine = Machine()
    backend: str = ""
    compiler: str = ""
    flags: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    commands: tuple[tuple[str, ...], ...] = ()
    recipe: Recipe | None = None
    # The patchforge command and flags that do the same work again, without the patch and the checkout.
    repeat: tuple[str, ...] = ()
    models: dict[str, dict[str, Any]] = {}
    margin_percent: float = 1.0
    # Runs with the same value measure the same thing, so one can resume another.
    fingerprint: str = ""
    # For people. No code reads them.
    notes: tuple[str, ...] = ()
    details: Payload

    def __post_init__(self) -> None:
        if not self.arms:
            raise ValueError("a run has no arm")

    @property
    def kind(self) -> Kind:
        return self.details.kind

    @property
    def reference(self) -> str:
        return self.arms[0]

    @property
    def candidates(self) -> tuple[str, ...]:
        return self.arms[1:]

    @property
    def has_plain_baseline(self) -> bool:
        """Whether the reference is the checkout without the patches, under whatever name."""
        sources = self.subject.arm_sources
        is_base = sources.get(self.reference) == self.subject.base_sources
        return not self.subject.baseline or (is_base and len(set(sources.values())) > 1)

    @property
    def before_anything_ran(self) -> "Run":
        """What may be stored until the first measurement, which may never come."""
        return msgspec.structs.replace(self, level="compiled", execution=Execution.UNKNOWN)

    @property
    def reopened(self) -> "Run":
        return msgspec.structs.replace(self, finished=False, conclusion=Conclusion.UNFINISHED)

    def noting(self, *notes: str | None) -> "Run":
        return msgspec.structs.replace(self, notes=tuple(dict.fromkeys((*self.notes, *filter(None, notes)))))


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
    """One test case in one arm."""

    name: str
    outcome: Outcome
    detail: str = ""
    arm: str = PATCHED


class Result(msgspec.Struct, frozen=True):
    """A run with all that it measured."""

    run: Run
    samples: tuple[Sample, ...] = ()
    cases: tuple[Case, ...] = ()

    @property
    def progress(self) -> tuple[int, bool]:
        """Of two copies of one result, the later has the greater."""
        return len(self.samples) + len(self.cases), self.run.finished
