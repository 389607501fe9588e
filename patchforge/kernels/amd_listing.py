"""Read the assembly that Clang writes for an AMD GPU."""

import re
from collections import defaultdict
from dataclasses import dataclass

from patchforge.cxx.symbols import short_name
from patchforge.results.payloads import Registers

_KERNEL = re.compile(r"^(\w+):\s*; @\1\n(.*?)^\.Lfunc_end\d+:(.*?); Occupancy", re.MULTILINE | re.DOTALL)
_BLOCK = re.compile(r"^(?:\.L(BB\d+_\d+)|; %bb\.\d+):", re.MULTILINE)


@dataclass(frozen=True)
class Kernel:
    """One compiled instance."""

    usage: Registers
    instructions: tuple[str, ...]
    # Functions that it calls and the listing lacks. With ROCm's device libraries they would be inlined.
    outside_calls: frozenset[str]


def read_kernels(text: str) -> dict[str, Kernel]:
    spills: dict[str, int] = defaultdict(int)
    name = ""
    for key, value in re.findall(r"^    \.(name|[sv]gpr_spill_count):\s*(\S+)", text, re.MULTILINE):
        name = value if key == "name" else name
        spills[name] += 0 if key == "name" else int(value)
    kernels, defined = {}, set(re.findall(r"^([\w.]+):", text, re.MULTILINE))
    for symbol, body, summary in _KERNEL.findall(text):
        stated = {key: int(value) for key, value in re.findall(r"; (?:Total)?(\w+): (\d+)", summary)}
        loop = _hottest_loop(body)
        usage = Registers(
            stated["NumVgprs"],
            stated["NumSgprs"],
            spills[symbol],
            stated["ScratchSize"],
            stated.get("LDSByteSize", 0),
            len(loop),
            sum("branch" in line for line in loop),
            _fmas(loop),
        )
        outside_calls = frozenset(re.findall(r"([\w.]+)@(?:gotpc)?rel32@lo", body)) - defined
        kernels[short_name(symbol)] = Kernel(usage, _instructions(body), outside_calls)
    return kernels


def _instructions(text: str) -> tuple[str, ...]:
    lines = (line.partition(";")[0].strip() for line in text.splitlines() if line.startswith("\t"))
    return tuple(re.sub(r"\.LBB\d+_", ".L", line) for line in lines if line and not line.startswith("."))


def _fmas(instructions: tuple[str, ...]) -> int:
    return len(re.findall(r"\bv_(?:dual_)?fma", " ".join(instructions)))


def _hottest_loop(body: str) -> tuple[str, ...]:
    """LLVM's comments name each block's loop, and say which loops are innermost."""
    loops: dict[str, str] = {}
    parts = _BLOCK.split(body)
    blocks = list(zip(parts[1::2], parts[2::2], strict=True))
    for label, text in blocks:
        if "Inner Loop Header" in text:
            loops[label] = text
    for _, text in blocks:
        if (member := re.search(r"in Loop: Header=(\w+)", text)) and member[1] in loops:
            loops[member[1]] += text
    return max(map(_instructions, loops.values()), key=lambda loop: (_fmas(loop), len(loop)), default=())
