import csv
import io
import platform

import pytest
from msgspec.structs import replace

from patchforge.formats import text
from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Imported
from patchforge.results.store import Store
from patchforge.results.stored import dump_bundle
from patchforge.support.errors import BadInput
from tests.helpers import edit, pf, pf_json


@pytest.mark.slow
def test_results_are_listed_filtered_marked_stale_and_exported(toy, isolated, tmp_path):
    model = (isolated / "m.gguf").rename(isolated / "=cmd|<b>[red].gguf")
    pf("test", "-C", toy)
    bench = pf_json("bench", "-C", toy, "-m", model)
    assert [run["kind"] for run in pf_json("results")["results"]] == ["test", "bench"]
    assert [run["id"] for run in pf_json("results", "list", "--model", "CMD")["results"]] == [bench["id"]]
    assert "=cmd|<b>[red].gguf" in pf("results", "show", bench["id"][:6]).stdout
    assert pf_json("results", "-C", toy)["stale"] == {}
    pf("apply", "-C", toy, "--set", "speed=150")
    assert pf_json("results", "-C", toy)["stale"][bench["id"]] == "another diff"

    def export(form):
        return pf("results", "export", "--kind", "bench", "--format", form).stdout

    assert {row["model"] for row in csv.DictReader(io.StringIO(export("csv")))} == {"'=cmd|<b>[red].gguf"}
    assert r"=cmd\|&lt;b&gt;\[red\].gguf" in export("markdown")
    for form in ("json", "csv", "markdown", "llama-bench"):
        assert str(tmp_path.parent) not in export(form) and f'"{platform.node()}"' not in export(form)
    pf("results", "export", "--kind", "bench", "--private", "-o", tmp_path / "all.json")
    elsewhere = {"PATCHFORGE_HOME": str(tmp_path / "elsewhere")}
    for _ in range(2):
        pf("import", tmp_path / "all.json", env=elsewhere)
    assert pf_json("results", "show", env=elsewhere) == bench
    assert len(pf_json("results", env=elsewhere)["results"]) == 1


@pytest.mark.slow
def test_an_export_past_the_limit_for_logs_is_imported_whole(tmp_path, monkeypatch):
    run = Run(details=Imported(), level="imported", notes=("long " * (text.MAX_BYTES // 10),))
    Store().merge(Result(replace(run, id=f"r{number}"), (Sample("m", "t", 1.0),)) for number in range(3))
    pf("results", "export", "-o", tmp_path / "all.json")
    assert (tmp_path / "all.json").stat().st_size > text.MAX_BYTES
    ours = Store().get_all(["r0", "r1", "r2"])
    monkeypatch.setenv("PATCHFORGE_HOME", str(tmp_path / "elsewhere"))
    assert Store().get_all(pf_json("import", tmp_path / "all.json")["ids"]) == ours


def test_what_import_would_refuse_is_not_exported(monkeypatch):
    results = [Result(Run(details=Imported(), level="imported")) for _ in range(10)]
    monkeypatch.setattr("patchforge.results.stored.MAX_BUNDLE_BYTES", len(dump_bundle(results)) - 1)
    with pytest.raises(BadInput, match="in parts"):
        dump_bundle(results)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"kind": "test"', '"kind": "other"'), ('"passed": 3', '"passed": "3"'), ('"arms": [', '"arms": [], "was": [')],
)
@pytest.mark.slow
def test_a_damaged_export_is_refused(toy, tmp_path, old, new):
    pf("test", "-C", toy)
    pf("results", "export", "-o", tmp_path / "all.json")
    edit(tmp_path / "all.json", old, new)
    assert "damaged" in pf("import", tmp_path / "all.json", code=2).stderr


@pytest.mark.parametrize("command", [["results", "export"], ["report"]])
def test_no_output_replaces_the_store(command):
    Store().save(Run(details=Imported(), level="imported"))
    assert "the result store itself" in pf(*command, "-o", Store().path, code=2).stderr
    assert len(Store().runs()) == 1
