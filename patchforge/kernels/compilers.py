"""Compile a harness for the emulator, HIP or CUDA. Programs are cached by all that shapes them."""

import os
import re
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from patchforge import paths, process
from patchforge.building import toolchains
from patchforge.building.builder import first_error
from patchforge.errors import BadInput, Failed
from patchforge.files import digest, encode
from patchforge.hardware import Gpu
from patchforge.patching.source import Source
from patchforge.progress import say

RUNTIME = Path(__file__).parent / "runtime"
# Fibres switch stacks, which the fake stacks would only slow down.
RUN_ENVIRONMENT = {"ASAN_OPTIONS": "detect_stack_use_after_return=0:detect_leaks=0"}
_SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_LAUNCH = re.compile(r"(\b[\w:]+(?:\s*<[^<>;(){}]*>)?)\s*<<\s*<(.*?)>>\s*>\s*\(", re.DOTALL)
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([\w\s:]+?)\s+(\w+)\s*\[\s*\]\s*;")


@dataclass(frozen=True)
class KernelCompiler:
    backend: str
    program: str
    flags: tuple[str, ...]
    gpu: Gpu | None = None

    @staticmethod
    def for_checking(backend: str | None) -> "KernelCompiler":
        if (backend or toolchains.best_backend()) not in ("emulator", "cpu"):
            return KernelCompiler.for_timing(backend)
        program = toolchains.require("c++")
        flags = ("-x", "c++", "-std=c++17", "-O1", "-w", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE")
        sanitized = KernelCompiler("emulator", program, (*flags, *_SANITIZERS))
        try:
            process.run(
                [sanitized.compile((RUNTIME / "probe.cpp").read_text(), "a test")], env=RUN_ENVIRONMENT
            ).require()
        except Failed:
            say(f"warning: {program} has no working sanitizers, so accesses out of bounds may go unseen")
            return KernelCompiler("emulator", program, flags)
        return sanitized

    @staticmethod
    def for_timing(backend: str | None) -> "KernelCompiler":
        name = next((name for name in toolchains.GPU_BACKENDS if name == (backend or toolchains.best_backend())), None)
        if name is None:
            raise BadInput("timing kernels needs a GPU with hipcc or nvcc. `patchforge check` proves them without one.")
        toolchain = toolchains.select(name, "any")
        toolchain.require_gpu()
        assert toolchain.gpu
        return KernelCompiler.for_gpu(name, toolchain.gpu.architecture, toolchain.gpu)

    @staticmethod
    def for_gpu(backend: str, architecture: str, gpu: Gpu | None = None) -> "KernelCompiler":
        if backend == "hip":
            flags = ("-x", "hip", f"--offload-arch={architecture}")
            return KernelCompiler(backend, toolchains.require("hipcc"), (*flags, "-std=c++17", "-O3", "-w"), gpu)
        flags = ("-x", "cu", f"-arch={architecture}")
        return KernelCompiler(backend, toolchains.require("nvcc"), (*flags, "-std=c++17", "-O3", "-w"), gpu)

    @property
    def version(self) -> str:
        return toolchains.version_of(self.program)

    @property
    def is_sanitized(self) -> bool:
        return _SANITIZERS[0] in self.flags

    def compile(self, source: str, what: str) -> Path:
        source = for_emulator(source) if self.backend == "emulator" else source
        output = (
            paths.cache_dir() / "kernels" / digest(source, self.version, self.program, self.flags, _runtime_digest())
        )
        if not output.exists():
            output.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
                file, built = Path(scratch, "harness.cpp"), Path(scratch, "program")
                file.write_bytes(encode(source))
                finished = process.run([self.program, *self.flags, f"-I{RUNTIME}", file, "-o", built])
                if not finished.ok:
                    os.replace(file, output.with_suffix(".cpp"))
                    error = first_error(finished.stderr + finished.stdout)
                    raise Failed(f"{what} does not compile:\n{error}\nThe source is {output.with_suffix('.cpp')}")
                os.replace(built, output)
        return output


@cache
def _runtime_digest() -> str:
    return digest([path.read_text() for path in sorted(RUNTIME.rglob("*.h"))])


def for_emulator(text: str) -> str:
    """Respell the two pieces of GPU syntax that no macro can: launches and dynamic shared memory."""
    source = Source(text)
    for launch in reversed(list(_LAUNCH.finditer(source.skeleton))):
        end = source.after_brackets(launch.end() - 1) or launch.end()
        call = launch[1] + text[launch.end() - 1 : end]
        text = f"{text[: launch.start()]}EMULATED_LAUNCH(({launch[2]}), {call}){text[end:]}"
    return _DYNAMIC_SHARED.sub(r"EMULATED_DYNAMIC_SHARED(\1, \2);", text)
