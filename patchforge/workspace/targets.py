"""A target file: how to recognise, obtain, build, test and benchmark one upstream."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from patchforge.support import tomlfile
from patchforge.support.errors import BadInput, suggest
from patchforge.support.files import bundled
from patchforge.support.tomlfile import Table
from patchforge.workspace.sharing import SharedPaths, counterpart, inverted

BackendName = Literal["hip", "cuda", "vulkan", "cpu"]
Borrowed = Literal[
    "unbuilt",
    "backends",
    "build",
    "units",
    "test",
    "witness",
    "emulation",
    "own_cases",
    "bench",
    "operation_bench",
    "quality",
]
# A synthetic model's sizes. Under DEFAULT_ON it lists the backends that run it when no model is named.
Shape = dict[str, bool | int | float | str | tuple[str, ...]]
DEFAULT_ON = "default_on"

T = TypeVar("T", bound=Table)


class Snapshots(Table, frozen=True):
    """Source packages on PyPI that hold a git checkout of the upstream."""

    package: str
    folder: str
    pinned: str
    sha256: dict[str, str] = {}

    @property
    def newest_first(self) -> list[str]:
        """The pinned version, and those that have a checksum."""
        return sorted({self.pinned, *self.sha256}, key=lambda it: [*map(int, re.findall(r"\d+", it))], reverse=True)


class BackendSettings(Table, frozen=True):
    """What an upstream's build needs for one backend."""

    flags: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    variables: dict[str, str] = {}
    # Patterns for files that only this backend's build reads, or that of another one which lists them too.
    sources: tuple[str, ...] = ()


class BuildRecipe(Table, frozen=True):
    compile: tuple[str, ...]
    outputs: tuple[str, ...]
    configure: tuple[str, ...] = ()
    outputs_from: str = "{{ build }}"
    # For each name, the newest file that matches the pattern.
    newest_outputs: dict[str, str] = {}
    # Whether the build folder's compile_commands.json is kept beside them.
    keeps_commands: bool = False
    targets: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    # A change to a file with one of these endings configures again, without the named cache file.
    configure_after: tuple[str, ...] = ("CMakeLists.txt", ".cmake", ".in")
    configure_cache: str = "CMakeCache.txt"
    # Where the upstream's build misses a dependency: a change to these endings touches those files.
    touch_after: dict[str, str] = {}


class Program(Table, frozen=True):
    command: tuple[str, ...]
    reader: str
    reads_stderr: bool = False
    # What must be built for it, beside the recipe's own.
    targets: tuple[str, ...] = ()
    # Whether it runs each test twice, the first time only to warm up.
    repeats_to_warm_up: bool = False
    environment: dict[str, str] = {}
    variables: dict[str, str] = {}
    # Each is a flag's spellings and its value. It is left out when the user passes that flag.
    defaults: tuple[tuple[tuple[str, ...], str], ...] = ()
    # The same, for flags that only some trees have: each needs its first spelling in the program's --help.
    defaults_if_offered: tuple[tuple[tuple[str, ...], str], ...] = ()
    # Added for the short, untimed run that shows whether the patched code executes.
    probe: tuple[str, ...] = ()
    # Arguments that make the benchmark run only its prefill, or only its decode.
    phases: dict[Literal["prefill", "decode", "all"], tuple[str, ...]] = {}
    probe_environment: dict[str, str] = {}
    # Whether it prints each result through C's stdout, once that test has run and before the next.
    prints_in_order: bool = False
    # The field of a benchmark's rows that is empty when the program found no GPU and went on without one.
    gpu_field: str | None = None
    # Each lists the names that one tested operation has had. A patch's `operations` may use any of them.
    synonyms: tuple[tuple[str, ...], ...] = ()
    # For each pattern of files, the operations that a change to them concerns. `{name}` is the file's own.
    concerning: dict[str, str] = {}

    def concerned_by(self, paths: Iterable[str]) -> str | None:
        """None for all, as when a file matches no pattern."""
        names = list[str]()
        for path in paths:
            if (
                found := next((it for key, it in self.concerning.items() if fnmatch.fnmatchcase(path, key)), None)
            ) is None:
                return None
            names += filter(None, found.replace("{name}", path.rpartition("/")[2]).split(","))
        return ",".join(dict.fromkeys(names)) or None

    def names_of(self, operation: str) -> tuple[str, ...]:
        return next((names for names in self.synonyms if operation in names), (operation,))


class Quality(Table, frozen=True):
    """How to show that a model's outputs did not change."""

    kind: Literal["logit-trace", "kl-divergence"]
    baseline: tuple[str, ...]
    patched: tuple[str, ...]
    targets: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    min_tokens: int = 0
    # The commands run once for each, as `batch`.
    batches: tuple[Annotated[int, Meta(gt=0)], ...] = ()

    def __post_init__(self) -> None:
        if self.batches and self.kind != "kl-divergence":
            raise ValueError("`batches` is for the kind `kl-divergence`. Leave it out.")


class Units(Table, frozen=True):
    """The translation units of the GPU backend, for compiling one at a time. Sources are patterns for paths."""

    sources: tuple[str, ...]
    include_folders: tuple[str, ...] = ()
    # For HIP, on the emulator too.
    flags: tuple[str, ...] = ()
    # The rest is for `asm`: what else each backend's own build passes, and the GPUs of `--arch all`.
    assembly_flags: dict[str, tuple[str, ...]] = {}
    architectures: tuple[str, ...] = ()
    # A header in the target's folder, for what the build defines where flags will not do.
    definitions: str = ""
    # For a header that a machine may lack, a file in the target's folder.
    stand_ins: dict[str, str] = {}


class Hook(Table, frozen=True):
    """A statement for the start of a function, in whichever of these files defines it."""

    files: tuple[str, ...]
    function: str
    text: str


class Witness(Table, frozen=True):
    """What the automatic witness needs to know of an upstream."""

    reports: tuple[Hook, ...] = ()
    windows: tuple[Hook, ...] = ()
    shaders: tuple[Hook, ...] = ()
    # Patterns for the sources of its tests.
    tests: tuple[str, ...] = ()

    def is_a_test(self, path: str) -> bool:
        return any(fnmatch.fnmatchcase(path, pattern) for pattern in self.tests)


class Substitution(Table, frozen=True):
    """A change to the device code or the tests as the emulator compiles it. It must not add or remove a line."""

    find: str
    text: str
    # What a result says when no file holds `find`.
    otherwise: str


class Emulation(Table, frozen=True):
    """How to compile the upstream's HIP code and its tests for the emulator. Sources are patterns for paths."""

    # Files in the target's folder: the one that offers the cases, and a header to read before all device code.
    cases: str
    prelude: str
    host_sources: tuple[str, ...]
    # The function that hands each operation to its kernels, and a pattern that captures an operation's name in it.
    dispatcher: str
    label: str
    # The function that may run several operations as one, without the dispatcher.
    fuser: str = ""
    excluded: tuple[str, ...] = ()
    host_flags: tuple[str, ...] = ()
    # Where the emulator needs others than those in the layout's `units`.
    device_sources: tuple[str, ...] = ()
    include_folders: tuple[str, ...] = ()
    device_flags: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    substitutions: tuple[Substitution, ...] = ()
    # By a pattern for operations, the changes of parameters that give more cases.
    variants: dict[str, tuple[str, ...]] = {}
    # They are made from the smallest case of each kind. Two are of one kind if this finds the same in their parameters.
    case_kinds: str = "^"
    # The parameters that may shrink in a failing case, and the line that adds one to the tests.
    sizes: tuple[str, ...] = ()
    case_line: str = ""

    def __post_init__(self) -> None:
        try:
            re.compile(self.case_kinds)
            if re.compile(self.label).groups != 1:
                raise ValueError("`label` needs one group, around the operation's name. Add it.")
        except re.error as error:
            raise ValueError(f"`label` or `case_kinds` is not a regular expression: {error}. Correct it.") from error


class OwnCaseHooks(Table, frozen=True):
    """How --case and --model get into the upstream's tests, in a real build."""

    # The tests' source, and the header in the target's folder that goes above it, along with the headers beside it.
    file: str
    header: str
    # A Python script in the target's folder. It gets a model and, for the emulator, `small`, and prints a case a line.
    of_a_model: str
    # Exact texts in the file, and what takes their place. The emulation's substitutions are made too.
    replacements: dict[str, str] = {}
    # The same for `tune -o`, with no header: they make the tests run the cases that are timed as well.
    with_timed_cases: dict[str, str] = {}


class ModelFiles(Table, frozen=True):
    """What the upstream's model files are like, and how to write a synthetic one."""

    # The text with which each starts.
    magic: str = ""
    # What the benchmark takes for the end of one model's path.
    separator: str = ""
    # A Python script in the target's folder. It gets the file to write, and a shape as KEY=VALUE words.
    writer: str = ""
    ending: str = ""
    # For each ending of a synthetic model's name, what it adds to the shape.
    variants: dict[str, Shape] = {}


class PhaseMarks(Table, frozen=True):
    """The lines of a program's log that say when decode starts and ends. Each pattern captures nanoseconds."""

    start: str
    end: str
    # What to do to get them.
    advice: str = ""

    def __post_init__(self) -> None:
        try:
            if any(re.compile(pattern).groups != 1 for pattern in (self.start, self.end)):
                raise ValueError("`start` and `end` each need one group, around the time. Add it.")
        except re.error as error:
            raise ValueError(f"`start` or `end` is not a regular expression: {error}. Correct it.") from error


class Layout(Table, frozen=True):
    """One kind of checkout. It is recognised when all the files of any one marker set exist."""

    name: str
    markers: tuple[tuple[str, ...], ...]
    root: str = ""
    # Where `root` stood in older trees. Markers may then hold `{root}`.
    earlier_roots: tuple[str, ...] = ()
    include_folders: tuple[str, ...] = ("",)
    # For each other target that holds some of the same files: their paths here, and there.
    shares: dict[str, dict[str, str]] = {}
    # The keys that it takes from the first of those.
    borrows: tuple[Borrowed, ...] = ()
    # Patterns for files that no build reads. `bisect` passes over a commit that changes no other.
    unbuilt: tuple[str, ...] = ()
    # Patterns for the CPU backend's files. A change to no others is shown on the CPU.
    cpu_sources: tuple[str, ...] = ()
    backends: dict[BackendName, BackendSettings] = {}
    build: BuildRecipe | None = None
    units: Units | None = None
    test: Program | None = None
    witness: Witness | None = None
    emulation: Emulation | None = None
    own_cases: OwnCaseHooks | None = None
    bench: Program | None = None
    # Times the operations in `only`, with no model.
    operation_bench: Program | None = None
    sequences_bench: Program | None = None
    quality: Quality | None = None
    # The file in the target's folder that describes its launch tables.
    tables: str | None = None
    profile_environment: dict[str, str] = {}
    pr_templates: tuple[str, ...] = (".github/pull_request_template.md", ".github/PULL_REQUEST_TEMPLATE.md")

    def __post_init__(self) -> None:
        if self.borrows and not self.shares:
            raise ValueError("`borrows` takes keys from the first target in `shares`. Add that table.")
        if self.emulation and not (self.emulation.device_sources or self.units or self.borrows):
            raise ValueError("`emulation` needs the GPU backend's sources. Add a table `units` with them.")
        for path in (path for shared in self.shares.values() for pair in shared.items() for path in pair):
            if {"", ".", ".."} & set(path.split("/")):
                raise ValueError(f"`shares` cannot hold '{path}'. Write a path from the root, such as 'ggml/src'.")

    @property
    def emulated_units(self) -> Units:
        own, usual = self.emulation, self.units or Units(())
        return (
            Units(
                own.device_sources or usual.sources,
                own.include_folders or usual.include_folders,
                own.device_flags or usual.flags,
            )
            if own
            else usual
        )

    def backends_owning(self, paths: Collection[str]) -> list[str]:
        return [
            name
            for name, backend in self.backends.items()
            if any(fnmatch.fnmatchcase(path, own) for path in paths for own in backend.sources)
        ]

    def is_unbuilt(self, path: str) -> bool:
        return any(fnmatch.fnmatchcase(path, pattern) for pattern in self.unbuilt)

    def is_for_the_cpu(self, path: str) -> bool:
        is_a_test = self.witness and self.witness.is_a_test(path)
        return bool(is_a_test) or any(fnmatch.fnmatchcase(path, pattern) for pattern in self.cpu_sources)

    @property
    def command_words(self) -> str:
        """Those that build and run it, a line each. They may name files of the checkout."""
        programs = filter(None, (self.test, self.bench, self.operation_bench))
        building = (*self.build.configure, *self.build.compile) if self.build else ()
        return "\n".join((*building, *(word for program in programs for word in program.command)))

    def at_each_root(self) -> list["Layout"]:
        roots = list(dict.fromkeys((self.root, *self.earlier_roots)))
        return [replace(self, root=root, earlier_roots=tuple(roots)) for root in roots]


class ForeignGuard(Table, frozen=True):
    """The upstream's own GPU guard, which ours must keep out and be nested with."""

    lock: str
    lock_variable: str
    held_variable: str


class Target(Table, frozen=True):
    """One upstream."""

    name: str
    description: str
    repository: str
    layouts: tuple[Layout, ...]
    ref: str | None = None
    snapshots: Snapshots | None = None
    models: dict[str, Shape] = {}
    model_files: ModelFiles = ModelFiles()
    phase_marks: tuple[PhaseMarks, ...] = ()
    guard: ForeignGuard | None = None
    folder: str = ""


def load_targets(extra_folders: Iterable[Path] = ()) -> dict[str, Target]:
    """The shipped targets, and the user's, which win on a clash of names."""
    shipped = _targets_in(bundled("targets"))
    own = [_completed(target, shipped) for folder in extra_folders for target in _targets_in(folder)]
    targets: dict[str, Target] = {}
    for group in (shipped, own):
        targets |= {target.name: target for target in group}
        targets |= {target.name: _with_borrowed(target, targets) for target in group}
    return {name: _sharing_back(target, targets) for name, target in targets.items()}


def script_of(target: Target, name: str) -> Path:
    """A file of the target's folder, or else of the shipped targets'."""
    for folder in (Path(target.folder).resolve(), bundled("targets").resolve()):
        if (path := (folder / name).resolve()).is_file() and path.is_relative_to(folder):
            return path
    raise BadInput(
        f"the target {target.name} needs the script '{name}', which is not in {target.folder}. Put it there."
    )


def _targets_in(folder: Path) -> list[Target]:
    targets = (tomlfile.load(path, Target) for path in sorted(folder.glob("*.toml")))
    return [replace(target, folder=str(folder)) for target in targets]


def _with_borrowed(target: Target, known: Mapping[str, Target]) -> Target:
    layouts = []
    for layout in target.layouts:
        for name in layout.shares:
            if name not in known or not known[name].layouts:
                raise BadInput(
                    f"the target {target.name} shares files with '{name}', which is unknown. {suggest(name, known)}"
                )
        if layout.borrows:
            name, shared = next(iter(layout.shares.items()))
            lender = _moved(known[name].layouts[0], inverted(shared))
            keys = (*layout.borrows, *["units"] * ("emulation" in layout.borrows))
            layout = replace(layout, **{key: getattr(layout, key) or getattr(lender, key) for key in keys})
        layouts.append(layout)
    return replace(target, layouts=tuple(layouts))


def _moved(layout: Layout, shared: SharedPaths) -> Layout:
    """With its lists of paths as the other upstream spells them."""

    def moved(table: T, *keys: str) -> T:
        return replace(
            table, **{key: tuple(counterpart(it, shared) or it for it in getattr(table, key)) for key in keys}
        )

    emulation, witness = layout.emulation, layout.witness
    if witness:
        kinds = ("reports", "windows", "shaders")
        witness = replace(witness, **{key: tuple(moved(it, "files") for it in getattr(witness, key)) for key in kinds})
    return replace(
        moved(layout, "unbuilt"),
        backends={name: moved(settings, "sources") for name, settings in layout.backends.items()},
        units=layout.units and moved(layout.units, "sources", "include_folders"),
        witness=witness,
        emulation=emulation and moved(emulation, "host_sources", "device_sources", "excluded", "include_folders"),
    )


def _sharing_back(target: Target, known: Mapping[str, Target]) -> Target:
    """Only one of two targets needs to say what they share."""
    theirs = {
        other.name: inverted(layout.shares[target.name])
        for other in known.values()
        for layout in other.layouts
        if target.name in layout.shares
    }
    return replace(target, layouts=tuple(replace(layout, shares=theirs | layout.shares) for layout in target.layouts))


def _completed(target: Target, shipped: list[Target]) -> Target:
    """A file that is older than these keys gets the shipped targets' values."""
    files = target.model_files
    if target.models and not files.writer:
        files = next(other.model_files for other in shipped if other.model_files.writer)
    marks = target.phase_marks or tuple(marks for other in shipped for marks in other.phase_marks)
    return replace(target, model_files=files, phase_marks=marks)
