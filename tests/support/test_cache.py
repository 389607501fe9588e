import os
import shutil
from pathlib import Path

import pytest

from patchforge.support import cache
from tests.helpers import git, pf, pf_json, start, wait_until

pytestmark = pytest.mark.own_cache


def entries():
    return {part["name"]: part["entries"] for part in pf_json("cache")["parts"]}


def test_every_part_has_a_bound():
    assert all(part["max_entries"] or part["max_bytes"] for part in pf_json("cache")["parts"])


def test_a_command_trims_what_it_used_and_the_oldest_go(toy):
    for number in range(cache.WORK.max_entries + 5):
        (folder := cache.WORK.path / f"old{number}").mkdir(parents=True)
        os.utime(folder, (number, number))
    pf("build", "-C", toy)
    assert entries()["work"] == cache.WORK.max_entries
    assert [(cache.WORK.path / f"old{number}").exists() for number in (5, 6)] == [False, True]


def test_prune_spares_a_running_command_and_the_results(toy, tmp_path):
    hook = f"touch {tmp_path}/running; while [ ! -e {tmp_path}/go ]; do sleep 0.05; done"
    running = start("test", "-C", toy, env={"TOY_HOOK": hook})
    try:
        wait_until(Path(tmp_path / "running").exists)
        assert "left builds, which a running command uses" in pf("cache", "prune").stdout
    finally:
        (tmp_path / "go").touch()
        running.communicate()
    assert running.returncode == 0
    assert pf_json("cache", "prune", "--keep-days", 1)["freed_bytes"] == 0
    assert pf_json("cache", "prune")["freed_bytes"] > 0
    assert set(entries().values()) == {0}
    assert len(pf_json("results")["results"]) == 1


@pytest.mark.parametrize(
    "work", [None, ["worktree", "add", "--detach", "../../../linked"], ["rm", "--cached", "main.c"]]
)
def test_a_snapshot_with_work_of_the_users_is_kept(toy, work):
    snapshot = shutil.copytree(toy, cache.SNAPSHOTS.path / "toy", ignore=shutil.ignore_patterns("logs"))
    if work:
        git(snapshot, *work)
    pf("cache", "prune")
    assert snapshot.exists() == bool(work)
