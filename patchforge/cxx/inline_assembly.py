"""An `asm` statement for a GPU, as calls of the emulator's instructions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from patchforge.cxx.source import Source

# These only wait, or steer the scheduler.
_WAITING = re.compile(r"\s*(?:s_(?:waitcnt\w*|nop|delay_alu|clause|setprio|sleep)\b.*)?")
_WAITS_FOR_SHARED_MEMORY = re.compile(r"\bs_waitcnt\w*\s+(?:.*lgkmcnt\(0\)|(?:null,\s*)?0(?:x0+)?\b)")
_CONSTRAINT = re.compile(r'"([^"]*)"\s*(?=\()')


class _Operand(NamedTuple):
    constraint: str
    expression: str

    @property
    def is_output(self) -> bool:
        return self.constraint.startswith(("=", "+"))

    @property
    def registers(self) -> str:
        return self.constraint.lstrip("=+&")


def as_calls(source: Source, start: int, end: int) -> str | None:
    """Of the statement whose brackets hold this span. None for a symbol's name, or the host's own instruction."""
    split = source.skeleton.find(":", start, end)
    split = end if split < 0 else split
    text = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', source.code[start:split])).replace("\\t", " ")
    if re.fullmatch(r"(?![sv]_)\w+", text):
        return None
    # A semicolon starts a comment in AMD's assembly, and ends an instruction in NVIDIA's.
    lines = [line.partition(";")[0] if re.match(r"\s*(?:[sv]_|;)", line) else line for line in text.split("\\n")]
    instructions = [it.strip() for line in lines for it in line.split(";") if not _WAITING.fullmatch(it)]
    operands = [
        _Operand(it[1], " ".join(source.code[it.end() : source.after_brackets(it.end())].split()))
        for it in _CONSTRAINT.finditer(source.code, split, end)
    ]
    steps = ["emulator::wait_for_stores()"] * any(map(_WAITS_FOR_SHARED_MEMORY.search, lines))
    return ", ".join([*steps, _running(instructions, operands) if instructions else "(void) 0"])


def _running(instructions: Sequence[str], operands: Sequence[_Operand]) -> str:
    # An input such as "0" arrives in that output's register.
    ties = {at: int(it.constraint) for at, it in enumerate(operands) if it.constraint.isdigit()}
    is_direct = len(instructions) == 1 and not ties
    names = [it.expression if is_direct else f"operand_{ties.get(at, at)}" for at, it in enumerate(operands)]
    calls = [_call_for(instruction, names) for instruction in instructions]
    if not all(calls):
        return f'emulator::lack("the instruction `{instructions[calls.index("")]}`")'
    checks = [f'emulator::misuses_registers("{it}")' for it in _misuses(instructions, operands, ties)[:1]]
    if is_direct:
        return ", ".join([*checks, *calls])
    # The inputs are read before the first instruction writes.
    parameters = ", ".join(f"auto {'&' * it.is_output}operand_{at}" for at, it in enumerate(operands))
    moves = [f"emulator::instructions::v_mov_b32(operand_{output}, operand_{at})" for at, output in ties.items()]
    body, arguments = "; ".join([*checks, *moves, *calls]), ", ".join(it.expression for it in operands)
    return f"[]({parameters}) {{ {body}; }}({arguments})"


def _misuses(instructions: Sequence[str], operands: Sequence[_Operand], ties: dict[int, int]) -> list[str]:
    """Whether these do harm depends on the compiler's choice of registers. An instruction writes its first operand."""
    problems, written = [], set[int]()
    for instruction in instructions:
        target, *sources = (ties.get(at, at) for at in map(int, re.findall(r"%(\d+)", instruction) or [-1]))
        for at in sources:
            read = operands[at]
            if read.constraint.startswith("=") and at not in {*written, *ties.values()}:
                problems.append(f"%{at} is read before it is written, so its constraint needs + for =")
            problems += [
                f"%{output} is written before %{at} is read, and may share its register: its constraint needs an &"
                for output in sorted(written - set(ties.values()))
                if not read.is_output and operands[output].constraint == f"={read.registers}"
            ]
        written |= {target} - {-1}
    return problems


def _call_for(instruction: str, operands: Sequence[str]) -> str:
    """Empty unless all its operands are the statement's own, or numbers."""
    name, _, rest = instruction.partition(" ")
    words = [word.strip() for word in rest.split(",")]
    known = {f"%{number}": operand for number, operand in enumerate(operands)}
    known |= {word: f"uint32_t({word})" for word in words if re.fullmatch(r"-?(?:[1-9]\d*|0|0x[\da-fA-F]+)", word)}
    if not re.fullmatch(r"[sv]_\w+|prmt\.b32", name) or not known.keys() >= set(words):
        return ""
    plain = re.sub(r"_e(?:32|64)$", "", name).replace(".", "_")
    return f"emulator::instructions::{plain}({', '.join(known[word] for word in words)})"
