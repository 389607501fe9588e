"""Outside programs: where each is, its version, and how to get it."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property

from patchforge.support import process
from patchforge.support.errors import BadInput


def usual_folders() -> list[str]:
    """PATH, and where pip puts programs without telling PATH."""
    pythons = (os.path.dirname(python) for python in (sys.executable, os.environ.get("PATCHFORGE_PYTHON", "")))
    environment = os.environ.get("VIRTUAL_ENV")
    return [*os.get_exec_path(), *filter(None, pythons), *([f"{environment}/bin"] if environment else [])]


def first_of(names: Iterable[str | None], folders: Iterable[str] = ()) -> str | None:
    path = os.pathsep.join([*usual_folders(), *folders])
    return next(filter(None, (shutil.which(name, path=path) for name in names if name)), None)


@cache
def version_of(program: str) -> str:
    return version_in(process.output_of([program, "--version"]))


def version_in(answer: str) -> str:
    return next((line.strip() for line in answer.splitlines() if re.search(r"\d+\.\d+", line)), "unknown version")


@dataclass(frozen=True)
class Tool:
    """A program that may be missing. Without `locate`, it is looked for by its name in the usual folders."""

    name: str
    how_to_get: str = "install it"
    locate: Callable[[], str | None] | None = None
    ask_version: Callable[[str], str] = version_of

    @cached_property
    def path(self) -> str | None:
        return self.locate() if self.locate else first_of([self.name])

    @property
    def version(self) -> str:
        return self.ask_version(self.require())

    def require(self) -> str:
        if self.path is None:
            raise BadInput(f"{self.name} was not found. To get it: {self.how_to_get}.")
        return self.path


HOST_COMPILER = Tool("c++", "install g++ or clang", lambda: first_of([os.environ.get("CXX"), "c++", "g++", "clang++"]))
BUILD_TOOLS = (
    Tool("git", "install git"),
    Tool("cmake", "install cmake, or `pip install cmake`"),
    Tool("ninja", "install ninja-build, or `pip install ninja`"),
    Tool("ccache", "install ccache; without it, returning to an arm compiles it again"),
    Tool("cargo", "install Rust, if your upstream builds with it"),
)
