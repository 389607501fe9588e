"""Respell what no macro can, so that GPU code compiles as host C++. Every line keeps its number."""

import re
from collections.abc import Callable, Iterator

from patchforge.cxx.source import Source

_LAUNCH = re.compile(r"(?<!<)<< ?<(?!<)([^;]*?)>> ?>(?:\s|\\\n)*\(")
_KERNEL_NAME = re.compile(r"(?:[\w:.#]|>-)+")
# Such an argument has its meaning only in the call itself.
_UNTYPED_ARGUMENT = re.compile(r"[(,]\s*(?:(?:0|NULL)\s*[,)]|\{)")
_SHARED = re.compile(r"(?:\b(?:extern|static|volatile|__device__)\s+)*\b__shared__\b[^;{}#]*;")
_DECORATION = re.compile(r"\b(?:__align__|alignas|__attribute__)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_STORAGE = re.compile(r"\b(?:extern|static|__device__|__shared__)\b")
_NESTED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|<[^<>]*>")
_DYNAMIC = re.compile(r"(.*?)(\w+)\s*\[\s*\](.*);", re.DOTALL)
_ASSEMBLY = re.compile(r"\b(?:asm|__asm__|__asm)\b\s*(?:volatile|__volatile__)?\s*\(")
_OPERAND = re.compile(r'"[^"]*"\s*(?=\()')

_Replacement = tuple[int, int, str]


def respelled(text: str) -> str:
    steps: dict[str, Callable[[Source], Iterator[_Replacement]]] = {
        "<<": _launches,
        "__shared__": _shared_memory,
        "asm": _assembly,
    }
    for sign, step in steps.items():
        if sign in text:
            pieces, done = [], 0
            for start, end, new in step(Source(text)):
                if start >= done:
                    pieces += [text[done:start], new]
                    done = end
            text = "".join(pieces) + text[done:]
    return text


def _launches(source: Source) -> Iterator[_Replacement]:
    text, skeleton = source.text, source.skeleton
    for launch in _LAUNCH.finditer(skeleton):
        start, opening = _start_of_kernel(skeleton, launch.start()), launch.end() - 1
        kernel, end = text[start : launch.start()], source.after_brackets(opening)
        if kernel.strip() == "operator" or not end:
            continue
        between = _line_ends(text[launch.end(1) : opening])
        configuration = f"emulator::Launch({text[launch.start(1) : launch.end(1)]}){between}"
        if _UNTYPED_ARGUMENT.search(skeleton, opening, end):
            yield start, end, f"emulator::launcher([&] {{ {kernel}{text[opening:end]}; }}, {configuration})()"
        else:
            thread = f"[&](auto &... emulated) {{ {kernel}(emulated...); }}"
            yield start, opening, f"emulator::launcher({thread}, {configuration})"


def _start_of_kernel(skeleton: str, end: int) -> int:
    """Of a name, with any template arguments or index, or of an expression in brackets."""
    at = len(skeleton[:end].rstrip())
    while (closing := skeleton[at - 1 : at]) and closing in ">])":
        opening, depth = "<[("[">])".index(closing)], 0
        while at:
            at -= 1
            if skeleton[at] == ")" != closing:
                at = _start_of_kernel(skeleton, at + 1)
            depth += (skeleton[at] == closing) - (skeleton[at] == opening)
            if not depth:
                break
        if closing == ")":
            return at
        at = len(skeleton[:at].rstrip())
    name = _KERNEL_NAME.match(skeleton[max(at - 500, 0) : at][::-1])
    return at - (name.end() if name else 0)


def _shared_memory(source: Source) -> Iterator[_Replacement]:
    for found in _SHARED.finditer(source.skeleton):
        original = source.text[found.start() : found.end()]
        bare = " ".join(_STORAGE.sub("", _DECORATION.sub("", found[0])).split())
        if "extern" in found[0].split() and (parts := _DYNAMIC.fullmatch(bare)):
            kind, name, inner = parts.groups()
            pointer = f"{kind}(* const {name}){inner} = ({kind}(*){inner}) emulator::dynamic_shared;"
            yield found.start(), found.end(), pointer + _line_ends(original)
            continue
        while (flatter := _NESTED.sub(" ", bare)) != bare:
            bare = flatter
        names = re.findall(r"(\w+)\s*[,;]", bare)
        calls = (f" const bool {name}_is_shared = emulator::declare_shared(&{name}, sizeof({name}));" for name in names)
        yield found.start(), found.end(), "static " + _STORAGE.sub("", original) + "".join(calls)


def _assembly(source: Source) -> Iterator[_Replacement]:
    """One instruction becomes a call with its operands in the instruction's order. None leaves nothing."""
    for found in _ASSEMBLY.finditer(source.skeleton):
        if not (end := source.after_brackets(found.end() - 1)):
            continue
        split = source.skeleton.find(":", found.end(), end)
        split = end - 1 if split < 0 else split
        instruction = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', source.code[found.end() : split]))
        instruction = re.sub(r"\\[nt]", " ", instruction).strip(" ;")
        starts = [operand.end() for operand in _OPERAND.finditer(source.code, split, end)]
        operands = [" ".join(source.code[start : source.after_brackets(start)].split()) for start in starts]
        name, _, rest = instruction.partition(" ")
        places = re.fullmatch(r"(?:\s*%\d+\s*,?)*", rest) and [int(number) for number in re.findall(r"\d+", rest)]
        if not instruction or name in ("s_waitcnt", "s_nop"):
            call = "(void) 0"
        elif re.fullmatch(r"[sv]_\w+|prmt\.b32", name) and places and max(places) < len(operands):
            call = f"emulator::instructions::{name.replace('.', '_')}({', '.join(operands[place] for place in places)})"
        else:
            continue
        yield found.start(), end, call + _line_ends(source.text[found.start() : end])


def _line_ends(text: str) -> str:
    """With their backslashes, in case this is a macro."""
    return "".join(re.findall(r"\\?\r?\n", text))
