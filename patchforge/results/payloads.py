"""What each kind of result holds beside its samples and cases. Field names are JSON keys, so they stay."""

from enum import StrEnum
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import UNSET, UnsetType

Kind = Literal[
    "check", "asm", "test", "bench", "kernel-bench", "tune", "profile", "quality", "import", "build", "bisect"
]


class Execution(StrEnum):
    """Whether the patched code ran."""

    SEEN = "seen"
    NOT_RUN = "not-run"
    UNKNOWN = "unknown"
    # No arm differs from the reference by a patch.
    NO_PATCH = "no-patch"


class Payload(msgspec.Struct, frozen=True):
    """The base of the payloads. Each stands for one kind of result."""

    kind: ClassVar[Kind]


class MutationFate(msgspec.Struct, frozen=True):
    name: str
    # None when cases fail without the mutation too, or ran out of time with it.
    caught: bool | None
    by: str


class Registers(msgspec.Struct, frozen=True):
    """What one compiled kernel uses."""

    vgprs: int
    sgprs: int
    spills: int
    scratch_bytes: int
    lds_bytes: int
    # Of the innermost loop that does the most arithmetic.
    loop_instructions: int
    loop_branches: int
    loop_fmas: int


class ChangedKernel(msgspec.Struct, frozen=True):
    """An instance that compiles to other code. None stands for an arm that lacks it."""

    kernel: str
    baseline: Registers | None
    patched: Registers | None


class AssemblyFigures(msgspec.Struct, frozen=True):
    architecture: str
    kernels: tuple[ChangedKernel, ...]
    unchanged: int
    problems: tuple[str, ...]
    compiler: str = ""
    # How many instances had to stay the same. With none, that check could not have failed.
    held_fixed: int | None = None


class Check(Payload, frozen=True):
    kind = "check"
    patch: str = ""
    mutations: tuple[MutationFate, ...] = ()
    assembly: AssemblyFigures | None = None


class KernelFigures(msgspec.Struct, frozen=True):
    """One compiled kernel. None stands for what its compiler does not tell."""

    vgprs: int | None
    sgprs: int | None
    spills: int
    # Bytes for each lane, and the static bytes for each block.
    scratch: int
    lds: int
    # Waves on one SIMD.
    occupancy: int | None
    instructions: int
    code_bytes: int | None
    # Of the innermost loop that does the most arithmetic.
    loop_instructions: int | None = None
    loop_loads: int | None = None


class KernelChange(msgspec.Struct, frozen=True):
    """A kernel that `asm` found changed. None stands for an arm that lacks it."""

    name: str
    architecture: str
    file: str
    baseline: KernelFigures | None
    patched: KernelFigures | None
    # In the baseline, if it had other template arguments there.
    former_name: str | None = None

    @property
    def is_worse(self) -> bool:
        """Whether it has new spills or scratch."""
        spills, scratch = (self.baseline.spills, self.baseline.scratch) if self.baseline else (0, 0)
        return self.patched is not None and (self.patched.spills > spills or self.patched.scratch > scratch)


class Compiled(msgspec.Struct, frozen=True):
    """What `asm` did for one architecture."""

    architecture: str
    compiler: str
    files: int
    unchanged: int
    # Files that do not compile in the baseline.
    uncompared: tuple[str, ...] = ()


class MachineCode(Payload, frozen=True):
    kind = "asm"
    # The worst first.
    kernels: tuple[KernelChange, ...] = ()
    architectures: tuple[Compiled, ...] = ()
    # Of a file that compiles only without the change.
    errors: tuple[str, ...] = ()
    # Files that read the change, and were not asked for.
    left_out: int = 0


class Suite(msgspec.Struct, frozen=True):
    """One arm's run of the upstream's tests."""

    passed: int
    failed: int
    unsupported: int
    # Why the run proves nothing, whatever its cases say.
    problem: str | None = None
    log: str = ""


class Fault(msgspec.Struct, frozen=True):
    """Something that the emulator saw at one place, in one case or many."""

    kind: str
    detail: str
    # As FILE:LINE, from the checkout's root. Empty if no line of the checkout was running.
    place: str
    code: str
    callers: tuple[str, ...]
    # The second access of a race.
    other_place: str
    cases: int
    first_case: str


LineState = Literal["ran", "used", "not-run", "not-compiled", "unknown"]


class ChangedLines(msgspec.Struct, frozen=True):
    """Neighbouring lines that a patch changed. `used` is for a constant, macro or type that code which ran names."""

    file: str
    first: int
    last: int
    state: LineState
    # The operations, or the benchmark's tests, in which they ran. Empty where that is not known.
    tests: tuple[str, ...] = ()


class Emulated(msgspec.Struct, frozen=True):
    """What the emulator adds to a run of the upstream's tests."""

    architecture: str
    lines: tuple[ChangedLines, ...] = ()
    # The operations in which a changed line ran.
    reaching: tuple[str, ...] = ()
    new_faults: tuple[Fault, ...] = ()
    upstream_faults: tuple[Fault, ...] = ()
    # Where the patched code alone counts on a wave's lanes running in step.
    lockstep: tuple[Fault, ...] = ()
    # New failures in cases that count on it anywhere.
    lockstep_failures: tuple[str, ...] = ()
    # Supported cases that a sample or the budget left out.
    left_out: int = 0
    # How many of the cases are not the upstream's own, and why each other such case fails in both arms.
    derived: int = 0
    upstream_failures: dict[str, str] = {}
    # The smallest case found that only the patched arm fails, and the line that adds it to the upstream's tests.
    smallest_failure: str = ""
    smallest_failure_line: str = ""
    # Of the changed lines. None unless they were asked for.
    mutations: tuple[MutationFate, ...] | None = None
    # Kernel instances that only those cases launch and that may hold the change, or the functions that lead to some.
    instances_left_out: tuple[str, ...] = ()


class Tests(Payload, frozen=True):
    kind = "test"
    suites: dict[str, Suite] = {}
    new_failures: tuple[str, ...] = ()
    shared_failures: tuple[str, ...] = ()
    # Those of the shared failures, and of the emulator's shared faults, that the last commit does not have.
    uncommitted_failures: tuple[str, ...] = ()
    # Cases that pass in the reference, and that another arm calls unsupported or does not have.
    newly_unsupported: tuple[str, ...] = ()
    missing_cases: tuple[str, ...] = ()
    witness: dict[str, int] = {}
    # The operations that were asked for, or None for all, and what else the program was given.
    only: str | None = None
    arguments: tuple[str, ...] = ()
    emulated: Emulated | None = None
    # What the automatic witness saw. None if every patch has a witness of its own.
    lines: tuple[ChangedLines, ...] | None = None
    # Cases that fail in the reference, and pass with the patches.
    fixed: tuple[str, ...] = ()
    # It ran the cases of --case or --model, and not the upstream's.
    has_own_cases: bool = False


class Breakdown(msgspec.Struct, frozen=True):
    """Why a benchmark stopped."""

    arm: str
    message: str
    # The reference got through the same work, so the arm's own code is the cause.
    spares_reference: bool
    timed_out: bool = False


class ArmFacts(msgspec.Struct, frozen=True):
    """What one declared arm was. What comes from its build is empty if that failed."""

    ref: str | None = None
    commit: str | None = None
    # Each with its settings.
    patches: tuple[str, ...] = ()
    backend: str = ""
    rocm: str | None = None
    flags: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    arguments: tuple[str, ...] = ()
    device: str = ""
    compiler: str = ""
    # Whether its patches ran, by model.
    executions: dict[str, Execution] = {}


class Dropout(msgspec.Struct, frozen=True):
    """A declared arm that the others went on without."""

    arm: str
    # None when it was never built.
    model: str | None
    message: str
    # It ran out of time, or ended well and gave no figure.
    gave_no_result: bool = False

    @property
    def outcome(self) -> str:
        return "not built" if self.model is None else "gave no result" if self.gave_no_result else "crashed"


class Benchmark(Payload, frozen=True):
    kind = "bench"
    # Both by model.
    witness: dict[str, dict[str, int]] = {}
    executions: dict[str, Execution] = {}
    breakdown: Breakdown | None = None
    # By label, for the arms of `bench --arm`.
    declared: dict[str, ArmFacts] = {}
    dropouts: tuple[Dropout, ...] = ()
    # Its verdicts decided when it stopped, so it needs intervals that hold after every round.
    sequential: bool = False
    # For `results compare`, the labels of each arm's imports.
    labels: dict[str, str] = {}
    # How often it has been concluded with more rounds than before. 0 in those whose intervals hold for each test alone.
    looks: int = 0
    # As for Tests, and each model and test that ran none of them.
    lines: tuple[ChangedLines, ...] | None = None
    idle_tests: tuple[tuple[str, str], ...] = ()
    has_own_cases: bool = False


class KernelBenchmark(Payload, frozen=True):
    kind = "kernel-bench"
    breakdown: Breakdown | None = None
    # As for a Benchmark.
    looks: int = 0


class Rank(msgspec.Struct, frozen=True):
    """A variant's speed against the starting point: at its first look, and if it was measured again."""

    variant: str
    screened: float
    final: float | None
    interval_percent: tuple[float, float] | None


class Gain(msgspec.Struct, frozen=True):
    """A model's speed in one test with one entry changed, against without."""

    model: str
    test: str
    ratio: float
    interval_percent: tuple[float, float] | None


class TunedEntry(msgspec.Struct, frozen=True):
    """One entry of a launch table that was searched."""

    table: str
    key: dict[str, int | str]
    # None where no row said.
    was: str | None
    # None if it stays as it is, and then the remark says why.
    setting: str | None
    # A guess of its part in the test where that is largest.
    share_percent: float
    ranking: tuple[Rank, ...]
    gains: tuple[Gain, ...] = ()
    remark: str = ""


class Tuning(Payload, frozen=True):
    kind = "tune"
    ranking: tuple[Rank, ...] = ()
    best: dict[str, Any] | None = None
    apply: str | None = None
    variants: int = 0
    # For launch tables. With a gain, also the files of the patch's folder.
    entries: tuple[TunedEntry, ...] = ()
    patch: dict[str, str] = {}


class KernelShare(msgspec.Struct, frozen=True):
    name: str
    calls: int
    total_ns: int | float
    share_percent: float
    matched: bool


class PhaseCalls(msgspec.Struct, frozen=True):
    name: str
    prefill: int
    decode: int


class Shares(Payload, frozen=True):
    """The share of GPU time in a patch's kernels."""

    kind = "profile"
    patch: str
    share_percent: float
    threshold_percent: float
    verdict: Literal["patch", "skip", "unknown"]
    window: str
    total_ns: int | float
    selected: tuple[str, ...]
    kernels: tuple[KernelShare, ...]
    phases: tuple[PhaseCalls, ...] | UnsetType = UNSET
    # Kernels that are meant for prefill, and ran in decode.
    strayed: tuple[str, ...] = ()
    trace: str = ""


class Agreement(msgspec.Struct, frozen=True):
    """Two logit traces, compared."""

    positions: int
    decided_positions: int
    mismatches: int
    decided_mismatches: int
    # Positions at which the candidate's numbers are NaN or infinite.
    not_finite: int = 0


class Divergence(msgspec.Struct, frozen=True):
    """Two arms' output distributions, compared."""

    baseline_perplexity: float
    patched_perplexity: float
    mean_kl_divergence: float
    same_top_token_percent: float
    over_the_first_chunks: float | UnsetType = UNSET


class AtBatch(msgspec.Struct, frozen=True):
    """The comparison at one batch size. Each takes other kernels."""

    batch: int
    figures: Divergence
    execution: Execution


class Outputs(Payload, frozen=True):
    """Whether a model's outputs stayed the same."""

    kind = "quality"
    # None when the patched arm did not get through. Format 1 has no tag for the rest, so `stored` tells them apart.
    figures: Agreement | Divergence | None = None
    text: str = ""
    # `figures` are those of the first.
    batches: tuple[AtBatch, ...] = ()
    # The reference arm at the first of those sizes, against itself at the last.
    noise: Divergence | None = None
    # As for Tests.
    lines: tuple[ChangedLines, ...] | None = None


class Imported(Payload, frozen=True):
    kind = "import"
    file: str = ""
    # Why a log of tests proves nothing, whatever its cases say, or how a benchmark crashed.
    problem: str | None = None
    label: str = ""
    # The name of the file's folder, and in a file with several builds, which one this is.
    folder: str = ""
    part: str = ""
    # A digest by which the same log is known again.
    content: str = ""
    crashed: bool = False
    shows_its_end: bool = True
    # For a benchmark whose figures name no model, that of its command line.
    model: str = ""


class Compilation(Payload, frozen=True):
    """Stored only when an arm with a patch does not build, and when it builds again after that."""

    kind = "build"
    problem: str | None = None


class Visit(msgspec.Struct, frozen=True):
    """A commit that a bisection tried."""

    commit: str
    title: str
    verdict: Literal["good", "bad", "skipped"]
    detail: str = ""


class Bisection(Payload, frozen=True):
    kind = "bisect"
    good: str = ""
    bad: str = ""
    # The benchmark's row, or the test cases, that the search follows.
    symptom: tuple[str, ...] = ()
    # Of the commits between the two, and of those that change the build.
    commits: int = 0
    candidates: int = 0
    visits: tuple[Visit, ...] = ()
    # Set only once it is confirmed against its parent.
    culprit: str | None = None
    # When the step is confirmed, but lies among commits that cannot be tried.
    suspects: tuple[str, ...] = ()
    # The confirmed step of a benchmark.
    change_percent: float | None = None
    interval_percent: tuple[float, float] | None = None
    # The answer, in a sentence.
    finding: str = ""


PAYLOADS: dict[str, type[Payload]] = {payload.kind: payload for payload in Payload.__subclasses__()}
