"""What each benchmark's columns mean. `finding` finds them, so a new format is one more entry in TOOLS."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from patchforge.formats import tables
from patchforge.formats.finding import Record, Tool
from patchforge.formats.records import BenchRow, LogSource
from patchforge.formats.text import Unreadable
from patchforge.results.bench_settings import DRAFTS_ACCEPTED, PROMPT, SEQUENCES

_TEST_NAME = re.compile(r"(?:pp|tg)\d+(?:\+tg\d+)?(?: @ d\d+)?")
# Consoles turn ± into the letters or box parts that their code page has for its bytes, or into question marks.
_PLUS_MINUS = re.compile(r"[^\W\x00-\x7f]?±|┬▒|\ufffd+|\+/-|(?<= )(?:[^\W\x00-\x7f]|[─-▟?]){1,2}(?= )")
# A column such as `t/s master` names its build, but one such as `t/s diff` does not.
_SPEED_COLUMN = r"(?!.*(?:peak|delta|diff|change|gain|ratio|std|%|δ))(?:t/s(?:_.+)?|.+_t/s)"
_RATE_COLUMN = r"(?i)([tgmk]?flops|bandwidth.\(gb/s\)).(.+)"
# For other operations, compare-llama-bench.py prints GB/s under the heading of the FLOPS.
_HAVE_FLOPS = re.compile(r"MUL_MAT(?:_ID(?:_FUSION)?)?|FLASH_ATTN_EXT|CONV_[23]D|SOLVE_TRI|LIGHTNING_INDEXER")
_BENCHY_TEST = re.compile(r"(?:(.+?) )??((?:pp|tg)\d+|ctx_pp|ctx_tg)( @ d\d+)?(?: \(c(\d+)\))?")
_BATCHED_SETTINGS = re.compile(r"n_(?!kv$|text$)\w+|flash_attn|is_\w+")
_NO_VALUE = ("", "n/a", "none", "-")


def _is_empty(cell: object) -> bool:
    return str(cell).strip().lower() in _NO_VALUE


def _whole(record: Record, *columns: str) -> int:
    """Of the first of these that it has, or 0."""
    column = next((it for it in columns if it in record.cells), "")
    return int(tables.number(record.cells.get(column) or 0, record.line, column, whole=True))


def _figure(record: Record, test: str, speed: object, fields: Mapping[str, Any], **more: Any) -> BenchRow:
    """The speed may have its deviation after a ±, and someone's remark in brackets."""
    line, cells = record.line, record.cells
    mean, _, deviation = _PLUS_MINUS.sub("±", str(speed).partition(" (")[0]).partition("±")
    if not (value := tables.measurement(mean, line, "the speed")):
        raise Unreadable(line, f"the speed is {value}, so this test did not run. Delete the row.")
    model = str(more.pop("model", None) or cells.get("model_type") or cells.get("model") or "")
    return BenchRow(
        model, test, value, tables.measurement(deviation or 0, line, "the deviation"), fields={**fields}, **more
    )


def _drafts(accepted: float, drafted: float) -> dict[str, float]:
    return {DRAFTS_ACCEPTED: round(100 * accepted / drafted, 2)} if drafted else {}


def _test_of(cell: object) -> str:
    """ik_llama.cpp writes a depth as `tg128@pp2048`."""
    test = re.sub(r"(?<=pp|tg) ", "", " ".join(str(cell).lower().replace("@", " @ ").split()))
    return test.replace(" @ pp", " @ d")


def _model_of(record: Record) -> str:
    return str(next(filter(None, map(record.cells.get, ("model_type", "model", "model_filename"))), "unnamed"))


def _llama_bench_table(record: Record) -> Iterator[BenchRow]:
    """Or a table that sets builds side by side."""
    cells, columns = record.cells, [name for name in record.cells if re.fullmatch(_SPEED_COLUMN, name)]
    if not _TEST_NAME.fullmatch(test := _test_of(cells["test"])):
        raise Unreadable(record.line, f"'{test[:40]}' is not a llama-bench test such as pp512. Correct that cell.")
    fields = {name: cell for name, cell in cells.items() if "t/s" not in name and name not in ("test", "speedup")}
    for column in columns:
        build = re.sub("(?i)t/s", "", record.headings.get(column, column)).strip(" ()")
        yield _figure(
            record, test, cells[column], fields | ({"build_commit": build} if build else {}), model=_model_of(record)
        )


def _llama_bench_record(record: Record) -> Iterator[BenchRow]:
    fields, line = {name: value for name, value in record.cells.items() if name != "test"}, record.line
    prompt, generated, depth = (_whole(record, name) for name in ("n_prompt", "n_gen", "n_depth"))
    if "@pp" in str(record.cells.get("test")):
        prompt, depth = 0, prompt
        fields |= {"n_prompt": prompt, "n_depth": depth}
    if not prompt and not generated:
        raise Unreadable(line, "the row has neither n_prompt nor n_gen, so it names no test. Delete it.")
    test = "+".join(f"{kind}{count}" for kind, count in (("pp", prompt), ("tg", generated)) if count)
    given, speed = fields.get("samples_ts"), f"{fields['avg_ts']}±{fields.get('stddev_ts') or 0}"
    samples = tuple(tables.number(item, line, "a sample") for item in given) if isinstance(given, list) else ()
    yield _figure(record, test + f" @ d{depth}" * bool(depth), speed, fields, model=_model_of(record), samples=samples)


def _prefill_and_decode(record: Record) -> Iterator[BenchRow]:
    """llama-batched-bench decodes after its prompts. llama-sweep-bench does both at the depth of N_KV."""
    cells, sequences = record.cells, _whole(record, "b", "pl")
    fields = {name: str(value) for name, value in cells.items() if _BATCHED_SETTINGS.fullmatch(name)}
    depth = 0 if sequences else _whole(record, "n_kv")
    for kind in ("pp", "tg"):
        if count := _whole(record, kind):
            own = (
                ({SEQUENCES: sequences} | ({PROMPT: _whole(record, "pp")} if kind == "tg" else {})) if sequences else {}
            )
            speed = cells.get(f"s_{kind}_t/s", cells.get(f"speed_{kind}"))
            yield _figure(record, f"{kind}{count}" + f" @ d{depth}" * bool(depth), speed, fields | own)


def _request(record: Record) -> Iterator[BenchRow]:
    """One token is generated with the prompt, and has no speed of its own."""
    cells, prompt, generated = record.cells, _whole(record, "pp"), _whole(record, "tg")
    if prompt and cells["pp_speed"].strip("0.") not in ("", "inf", "nan"):
        yield _figure(record, f"pp{prompt}", cells["pp_speed"], {})
    if generated > 1:
        drafts = _drafts(_whole(record, "accepted"), _whole(record, "drafted"))
        yield _figure(record, f"tg{generated}", cells["tg_speed"], {PROMPT: prompt} | drafts)


def _server_load(record: Record) -> Iterator[BenchRow]:
    for phase in (it for it in ("prompt", "generation") if it in record.cells):
        yield _figure(record, f"mean {phase}", record.cells[phase], {PROMPT: round(float(record.cells["length"]))})


def _named_prompt(record: Record) -> Iterator[BenchRow]:
    drafts = _drafts(_whole(record, "accepted"), _whole(record, "drafted"))
    yield _figure(record, f"{record.cells['name']} generation", record.cells["speed"], drafts)


def _category(record: Record) -> Iterator[BenchRow]:
    """speed_bench_compare.py has the speeds of two runs, whose names go for builds."""
    cells = {name.replace("t/s", "t_s"): cell for name, cell in record.cells.items()}
    rate = cells.get("accept_rate")
    drafts = {} if _is_empty(rate) else _drafts(tables.number(rate, record.line, "accept_rate"), 1)
    meanings: dict[str, tuple[str, Mapping[str, Any]]] = {
        "avg_prompt_t_s": ("prompt", {}),
        "avg_pred_t_s": ("generation", drafts),
        "base_avg_pred_t_s": ("generation", {"build_commit": "baseline"}),
        "spec_avg_pred_t_s": ("generation", {"build_commit": "speculative"} | drafts),
    }
    for column, (phase, fields) in meanings.items():
        if cells["category"] != "overall" and not _is_empty(cells.get(column)):
            yield _figure(record, f"{cells['category']} {phase}", cells[column], fields)


def _benchy_row(record: Record) -> Iterator[BenchRow]:
    """Only the row above says how long a generation's prompt was."""
    cells = record.cells
    found, above = (_BENCHY_TEST.fullmatch(it.get("test") or it.get("test_name", "")) for it in (cells, record.above))
    if not found:
        raise Unreadable(record.line, "this is not a llama-benchy test such as `pp2048 @ d4096`. Correct that cell.")
    fields = {"prompt_id": found[1]} if found[1] else {}
    fields |= {SEQUENCES: int(found[4])} if found[4] else {}
    fields |= {PROMPT: int(above[2][2:])} if above and (found[2][:2], above[2][:2]) == ("tg", "pp") else {}
    if not _is_empty(speed := next(filter(None, map(cells.get, ("t/s_(total)", "t/s", "t_s_mean"))), "")):
        yield _figure(
            record, found[2] + (found[3] or ""), f"{speed}±{cells['t_s_std']}" if "t_s_std" in cells else speed, fields
        )


def _benchy_report(record: Record) -> Iterator[BenchRow]:
    try:
        for run in record.cells["benchmarks"]:
            for kind, size in (("pp", "prompt_size"), ("tg", "response_size")):
                if speed := run.get(f"{kind}_throughput"):
                    is_context = run.get("is_context_prefill_phase")
                    fields = {"prompt_id": run["prompt_id"]} if run.get("prompt_id") else {}
                    fields |= {SEQUENCES: run["concurrency"]} if record.cells.get("max_concurrency", 1) > 1 else {}
                    fields |= {PROMPT: run["prompt_size"]} if kind == "tg" and not is_context else {}
                    test = f"ctx_{kind}" if is_context else f"{kind}{run[size]}"
                    depth = f" @ d{run['context_size']}" * bool(run["context_size"])
                    yield _figure(record, test + depth, f"{speed['mean']}±{speed['std']}", fields)
    except (LookupError, TypeError, AttributeError) as error:
        raise Unreadable(record.line, f"llama-benchy's JSON is incomplete ({error!r}). Copy the file again.") from error


def _compared_operation(record: Record) -> Iterator[BenchRow]:
    cells = record.cells
    for column, heading in record.headings.items():
        if (found := re.fullmatch(_RATE_COLUMN, heading)) and not _is_empty(cells[column].strip("0.,")):
            unit = "GB/s" if "(" in found[1] else found[1].upper().replace("K", "k")
            unit += " or GB/s" * (unit != "GB/s" and not _HAVE_FLOPS.fullmatch(cells["ggml_op"]))
            origin = LogSource(found[2], cells.get("backend", ""))
            yield _figure(
                record,
                cells.get("op_parameters", ""),
                cells[column],
                {},
                model=cells["ggml_op"],
                unit=unit,
                origin=origin,
            )


_TIMED = r"time += +[\d.]+ ms / +(?P<{0}>\d+) (?:tokens|runs) +\(.*?, +(?P<{0}_speed>\S+) tokens per second"
_GENERATED = r" (?P<{0}>\d+) tokens, (?P<{0}_speed>[\d.]+) tokens-per-sec"

# The first that has the columns reads them.
TOOLS = (
    Tool("llama-benchy", _benchy_row, (r"ttfr_\(ms\)|t/s_\(total\)|peak_t/s|t_s_mean", "test|test_name")),
    Tool("llama-benchy", _benchy_report, ("latency_mode", "benchmarks")),
    Tool("llama-bench", _llama_bench_record, ("avg_ts", "n_prompt|n_gen"), has_rounds=True),
    Tool("llama-batched-bench", _prefill_and_decode, ("speed_pp|s_pp_t/s", "speed_tg|s_tg_t/s", "pp", "tg", "b|pl")),
    Tool("llama-sweep-bench", _prefill_and_decode, ("speed_pp|s_pp_t/s", "speed_tg|s_tg_t/s", "pp", "tg", "n_kv")),
    Tool("speed-bench", _category, ("(?:spec_)?avg_pred_t.s", "category")),
    Tool("compare-llama-bench", _compared_operation, ("ggml_op", _RATE_COLUMN), has_rounds=True),
    Tool("llama-bench", _llama_bench_table, ("t/s|t/s_.+|.+_t/s", _SPEED_COLUMN, "test"), has_rounds=True),
    Tool(
        "llama-server",
        _request,
        lines=(
            # Other programs end with such a line too, which sums up all that they ran.
            r"^(?!.*(?:perf\w*_print|llama_print_timings):).*prompt eval " + _TIMED.format("pp"),
            r"(?<!prompt) eval " + _TIMED.format("tg"),
            r"draft acceptance.*\( *(?P<accepted>\d+) accepted / +(?P<drafted>\d+) generated",
        ),
    ),
    Tool(
        "mlx-lm-generate",
        _request,
        lines=(r"^\s*Prompt:" + _GENERATED.format("pp"), r"^\s*Generation:" + _GENERATED.format("tg")),
    ),
    Tool(
        "server-bench",
        _server_load,
        lines=(
            r"Average prompt length: +(?P<length>\d{1,9}\.\d+) tokens",
            r"Average prompt speed: +(?P<prompt>\S+) tokens/s",
            r"Average total generation speed: +(?P<generation>\S+) tokens/s",
        ),
    ),
    Tool(
        "mtp-bench",
        _named_prompt,
        lines=(
            r"^\s*(?P<name>\S+) +pred= *\d+ +draft= *(?P<drafted>\d+) +acc= *(?P<accepted>\d+) "
            r".*?tok/s= *(?P<speed>\d+[.,]\d+)",
        ),
    ),
)
