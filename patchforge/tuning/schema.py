"""The schema of a target's `tables.toml`, which is internal. llama.cpp's shows each key in use."""

from patchforge.support.tomlfile import Table

Cell = int | str


class TimerSources(Table, frozen=True):
    # In the folder of this file.
    sources: tuple[str, ...]
    # The upstream's file whose flags they are compiled with, and patterns for the built libraries that they need.
    is_like: str
    libraries: tuple[str, ...]


class GpuFamily(Table, frozen=True):
    """GPUs that share one table, and the conditions by which host and device code each tell them from others."""

    title: str
    architectures: tuple[str, ...]
    on_host: str
    on_device: str


class TablePlace(Table, frozen=True):
    file: str
    function: str
    when: str | None = None


class Cut(Table, frozen=True):
    """A function template, and the condition for those of its instances that one call needs."""

    file: str
    function: str
    keeps: str


class NewCase(Table, frozen=True):
    n: str
    text: str
    when: str | None = None


class LaunchTable(Table, frozen=True):
    """Rows of settings in the upstream's source, of which a call takes the one with its key."""

    # The tables of one step are compiled together, and later ones see what those have chosen.
    step: int
    takes: str
    # The GPU's own table, and then those that it borrows rows from.
    places: tuple[TablePlace, ...]
    row: str
    key: dict[str, str]
    settings: tuple[str, ...]
    choices: tuple[tuple[Cell, ...], ...]
    unit: str
    operations: tuple[str, ...]
    cases: str
    # The setting of a key that has no row, where that is known.
    default: tuple[Cell, ...] = ()
    allows: str | None = None
    # Facts that can change with no conflict and no compiler's error, and so leave a tuned patch wrong.
    relies_on: tuple[str, ...] = ()
    # Entries that agree in these columns are compiled in one unit.
    compiled_by: tuple[str, ...] = ()
    cuts: tuple[Cut, ...] = ()
    # A pattern for the kernels that must not spill.
    kernels: str = ""
    # How many of an entry's tests a first look runs.
    screened_on: int = 1
    new_cases: tuple[NewCase, ...] = ()


class TablesFile(Table, frozen=True):
    arguments: tuple[str, ...]
    narrowed: tuple[str, ...]
    case_filter: str
    guessed_calls: str
    unit: str
    unit_is_like: str
    cut: tuple[str, str]
    timer: TimerSources
    gpus: dict[str, GpuFamily]
    derived: dict[str, str]
    tables: dict[str, LaunchTable]
