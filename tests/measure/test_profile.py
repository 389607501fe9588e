import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchforge.cxx.symbols import split_name
from patchforge.formats import kernel_trace
from tests.helpers import SAMPLES, contents, needs_samples, pf, pf_json, status

WORD_PATH = "mxfp4-word-path"
DENSE = "void mlx::core::rocm::qmv_warp_shared_kernel<__half, unsigned char, 4, 32, false, 16>(__half const*, int)"
MANGLED = "_ZN3mlx4core4rocm22qmv_warp_shared_kernelI6__halfhLi4ELi32ELb0ELi16EEEvPKT_i.kd"
NSIGHT = "void rocm::qmv_warp_shared_kernel<__half, unsigned char, (int)4, (int)32, (bool)0, (int)16>(const T1 *, int)"
OTHER = DENSE.replace("qmv", "gather_qmv")


def trace(dispatches):
    rows = (f'"KERNEL_DISPATCH",1,"{name}",{start},{start + took},64\n' for name, start, took in dispatches)
    return '"Kind","Agent_Id","Kernel_Name","Start_Timestamp","End_Timestamp","Workgroup_Size_X"\n' + "".join(rows)


def profile(tmp_path, text, *more, patch=WORD_PATH, code=0):
    (tmp_path / "run_kernel_trace.csv").write_text(text)
    return pf_json("profile", patch, "--from", tmp_path / "run_kernel_trace.csv", *more, code=code)


@pytest.mark.parametrize("name", [DENSE, MANGLED, NSIGHT, DENSE + " [clone .kd]"])
def test_one_kernel_in_every_spelling(name):
    assert split_name(name) == ("qmv_warp_shared_kernel", ("__half", "unsigned char", "4", "32", "0", "16"))


@pytest.mark.parametrize(
    "text",
    [
        trace([(DENSE, 0, 1000), (OTHER, 0, 9000), (DENSE, 5, 1000), (OTHER, 7, 9000)]),
        f'Kernel_Name,pid,Start_Timestamp,End_Timestamp\n"{DENSE}","4,159,385","1,000","2,000"\n'
        f'" {OTHER}","4,159,385","1,000","10,000"\n',
        f'Index,KernelName,gpu-id,BeginNs,EndNs\n0,"{MANGLED}",0,10,20\n1,"{OTHER}",0,10,100\n',
        "Generating...\n\nTime (%),Total Time (ns),Instances,Avg (ns),Name\n"
        f'90.0,9000,2,1.0,"{OTHER}"\n10.0,1000,2,1.0,"{NSIGHT}"\n',
        " Time (%)  Total Time (ns)  Instances  Avg (ns)  Name\n ---\n"
        f"  90.0  9,000  2  4,500.0  {OTHER}\n  10.0  1,000  2  500.0  {NSIGHT}\n",
        '==PROF== Connected\n"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n'
        f'"0","{NSIGHT}","gpu__time_duration.sum","ns","1,000"\n"1","{OTHER}","gpu__time_duration.sum","us","9.0"\n',
        f"\ufeffName;Calls;TotalDurationNs;Percentage\r\n{DENSE};2;1.000;10,0\r\n;;;\r\n{OTHER};2;9.000;90,0\r\n"
        "Total;4;10.000;100\r\n",
    ],
    ids=["rocprofv3", "thousands", "rocprof", "nsys-csv", "nsys-text", "ncu", "spreadsheet"],
)
def test_each_format_gives_the_same_share(tmp_path, text):
    result = profile(tmp_path, text, "--phase", "decode")
    assert (result["share_percent"], result["verdict"], result["selected"]) == (pytest.approx(10), "patch", ["shared"])


def test_rocpd_database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "run_results.db")) as database, database:
        database.execute("CREATE TABLE rocpd_info_kernel_symbol (id, guid, kernel_name)")
        database.execute('CREATE TABLE rocpd_kernel_dispatch (kernel_id, guid, start, "end")')
        database.executemany("INSERT INTO rocpd_info_kernel_symbol VALUES (?, 'g', ?)", [(1, MANGLED), (2, OTHER)])
        database.executemany("INSERT INTO rocpd_kernel_dispatch VALUES (?, 'g', ?, ?)", [(1, 0, 1), (2, 0, 24)])
    arguments = ["profile", WORD_PATH, "--from", tmp_path / "run_results.db", "--phase", "decode"]
    assert (pf_json(*arguments)["share_percent"], pf_json(*arguments)["verdict"]) == (4, "skip")
    assert pf_json(*arguments, "--threshold", "4")["verdict"] == "patch"


@pytest.mark.parametrize("clocks", ["monotonic_ns={} boottime_ns=na", "monotonic_ns=9999999 boottime_ns={}"])
def test_the_decode_window_is_cut_at_the_marks(tmp_path, clocks):
    text = trace([(OTHER, 0, 980), (DENSE, 1000, 10), (OTHER, 1010, 10), (OTHER, 3000, 1000)])
    unmarked = profile(tmp_path, text, code=1)
    assert (unmarked["verdict"], unmarked["conclusion"]) == ("unknown", "undecided")
    marks = f"[phase] decode_start {clocks.format(1000)}\n[phase] measured_end {clocks.format(2000)}\n"
    (tmp_path / "run_bench.log").write_text(marks)
    assert (profile(tmp_path, text)["share_percent"], profile(tmp_path, text)["window"]) == (50, "decode")


@pytest.mark.parametrize(("in_decode", "code"), [("mul_mat_vec_q<2>()", 0), ("mmq_build_moe_block_map(int)", 1)])
def test_the_block_map_must_stay_out_of_decode(tmp_path, in_decode, code):
    (tmp_path / "decode.csv").write_text(trace([(in_decode, 0, 5)]))
    prefill = trace(
        [
            ("void mul_mat_q<(ggml_type)2, 64>(int)", 0, 9),
            ("mmq_build_moe_block_map(int)", 0, 1),
            ("mul_mat_q_stream_k_fixup<2>()", 0, 10),
        ]
    )
    result = profile(tmp_path, prefill, "--decode-from", tmp_path / "decode.csv", patch="moe-compact-grid", code=code)
    assert result["share_percent"] == 50
    assert result["phases"][1] == {"name": "mmq_build_moe_block_map", "prefill": 1, "decode": code}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n1,2\n", "no header"),
        (trace([(DENSE, 100, 5)] * 2)[:-5], "line 3"),
        (trace([(DENSE, 100, 5)]).replace("100", "1E+15"), "spreadsheet"),
        (trace([(DENSE, 100, 5), ("k<4,32>", 100, 5)]).replace('"k<4,32>"', "k<4,32>"), "line 3: this row has more"),
        (trace([(DENSE, 100, 5), (DENSE, 10**30, 5)]), "no time in nanoseconds"),
        (trace([(DENSE, 100, 5), (DENSE, 200, -5)]), "at 200 ends before"),
        (trace([("qmv_warp_shared_kernel", 0, 5)]), "without its template arguments"),
        ("Name,Calls,TotalDurationNs,Percentage\nk,1,60,60.0\n", "rows are missing"),
    ],
)
def test_a_bad_trace_is_explained_and_not_stored(tmp_path, text, cause):
    assert cause in profile(tmp_path, text, code=2)["error"]
    assert pf_json("results")["results"] == []


@given(
    st.lists(st.tuples(st.sampled_from([DENSE, OTHER, "k"]), st.integers(0, 10**16), st.integers(1, 10**9)), min_size=1)
)
def test_a_trace_sums_up(tmp_path_factory, dispatches):
    path = tmp_path_factory.mktemp("trace") / "trace.csv"
    path.write_text(trace(dispatches))
    kernels = kernel_trace.read(path).kernels
    assert {name: usage.total_ns for name, usage in kernels.items()} == {
        name: sum(took for other, _, took in dispatches if other == name) for name, _, _ in dispatches
    }


def test_recording_the_benchmark_builds_it_with_the_settings_and_reads_the_trace(toy, pretend_gfx1151, isolated):
    with (isolated / "patches/faster/patch.toml").open("a") as manifest:
        manifest.write('[profile]\nkernels = [{ name = "add" }]\n')
    (isolated / "recorded.csv").write_text(trace([("add(int)", 0, 1), ("other(int)", 0, 3)]))
    profiler = isolated / "bin/rocprofv3"  # The real one needs an AMD GPU.
    of_two_processes = f'cp {isolated}/recorded.csv "$3/$5_77_kernel_trace.csv"; echo > "$3/$5_kernel_trace.csv"'
    profiler.write_text(f'#!/bin/sh\n{of_two_processes}; shift 6; exec "$@"\n')
    profiler.chmod(0o755)
    result = pf_json("profile", "faster", "-C", toy, "--backend", "hip", "--set", "speed=50", "--phase", "decode")
    assert (result["share_percent"], result["subject"]["patches"][0]["settings"]) == (25, ["speed=50"])
    pf("profile", "faster", "--from", isolated / "recorded.csv", "--set", "speed=50", code=2)


def test_apply_obeys_the_gate(fork, tmp_path):
    before, path = contents(fork), tmp_path / "trace.csv"
    path.write_text(trace([(DENSE, 10, 4), (OTHER, 20, 96)]))
    (tmp_path / "trace.log").write_text("[phase] decode_start monotonic_ns=1\n[phase] measured_end monotonic_ns=999\n")
    assert "| kernel |" in pf("apply", "-C", fork, "--profile", path, code=3).stdout
    assert contents(fork) == before
    assert pf_json("results", "show")["verdict"] == "skip"
    pf("apply", "-C", fork, "--profile", path, "--threshold", "3")
    assert status(fork, WORD_PATH)["parameters"]["kernels"] == ["shared"]


@needs_samples
@pytest.mark.parametrize(
    ("name", "share", "selected"),
    [
        ("rocprofv3_kernel_trace", 0, []),
        ("rocprof_timestamps", 0, []),
        ("gather-only_decode_kernels", 0, []),
        ("dense_kernel_stats", 7, ["shared", "batched"]),
    ],
)
def test_samples(name, share, selected):
    result = pf_json("profile", WORD_PATH, "--from", SAMPLES / "profiles" / f"{name}.csv", "--phase", "decode")
    assert (result["share_percent"], result["selected"]) == (pytest.approx(share), selected)
    assert result["verdict"] == ("patch" if share else "skip")
    if name == "rocprof_timestamps":
        assert [(item["calls"], item["total_ns"]) for item in result["kernels"]] == [(3, 52640)]
