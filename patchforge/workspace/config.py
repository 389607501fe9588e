"""`patchforge.toml`: the user's own patches, models, flags and defaults."""

import math
import os
import re
from pathlib import Path

import msgspec

from patchforge.support import tomlfile
from patchforge.support.errors import BadInput
from patchforge.support.tomlfile import Table
from patchforge.workspace.targets import BackendName

FILE_NAME = "patchforge.toml"


def _require_amounts(**amounts: float) -> None:
    for name, amount in amounts.items():
        if not 0 <= amount < math.inf:
            raise ValueError(f"`{name}` cannot be {amount}. Give it a number that is 0 or more.")


class BuildSettings(Table, frozen=True):
    backend: BackendName | None = None
    flags: tuple[str, ...] = ()
    jobs: int | None = None


class BenchSettings(Table, frozen=True):
    models: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    rounds: int | None = None
    margin_percent: float = 1.0

    def __post_init__(self) -> None:
        _require_amounts(margin_percent=self.margin_percent)


class DeclaredArm(Table, frozen=True):
    """One way to build and run the upstream, for `bench --arm`."""

    ref: str | None = None
    patches: tuple[str, ...] = ()
    settings: dict[str, bool | int | float | str | tuple[str, ...]] = {}
    backend: BackendName | None = None
    rocm: str | None = None
    flags: tuple[str, ...] = ()
    environment: dict[str, str | int] = {}
    arguments: tuple[str | int, ...] = ()

    def __post_init__(self) -> None:
        if self.settings and not self.patches:
            raise ValueError("`settings` are a patch's parameters, and the arm has no patch. Name it in `patches`.")
        if "" in (self.ref, self.rocm):
            raise ValueError("`ref` and `rocm` cannot be empty. Leave the key out.")
        if odd := [name for name in self.environment if not re.fullmatch(r"[^=\0]+", name)]:
            raise ValueError(f"{odd[0]!r} cannot be the name of a variable. Correct it.")
        if any(
            "\0" in str(it) for it in (self.ref, self.rocm, *self.flags, *self.arguments, *self.environment.values())
        ):
            raise ValueError("a value holds a NUL character, which no program can be given. Take it out.")


class GuardSettings(Table, frozen=True):
    idle_seconds: float = 10.0
    max_wait_seconds: float = 1800.0
    attempts: int = 5
    # They share the memory bus of an APU. Drivers such as make only wait for them.
    compilers: str = r"cc1(plus)?|clang(\+\+)?(-\d+)?|hipcc|nvcc|cicc|ptxas|glslc|rustc|lto1|ld(\.\w+)?|lld|mold"

    def __post_init__(self) -> None:
        _require_amounts(idle_seconds=self.idle_seconds)
        if math.isnan(self.max_wait_seconds):
            raise ValueError("`max_wait_seconds` cannot be nan. Give it a number.")
        try:
            re.compile(self.compilers)
        except re.error as error:
            raise ValueError(f"`compilers` is not a regular expression: {error}. Correct it.") from error


class SlurmSettings(Table, frozen=True):
    gpus: int = 1
    gpu_type: str | None = None
    minutes: int = 120
    cpus: int | None = None
    arguments: tuple[str, ...] = ()


class RemoteSettings(Table, frozen=True):
    python: str = "python3"
    folder: str = ".cache/patchforge-remote"


class Config(Table, frozen=True):
    patches: tuple[str, ...] = ()
    parameters: dict[str, dict[str, bool | int | float | str | tuple[str, ...]]] = {}
    build: BuildSettings = BuildSettings()
    bench: BenchSettings = BenchSettings()
    arms: dict[str, DeclaredArm] = {}
    guard: GuardSettings = GuardSettings()
    slurm: SlurmSettings = SlurmSettings()
    remote: RemoteSettings = RemoteSettings()


def load_config(*starts: Path) -> Config:
    """The nearest file at or above the first start that has one. Its paths are relative to it."""
    if named := os.environ.get("PATCHFORGE_CONFIG"):
        return _anchored(tomlfile.load(Path(named), Config), Path(named).absolute().parent)
    for start in starts:
        for folder in (start.resolve(), *start.resolve().parents):
            if (folder / FILE_NAME).is_file():
                return _anchored(tomlfile.load(folder / FILE_NAME, Config), folder)
    return Config()


def _anchored(config: Config, folder: Path) -> Config:
    patches = tuple(str(folder / Path(name).expanduser()) for name in config.patches)
    for name in patches:
        if not Path(name).is_dir():
            raise BadInput(f"{folder / FILE_NAME}: `patches` names {name}, which is not a folder. Create it.")
    models = tuple(str(folder / name) if (folder / name).exists() else name for name in config.bench.models)
    bench = msgspec.structs.replace(config.bench, models=models)
    arms = {name: _anchored_arm(arm, folder) for name, arm in config.arms.items()}
    return msgspec.structs.replace(config, patches=patches, bench=bench, arms=arms)


def _anchored_arm(arm: DeclaredArm, folder: Path) -> DeclaredArm:
    """No git ref starts like a path. The ROCm folder may be that of another machine, with another home."""
    is_folder = arm.ref is not None and arm.ref.startswith((".", "/", "~"))
    ref = os.path.normpath(folder / os.path.expanduser(arm.ref)) if arm.ref and is_folder else arm.ref
    rocm = os.path.normpath(folder / arm.rocm) if arm.rocm and not arm.rocm.startswith("~") else arm.rocm
    return msgspec.structs.replace(arm, ref=ref, rocm=rocm)
