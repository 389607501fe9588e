"""Whole results in one JSON file, to carry between machines."""

import json
import re
from collections.abc import Iterable

import msgspec

from patchforge.results.model import Result
from patchforge.results.stored import result_from_json, result_to_json
from patchforge.support.errors import BadInput

FORMAT = 1
# One limit for writing and reading, so that every export can be imported.
MAX_BYTES = 1 << 30
# A bundle says what it is within this many characters.
HEAD_CHARS = 200
_KEY = "patchforge_results"


def dump_bundle(results: Iterable[Result]) -> str:
    """One result a line."""
    lines, size = [], HEAD_CHARS
    for result in results:
        lines.append(json.dumps(result_to_json(result)))
        size += len(lines[-1]) + 2
        if size > MAX_BYTES:
            raise BadInput(
                f"these results take over {MAX_BYTES >> 20} MiB, which is more than `import` reads. "
                "Export them in parts, by ids or with filters such as --kind and --patch."
            )
    return f'{{"{_KEY}": {FORMAT}, "results": [\n' + ",\n".join(lines) + "\n]}\n"


def is_bundle(head: str) -> bool:
    return f'"{_KEY}"' in head[:HEAD_CHARS]


def load_bundle(text: str, origin: str) -> list[Result]:
    try:
        document = json.loads(text)
        if document[_KEY] > FORMAT:
            raise BadInput(f"{origin} was exported by a newer patchforge. Upgrade patchforge to read it.")
        results = [result_from_json(item) for item in document["results"]]
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise BadInput(
            f"{origin}: the exported results are damaged or cut short ({error}). Export them again."
        ) from error
    for result in results:
        if not re.fullmatch(r"\w+", result.run.id):  # Ids become parts of file names.
            raise BadInput(f"{origin}: '{result.run.id}' is not the id of a result. Export the results again.")
    return results
