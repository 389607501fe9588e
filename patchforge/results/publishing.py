"""Results as they may be shown to others: with no private path or host name, and with nothing but text."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from patchforge.results.model import Result
from patchforge.results.stored import result_from_json, result_to_json
from patchforge.support.files import cache_dir
from patchforge.support.progress import printable

PLACEHOLDER = "/path/to"
# What lies in these says which toolkit was used, and nothing of its user.
_PUBLIC = r"/(?:opt|usr|s?bin|lib\w*|etc|dev|proc|sys|nix/store|path/to)(?:/|$)"
_START = rf"(?:(?!{_PUBLIC})/|~/|[A-Za-z]:[\\/])"
_FOLDERS = re.compile(
    rf"(?:(?<![\w./@}})~+\\-])|(?<=-[ILB])|(?<=-isystem)|(?<=-iquote)|(?<=-include)|(?<=file://))(?<!:(?=//)){_START}(?:[^\s/\\'\";:=,]+[\\/])+"
)
# A text that is one path may have spaces in it.
_LEADING_FOLDERS = re.compile(rf"^{_START}(?:[^\n/\\;:]*[^\s/\\;:][\\/])+(?=[^\s/\\]*$)")
_QUOTED_FOLDERS = re.compile(rf"(?<=\s['\"]){_START}[^\n'\";]*[\\/](?=[^\s/\\'\"]*['\"])")
_FOLDERS_OF_A_MODEL = re.compile(r"(?<![^\s=\"'])(?!/path/to/)\.*[\w.-]*(?:/[^\s/\"']+)*/(?=[^\s/]+\.gguf\b)")
# Code must stay byte for byte.
_VERBATIM = {"diff"}


def without_private_parts(result: Result) -> Result:
    run = result.run
    folders = [str(Path(str(facts["path"])).parent) for facts in run.models.values() if "path" in facts]
    known = dict.fromkeys((*folders, str(cache_dir()), str(Path.home())), PLACEHOLDER)
    known |= {run.subject.checkout: f"{PLACEHOLDER}/checkout"}
    longest_first = sorted((it for it in known if it[1:] and not re.match(_PUBLIC, it)), key=len, reverse=True)
    places = re.compile("|".join(rf"(?<![\w./]){re.escape(it)}(?![\w.-])" for it in longest_first) or "(?!)")
    host = re.compile(rf"(?<![\w.-]){re.escape(run.machine.host)}(?![\w-])" if run.machine.host else "(?!)")
    address = re.compile(rf"{host.pattern}(?=[\w.-]*:\d)")

    def public(text: str) -> str:
        if "/" in text or "\\" in text:
            text = text if text in known else _LEADING_FOLDERS.sub(f"{PLACEHOLDER}/", text)
            text = _QUOTED_FOLDERS.sub(f"{PLACEHOLDER}/", text)
            text = _FOLDERS.sub(f"{PLACEHOLDER}/", places.sub(lambda found: known[found[0]], text))
            text = _FOLDERS_OF_A_MODEL.sub(f"{PLACEHOLDER}/", text) if ".gguf" in text else text
        return address.sub("HOST", text) if ":" in text else text

    document = _with_texts(result_to_json(result), public, _VERBATIM)
    document["run"]["machine"]["host"] = ""
    document["run"]["notes"] = [host.sub("the host", note) for note in document["run"]["notes"]]
    return result_from_json(document)


def as_plain_text(result: Result) -> Result:
    """Someone else's log may hold what a terminal would obey, or half of a character."""
    return result_from_json(_with_texts(result_to_json(result), printable, set()))


def _with_texts(value: Any, changed: Callable[[str], str], verbatim: set[str]) -> Any:
    if isinstance(value, str):
        return changed(value)
    if isinstance(value, dict):
        return {changed(k): it if k in verbatim else _with_texts(it, changed, verbatim) for k, it in value.items()}
    return [_with_texts(it, changed, verbatim) for it in value] if isinstance(value, list | tuple) else value


def without_folders(text: str) -> str:
    return _FOLDERS.sub(f"{PLACEHOLDER}/", text)
