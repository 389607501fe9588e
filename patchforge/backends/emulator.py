"""GPU kernels as host C++, with a fibre for each thread. Its other half is in runtime/."""

import re

from patchforge.backends.protocol import Backend
from patchforge.backends.tools import HOST_COMPILER
from patchforge.cxx.source import Source

SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_LAUNCH = re.compile(r"(\b[\w:]+(?:\s*<[^<>;(){}]*>)?)\s*<<\s*<(.*?)>>\s*>\s*\(", re.DOTALL)
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([\w\s:]+?)\s+(\w+)\s*\[\s*\]\s*;")


class Emulator(Backend):
    name = "emulator"
    compiler = HOST_COMPILER
    is_emulated = True

    def environment(self) -> dict[str, str]:
        # Fibres switch stacks, which the fake stacks would only slow down.
        return {"ASAN_OPTIONS": "detect_stack_use_after_return=0:detect_leaks=0"}

    def kernel_flags(self, architecture: str) -> tuple[str, ...]:
        return ("-x", "c++", "-std=c++17", "-O1", "-w", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE")

    def respelled(self, source: str) -> str:
        """No macro can respell launches and dynamic shared memory."""
        lexed = Source(source)
        for launch in reversed(list(_LAUNCH.finditer(lexed.skeleton))):
            end = lexed.after_brackets(launch.end() - 1) or launch.end()
            call = launch[1] + source[launch.end() - 1 : end]
            source = f"{source[: launch.start()]}EMULATED_LAUNCH(({launch[2]}), {call}){source[end:]}"
        return _DYNAMIC_SHARED.sub(r"EMULATED_DYNAMIC_SHARED(\1, \2);", source)


EMULATOR = Emulator()
