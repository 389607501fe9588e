"""A target file: how to recognise, obtain, build, test and benchmark one upstream."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from patchforge.support import paths, tomlfile
from patchforge.support.tomlfile import Table

BackendName = Literal["hip", "cuda", "cpu"]


class Snapshots(Table, frozen=True):
    """Source packages on PyPI that hold a git checkout of the upstream."""

    package: str
    folder: str
    pinned: str
    sha256: dict[str, str] = {}


class BackendSettings(Table, frozen=True):
    """What an upstream's build needs for one backend."""

    flags: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    variables: dict[str, str] = {}


class Build(Table, frozen=True):
    compile: tuple[str, ...]
    outputs: tuple[str, ...]
    configure: tuple[str, ...] = ()
    outputs_from: str = "{{ build }}"
    # For each name, the newest file that matches the pattern.
    newest_outputs: dict[str, str] = {}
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
    # The field of a benchmark's rows that is empty when the program found no GPU and went on without one.
    gpu_field: str | None = None


class Quality(Table, frozen=True):
    """How to show that a model's outputs did not change."""

    kind: Literal["logit-trace", "kl-divergence"]
    baseline: tuple[str, ...]
    patched: tuple[str, ...]
    targets: tuple[str, ...] = ()
    environment: dict[str, str] = {}


class SyntheticModel(Table, frozen=True):
    experts: int
    experts_used: int
    layers: int
    width: int
    expert_width: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    default_on: tuple[BackendName, ...] = ()


class Layout(Table, frozen=True):
    """One kind of checkout. It is recognised when all the files of any one marker set exist."""

    name: str
    markers: tuple[tuple[str, ...], ...]
    root: str = ""
    # Where `root` stood in older trees. Markers may then hold `{root}`.
    earlier_roots: tuple[str, ...] = ()
    include_folders: tuple[str, ...] = ("",)
    backends: dict[BackendName, BackendSettings] = {}
    build: Build | None = None
    test: Program | None = None
    bench: Program | None = None
    quality: Quality | None = None
    profile_environment: dict[str, str] = {}
    pr_templates: tuple[str, ...] = (".github/pull_request_template.md", ".github/PULL_REQUEST_TEMPLATE.md")

    def at_each_root(self) -> list["Layout"]:
        roots = list(dict.fromkeys((self.root, *self.earlier_roots)))
        return [msgspec.structs.replace(self, root=root, earlier_roots=tuple(roots)) for root in roots]


class ForeignGuard(Table, frozen=True):
    """The upstream's own GPU guard, which ours must keep out and be nested with."""

    lock: str
    lock_variable: str
    held_variable: str


class Target(Table, frozen=True):
    name: str
    description: str
    repository: str
    layouts: tuple[Layout, ...]
    ref: str | None = None
    snapshots: Snapshots | None = None
    models: dict[str, SyntheticModel] = {}
    guard: ForeignGuard | None = None
    folder: str = ""


def load_targets(extra_folders: Iterable[Path] = ()) -> dict[str, Target]:
    """The shipped targets, and the user's, which win on a clash of names."""
    targets = {}
    for folder in (paths.bundled("targets"), *extra_folders):
        for path in sorted(folder.glob("*.toml")):
            target = tomlfile.load(path, Target)
            targets[target.name] = msgspec.structs.replace(target, folder=str(folder))
    return targets
