"""The timer and the variants' libraries, compiled as one built arm's own files were, and started beside it."""

from collections.abc import Sequence
from pathlib import Path

from patchforge.build.compile_commands import CompileCommand
from patchforge.build.units import DoesNotCompile, Unit, UnitCompiler
from patchforge.devices import host
from patchforge.devices.machine_faults import fault_of, first_error
from patchforge.measure.built_arms import BuiltArm, Call
from patchforge.measure.models import Model
from patchforge.support import cache
from patchforge.support.errors import DoesNotFit
from patchforge.support.files import decode
from patchforge.tuning.libraries import VariantCompiler
from patchforge.tuning.tables import LaunchTables
from patchforge.tuning.timer import ModelTimer
from patchforge.workspace.sources import Sources, joined, of_texts

_EXPORTS = "exports"
# A function's static variables stay the library's own. They say, for one, that a kernel's limits have been raised.
_ONLY_FUNCTIONS = "{ global: _Z[0-9]*; local: *; };"
_LIBRARY = ("-shared", "-Xlinker", "-Bsymbolic", "-Xlinker", f"--version-script={_EXPORTS}")


def variant_compiler(tables: LaunchTables, arm: BuiltArm) -> VariantCompiler:
    command, backend = CompileCommand.of(arm.built, tables.file.unit_is_like), arm.builder.toolchain.backend

    def unit_of(sources: Sources) -> Unit:
        files = command.files_read(sources, tables.file.unit) | {_EXPORTS: _ONLY_FUNCTIONS}
        return Unit("", (*command.flags, *_LIBRARY, *backend.plugin_flags, tables.file.unit), files, ".so")

    jobs = arm.builder.jobs or host.cpu_count()
    return VariantCompiler(tables, arm.prepared.sources, backend, _compiler(command, arm), unit_of, jobs)


def timer_program(tables: LaunchTables, arm: BuiltArm) -> Path:
    timer = tables.file.timer
    command = CompileCommand.of(arm.built, timer.is_like)
    own = {name: decode((tables.folder / name).read_bytes()) for name in timer.sources}
    files = command.files_read(joined([arm.prepared.sources, of_texts(own)]), *own)
    libraries = sorted(str(path) for pattern in timer.libraries for path in arm.built.binaries.glob(pattern))
    # It only waits for the GPU, and optimizing the upstream's benchmark would take longer than all else.
    flags = (*command.flags, "-O0", "-w", "-rdynamic", *(name for name in own if not name.endswith(".h")))
    linking = ("-Wl,--no-as-needed,--allow-shlib-undefined", *libraries, "-ldl", "-pthread")
    try:
        return _compiler(command, arm).compile(Unit("the timer", (*flags, *linking), files, ".run", arm.built.content))
    except DoesNotCompile as error:
        cause = f"the timer does not fit this checkout's {timer.is_like}:\n{first_error(str(error))}"
        raise fault_of(error.finished) or DoesNotFit(cause) from error


def model_timer(program: Path, arm: BuiltArm, model: Model, arguments: Sequence[str], log: Path) -> ModelTimer:
    checkout = arm.builder.checkout
    call = Call(checkout.part(checkout.layout.bench, "a benchmark"), arguments, {"model": model.path})
    return ModelTimer(model.name, [str(program), *arm.argv(call)[1:]], arm.whole_environment(call), log)


def _compiler(command: CompileCommand, arm: BuiltArm) -> UnitCompiler:
    environment, own = arm.builder.toolchain.backend.environment(), (cache.BUILDS.path, cache.WORK.path)
    return UnitCompiler(command.compiler, arm.built.compiler, environment, own)
