"""Apply records: what each patch wrote into a checkout, kept outside its work tree."""

import json
from collections.abc import Mapping
from pathlib import Path

import msgspec

from patchforge.errors import BadInput
from patchforge.patching.manifest import Value

FORMAT = 1


class FileChange(msgspec.Struct, frozen=True):
    before: str | None
    after: str | None


class Record(msgspec.Struct, frozen=True):
    parameters: dict[str, Value]
    files: dict[str, FileChange]
    # Applied only because another patch requires it, so reverted along with that one.
    implied: bool = False


def records_path(state_dir: Path) -> Path:
    return state_dir / "applied.json"


def load_records(state_dir: Path) -> dict[str, Record]:
    path = records_path(state_dir)
    if not path.exists():
        return {}
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT:
            raise BadInput(f"{path} was written by a newer patchforge. Upgrade patchforge to use it.")
        return msgspec.convert(document["patches"], dict[str, Record])
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise BadInput(
            f"{path} is damaged ({error}). Move it aside: patches are then recognised from the code itself."
        ) from error


def dump_records(records: Mapping[str, Record]) -> str | None:
    """The standard library's JSON, because it alone carries bytes that are not UTF-8."""
    patches = {
        name: {
            "parameters": record.parameters,
            "files": {path: msgspec.structs.asdict(change) for path, change in record.files.items()},
            "implied": record.implied,
        }
        for name, record in records.items()
    }
    return json.dumps({"format": FORMAT, "patches": patches}) if records else None
