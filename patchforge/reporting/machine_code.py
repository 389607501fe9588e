"""What `asm` found, as tables."""

from collections import defaultdict

from patchforge.cxx.symbols import split_name
from patchforge.reporting.phrases import Table, View, without_empty_columns
from patchforge.results.payloads import Compiled, KernelChange, MachineCode

_INSTANCES_SHOWN = 4
_COLUMNS = {
    "vgprs": "VGPRs",
    "sgprs": "SGPRs",
    "spills": "spills",
    "scratch": "scratch",
    "lds": "LDS",
    "occupancy": "occupancy",
    "code_bytes": "size",
    "loop_instructions": "loop",
    "loop_loads": "loads",
}
_AMD_LEGEND = (
    "Scratch, LDS and size are in bytes. Loop and loads count one pass of the hottest loop, "
    "and a pass may do more work in one arm than in the other."
)
_NVIDIA_LEGEND = "VGPRs are registers, LDS is shared memory and scratch is the stack. Those two and size are in bytes."


def add_machine_code(code: MachineCode, view: View) -> None:
    if any(it.files for it in code.architectures):
        rows = [_summary(compiled, code) for compiled in code.architectures]
        caption = "Host code, such as the choice of a kernel or of its grid, is not compared."
        view.tables.append(
            Table(("GPU", "files", "changed kernels", "unchanged", "new spills or scratch"), rows, caption)
        )
    for compiled in code.architectures:
        if changes := [it for it in code.kernels if it.architecture == compiled.architecture]:
            view.tables.append(_kernels(compiled.architecture, changes))
    view.notes.extend(code.errors)
    if code.left_out:
        view.notes.append(
            f"Of the files that read the change, this left out {code.left_out}. `asm` without --file takes all."
        )
    if not (code.errors or code.left_out or any(it.files or it.uncompared for it in code.architectures)):
        view.notes.append("The change is in no GPU unit.")


def _summary(compiled: Compiled, code: MachineCode) -> tuple[str, ...]:
    changes = [it for it in code.kernels if it.architecture == compiled.architecture]
    counts = (len(changes), compiled.unchanged, sum(it.is_worse for it in changes))
    return (compiled.architecture, str(compiled.files), *(str(it) if compiled.files else "unknown" for it in counts))


def _kernels(architecture: str, changes: list[KernelChange]) -> Table:
    """The instances of one template stand together, in the order of their worst."""
    templates: dict[str, list[KernelChange]] = defaultdict(list)
    for change in changes:
        templates[split_name(change.name)[0]].append(change)
    rows = []
    for name, instances in templates.items():
        rows += [(_label(it), *(_cell(it, key) for key in _COLUMNS)) for it in instances[:_INSTANCES_SHOWN]]
        if more := len(instances[_INSTANCES_SHOWN:]):
            rows.append((f"and {more} more of {name}", *[""] * len(_COLUMNS)))
    legend = _AMD_LEGEND if architecture.startswith("gfx") else _NVIDIA_LEGEND
    caption = f"Compiled for {architecture}, and not run; baseline -> patched, the worst first. {legend}"
    return without_empty_columns(Table(("kernel", *_COLUMNS.values()), rows, caption))


def _label(change: KernelChange) -> str:
    state = " (new)" if change.baseline is None else " (gone)" if change.patched is None else ""
    return change.name + state + " WORSE" * change.is_worse


def _cell(change: KernelChange, key: str) -> str:
    values = (getattr(figures, key) for figures in (change.baseline, change.patched) if figures)
    return " -> ".join(str(value) for value in dict.fromkeys(values) if value is not None)
