"""Read what a compiler made of one unit: AMD's assembly, or NVIDIA's PTX."""

import re
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from elftools.elf.elffile import ELFFile

from patchforge.cxx.symbols import demangle, short_name
from patchforge.devices.cuda import CUDA
from patchforge.devices.tools import Tool, first_of
from patchforge.results.payloads import KernelFigures
from patchforge.support import cache, process
from patchforge.support.files import digest

_ARITHMETIC = re.compile(r"\bv_(?:dual_|pk_)?(?:fma|dot|wmma|mfma)")
_LOAD = re.compile(r"(?:global|flat|buffer|scratch)_load")
_BLOCK = re.compile(r"^(?:\.L(BB\d+_\d+)|; %bb\.\d+):", re.MULTILINE)
_UNNAMED = re.compile(r"[.$]|__(?:const|unnamed|FUNCTION|PRETTY_FUNCTION|func_)")
_PTXAS = Tool("ptxas", CUDA.compiler.how_to_get, lambda: first_of(["ptxas"], CUDA.program_folders()))
_NVIDIA_INSTRUCTION_BYTES = 16


class Listing(ABC):
    """Kernels go by their short names, such as `scale<float, 4>`."""

    # What the compiler numbers as it goes, and what stands in its place in a diff.
    _NOISE: tuple[tuple[str, str], ...]

    def __init__(self, kernels: Mapping[str, str], helpers: Mapping[str, str]) -> None:
        """The text of each, by its symbol. Helpers are tables and the functions that were not inlined."""
        self._texts, self._helpers, self._digests = {**kernels, **helpers}, helpers, dict[str, str]()
        uses = Counter(map(short_name, kernels))
        self.symbols = {short_name(it) if uses[short_name(it)] == 1 else demangle(it): it for it in kernels}

    def identity(self, kernel: str) -> str:
        """Equal for two kernels only if their code is, and all that it calls or looks up."""
        return self._digest(self.symbols[kernel])

    def quiet_lines(self, kernel: str) -> list[str]:
        """Its instructions and labels, without the numbers that any other choice of registers would change."""
        text = self._code(self.symbols[kernel])
        for pattern, replacement in self._NOISE:
            text = re.sub(pattern, replacement, text)
        return [" ".join(line.split()) for line in text.splitlines() if line.strip()]

    @abstractmethod
    def figures(self, kernels: Collection[str]) -> dict[str, KernelFigures]: ...

    @abstractmethod
    def _code(self, symbol: str) -> str:
        """Without comments, its own name, and its place in the file."""

    def _digest(self, symbol: str) -> str:
        if symbol not in self._digests:
            self._digests[symbol] = ""  # For a function that calls itself.
            code = self._code(symbol)
            if named := [re.escape(name) for name in self._helpers if name in code]:
                code = re.sub(rf"(?<![\w.$])(?:{'|'.join(named)})(?![\w$]|\.\d)", self._reference, code)
            self._digests[symbol] = digest(code)
        return self._digests[symbol]

    def _reference(self, helper: re.Match[str]) -> str:
        """Strings and initialisers are numbered through the file, so they count by their content alone."""
        return ("" if _UNNAMED.match(helper[0]) else helper[0]) + self._digest(helper[0])


class AmdListing(Listing):
    _NOISE = (
        (r"(?m)^\s*(?:\.(?!L)|s_delay_alu).*", ""),
        (r"\.L\w+", ".L"),
        (r"\b([vsa])(?:\d+(?:\.[lh])?\b|\[\d+:\d+\])", r"\1"),
    )

    def __init__(self, text: str) -> None:
        code, _, self._metadata = text.partition("\t.amdgpu_metadata")
        parts = re.split(r"\n\t\.type\t(\S+),@", code)
        texts = dict(zip(parts[1::2], parts[2::2], strict=True))
        kernels = {symbol: text for symbol, text in texts.items() if "\t.amdhsa_kernel " in text}
        super().__init__(kernels, {symbol: text for symbol, text in texts.items() if symbol not in kernels})

    def figures(self, kernels: Collection[str]) -> dict[str, KernelFigures]:
        return {kernel: self._figures(kernel) for kernel in kernels}

    def identity(self, kernel: str) -> str:
        return digest(super().identity(kernel), self._described[self.symbols[kernel]].get("max_flat_workgroup_size"))

    def hottest_loop(self, kernel: str) -> list[str]:
        """The innermost loop with the most arithmetic. LLVM's comments name each block's loop."""
        parts = _BLOCK.split(self._body(self.symbols[kernel]))
        blocks = list(zip(parts[1::2], parts[2::2], strict=True))
        loops = {label: text for label, text in blocks if "Inner Loop Header" in text}
        for _, text in blocks:
            if (member := re.search(r"in Loop: Header=(\w+)", text)) and member[1] in loops:
                loops[member[1]] += text
        listed = map(_instructions, loops.values())
        return max(listed, key=lambda loop: (len(_ARITHMETIC.findall(" ".join(loop))), len(loop)), default=[])

    def outside_calls(self, kernel: str) -> set[str]:
        """Functions that the listing lacks. With ROCm's device libraries they would be inlined."""
        return set(re.findall(r"([\w.]+)@(?:gotpc)?rel32@lo", self._body(self.symbols[kernel]))) - self._texts.keys()

    def _figures(self, kernel: str) -> KernelFigures:
        symbol, loop = self.symbols[kernel], self.hottest_loop(kernel)
        stated = {key: int(it) for key, it in re.findall(r"; (?:Total)?(\w+)(?::| =) (\d+)", self._texts[symbol])}
        described = self._described[symbol]
        return KernelFigures(
            vgprs=described.get("vgpr_count"),
            sgprs=described.get("sgpr_count"),
            spills=described.get("vgpr_spill_count", 0) + described.get("sgpr_spill_count", 0),
            scratch=described.get("private_segment_fixed_size", 0),
            lds=described.get("group_segment_fixed_size", 0),
            occupancy=stated.get("Occupancy"),
            instructions=len(_instructions(self._body(symbol))),
            code_bytes=stated.get("codeLenInByte"),
            loop_instructions=len(loop),
            loop_loads=sum(bool(_LOAD.match(line)) for line in loop),
        )

    @cached_property
    def _described(self) -> dict[str, dict[str, int]]:
        found = {}
        for entry in self._metadata.split("\n  - "):
            if name := re.search(r"(?m)^    \.name: +(\S+)", entry):
                found[name[1]] = {key: int(it) for key, it in re.findall(r"(?m)^    \.(\w+): +(\d+)$", entry)}
        return found

    def _body(self, symbol: str) -> str:
        return self._texts[symbol].partition(f"\n{symbol}:")[2].partition("\n\t.size\t")[0]

    def _code(self, symbol: str) -> str:
        body = self._body(symbol).replace(symbol, "")
        if self._texts[symbol].startswith("object"):
            return body  # A string may hold a semicolon.
        return re.sub(r"\.L(?:BB\d+_|([a-z_]+)\d+)", r".L\1", re.sub(r"\s*;.*", "", body))


def _instructions(text: str) -> list[str]:
    return [line.rstrip() for line in re.findall(r"(?m)^\s+([a-z][^;\n]*)", text)]


class NvidiaListing(Listing):
    """PTX is not yet machine code, so ptxas gives the figures. They tell nothing of loops or occupancy."""

    _NOISE = ((r"(?m)^\s*\.(?:reg|pragma).*", ""), (r"\$L\w+", "$L"), (r"(%[a-z]+)\d+", r"\1"))

    def __init__(self, text: str, architecture: str) -> None:
        self._text, self._architecture = text, architecture
        heads = r"(?m)^(?:\.\w+ +)*?\.(entry|func) +(?:\([^)]*\) *)?([\w$]+)([^{;]*\{(?s:.*?)\n\})"
        functions = re.findall(heads, text)
        data = re.findall(r"(?m)^(?:\.\w+ +)*?\.(?:global|const|shared) (?:\.\w+ +(?:\d+ +)?)*([\w$]+)(.*)", text)
        helpers = {**dict(data), **{symbol: body for kind, symbol, body in functions if kind == "func"}}
        super().__init__({symbol: body for kind, symbol, body in functions if kind == "entry"}, helpers)

    def figures(self, kernels: Collection[str]) -> dict[str, KernelFigures]:
        if not kernels:
            return {}
        with tempfile.TemporaryDirectory(dir=cache.SCRATCH.use()) as scratch:
            Path(scratch, "unit.ptx").write_text(self._text)
            Path(scratch, "options").write_text(f"--entry={','.join(self.symbols[it] for it in kernels)}")
            argv = [
                _PTXAS.require(),
                f"-arch={self._architecture}",
                "-v",
                "-optf",
                "options",
                "unit.ptx",
                "-o",
                "cubin",
            ]
            told = process.run(argv, cwd=Path(scratch)).require().stderr
            with ELFFile.load_from_path(f"{scratch}/cubin") as cubin:
                sizes = {section.name: section.data_size for section in cubin.iter_sections()}
        reports = {report.partition("'")[0]: report for report in told.split("Compiling entry function '")}
        return {it: _from_ptxas(reports[self.symbols[it]], sizes[f".text.{self.symbols[it]}"]) for it in kernels}

    def _code(self, symbol: str) -> str:
        text = self._texts[symbol].replace(symbol, "")
        return re.sub(r"(\$L__BB|__local_depot)\d+", r"\1", re.sub(r"\s*//.*", "", text))


def spilling_kernels(messages: str) -> list[str]:
    """From what a compiler said with its backend's `spill_flags`."""
    reports = re.split(r"Compiling entry function '|remark: .*Function Name: ", messages)[1:]
    spills = r"\b[1-9]\d* bytes spill|VGPRs Spill: [1-9]"
    return [re.split(r"['\s]", report)[0] for report in reports if re.search(spills, report)]


def _from_ptxas(report: str, code_bytes: int) -> KernelFigures:
    def told(pattern: str) -> int:
        """Functions that were not inlined have lines of their own."""
        return sum(map(int, re.findall(pattern, report)))

    return KernelFigures(
        vgprs=told(r"Used (\d+) registers"),
        sgprs=None,
        spills=told(r"(\d+) bytes spill stores") // 4,
        scratch=told(r"(\d+) bytes stack frame"),
        lds=told(r"(\d+) bytes smem"),
        occupancy=None,
        instructions=code_bytes // _NVIDIA_INSTRUCTION_BYTES,
        code_bytes=code_bytes,
    )
