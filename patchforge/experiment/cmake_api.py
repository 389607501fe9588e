"""What CMake itself tells of a build folder, through its file API."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patchforge.support import process

_API = ".cmake/api/v1"
_KINDS = ("cache-v2", "cmakeFiles-v1", "toolchains-v1")


@dataclass(frozen=True)
class Reply:
    """Of the last time that the folder was configured."""

    generator: str
    cache: dict[str, str]
    # Those that `find_package` looked for by their configuration files.
    packages: set[str]
    # The CMake files that ran, by their absolute paths.
    scripts: set[str]
    compilers: set[str]


def ask(build: Path) -> None:
    """CMake answers whenever it configures that folder."""
    (query := build / _API / "query").mkdir(parents=True, exist_ok=True)
    for kind in _KINDS:
        (query / kind).touch()


def reply_in(build: Path) -> Reply | None:
    if (index := max((build / _API / "reply").glob("index-*.json"), default=None)) is None:
        return None
    top = _loaded(index)
    parts = {item["kind"]: _loaded(index.with_name(item["jsonFile"])) for item in top["objects"]}
    entries, files = parts["cache"]["entries"], parts["cmakeFiles"]
    helps = ((it["name"], fact["value"]) for it in entries for fact in it["properties"] if fact["name"] == "HELPSTRING")
    toolchains = parts.get("toolchains", {}).get("toolchains", ())
    return Reply(
        top["cmake"]["generator"]["name"],
        {entry["name"]: entry["value"] for entry in entries},
        {name.removesuffix("_DIR") for name, text in helps if "CMake configuration file for" in text},
        {str(Path(files["paths"]["source"], item["path"])) for item in files["inputs"]},
        {it["compiler"]["path"] for it in toolchains if "path" in it["compiler"]},
    )


def reply_after_asking(build: Path, environment: Mapping[str, str]) -> Reply | None:
    """A folder that another tool made, as cargo does, could not be asked beforehand. It is configured once more."""
    if not reply_in(build):
        ask(build)
        process.run(["cmake", build], env=environment)
    return reply_in(build)


def _loaded(file: Path) -> Any:
    return json.loads(file.read_text(errors="surrogateescape"))
