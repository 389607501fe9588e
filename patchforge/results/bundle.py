"""Whole results in one JSON file, to carry between machines."""

import json
import re
from collections.abc import Sequence

import msgspec

from patchforge.results.model import Result
from patchforge.support.errors import BadInput

FORMAT = 1
_KEY = "patchforge_results"


def dump_bundle(results: Sequence[Result]) -> str:
    return json.dumps({_KEY: FORMAT, "results": msgspec.to_builtins(results)}, indent=1) + "\n"


def is_bundle(text: str) -> bool:
    return f'"{_KEY}"' in text[:200]


def load_bundle(text: str, origin: str) -> list[Result]:
    try:
        document = json.loads(text)
        if document[_KEY] > FORMAT:
            raise BadInput(f"{origin} was exported by a newer patchforge. Upgrade patchforge to read it.")
        results = msgspec.convert(document["results"], list[Result])
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise BadInput(
            f"{origin}: the exported results are damaged or cut short ({error}). Export them again."
        ) from error
    for result in results:
        if not re.fullmatch(r"\w+", result.run.id):  # Ids become parts of file names.
            raise BadInput(f"{origin}: '{result.run.id}' is not the id of a result. Export the results again.")
    return results
