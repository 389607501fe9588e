"""An arm's host code with stand-ins for its kernels. It shows what a case would launch, in a millisecond."""

import re
import threading
from functools import cached_property
from pathlib import Path

from patchforge.cxx.symbols import demangle, split_name
from patchforge.emulator.build import EmulatedBuild, likely_providers
from patchforge.emulator.sides import symbols_of

_RETURNS_NOTHING = re.compile(r"\bvoid\s+(?:__\w+\([^;{]*?\)\s+)?(\w+)\s*\(")


class DryBuild:
    """Safe to use from many threads. A unit is loaded once a case needs an answer from it, or when it is asked for."""

    def __init__(self, build: EmulatedBuild) -> None:
        self._build, self._libraries = build, dict[str, Path]()
        self._defined, self._stood_in = set[str](), set[str]()
        self._lock = threading.Lock()

    def preloaded(self) -> list[Path]:
        for unit in self._build.started_with:
            self._load(unit)
        with self._lock:
            libraries, stood_in = list(self._libraries.values()), set(self._stood_in)
        return [*libraries, self._build.stand_ins(stood_in)]

    def defines(self, symbol: str) -> bool:
        return symbol in self._defined

    def provide(self, symbol: str) -> None:
        """What no unit's host code defines is a kernel."""
        for unit in likely_providers(self._build.code, self._build.demangled(symbol)):
            if not self.defines(symbol):
                self._load(unit)
        with self._lock:
            self._stood_in.add(symbol)

    def _load(self, unit: str) -> None:
        if unit in self._libraries:
            return
        library, tools = self._build.host_side_alone(unit), self._build.setup.llvm.tools
        defined, wanted = (symbols_of(library, tools, "-D", f"--{it}-only") for it in ("defined", "undefined"))
        with self._lock:
            self._libraries[unit] = library
            self._defined |= defined
            self._stood_in |= set(filter(self._can_be_left_out, wanted))

    def _can_be_left_out(self, symbol: str) -> bool:
        is_the_upstreams = re.fullmatch(r"_Z\w+", symbol) and "std::" not in demangle(symbol).partition("(")[0]
        return bool(is_the_upstreams) and (symbol.startswith("_ZL") or split_name(symbol)[0] in self._void_functions)

    @cached_property
    def _void_functions(self) -> set[str]:
        code = self._build.code
        return {name for path in code.device_files for name in _RETURNS_NOTHING.findall(code.text(path))}
