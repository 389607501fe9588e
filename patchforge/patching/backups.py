"""Copies of what a command overwrites and git cannot bring back."""

import itertools
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from patchforge.support.files import encode, write_synced
from patchforge.workspace.trees import FileChanges


def back_up(
    state_dir: Path, files: FileChanges, patch_folders: Iterable[Path], outside: Mapping[Path, str | None]
) -> Path | None:
    """Keep these files of the work tree, and those in the patch folders that `outside` changes. Returns where."""
    kept = {Path(path): encode(item.before) for path, item in files.items() if item.before is not None}
    for folder, (path, text) in itertools.product(patch_folders, outside.items()):
        if path.is_relative_to(folder) and path.is_file() and (text is None or path.read_bytes() != encode(text)):
            kept["patch-folders" / path.relative_to(folder.parent)] = path.read_bytes()
    backup = state_dir / "backups" / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns()}"
    for path, data in kept.items():
        write_synced(backup / path, data)
    return backup if kept else None
