"""What travels: patchforge, its dependencies built for the other machine, the sources and the settings."""

import importlib.metadata
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from patchforge.patching.project import Project
from patchforge.support import cache, process
from patchforge.support.errors import BadInput
from patchforge.support.files import bundled, digest, locked
from patchforge.support.progress import say
from patchforge.workspace import work_tree
from patchforge.workspace.config import Config
from patchforge.workspace.sources import Sources, joined, of_texts
from patchforge.workspace.work_tree import Sent

MIN_PYTHON = [3, 11]
# Only commands that stay at home use these.
_LEFT_AT_HOME = {"matplotlib", "pypi-simple"}
_BUILD_TOOLS = ("cmake", "ninja")


def of_tree(folder: str, files: Sources, commit: str | None, committed: Sources | None = None) -> Sources:
    """One tree's sources under `folder`, and beside it what git knows of them."""
    for path, blob in files.files.items():
        if blob.is_link and os.path.isdir(aim := files.read(path)) and os.path.isabs(aim):
            raise BadInput(
                f"{path} is a link to {os.fsdecode(aim)}, which is too large to send. Run the command on that machine."
            )
    uncommitted = files.differing_from(committed) if committed else []
    facts = json.dumps(msgspec.to_builtins(Sent(commit, files.ignored, tuple(uncommitted)), order="sorted"))
    old = [committed.without(committed.files.keys() - uncommitted).under(f"{folder}.committed")] if committed else []
    return joined([files.under(folder), of_texts({f"{folder}.sent": facts}), *old])


def of_project(project: Project, config: Config) -> Sources:
    parts = {
        "app/patchforge": Path(__file__).parents[1],
        **{f"app/patchforge/bundled/{name}": bundled(name) for name in ("templates", "targets")},
    }
    # A patch's name is its folder's, so that is kept.
    folders = {f"patches/{index}/{folder.resolve().name}": folder for index, folder in enumerate(project.folders)}
    settings = tomli_w.dumps(_without_none(msgspec.to_builtins(config)) | {"patches": list(folders)})
    own = [work_tree.of_folder(folder).under(name) for name, folder in parts.items()]
    patches = [_patches_in(folder.resolve()).under(name) for name, folder in folders.items()]
    return joined([*own, *patches, of_texts({"patchforge.toml": settings})])


def _patches_in(folder: Path) -> Sources:
    """The folder may hold much else, as when it is the home folder."""
    if (folder / "patch.toml").exists():
        return work_tree.of_folder(folder)
    inner = (*(manifest.parent for manifest in folder.glob("*/patch.toml")), folder / "targets")
    return joined([work_tree.of_folder(it.resolve()).under(it.name) for it in inner if it.is_dir()])


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    present = {key: value for key, value in table.items() if value is not None}
    return {key: _without_none(value) if isinstance(value, dict) else value for key, value in present.items()}


def dependencies(machine: Mapping[str, Any]) -> Sources:
    """Wheels for that Python and processor, fetched here once, since the other machine may be offline."""
    version = ".".join(map(str, machine["python"]))
    if machine["python"] < MIN_PYTHON:
        raise BadInput(f"its Python is {version}, and 3.11 is needed. Name a newer one as `python` under [remote].")
    wanted = [item for item in importlib.metadata.requires("patchforge") or () if ";" not in item]
    wanted = [item for item in wanted if re.split(r"[^\w-]", item)[0] not in _LEFT_AT_HOME] + list(_BUILD_TOOLS)
    newest_libc = int((machine["libc"] or "2.17").split(".")[1])
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, newest_libc + 1))]
    folder = cache.REMOTE.entry(digest(wanted, version, machine["machine"], newest_libc))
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
    return work_tree.of_copy(folder).under("site")
