"""The models of a benchmark: the user's files, or synthetic ones that are written on demand."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from patchforge.support import paths
from patchforge.support.errors import BadInput, suggest
from patchforge.support.files import digest, locked
from patchforge.support.progress import say
from patchforge.workspace.targets import Target

SYNTHETIC = "synthetic:"
_SKEWED = "-skewed"
_HASHED_BYTES = 1 << 20


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    facts: dict[str, object]


def resolve_models(names: Sequence[str], target: Target, backend: str) -> list[Model]:
    names = list(dict.fromkeys(names)) or [
        SYNTHETIC + name for name, shape in target.models.items() if backend in shape.default_on
    ]
    if not names:
        raise BadInput(f"{target.name} has no synthetic model. Name one with --model.")
    short = [Path(name).name for name in names]
    return [
        _synthetic(name, target)
        if name.startswith(SYNTHETIC)
        else _given(Path(name).expanduser(), label if short.count(label) == 1 else name)
        for name, label in zip(names, short, strict=True)
    ]


def _given(path: Path, name: str) -> Model:
    if not path.exists():
        raise BadInput(f"the model {path} does not exist. Check the path.")
    if path.is_dir():
        size = sum(file.stat().st_size for file in path.iterdir() if file.is_file())
        return Model(name, path.absolute(), {"path": str(path.absolute()), "bytes": size})
    with path.open("rb") as stream:
        head = stream.read(_HASHED_BYTES)
    if not head.startswith(b"GGUF"):
        raise BadInput(f"{path} is not a GGUF file. Check that its download finished, or convert it.")
    if "," in str(path.absolute()):
        raise BadInput(f"{path.absolute()} has a comma in it, which would be read as two models. Link or rename it.")
    facts = {"path": str(path.absolute()), "bytes": path.stat().st_size}
    return Model(name, path.absolute(), {**facts, "first_mib_sha256": hashlib.sha256(head).hexdigest()})


def _synthetic(name: str, target: Target) -> Model:
    kind = name.removeprefix(SYNTHETIC)
    if kind.removesuffix(_SKEWED) not in target.models:
        known = [SYNTHETIC + base + ending for base in target.models for ending in ("", _SKEWED)]
        raise BadInput(f"there is no model '{name}'. {suggest(name, known)}")
    shape, skewed = target.models[kind.removesuffix(_SKEWED)], kind.endswith(_SKEWED)
    facts = {**msgspec.structs.asdict(shape), "skewed": skewed, "synthetic": True}
    del facts["default_on"]
    path = paths.cache_dir() / "models" / f"{kind}-{digest(facts)[:8]}.gguf"
    with locked(path.with_suffix(".lock"), path.name):
        if not path.exists():
            from patchforge.experiment.synthetic_gguf import write_moe

            say(f"writing the model {name}")
            partial = path.with_suffix(".part")
            try:
                write_moe(partial, shape, skewed=skewed)
                partial.rename(path)
            finally:
                partial.unlink(missing_ok=True)
    return Model(name, path, facts)
