"""What results are called, and which part of a file's name tells its build from others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from patchforge.results.bench_settings import TestSettings, model_file_name
from patchforge.results.model import Run
from patchforge.results.payloads import Benchmark, Bisection, Imported

_ENDINGS = re.compile(r"(?:\.(?:log|md|txt|csv|tsv|jsonl?|sql|out|err|stdout|stderr))+$", re.IGNORECASE)
_TEST_WORD = re.compile(r"curve|sweep|prefill|prompt|generation|decode|(?:pp|tg)\d*")
_DEPTH = re.compile(r"(?:d|depth|[a-z]*ctx)(\d{1,12})")
_FLAGS = {"fa": "flash_attn", "ub": "n_ubatch", "ngl": "n_gpu_layers"}


def label_of(run: Run) -> str:
    """Empty for a result that its patches name."""
    match run.details:
        case Imported(label=label, file=file):
            return label or file
        case Benchmark(declared=declared) if declared:
            return ", ".join(declared)
        case Bisection(good=good, bad=bad):
            return f"{good[:9]}..{bad[:9]}"
    return ""


def with_part(label: str, part: str) -> str:
    return f"{label} ({part})" if part else label


def is_named_after_its_file(imported: Imported) -> bool:
    return imported.label in ("", with_part(imported.file, imported.part))


def squashed(text: str) -> str:
    """Without case and punctuation."""
    return "".join(filter(str.isalnum, text.casefold()))


def stem_of(file: str) -> str:
    return _ENDINGS.sub("", file) or file


@dataclass(frozen=True)
class FileName:
    """A name such as MODEL__BUILD__fa1__d4096.log, sorted into what the log says too and what only the name says."""

    model: str
    of_the_test: frozenset[str]
    of_the_settings: frozenset[str]
    rest: str

    @staticmethod
    def of(file: str, model: str, trials: Sequence[TestSettings]) -> "FileName":
        stem, model_file = stem_of(file), trials[0].facts.get("model_filename", "")
        parts = stem.split("__") if "__" in stem else _split_after_the_model(stem, model_file)
        if len(parts) == 1:
            return FileName("", frozenset(), frozenset(), stem)
        named, depths = _naming_the_model(parts, model, model_file), {trial.depth for trial in trials}
        of_the_test = {part for part in parts if names_a_test(part) and _depth_in(part) in (None, *depths)}
        of_the_settings = {f"{flag}{trials[0].value(name)}" for flag, name in _FLAGS.items()}
        rest = [part for part in parts if part not in (named, *of_the_test, *of_the_settings)]
        return FileName(named, frozenset(of_the_test), frozenset(of_the_settings), " ".join(rest) or stem)


def names_a_test(part: str) -> bool:
    return _depth_in(part) is not None or all(map(_TEST_WORD.fullmatch, re.split("[-_]", part.lower())))


def _depth_in(part: str) -> int | None:
    return int(found[1]) if (found := _DEPTH.fullmatch(part.lower())) else None


def _starts_the_name(part: str, model_file: str) -> bool:
    start = squashed(model_file_name(part))
    return any(map(str.isdigit, start)) and squashed(model_file).startswith(start)


def _split_after_the_model(stem: str, model_file: str) -> list[str]:
    """Dots stand inside models' names and versions too, so only the model's file can say where its name ends."""
    ends = [dot.start() for dot in re.finditer(r"\.(?!\d)", stem) if _starts_the_name(stem[: dot.start()], model_file)]
    return [stem[: ends[-1]], stem[ends[-1] + 1 :]] if ends else [stem]


def _naming_the_model(parts: Sequence[str], model: str, model_file: str) -> str:
    if model_file:
        return next((part for part in parts if _starts_the_name(part, model_file)), "")

    def marks(text: str) -> set[str]:
        """Words such as 27b, q8 and bf16."""
        return {word for word in re.findall(r"[a-z\d]+", text.lower()) if not word.isalpha() and not word.isdigit()}

    shared, _, part = max((len(marks(part) & marks(model)), len(part), part) for part in parts)
    return part if shared else ""
