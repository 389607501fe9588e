"""`--on`, against a real sshd and a real Slurm."""

import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests import servers
from tests.helpers import commit_all, edit, git, pf, pf_json, start, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not servers.available("sshd", "slurmctld", "slurmd", "munged"), reason="needs root, sshd and Slurm"
    ),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    # A Python with nothing installed, as the other machine has.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    (folder / "wheels").mkdir()
    with servers.sshd(folder) as ssh, servers.slurm(folder) as config:
        yield folder, ssh, config


@pytest.fixture
def remote_toy(toy, cluster, isolated, monkeypatch):
    folder, ssh, config = cluster
    monkeypatch.setenv("PATH", str(ssh), prepend=":")
    monkeypatch.setenv("SLURM_CONF", str(config))
    (isolated / "home/cache/remote").symlink_to(folder / "wheels")
    (folder / "far away/home/results.sqlite").unlink(missing_ok=True)
    with (isolated / "patchforge.toml").open("a") as settings:
        settings.write(f'[remote]\npython = "{folder}/bare/bin/python"\nfolder = "{folder}/far away"\n')
        settings.write('[slurm]\ngpu_type = "test"\nminutes = 7\n')
    return toy


def stored():
    return [pf_json("results", "show", run["id"]) for run in pf_json("results")["results"]]


def test_machines_work_side_by_side_and_one_that_is_down_stops_nobody(remote_toy, tmp_path):
    model = tmp_path / "a b; touch $HOME'`x`.gguf"
    model.write_bytes(b"GGUF")
    hook = {"TOY_HOOK": f'[ -z "$SLURM_JOB_ID" ] || squeue -h -o "%P %l %b %C" > {tmp_path}/job'}
    on = [word for place in ("ssh://box", "ssh://down", "ssh://stranger", "slurm://gpus") for word in ("--on", place)]
    box, down, stranger, slurm = pf_json("bench", "-C", remote_toy, "-m", model, *on, code=2, env=hook)["machines"]
    assert "refused" in down["error"] and "verification failed" in stranger["error"]
    assert (tmp_path / "job").read_text().split() == ["gpus", "7:00", "gres:gpu:test:1", "2"]
    for result in (box, slurm):
        assert (result["comparisons"][0]["model"], result["comparisons"][0]["verdict"]) == (model.name, "faster")
        assert result["subject"]["commit"] == git(remote_toy, "rev-parse", "HEAD")
    assert {result["id"] for result in stored()} == {box["id"], slurm["id"]}
    assert pf_json("results", "-C", remote_toy)["stale"] == {}

    edit(remote_toy / "main.c", "abort();", "abort( );")
    (again,) = pf_json("test", "-C", remote_toy, "--on", "ssh://box")["machines"]
    assert (again["sent_files"], again["passed"], len(stored())) == (3, True, 3)  # With its committed form.


def test_a_hand_edit_of_a_patch_travels_and_an_unread_file_does_not(remote_toy, cluster):
    pf("apply", "-C", remote_toy)
    edit(
        remote_toy / "kernel.c",
        "<stdio.h>\n",
        '<stdio.h>\nint add(int a, int b) __attribute__((alias("speed")));\n#define add unused\n',
    )
    (remote_toy / ".env").write_text("TOKEN=private\n")
    (failed,) = pf_json("test", "-C", remote_toy, "--on", "ssh://box", code=1)["machines"]
    assert len(failed["new_failures"]) == 3
    assert not list((cluster[0] / "far away").rglob(".env"))


def test_run_baseline_and_failures_travel(remote_toy):
    assert "bench" in pf("run", "-C", remote_toy, "--on", "ssh://box").stdout
    edit(remote_toy / "kernel.c", "a + b", "a - b")
    (failed,) = pf_json("test", "-C", commit_all(remote_toy), "--on=ssh://box", "--baseline", "HEAD~", code=1)[
        "machines"
    ]
    assert len(failed["new_failures"]) == 3
    assert "not an address" in pf("build", "-C", remote_toy, "--on", "ssh://-oProxyCommand=x", code=2).stderr


def drop_connection(bench):
    next(child for child in psutil.Process(bench.pid).children() if child.name() == "ssh").kill()


def cancel_job(bench):
    subprocess.run(["scancel", "--name=patchforge"], check=True)


def press_ctrl_c(bench):
    bench.send_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("address", "fault"),
    [
        ("ssh://box", drop_connection),
        ("ssh://box", press_ctrl_c),
        ("slurm://gpus", cancel_job),
        ("slurm://gpus", press_ctrl_c),
    ],
)
def test_a_fault_stops_the_remote_work_and_loses_no_finished_round(remote_toy, tmp_path, address, fault):
    calls, pid = tmp_path / "calls", tmp_path / "pid"
    hook = {"TOY_HOOK": f"echo >> {calls}; [ $(wc -l < {calls}) != 6 ] || {{ echo $$ > {pid}; exec sleep 600; }}"}
    bench = start("bench", "-C", remote_toy, "--on", address, env=hook)
    wait_until(lambda: bench.poll() is not None or (pid.exists() and pid.read_text()), 300)
    assert bench.poll() is None, bench.communicate()
    stuck = psutil.Process(int(pid.read_text()))
    fault(bench)
    errors = bench.communicate()[1]
    assert bench.returncode != 0 and "Traceback" not in errors, errors
    wait_until(lambda: not stuck.is_running() or stuck.status() == psutil.STATUS_ZOMBIE, 30)
    assert [len(result["samples"]) for result in stored()] == [4]

    pf("bench", "-C", remote_toy, "--on", address, "--resume")
    assert [len(result["samples"]) for result in stored()] == [6]


def test_declared_arms_travel_with_their_refs(remote_toy, isolated):
    # The edit below must not be taken for a changed form of the patch that this applies there.
    pf("run", "-C", remote_toy, "--on", "ssh://box")
    edit(remote_toy / "kernel.c", "100", "110")
    commit_all(remote_toy)
    with (isolated / "patchforge.toml").open("a") as settings:
        settings.write('[arms.old]\nref = "HEAD~"\n[arms.new]\n[arms.unused]\nref = "gone"\n')
        settings.write('[arms.patched]\nref = "HEAD~"\npatches = ["faster"]\nsettings = { speed = 150 }\n')
    (result,) = pf_json("bench", "-C", remote_toy, "--arm", "old", "new", "patched", "--on", "ssh://box")["machines"]
    means = {item["label"]: round(item["mean"]) for item in result["rows"][0]["ranking"]}
    assert means == {"patched": 150, "new": 110, "old": 100}
    assert result["declared"]["old"]["commit"] == git(remote_toy, "rev-parse", "HEAD~")
    assert "HEAD~ (" in pf("results", "show", result["id"]).stdout


def test_tables_that_are_tuned_there_become_a_patch_here(remote_toy, tabled, pretend_gfx1151, isolated):
    result = pf_json("tune", "-C", tabled, "--backend", "hip", "-m", isolated / "m.gguf", "--on", "ssh://box")
    pf(*shlex.split(result["machines"][0]["apply"])[1:])
    assert "CASE( 1, 4);" in (tabled / "gpu/product.cpp").read_text()
    assert pf_json("pr", "tuned-m", "-C", tabled, "--out", "pr")["ready"]
