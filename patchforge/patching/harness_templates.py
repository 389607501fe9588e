"""A harness's templates: those of its patch, and under `@target/` those that all of a target's patches share."""

import re
from pathlib import Path

import msgspec

from patchforge.cxx.source import CXX_ENDINGS
from patchforge.patching.catalog import Patch
from patchforge.patching.derived import PatchTemplates
from patchforge.support.files import decode, digest, file_sha256
from patchforge.support.templating import templates_in
from patchforge.workspace.targets import Target, script_of

_SHARED = "@target/"
_INCLUDED = re.compile(rf"""{{%-?\s*(?:include|import|from)\s*["']{_SHARED}([^"']+)""")


class HarnessTemplates(PatchTemplates):
    """Renders a patch's `check`, `bench` and `assembly`."""

    def __init__(self, patch: Patch, target: Target) -> None:
        super().__init__(patch.folder, patch.manifest.derived)
        self._target = target

    def source(self, name: str) -> str:
        if not name.startswith(_SHARED):
            return super().source(name)
        path = script_of(self._target, name.removeprefix(_SHARED))
        return templates_in(path.parent).source(path.name)


def harness_digest(patch: Patch, target: Target) -> str:
    """Changes with whatever `check` makes of the patch. A template may include any other of the folder."""
    if patch.manifest.harness is None:
        return ""
    own = _templates_under(patch.folder)
    contents = {path.relative_to(patch.folder).as_posix(): file_sha256(path) for path in own}
    for name in _shared_names(own, target):
        contents[_SHARED + name] = file_sha256(script_of(target, name))
    return digest(msgspec.to_builtins((patch.manifest.harness, patch.manifest.mutations)), contents)


def _templates_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("[!.]*") if path.name.endswith((".j2", *CXX_ENDINGS)) and path.is_file()]


def _shared_names(files: list[Path], target: Target) -> list[str]:
    """Those that these files include, directly or not."""
    names, pending = list[str](), list(files)
    while pending:
        for name in _INCLUDED.findall(decode(pending.pop().read_bytes())):
            if name not in names:
                names.append(name)
                pending.append(script_of(target, name))
    return names
