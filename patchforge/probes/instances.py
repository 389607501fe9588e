"""A constant or a table counts through the kernel instances whose machine code it changes."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from patchforge.build.builder import Builder
from patchforge.build.unit_sources import UnitSources, macro_flags
from patchforge.cxx.statements import Definition
from patchforge.cxx.symbols import split_name, template_list
from patchforge.devices import host
from patchforge.kernels.machine_code import Assembler
from patchforge.probes.files import TEXTS, ProbedFile, ProbedSources
from patchforge.support.errors import BadInput, MachineFault
from patchforge.support.process import in_parallel

# A template parameter, whether it is a `type`, a `function` or a `number`, and its argument.
_Argument = tuple[str, str, str]
# A unit, a kernel in it, and the template arguments of one instance.
Instance = tuple[str, str, tuple[str, ...]]


def units_reaching(sources: ProbedSources, path: str, owner: Definition | None) -> list[str]:
    """Those with a kernel that leads to this definition. What belongs to none may bear on all that read its file."""
    code, units = sources.code, sources.code.units_reading([path])
    if owner is None or _is_a_kernel(owner):
        return units
    # The chain ends at a kernel, or at a host function, which may hand it to a kernel's template.
    uses = sources.uses_of(
        owner.names, code.read_by(*units), lambda it: it.body and (_is_a_kernel(it) or not it.is_for_device)
    )
    homes = {file.path for file, _, _ in uses}
    return [unit for unit in units if not code.read_by(unit).isdisjoint(homes)]


def changed_instances(
    code: UnitSources, undone: Mapping[str, str], units: Sequence[str], builder: Builder
) -> set[Instance] | None:
    """Those that differ when some files have these other texts. None if that does not compile."""
    old = UnitSources(code.sources.with_changes(undone), code.units)
    try:
        macros = macro_flags(builder.extra_flags, (), (old, code))
        assembler = Assembler.of(builder.checkout, builder.toolchain.architecture, macros)
        work = [(arm, unit) for unit in units for arm in (old, code)]
        outputs = in_parallel(lambda job: assembler.output(*job), work, builder.jobs or host.cpu_count())
    except (BadInput, MachineFault):
        return None
    found = set()
    for unit, was, now in zip(units, outputs[::2], outputs[1::2], strict=True):
        if isinstance(was, str) or isinstance(now, str):
            return None
        before, after = assembler.listing(was), assembler.listing(now)
        changed = (it for it in after.symbols if it not in before.symbols or before.identity(it) != after.identity(it))
        found |= {(unit, *split_name(name)) for name in changed}
    return found


def probe_instances(sources: ProbedSources, instances: Collection[Instance], number: int) -> bool:
    """At the start of each kernel. False if some instance could not be told from the others."""
    wanted, is_whole = defaultdict[tuple[ProbedFile, Definition], dict[tuple[_Argument, ...], None]](dict), True
    for unit, name, arguments in sorted(instances):
        fitting = [
            (file, it)
            for file in sources.naming(name, sources.code.read_by(unit))
            for it in file.definitions
            if _is_a_kernel(it) and it.names[0] == name and len(_template_parameters(it)) == len(arguments)
        ]
        instance = _bound(_template_parameters(fitting[0][1]), arguments) if len(fitting) == 1 else None
        is_whole &= instance is not None
        if instance is not None:
            wanted[fitting[0]][tuple(instance)] = None
    for (file, kernel), found in wanted.items():
        assert kernel.body
        file.insert(kernel.body.start + 1, TEXTS.in_instances(number, found))
    return is_whole


def _is_a_kernel(definition: Definition) -> bool:
    return "__global__" in definition.head


def _template_parameters(kernel: Definition) -> list[str]:
    if not re.match(r"\s*template\b", kernel.head):
        return []
    return [item.partition("=")[0].strip() for item in template_list(kernel.head[kernel.head.find("<") :])]


def _bound(parameters: Sequence[str], arguments: Sequence[str]) -> list[_Argument] | None:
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
