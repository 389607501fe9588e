"""What a measuring command was asked to do, as a value that survives a trip through JSON."""

from dataclasses import dataclass

import msgspec

from patchforge.measure.arms import BuildOptions, ComparisonFlags


@dataclass(frozen=True)
class GuardOptions:
    """How to guard the GPU. What is left out comes from the configuration."""

    no_guard: bool = False
    idle_seconds: float | None = None
    max_wait_seconds: float | None = None


class Request(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """The base of the requests. Paths in one are those of the machine that carries it out."""

    choice: ComparisonFlags
    build: BuildOptions = BuildOptions()


class CheckRequest(Request, frozen=True, kw_only=True):
    pass


class AsmRequest(Request, frozen=True, kw_only=True):
    architectures: tuple[str, ...] = ()
    # Patterns for the units to compile.
    files: tuple[str, ...] = ()
    # The kernel whose listings to compare.
    show: str | None = None


class BuildRequest(Request, frozen=True, kw_only=True):
    pass


class TestRequest(Request, frozen=True, kw_only=True):
    timeout: float
    only: str | None = None
    sample: int | None = None
    budget: float | None = None
    cases: tuple[str, ...] = ()
    mutates: bool = False
    model: str | None = None
    text: str | None = None
    arguments: tuple[str, ...] = ()


class TimedRequest(Request, frozen=True, kw_only=True):
    """The base of the requests that run a benchmark."""

    guarding: GuardOptions = GuardOptions()
    models: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    rounds: int | None = None


class BenchRequest(TimedRequest, frozen=True, kw_only=True):
    kernel: bool = False
    margin: float | None = None
    resume: bool = False
    timeout: float | None = None
    arms: tuple[str, ...] = ()
    operations: str | None = None
    cases: tuple[str, ...] = ()
    sequences: tuple[int, ...] = ()
    budget: float | None = None


class BisectRequest(TimedRequest, frozen=True, kw_only=True):
    """Its choice names the patches to carry along."""

    good: str
    bad: str
    test: bool = False
    operations: str | None = None
    margin: float | None = None
    timeout: float | None = None
    restart: bool = False


class TuneRequest(TimedRequest, frozen=True, kw_only=True):
    budget: float
    leaders: int
    restart: bool = False
    # The flags that lead `apply` to the asker's checkout and patches, wherever the search runs.
    apply_flags: tuple[str, ...] = ()
    operations: str | None = None
    cases: tuple[str, ...] = ()
    # With no patch named, the launch tables are searched, and this is the name of the patch that comes of it.
    new_name: str = ""

    def applying(self, name: str) -> tuple[str, ...]:
        return ("patchforge", "apply", name, *self.apply_flags)


class RunRequest(TimedRequest, frozen=True, kw_only=True):
    text: str | None = None
    text_model: str | None = None
    # The checkout is a cached snapshot, so what an earlier `run` applied there is taken out first.
    afresh: bool = False


class ProfileRequest(TimedRequest, frozen=True, kw_only=True):
    """It reads `trace`, or records the command in `arguments`, or else the checkout's own benchmark."""

    threshold: float
    trace: str | None = None
    log: str | None = None
    decode_trace: str | None = None
    # The one phase that the trace holds.
    phase: str | None = None


# Those that `--on` can send.
SentRequest = CheckRequest | BuildRequest | TestRequest | BenchRequest | TuneRequest | RunRequest
