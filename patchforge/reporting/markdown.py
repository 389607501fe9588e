"""Views as GitHub's Markdown. Whatever a name holds, it stays text."""

import html
import re
from collections.abc import Iterable, Sequence

from patchforge.reporting.phrases import Table, View


def escape(text: str) -> str:
    # An underscore inside a word is not emphasis, and kernel names read badly with it escaped.
    text = re.sub(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", " ".join(text.split()))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # GitHub would notify a user or link an issue.
    return re.sub(r"([@#])(?=\w)", r"\1<!-- -->", text)


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def folded(title: str, parts: Iterable[str]) -> str:
    return "\n\n".join((f"<details>\n<summary>{html.escape(title)}</summary>", *parts, "</details>"))


def table(content: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(map(escape, cells)) + " |"

    lines = [line(content.headers), "|" + " --- |" * len(content.headers), *map(line, content.rows)]
    return "\n".join(lines) + (f"\n\n{escape(content.caption)}" if content.caption else "")


def view(content: View) -> str:
    facts = "\n".join(f"- {name}: {escape(value)}" for name, value in content.facts)
    parts = [f"### {escape(content.title)}", facts, *map(table, content.tables), *map(escape, content.notes)]
    return "\n\n".join(filter(None, parts))
