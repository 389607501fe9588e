"""Views on a terminal. Every cell is plain text, so brackets in a name are never read as markup."""

import re
import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from patchforge.reporting.phrases import Table, View

_STYLES = {"faster": "green", "caught": "green", "slower": "red", "NOT CAUGHT": "red"}
_UNLIMITED_WIDTH = 1000


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH, highlight=False)


def _text(value: str, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", value), style=style or _STYLES.get(value, ""))


def print_table(table: Table) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for header in table.headers:
        drawn.add_column(_text(header), overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    console = _console()
    console.print(drawn)
    if table.caption:
        console.print(_text(table.caption, "dim"))


def print_view(view: View) -> None:
    console = _console()
    console.print(_text(view.title, "bold"))
    for name, value in view.facts:
        console.print(_text(f"  {name}: {value}"))
    for table in view.tables:
        console.print()
        print_table(table)
    for note in view.notes:
        console.print(_text(note, "yellow"), soft_wrap=True)
    console.print()
