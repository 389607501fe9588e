"""llama-bench's tests and settings in one spelling, whichever of its formats they came in."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PureWindowsPath

from patchforge.results.model import Sample

# Markdown has a column for a setting only where it was changed.
UNSTATED = "default"
# Fields of a sample: its process died, and the result that `results export` wrote it from.
CRASHED, EXPORTED_FROM = "crashed", "patchforge_result"
# Others: how many sequences ran at once, the tokens of the prompt before a generation, and a percentage.
SEQUENCES, PROMPT, DRAFTS_ACCEPTED = "sequences", "prompt_tokens", "drafts_accepted_percent"
FIGURES = {"avg_ns", "stddev_ns", "avg_ts", "stddev_ts", "samples_ns", "samples_ts", "test_time", DRAFTS_ACCEPTED}
OF_THE_MODEL = {"model_type", "model_filename", "model_size", "model_n_params"}
OF_THE_BUILD = {"build_commit", "build_number", "backends", "gpu_info", "cpu_info"}
_OF_THE_TEST = {"n_prompt", "n_gen", "n_depth"}

# The headings of llama-bench's Markdown and of compare-llama-bench.py.
_HEADINGS = {
    "model_type": ("model",),
    "model_filename": ("file",),
    "model_size": ("size", "model_size_[gib]"),
    "model_n_params": ("params", "num._of_par."),
    "backends": ("backend",),
    "gpu_info": ("gpu",),
    "cpu_info": ("cpu",),
    "n_gpu_layers": ("ngl", "gpu_layers"),
    "n_threads": ("threads",),
    "n_batch": ("batch_size",),
    "n_ubatch": ("microbatch_size",),
    "type_k": ("k_type",),
    "type_v": ("v_type",),
    "flash_attn": ("fa", "flashattention"),
    "split_mode": ("sm",),
    "no_kv_offload": ("nkvo",),
    "use_mmap": ("mmap",),
    "use_direct_io": ("dio",),
    "embeddings": ("embd",),
    "no_op_offload": ("nopo",),
    "no_host": ("noh",),
    "devices": ("dev",),
    "tensor_split": ("ts",),
    "tensor_buft_overrides": ("ot", "tensor_overrides"),
    "fit_target": ("fitt",),
    "fit_min_ctx": ("fitc",),
}
_NAMES = {heading: name for name, headings in _HEADINGS.items() for heading in headings}
# Those that upstream has kept for years. The defaults of flash_attn, use_mmap and n_gpu_layers have changed.
_DEFAULTS = {
    "n_batch": "2048",
    "n_ubatch": "512",
    "type_k": "f16",
    "type_v": "f16",
    "poll": "50",
    "cpu_mask": "0x0",
    "split_mode": "layer",
    "devices": "auto",
    "tensor_split": "0.00",
    "tensor_buft_overrides": "none",
    **dict.fromkeys(("cpu_strict", "n_cpu_moe", "main_gpu", "no_kv_offload", "embeddings", "no_op_offload"), "0"),
    **dict.fromkeys(("no_host", "fit_target", "fit_min_ctx"), "0"),
}
_SWITCHES = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_TEST = re.compile(r"((?:pp|tg)\d+(?:\+tg\d+)?)(?: @ d(\d{1,12}))?(?: (.*))?")
_VARIANT = re.compile(r"([^\s=]+)=(.*?)(?= [^\s=]+=|$)")


@dataclass(frozen=True)
class TestSettings:
    """What one sample measured, and how."""

    # Such as pp512, or an operation's parameters.
    work: str
    depth: int
    # The settings in which its own log's rows differ.
    swept: tuple[str, ...]
    # All that the log states of the model, the build and the settings, but for lasting defaults.
    facts: Mapping[str, str]

    @staticmethod
    def of(sample: Sample) -> "TestSettings":
        parts = _TEST.fullmatch(sample.test)
        work, depth, variant = parts.groups("") if parts else (sample.test, "", "")
        swept = {_NAMES.get(name, name): value for name, value in _VARIANT.findall(variant)}
        stated = swept | {_NAMES.get(name, name): value for name, value in sample.fields.items()}
        facts = {
            name: _spelled(name, str(it)) for name, it in stated.items() if name not in _LEFT_OUT and it is not None
        }
        facts = {name: value for name, value in facts.items() if value not in (_DEFAULTS.get(name), UNSTATED, "")}
        return TestSettings(work, int(depth or 0), tuple(swept), facts)

    @property
    def test(self) -> str:
        return f"{self.work} @ d{self.depth}" if self.depth else self.work

    @cached_property
    def settings(self) -> dict[str, str]:
        return {name: value for name, value in self.facts.items() if name not in _NO_SETTINGS}

    def value(self, name: str) -> str:
        return self.facts.get(name) or _DEFAULTS.get(name, UNSTATED)


_LEFT_OUT = FIGURES | _OF_THE_TEST | {CRASHED, EXPORTED_FROM}
_NO_SETTINGS = OF_THE_MODEL | OF_THE_BUILD


@lru_cache(maxsize=4096)
def _spelled(name: str, value: str) -> str:
    text = value.strip()
    if name == "model_filename":
        return model_file_name(text)
    if name == "model_size" and re.fullmatch(r"\d{1,18}", text):
        return f"{int(text) / 2**30:.2f} GiB" if int(text) >= 2**30 else f"{int(text) / 2**20:.2f} MiB"
    if name == "model_n_params" and re.fullmatch(r"\d{1,18}", text):
        return f"{int(text) / 1e9:.2f} B" if int(text) >= 1e9 else f"{int(text) / 1e6:.2f} M"
    return _SWITCHES.get(text.lower(), text)


def model_file_name(path: str) -> str:
    """Without its folder, its ending and the number of its first part."""
    return re.sub(r"(?:-\d+-of-\d+)?(?:\.gguf)?$", "", PureWindowsPath(path).name, count=1)


def shared_names(samples: Sequence[tuple[object, str, TestSettings]], ignored: Iterable[str] = ()) -> list[str]:
    """A name for each sample's test that is the same in every log, from its model, its own name and its trial.

    What one log sweeps, another holds fixed, so `pp512` there may be `pp512 n_ubatch=512` here.
    """
    swept: dict[object, dict[str, None]] = defaultdict(dict)
    left_out = set(ignored)
    for model, _, trial in samples:
        swept[model, trial.test] |= dict.fromkeys(name for name in trial.swept if name not in left_out)
    keys = [
        (model, " ".join((trial.test, *(f"{name}={trial.value(name)}" for name in swept[model, trial.test]))))
        for model, _, trial in samples
    ]
    own_names: dict[object, str] = {}
    for key, (model, name, trial) in zip(keys, samples, strict=True):
        if set(trial.swept) == swept[model, trial.test].keys():
            own_names.setdefault(key, name)
    return [own_names.get(key, key[1]) for key in keys]
