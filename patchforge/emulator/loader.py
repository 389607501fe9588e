"""The libraries that an arm's test program starts with. No more is compiled than its cases have called for.

A unit's host side comes when one of its functions is called, and its device side when one of its kernels is. Until
then they have stand-ins. One of those ends the program with its name, or in a dry run only notes it.
"""

import re
import threading
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from patchforge.cxx.symbols import demangle, split_name
from patchforge.emulator.code import Side
from patchforge.emulator.providers import likely_providers
from patchforge.emulator.sides import symbols_of

if TYPE_CHECKING:
    from patchforge.emulator.build import EmulatedBuild

_RETURNS_NOTHING = re.compile(r"\bvoid\s+(?:__\w+\([^;{]*?\)\s+)?(\w+)\s*\(")


class Loader:
    """Safe to use from many threads."""

    def __init__(self, build: "EmulatedBuild") -> None:
        self._build, self._hosts, self._whole = build, dict[str, Path](), dict[str, dict[Side, Path]]()
        # By symbol, the unit that defines it and those that call it.
        self._homes, self._callers = dict[str, str](), defaultdict[str, set[str]](set)
        self._stood_in: set[str] = set()
        self._lock = threading.Lock()

    @property
    def libraries(self) -> dict[str, dict[Side, Path]]:
        """Of the units so far."""
        with self._lock:
            return {unit: self._whole.get(unit, {"host": library}) for unit, library in self._hosts.items()}

    def preloaded(self, *, is_dry: bool) -> list[Path]:
        with self._lock:
            hosts, stood_in = list(self._hosts.values()), set(self._stood_in)
        own = hosts if is_dry else [library for sides in self.libraries.values() for library in sides.values()]
        return [*own, self._build.stand_ins(stood_in)]

    def defines(self, symbol: str) -> bool:
        return symbol in self._homes

    def load(self, unit: str) -> None:
        libraries = self._build.both_sides(unit)
        self._load_host_side(unit)
        with self._lock:
            self._whole[unit] = libraries

    def find(self, symbol: str) -> str | None:
        """Loads the host side that defines it, if any does, and gives that unit."""
        if not self.defines(symbol):
            for unit in likely_providers(self._build.code, demangle(symbol)):
                if not self.defines(symbol):
                    self._load_host_side(unit)
        return self._homes.get(symbol)

    def provide(self, symbol: str, caller: str, *, is_a_kernel: bool) -> None:
        """For a program that has ended for the lack of it. Several units may have a static kernel of one name."""
        if is_a_kernel:
            units = sorted(self._callers[symbol])
            for unit in [it for it in units if self._hosts[it].name == caller] or units:
                self.load(unit)
        elif not self.find(symbol):
            with self._lock:  # It may be a kernel, which its stand-in will tell.
                self._stood_in.add(symbol)

    def lack_of(self, symbol: str) -> Exception:
        return self._build.failure(f"error: undefined reference to {demangle(symbol)}")

    def _load_host_side(self, unit: str) -> None:
        if unit in self._hosts:
            return
        library, tools = self._build.host_side_alone(unit), self._build.setup.llvm.tools
        defined, wanted = (symbols_of(library, tools, "-D", f"--{it}-only") for it in ("defined", "undefined"))
        with self._lock:
            self._hosts[unit] = library
            self._homes = dict.fromkeys(defined, unit) | self._homes
            self._stood_in |= set(filter(self._can_be_left_out, wanted))
            for symbol in wanted:
                self._callers[symbol].add(unit)

    def _can_be_left_out(self, symbol: str) -> bool:
        """A static function that is not defined is a kernel."""
        is_the_upstreams = re.fullmatch(r"_Z\w+", symbol) and "std::" not in demangle(symbol).partition("(")[0]
        return bool(is_the_upstreams) and (symbol.startswith("_ZL") or split_name(symbol)[0] in self._void_functions)

    @cached_property
    def _void_functions(self) -> set[str]:
        code = self._build.code
        return {name for path in code.device_files for name in _RETURNS_NOTHING.findall(code.text(path))}
