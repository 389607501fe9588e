import json
from pathlib import Path

import pytest

from patchforge.reporting.rankings import Best, Rankings
from patchforge.results.model import Result, Sample
from patchforge.results.points import points_of
from patchforge.results.store import Store
from patchforge.results.sweeps import sweeps_of
from tests.formats.test_reports import REPORTS, report
from tests.helpers import pf, pf_json
from tests.results.logs import CRASH, of_declared_arms, table, written


def ranked(*filters, key="name"):
    rows = pf_json("results", "rank", *filters)["rows"]
    return {(row["model"], row["test"]): [(it[key], it["mean"]) for it in row["ranking"]] for row in rows}


def curves():
    store = Store()
    sweeps = sweeps_of(points_of(store.get_all([run.id for run in store.runs()])))
    return {(sweep.test, sweep.axis): sweep.curves for sweep in sweeps}


def test_best_first_for_each_model_and_test():
    for label, pp, tg in (("hip", 900, 40), ("vulkan", 800, 50)):
        text = table({"pp512": pp, "tg128": tg}) + table({"pp512": pp / 10}, model="big")
        pf("import", written("log", text), "--label", label)
    assert ranked(key="label") == {
        ("big", "pp512"): [("hip", 90), ("vulkan", 80)],
        ("demo 9B Q4_0", "pp512"): [("hip", 900), ("vulkan", 800)],
        ("demo 9B Q4_0", "tg128"): [("vulkan", 50), ("hip", 40)],
    }
    assert ranked("--model", "BIG", "--label", "vulkan") == {("big", "pp512"): [("vulkan", 80)]}


def test_less_time_is_better():
    slower = written("slower", report("ops-perf-console.log").replace(" 10.00 us", " 20.00 us"))
    pf("import", slower, written("faster", report("ops-perf-console.log")))
    assert next(iter(ranked().values())) == [("faster", 10), ("slower", 20)]


def test_names_keep_what_tells_builds_apart_and_crashes_join_their_rows():
    files = {
        "Demo-9B-Q4_0__rocm7__fa1.log": table({"pp512": 3}),
        "Demo-9B-Q4_0__rocm7__fa1__ctx4096.log": table({"pp512 @ d4096": 2}),
        "Demo-9B-Q4_0__rocm7__hblt0__fa1.log": table({"pp512": 4}),
        "Demo-9B-Q4_0__radv__fa1__ctx4096.log": CRASH,
        "Demo-9B-Q4_0__radv__fa1__ctx8192.log": CRASH,
    }
    pf("import", "--keep-going", *(written(*it) for it in files.items()), code=1)
    assert list(ranked().values()) == [[("rocm7 hblt0", 4), ("rocm7", 3)], [("rocm7", 2)]]
    found = pf_json("results", "rank", "--model", "demo-9b")
    assert [[it["name"] for it in row["crashed"]] for row in found["rows"]] == [[], ["radv"]]
    assert found["rows"][0]["ranking"][1]["label"] == "Demo-9B-Q4_0__rocm7__fa1.log"
    assert "Demo-9B-Q4_0__radv__fa1__ctx8192.log" in pf("results", "rank").stdout


def test_files_of_one_name_are_told_apart_by_their_folders():
    pf("import", written("may/hip.md", table({"pp1": 1})), written("june/hip.md", table({"pp1": 2})))
    assert list(ranked().values()) == [[("hip (june)", 2), ("hip (may)", 1)]]


def test_models_of_one_name_are_not_mixed():
    row = {"model_type": "demo 9B Q4_0", "n_prompt": 1, "model_size": round(4.9 * 2**30)}
    pf("import", written("a.md", table({"pp1": 1})), written("b.md", table({"pp1": 2}, size="5.20 GiB")))
    pf("import", written("base-9b.hip.jsonl", json.dumps(row | {"model_filename": "/m/base-9B.gguf", "avg_ts": 3})))
    assert list(ranked().values()) == [[("hip", 3), ("a", 1)], [("b", 2)]]
    pf("import", written("d", json.dumps(row | {"model_filename": "/m/chat-9B.gguf", "avg_ts": 4})))
    assert [len(ranking) for ranking in ranked().values()] == [1, 1, 1, 1]


def test_devices_are_named_where_they_differ():
    spellings = ("Radeon 8060S Graphics", "AMD Radeon 8060S Graphics (RADV GFX1151) (radv)", "AMD Radeon Graphics")
    pf("import", *(written(name, table({"pp1": 1}, device=it)) for name, it in zip("abc", spellings, strict=True)))
    assert list(ranked().values()) == [[("a", 1), ("b", 1), ("c", 1)]]
    pf("import", written("d", table({"pp1": 2}, device="RTX 4090").replace("gfx1151", "")))
    assert next(iter(ranked().values()))[:2] == [("d on RTX 4090", 2), ("a on Radeon 8060S", 1)]


def test_a_fixed_setting_joins_the_sweep_over_it():
    pf("import", REPORTS / "bench-sweep-ub.jsonl", "--label", "sweep")
    pf("import", REPORTS / "bench-single-ub512.jsonl", "--label", "single")
    assert ranked() == {
        ("demo 9B Q4_0", "pp512 n_ubatch=512"): [("single", 1111), ("sweep", 1010)],
        ("demo 9B Q4_0", "pp512 n_ubatch=1024"): [("sweep", 1200)],
    }
    assert curves() == {("pp512", "n_ubatch"): {"sweep": {512: 1010, 1024: 1200}}}


def test_settings_that_differ_are_shown_and_never_averaged():
    pf("import", written("a", table({"pp1": 1}, ngl=0)), written("b", table({"pp1": 9})), "--label", "hip")
    assert list(ranked(key="settings").values()) == [[({"n_gpu_layers": "99"}, 9), ({"n_gpu_layers": "0"}, 1)]]


def test_declared_arms_are_ranked_without_contended_rounds():
    Store().merge([of_declared_arms()])
    assert ranked(key="label")["m.gguf", "pp512"] == [("fast", 201), ("slow", 101)]
    assert [(it["label"], it["outcome"]) for it in pf_json("results", "rank")["rows"][0]["crashed"]] == [
        ("broken", "not built")
    ]
    assert curves() == {("pp512", "depth"): {"fast": {0: 201, 4096: 101}, "slow": {0: 101, 4096: 51}}}
    assert "slow, fast, broken m.gguf ccccccccc hip" in " ".join(pf("results").stdout.split())


def test_two_vulkan_drivers_under_one_label_are_not_averaged():
    for driver, mean in (("radv", 200), ("AMD open-source driver", 100)):
        rows = table({"pp512": mean}).partition("\n")[2].replace("ROCm", "Vulkan")
        pf("import", written("log", f"ggml_vulkan: 0 = Card A ({driver}) | uma: 1\n{rows}"), "--label", "vk")
    assert [*ranked().values()] == [[("vk (RADV)", 200), ("vk (AMDVLK)", 100)]]


def test_a_lead_over_runs_that_differ_widely_is_doubtful():
    pf("import", written("mixed.md", table({"pp512": 250}) + table({"pp512": 850})))
    pf("import", written("steady.md", table({"pp512": 600})))
    assert "its runs differ widely" in pf("results", "rank").stdout
    pf("report")
    assert "<small>doubtful</small>" in Path("report.html").read_text()


def headline(results=None):
    store = Store()
    (model,) = Rankings.of(results or store.get_all([run.id for run in store.runs()])).models
    return model.best["prompt"]


def test_a_lead_without_a_spread_says_so():
    pf("import", *(written(f"{mean}.md", table({"pp512": mean}).replace("± 1", "± 0.00")) for mean in (18.8, 18.79)))
    assert headline().lead == "+0.1% (no spread)"


def test_a_stray_row_does_not_choose_the_headline():
    sizes = [2**power for power in range(12)]
    for name, factor in (("a", 1), ("b", 2)):
        pf("import", written(name, table({f"pp{size}": factor * size for size in sizes})))
    pf("import", written("stray", table({"pp8": 25})))
    assert headline() == Best("b", "+100%", "ROCm", "1024 t/s in pp512")


@pytest.mark.parametrize(("fast", "lead"), [((103, 102, 101), "tied"), ((101.5, 102, 102.5), "+2.0%")])
def test_no_lead_is_shown_that_the_benchmark_itself_left_open(fast, lead):
    arms = {"slow": (99.5, 100, 100.5), "fast": fast}
    samples = [Sample("m.gguf", "pp512", it, arm=arm, round=at) for arm in arms for at, it in enumerate(arms[arm])]
    assert headline([Result(of_declared_arms().run, tuple(samples))]).lead == lead
