"""Respell what no macro can, so that GPU code compiles as host C++. Every line keeps its number."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from patchforge.cxx.inline_assembly import as_calls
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
_KERNEL_ATTRIBUTE = re.compile(
    r"\b(?:clang::)?amdgpu_(flat_work_group_size|waves_per_eu|num_[sv]gpr|max_num_work_groups)\s*\("
)
_BOUNDS = "__launch_bounds__"
_CALLEE = re.compile(r"(?:\b(?!(?:if|for|while|else|return|constexpr)\b)\w+|>)$")
_HEAD_STOP = re.compile(r"[({;]")
_EXPLICIT_INSTANCE = re.compile(r"(\bextern\s+)?\btemplate\s+$")
_LASTING_DIRECTIVE = re.compile(r"\s*#\s*(?:if|el|endif|define|undef)")

_Replacement = tuple[int, int, str]


def respelled(text: str, *, for_host: bool = False) -> str:
    """For the host's side, kernels are only declared."""
    steps: dict[str, Callable[[Source], Iterable[_Replacement]]] = {
        "amdgpu_": _kernel_attributes,
        **({"__global__": _kernels_as_declarations} if for_host else {_BOUNDS: lambda it: sorted(_launch_bounds(it))}),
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


def _kernel_attributes(source: Source) -> Iterator[_Replacement]:
    """Only the largest size of a block means anything here. An empty attribute is allowed."""
    for found in _KERNEL_ATTRIBUTE.finditer(source.skeleton):
        if end := source.after_brackets(found.end() - 1):
            yield found.start(), end, _line_ends(source.text[found.start() : end])
            after = re.compile(r"[^)]*\)\s*\)|\s*\]\]").match(source.skeleton, end)
            if found[1] == "flat_work_group_size" and after and after[0].count("(") == 0:
                largest = " ".join(source.code[found.end() : end - 1].partition(",")[2].split())
                yield after.end(), after.end(), f" __launch_bounds__({largest})"


def _kernels_as_declarations(source: Source) -> Iterator[_Replacement]:
    for found in re.finditer(r"\b__global__\b", source.skeleton):
        if (stop := _end_of_head(source, found.end())) is None:
            continue
        if instance := _EXPLICIT_INSTANCE.search(source.skeleton, max(found.start() - 80, 0), found.start()):
            yield instance.start(), instance.start(), "" if instance[1] else "extern "
        yield found.start(), found.end(), " " * len(found[0])
        if source.skeleton[stop] == "{" and (end := source.after_brackets(stop)):
            # The other branch of an #if may open the same body with a head of its own.
            if (other := source.skeleton.find("__global__", stop, end)) >= 0:
                end = max((span.end for span in source.directives if stop < span.end <= other), default=end)
            yield stop, end, ";" + _without_statements(source, stop + 1, end)


def _end_of_head(source: Source, at: int) -> int | None:
    """The brace or semicolon that ends the declaration, or None if the macro that it stands in ends before."""
    limit = macro.end if (macro := source.directive_at(at)) else len(source.text)
    while (stop := _HEAD_STOP.search(source.skeleton, at, limit)) and stop[0] == "(":
        at = source.after_brackets(stop.start()) or limit
    return stop.start() if stop else None


def _without_statements(source: Source, start: int, end: int) -> str:
    """What may bear on the rest of the file stays."""
    pieces, done = [], start
    for span in source.directives:
        if start <= span.start < end and _LASTING_DIRECTIVE.match(source.skeleton, span.start):
            pieces += [_line_ends(source.text[done : span.start]), source.text[span.start : span.end]]
            done = span.end
    return "".join(pieces) + _line_ends(source.text[done:end])


def _launch_bounds(source: Source) -> Iterator[_Replacement]:
    """The kernel's first statement checks them."""
    by_head: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for found in re.finditer(rf"\b{_BOUNDS}\s*\(", source.skeleton):
        if (end := source.after_brackets(found.end() - 1)) and (stop := _end_of_head(source, end)):
            arguments = source.code[found.end() - 1 : end].replace("\\\n", " ")
            by_head[stop].append((found.start(), " ".join(arguments.split())))
    by_body = {stop: bounds for stop, bounds in by_head.items() if source.skeleton[stop] == "{"}
    # A declaration may repeat them.
    checked = {arguments for bounds in by_body.values() for _, arguments in bounds}
    for start in (start for bounds in by_head.values() for start, arguments in bounds if arguments in checked):
        # Alone on its line, a macro would be read as a declaration of its own.
        yield start, start + len(_BOUNDS), "__attribute__(()) EMULATOR_SEE_BODY"
    for brace, bounds in by_body.items():
        checks = [f"EMULATOR_BOUND{arguments}" for _, arguments in bounds]
        first = source.declaration_start(brace)
        if any(first < span.start < brace for span in source.directives) and first < bounds[0][0]:
            counted = f"emulator_counted_{source.line_number(brace)}_{zlib.crc32(source.text[first:brace].encode())}"
            yield first, first, f"constexpr int {counted} = __COUNTER__ + 1; "
            for number, (start, _) in enumerate(bounds, 1):
                yield start, start, f"EMULATOR_COUNT({'__COUNTER__ ' * number}) "
            taken = (f"if constexpr (emulator_taken == {number}) {it}" for number, it in enumerate(checks, 1))
            checks = [f"constexpr int emulator_taken = __COUNTER__ - {counted};", *taken]
        yield brace + 1, brace + 1, " ".join(checks)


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
        if closing == ")" and not _CALLEE.search(skeleton, max(at - 100, 0), at):
            return at
        at = len(skeleton[:at].rstrip())
    name = _KERNEL_NAME.match(skeleton[max(at - 500, 0) : at][::-1])
    at -= name.end() if name else 0
    return _start_of_kernel(skeleton, at) if skeleton.startswith(">::", at - 1) else at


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
    for found in _ASSEMBLY.finditer(source.skeleton):
        if (end := source.after_brackets(found.end() - 1)) and (calls := as_calls(source, found.end(), end - 1)):
            yield found.start(), end, calls + _line_ends(source.text[found.start() : end])


def _line_ends(text: str) -> str:
    """With their backslashes, in case this is a macro."""
    return "".join(re.findall(r"\\?\r?\n", text))
