"""The dispatches in what `rocprofv3 --output-format json` writes."""

from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from patchforge.formats.text import Unreadable, read_text

MARK = "rocprofiler-sdk-tool"
# It is read whole, unlike the other forms.
MAX_BYTES = 1 << 30

# Names, starts and ends.
Dispatches = tuple[list[str], NDArray[np.int64], NDArray[np.int64]]


class _Symbol(msgspec.Struct):
    kernel_id: int
    kernel_name: str = ""
    formatted_kernel_name: str = ""


class _Launch(msgspec.Struct, gc=False):
    kernel_id: int


class _Dispatch(msgspec.Struct, gc=False):
    start_timestamp: int
    end_timestamp: int
    dispatch_info: _Launch


class _Records(msgspec.Struct):
    kernel_dispatch: list[_Dispatch] = []


class _Process(msgspec.Struct):
    kernel_symbols: list[_Symbol]
    buffer_records: _Records


class _File(msgspec.Struct):
    processes: list[_Process] | _Process = msgspec.field(name=MARK)


def dispatches_in(path: Path) -> list[Dispatches]:
    """Of each process, since each numbers its kernels anew."""
    try:
        processes = msgspec.json.decode(read_text(path, MAX_BYTES), type=_File).processes
        return [_of(process) for process in (processes if isinstance(processes, list) else [processes])]
    except (msgspec.DecodeError, KeyError, OverflowError) as error:
        cause = f"no symbol has the kernel_id {error}" if isinstance(error, KeyError) else error
        raise Unreadable(None, f"this is not rocprofv3's whole JSON ({cause}). Record or copy it again.") from error


def _of(process: _Process) -> Dispatches:
    names = {it.kernel_id: it.formatted_kernel_name or it.kernel_name for it in process.kernel_symbols}
    records = process.buffer_records.kernel_dispatch
    return (
        [names[it.dispatch_info.kernel_id] for it in records],
        np.array([it.start_timestamp for it in records], np.int64),
        np.array([it.end_timestamp for it in records], np.int64),
    )
