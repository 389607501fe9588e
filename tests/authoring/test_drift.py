import shutil

from tests.helpers import MMQ_CUH, MMQ_FILES, commit_all, edit, git, pf, pf_json


def test_drift_names_each_commit_at_which_the_state_changed(mmq_repo, snapshot):
    repo, heads = mmq_repo("0.3.16"), []

    def advance(version=None):
        for path in MMQ_FILES if version else ():
            shutil.copy(snapshot(version) / path, repo / path)
        heads.append(git(commit_all(repo, f"step {len(heads)}"), "rev-parse", "HEAD"))

    for version in ("0.3.17", None, None, "0.3.36"):
        advance(version)
    edit(repo / MMQ_CUH, "jt = blockIdx.y;", "jt = blockIdx.x;")
    advance()
    advance("0.3.38")
    (repo / MMQ_CUH).write_text("the work tree is not what is read")

    found = pf_json("drift", "moe-compact-grid", "-C", repo, "HEAD", code=3)
    states = [(item["state"], item["commits"]) for item in found["stretches"]]
    assert states == [("too-old", 1), ("applicable", 4), ("drifted", 1), ("superseded", 1)]
    assert (found["visited"], found["stopped"]["first"]) == (5, heads[5])
    stopped = pf_json("drift", "moe-compact-grid", "-C", repo, f"{heads[1]}..{heads[4]}", code=3)["stopped"]
    assert stopped["first"] == heads[4] and "jt = blockIdx.y" in stopped["reason"]
    pf("drift", "moe-compact-grid", "-C", repo, f"{heads[1]}..{heads[3]}")
    pf("drift", "moe-compact-grid", "-C", repo, "nope..HEAD", code=2)


def test_drift_sees_a_state_that_changes_in_an_included_header(toy, isolated):
    with (isolated / "patches/faster/patch.toml").open("a") as manifest:
        manifest.write(
            '[facts]\nsolved = { file = "kernel.c", includes = true, find = "ALREADY_FAST" }\n'
            '[[conditions]]\nstate = "superseded"\nwhen = "solved"\nreason = "upstream is fast"\n'
        )
    (toy / "kernel.c").write_text('#include "tuning.h"\n' + (toy / "kernel.c").read_text())
    commit_all(toy)
    (toy / "tuning.h").write_text("#define ALREADY_FAST\n")
    solved = git(commit_all(toy), "rev-parse", "HEAD")
    assert pf_json("drift", "faster", "-C", toy, "HEAD", code=3)["stopped"]["first"] == solved
