"""A constant or a table counts through the kernel instances whose machine code it changes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from patchforge.build.unit_sources import UnitSources
from patchforge.cxx.statements import Definition
from patchforge.cxx.symbols import split_name
from patchforge.kernels.machine_code import Assembler
from patchforge.support.process import in_parallel

# A template parameter, whether it is a `type`, a `function` or a `number`, and its argument.
Argument = tuple[str, str, str]


@dataclass(frozen=True)
class ChangedKernels:
    """The template arguments of each instance, by the unit and the kernel's name."""

    instances: dict[tuple[str, str], set[tuple[str, ...]]]

    @staticmethod
    def between(
        old: UnitSources, new: UnitSources, units: Sequence[str], assembler: Assembler, jobs: int
    ) -> "ChangedKernels | None":
        """None if some unit does not compile."""
        work = [(arm, unit) for unit in units for arm in (old, new)]
        outputs = in_parallel(lambda job: assembler.output(*job), work, jobs)
        found = defaultdict(set)
        for unit, was, now in zip(units, outputs[::2], outputs[1::2], strict=True):
            if isinstance(was, str) or isinstance(now, str):
                return None
            before, after = assembler.listing(was), assembler.listing(now)
            for name in after.symbols:
                if name not in before.symbols or before.identity(name) != after.identity(name):
                    function, arguments = split_name(name)
                    found[unit, function].add(arguments)
        return ChangedKernels(dict(found))


def template_parameters(kernel: Definition) -> list[str]:
    found, depth, start = [], 0, kernel.head.find("<") + 1
    for at in range(start - 1, len(kernel.head)) if re.match(r"\s*template\b", kernel.head) else ():
        depth += (kernel.head[at] in "<(") - (kernel.head[at] in ">)")
        if depth == 0 or (depth == 1 and kernel.head[at] == ","):
            found.append(kernel.head[start:at].partition("=")[0].strip())
            start = at + 1
        if depth == 0:
            break
    return found


def bound(parameters: Sequence[str], arguments: Sequence[str]) -> list[Argument] | None:
    """None where C++ could not be made to compare them."""
    found = []
    for parameter, argument in zip(parameters, arguments, strict=True):
        name = re.search(r"\(\s*\*\s*(\w+)|\S\s*\b(\w+)$", parameter)
        function = re.fullmatch(r"&\(?(\w+)(?:\(.*\))?", argument)
        if not name or "..." in parameter:
            return None
        if re.fullmatch(r"(?:typename|class)\s+\w+", parameter) and re.fullmatch(r"[\w:<>,* ]+", argument):
            found.append((name[2], "type", argument))
        elif function or re.fullmatch(r"-?\d+", argument):
            found.append((name[1] or name[2], *(("function", function[1]) if function else ("number", argument))))
        else:
            return None
    return found
