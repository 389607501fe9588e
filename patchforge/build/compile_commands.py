"""How a kept build compiled one of its files, for compiling others that must agree with it."""

import posixpath
import shlex
from dataclasses import dataclass

import msgspec

from patchforge.build.builder import COMMANDS_FILE, Built
from patchforge.build.unit_sources import UnitSources
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.sources import Sources
from patchforge.workspace.targets import Units


class _Listed(msgspec.Struct):
    file: str
    command: str


@dataclass(frozen=True)
class CompileCommand:
    """Without its input and output, and with paths from the root of the sources."""

    compiler: str
    flags: tuple[str, ...]

    @staticmethod
    def of(built: Built, path: str) -> "CompileCommand":
        file = built.folder / COMMANDS_FILE
        listed = msgspec.json.decode(file.read_bytes(), type=list[_Listed]) if file.exists() else []
        if (found := next((it for it in listed if it.file.endswith(f"/{path}")), None)) is None:
            raise DoesNotFit(f"the build's {COMMANDS_FILE} does not have {path}. Check that this backend compiles it.")
        (compiler, *words), root = shlex.split(found.command), found.file.removesuffix(path)
        flags = (word for word, last in zip(words, ["", *words], strict=False) if {word, last}.isdisjoint(("-o", "-c")))
        own = (f"-I{posixpath.relpath(it[2:], root)}" if it.startswith(f"-I{root}") else it for it in flags)
        return CompileCommand(compiler, (*own, "-I."))

    def files_read(self, sources: Sources, *paths: str) -> dict[str, str]:
        folders = tuple(flag[2:] for flag in self.flags if flag.startswith("-I"))
        code = UnitSources(sources, Units((), folders))
        return {path: code.text(path) for path in sorted(code.read_by(*paths))}
