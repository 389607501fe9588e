from pathlib import Path

import pytest

from patchforge.formats.logs import bench_reader
from patchforge.formats.text import Unreadable

REPORTS = Path(__file__).parent / "reports"
read = bench_reader("test-backend-ops-perf")


def test_each_case_is_a_time_in_microseconds():
    log = read((REPORTS / "ops-perf-console.log").read_text())
    assert [(row.model, row.mean, row.unit) for row in log.rows] == [("MUL_MAT_ID", 10, "us"), ("MUL_MAT_ID", 30, "us")]
    assert log.rows[1].test == "type_a=q4_0,type_b=f32,n_mats=8,n_used=2,b=0,m=256,n=32,k=128"
    assert log.facts == {"backend": "ROCm0", "device": "Card A"}


def test_log_lines_may_stand_between_a_name_and_its_time():
    text = (
        "  ADD(type=f16): not supported\n"
        "  ADD(type=f32,ne=[4096,1]): ggml_backend_cuda_graph_compute: CUDA graph warmup complete\n"
        "another line\n"
        "           8190 runs -     3.41 us/run -       48 kB/run -   13.42 GB/s\n"
    )
    assert [(row.test, row.mean) for row in read(text).rows] == [("type=f32,ne=[4096,1]", 3.41)]


def test_a_run_that_timed_nothing_is_refused():
    with pytest.raises(Unreadable, match="timed no case"):
        read("Testing 1 devices\nBackend 1/1: CPU\n  ADD(type=f16): not supported\n1/1 backends passed\nOK\n")
