"""The models of a benchmark: the user's files, or synthetic ones that a script of the target writes on demand."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from patchforge.devices.backends import BACKENDS, CPU
from patchforge.patching.catalog import Patch, spell
from patchforge.patching.manifest import ReachingWork
from patchforge.support import cache
from patchforge.support.errors import BadInput, suggest
from patchforge.support.files import digest, encode, locked
from patchforge.support.progress import say
from patchforge.workspace.scripts import run_script
from patchforge.workspace.targets import DEFAULT_ON, ModelFiles, Target

SYNTHETIC = "synthetic:"
_HASHED_BYTES = 1 << 20


@dataclass(frozen=True)
class Model:
    """A file or folder that a benchmark runs, with the facts that a result records of it."""

    name: str
    path: Path
    facts: dict[str, object]
    # What it is called in commands for a reader.
    file_name: str
    # For a synthetic one, the target's script and its arguments that write it under that name.
    writer: tuple[str, ...] = ()

    @property
    def spelled(self) -> str:
        """As after --model."""
        return self.name if self.writer else str(self.path)


def resolve_models(names: Sequence[str], target: Target, backend: str, patches: Sequence[Patch] = ()) -> list[Model]:
    """With no names, those that reach the patches. A synthetic one has no file until `write_missing`."""
    if not any(layout.bench or layout.quality for layout in target.layouts):
        instead = (
            "Time an operation with `bench -o OP`"
            if any(it.operation_bench for it in target.layouts)
            else "Add `bench` to its target file"
        )
        raise BadInput(f"{target.name} has no program that runs a model. {instead}.")
    if not names and (device := BACKENDS[backend].device) and device.is_software:
        backend = CPU.name
    usual = [
        SYNTHETIC + name for name, shape in target.models.items() if backend in spell(shape.get(DEFAULT_ON)).split(",")
    ]
    reaching = [name for patch in patches for name in reaching_work(patch, backend).models or usual]
    names = list(dict.fromkeys(names or reaching or usual))
    if not names:
        raise BadInput(f"{target.name} has no synthetic model. Name one with --model.")
    short = [Path(name).name for name in names]
    return [
        _synthetic(name, target)
        if name.startswith(SYNTHETIC)
        else _given(Path(name).expanduser(), label if short.count(label) == 1 else name, target.model_files)
        for name, label in zip(names, short, strict=True)
    ]


def shapes_file(name: str | None, target: Target) -> Path | None:
    """The model whose shapes are to be tested. The target need have no program that runs it."""
    if name and name.startswith(SYNTHETIC):
        write_missing([model := _synthetic(name, target)], target)
        return model.path
    return _given(Path(name).expanduser(), name, target.model_files).path if name else None


def reaching_work(patch: Patch, backend: str) -> ReachingWork:
    """Nothing reaches a patch on a backend that does not compile it."""
    return patch.manifest.reached_by if backend in (patch.manifest.backends or (backend,)) else ReachingWork()


def write_missing(models: Sequence[Model], target: Target) -> None:
    for model in models:
        if model.writer:
            with locked(model.path.with_suffix(".lock"), model.path.name):
                if not model.path.exists():
                    _write(model, target)


def _write(model: Model, target: Target) -> None:
    say(f"writing the model {model.name} into {model.path.parent}")
    (script, _, *shape), partial = model.writer, model.path.with_suffix(".part")
    try:
        finished = run_script(target, script, str(partial), *shape)
        if not finished.ok:
            advice = "Check the room on that disk, and the model's table in the target file"
            raise BadInput(f"cannot write {model.name} to {model.path}: {finished.tail(1)}. {advice}.")
        partial.rename(model.path)
    finally:
        partial.unlink(missing_ok=True)


def _given(path: Path, name: str, expected: ModelFiles) -> Model:
    if not path.exists():
        raise BadInput(f"the model {path} does not exist. Check the path.")
    if path.is_dir() and expected.magic:
        raise BadInput(f"the model {path} is a folder. Name the {expected.magic} file in it.")
    if path.is_dir():
        size = sum(file.stat().st_size for file in path.iterdir() if file.is_file())
        return Model(name, path.absolute(), {"path": str(path.absolute()), "bytes": size}, name)
    with path.open("rb") as stream:
        head = stream.read(_HASHED_BYTES)
    if not head.startswith(encode(expected.magic)):
        raise BadInput(f"{path} is not a {expected.magic} file. Check that its download finished, or convert it.")
    if expected.separator and expected.separator in str(path.absolute()):
        raise BadInput(
            f"{path.absolute()} has '{expected.separator}' in it, so it would be read as two models. Link or rename it."
        )
    facts = {"path": str(path.absolute()), "bytes": path.stat().st_size}
    return Model(name, path.absolute(), {**facts, "first_mib_sha256": hashlib.sha256(head).hexdigest()}, name)


def _synthetic(name: str, target: Target) -> Model:
    files = target.model_files
    known = {
        SYNTHETIC + base + ending: {key: value for key, value in (shape | more).items() if key != DEFAULT_ON}
        for base, shape in target.models.items()
        for ending, more in (files.variants or {"": {}}).items()
    }
    if name not in known:
        raise BadInput(f"there is no model '{name}'. {suggest(name, known)}")
    kind, facts = name.removeprefix(SYNTHETIC), {**known[name], "synthetic": True}
    shape = [f"{key}={spell(value)}" for key, value in known[name].items()]
    path = cache.MODELS.entry(f"{kind}-{digest(facts)[:8]}{files.ending}")
    return Model(name, path, dict(facts), kind + files.ending, (files.writer, kind + files.ending, *shape))
