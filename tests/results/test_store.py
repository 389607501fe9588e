import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from patchforge.results import store
from patchforge.results.model import Run, Sample
from patchforge.results.payloads import Benchmark
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from tests.helpers import ROOT, contents, git, pf, pf_json, state, wait_until

STORED = ROOT / "tests/stored"
WRITER = """
import sys
from patchforge.results.model import Run, Sample
from patchforge.results.store import Store
from patchforge.results.payloads import Benchmark
run = Run(details=Benchmark(), level="ran")
for number in range(int(sys.argv[1])):
    Store().save(run, [Sample("m", "t", 1.0, round=number)] * 50)
"""


def sample_counts():
    return [len(Store().get(run.id).samples) for run in Store().runs()]


def test_writers_at_once_lose_nothing():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, "40"]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert sample_counts() == [2000] * 3


def test_a_killed_writer_leaves_whole_rounds():
    for killed in range(1, 5):
        writer = subprocess.Popen([sys.executable, "-c", WRITER, "100000"])
        wait_until(lambda count=killed: len(Store().runs()) == count)
        writer.kill()
        writer.wait()
    assert all(count and count % 50 == 0 for count in sample_counts())


def test_a_growing_run_is_read_as_it_is_stored():
    reader, runs = Store(), [Run(details=Benchmark(), level="ran") for _ in range(2)]
    for number, run in enumerate([runs[0]] * 3 + [runs[1]] * 4):
        if number == 6:
            Store().remove([run.id])
        Store().save(run, [Sample("m", "t", 1.0 + it, round=number) for it in range(2)])
        assert reader.so_far(run.id) == Store().get(run.id)
    assert reader.so_far(run.id).samples[0] is reader.so_far(run.id).samples[0]


def test_a_newer_store_is_refused_untouched():
    path = Store().check().path
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    before = contents(path.parent)
    assert "Upgrade" in pf("results", code=2).stderr
    assert contents(path.parent) == before


def test_a_foreign_file_is_refused(tmp_path):
    (tmp_path / "store").write_text("not a database, but long enough to be looked at" * 9)
    with pytest.raises(BadInput, match="not a database"):
        Store(tmp_path / "store").runs()


@pytest.fixture
def format_1(isolated):
    with closing(sqlite3.connect(isolated / "home/results.sqlite")) as database:
        database.executescript((STORED / "results-1.sql").read_text())


def test_format_1_results_open_whole(format_1):
    result = pf_json("results", "show")
    assert (result["subject"]["patches"][0]["name"], len(result["samples"])) == ("faster", 6)
    assert result["comparisons"][0]["change_percent"] == pytest.approx(20)


def test_a_migration_runs_once_and_keeps_the_results(format_1, monkeypatch):
    monkeypatch.setattr(store, "MIGRATIONS", (*store.MIGRATIONS, ("ALTER TABLE runs ADD COLUMN extra",)))
    assert sample_counts() == sample_counts() == [6]


def test_a_format_1_apply_record_still_reverts(toy):
    before = contents(toy)
    pf("apply", "-C", toy)
    shutil.copy(STORED / "applied-1.json", toy / ".git/patchforge/applied.json")
    assert state(toy) == "applied"
    pf("revert", "-C", toy)
    assert contents(toy) == before and git(toy, "status", "--porcelain") == ""
