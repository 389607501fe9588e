"""What travels: patchforge, its dependencies built for the other machine, the sources and the settings."""

import importlib.metadata
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from patchforge.project import Project
from patchforge.support import paths, process
from patchforge.support.errors import BadInput
from patchforge.support.files import digest, locked
from patchforge.support.progress import say
from patchforge.workspace import sources
from patchforge.workspace.config import Config
from patchforge.workspace.revisions import head_commit
from patchforge.workspace.sources import Sources

MIN_PYTHON = [3, 11]
# Only commands that stay at home use these.
_LEFT_AT_HOME = {"matplotlib"}
_BUILD_TOOLS = ("cmake", "ninja")


def combined(parts: Mapping[str, Sources]) -> Sources:
    places = {f"{prefix}/{path}": (part, path) for prefix, part in parts.items() for path in part.files}
    files = {name: part.files[path] for name, (part, path) in places.items()}
    return Sources(files, lambda name: places[name][0].read(places[name][1]))


def of_project(project: Project, config: Config, others: Mapping[str, tuple[Sources, str | None]]) -> Sources:
    """`others` are further trees with their commits, by the folders that they get."""
    trees = {"checkout": (sources.of_folder(project.checkout.root), head_commit(project.checkout)), **others}
    parts = {
        "app/patchforge": sources.of_folder(Path(__file__).parents[1]),
        **{
            f"app/patchforge/bundled/{name}": sources.of_folder(paths.bundled(name))
            for name in ("templates", "targets")
        },
        **{folder: files for folder, (files, _) in trees.items()},
    }
    # A patch's name is its folder's, so that is kept.
    folders = {f"patches/{index}/{folder.resolve().name}": folder for index, folder in enumerate(project.folders)}
    parts |= {name: sources.of_folder(folder.resolve()) for name, folder in folders.items()}
    settings = tomli_w.dumps(_without_none(msgspec.to_builtins(config)) | {"patches": list(folders)})
    commits = {f"{folder}.commit": commit or "" for folder, (_, commit) in trees.items()}
    return combined(parts).with_changes({"patchforge.toml": settings, **commits})


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    present = {key: value for key, value in table.items() if value is not None}
    return {key: _without_none(value) if isinstance(value, dict) else value for key, value in present.items()}


def dependencies(machine: Mapping[str, Any]) -> Sources:
    """Wheels for that Python and processor, fetched here once, since the other machine may be offline."""
    version = ".".join(map(str, machine["python"]))
    if machine["python"] < MIN_PYTHON:
        raise BadInput(f"its Python is {version}, and 3.11 is needed. Name a newer one as `python` under [remote].")
    wanted = [item for item in importlib.metadata.requires("patchforge") or () if ";" not in item]
    wanted = [item for item in wanted if re.split(r"\W", item)[0] not in _LEFT_AT_HOME] + list(_BUILD_TOOLS)
    newest_libc = int((machine["libc"] or "2.17").split(".")[1])
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, newest_libc + 1))]
    folder = paths.cache_dir() / "remote" / digest(wanted, version, machine["machine"], newest_libc)
    with locked(folder.with_suffix(".lock"), "the dependencies"):
        if not folder.exists():
            say(f"fetching dependencies for Python {version} on {machine['machine']}")
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            flags = [
                "--quiet",
                "--no-compile",
                "--only-binary=:all:",
                f"--python-version={version}",
                f"--target={partial}",
            ]
            flags += [f"--platform={tag}_{machine['machine']}" for tag in tags]
            process.run([sys.executable, "-m", "pip", "install", *flags, *wanted]).require()
            for unused in [*partial.glob("*/**/tests"), *partial.glob("bin/c*"), *partial.glob("cmake/data/doc")]:
                shutil.rmtree(unused, ignore_errors=True) if unused.is_dir() else unused.unlink(missing_ok=True)
            partial.rename(folder)
    return combined({"site": sources.of_folder(folder, any_size=True)})
