"""`bisect`, on the real history of a tiny CMake project."""

import signal

import pytest

from tests.helpers import commit_all, contents, edit, git, pf, pf_json, start, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("newer_toy_target")]


def history(toy, *steps):
    """One commit for each step, which is an edit of kernel.c, `doc` or `code`. Returns them, after the start."""
    commits = [git(toy, "rev-parse", "HEAD")]
    for number, step in enumerate(steps, 1):
        if isinstance(step, tuple):
            edit(toy / "kernel.c", *step)
        else:
            with (toy / ("notes é.md" if step == "doc" else "main.c")).open("a") as file:
                file.write(f"// {number}\n")
        commits.append(git(commit_all(toy, f"step {number}"), "rev-parse", "HEAD"))
    return commits


SLOWER, BREAK, MEND = ("100;", "100 - 10;"), ("a + b", "a +* b"), ("a +* b", "a + b")


def test_the_commit_that_lost_speed_is_found_and_the_checkout_is_left_alone(toy):
    commits = history(toy, "code", "doc", BREAK, "code", MEND, "doc", SLOWER, "doc", "code")
    edit(toy / "main.c", "// 9", "not even C")
    before = contents(toy), git(toy, "reflog"), git(toy, "status", "--porcelain")
    result = pf_json("bisect", commits[0], "HEAD", "-C", toy)
    assert (result["culprit"], round(result["change_percent"])) == (commits[7], -10)
    assert (result["commits"], result["candidates"], result["symptom"]) == (9, 6, ["m.gguf pp512"])
    verdicts = {commits.index(visit["commit"]): visit["verdict"] for visit in result["visits"]}
    assert verdicts[4] == "skipped" and not verdicts.keys() & {2, 6, 8}
    assert (contents(toy), git(toy, "reflog"), git(toy, "status", "--porcelain")) == before
    assert "step 7" in pf("results", "show").stdout


def test_no_step_means_no_culprit(toy):
    commits = history(toy, "code", ("100;", "101;"))
    result = pf_json("bisect", commits[0], "HEAD", "-C", toy, "-o", "ADD", code=1)
    assert (result["culprit"], result["visits"]) == (None, []) and "not slower" in result["finding"]


def test_a_step_among_broken_commits_gives_suspects_and_no_culprit(toy):
    commits = history(toy, BREAK, SLOWER, MEND)
    result = pf_json("bisect", commits[0], "HEAD", "-C", toy, code=1)
    assert (result["culprit"], result["suspects"]) == (None, commits[1:])


def test_a_loss_that_shows_only_with_the_users_patch(toy):
    commits = history(toy, "code")
    edit(toy / "main.c", "argv[argc - 1], speed());", "argv[argc - 1], speed() > 130 ? 110 : speed());")
    commits += [git(commit_all(toy), "rev-parse", "HEAD"), history(toy, "code")[1]]
    pf("apply", "faster", "--set", "speed=150", "-C", toy)
    assert pf_json("bisect", commits[0], "HEAD", "-C", toy, code=1)["culprit"] is None
    assert pf_json("bisect", commits[0], "HEAD", "faster", "-C", toy)["culprit"] == commits[2]


@pytest.mark.parametrize(("fault", "symptom"), [("a + b + (a == 1)", "ADD(n=1)"), ("*(volatile int *) 0", "finish")])
def test_the_commit_that_broke_a_test_is_found(toy, fault, symptom):
    commits = history(toy, "code", "code", "code", ("a + b", fault), "code")
    result = pf_json("bisect", commits[0], "HEAD", "--test", "-C", toy)
    assert result["culprit"] == commits[4] and symptom in result["symptom"][0]
    assert "no new failure" in pf_json("bisect", commits[0], commits[3], "--test", "-C", toy, code=1)["finding"]


def test_a_merge_is_named_with_the_way_inside(toy):
    good = history(toy)[0]
    git(toy, "switch", "-qc", "side")
    side = history(toy, "doc", SLOWER)
    git(toy, "switch", "-q", "-")
    history(toy, "code")
    git(toy, "merge", "-q", "--no-edit", "side")
    result = pf_json("bisect", good, "HEAD", "-C", toy)
    assert result["culprit"] == git(toy, "rev-parse", "HEAD") and side[2][:9] in result["finding"]
    assert pf_json("bisect", side[1], "HEAD", "-C", toy)["culprit"] == side[2]


@pytest.mark.parametrize("is_related", [True, False])
def test_every_branch_of_a_merge_is_named(toy, is_related):
    good = history(toy)[0]
    if is_related:
        git(toy, "switch", "-qc", "innocent")
        history(toy, "doc")
        git(toy, "switch", "-q", "-")
    branch = git(toy, "branch", "--show-current")
    git(toy, "checkout", "-qb" if is_related else "--orphan", "guilty")
    edit(toy / "kernel.c", *SLOWER)
    guilty = git(commit_all(toy, "slower"), "rev-parse", "HEAD")
    git(toy, "switch", "-q", branch)
    how = ("innocent",) if is_related else ("--allow-unrelated-histories", "-Xtheirs")
    git(toy, "merge", "-q", "--no-ff", "--no-edit", *how, "guilty")
    finding = pf_json("bisect", good, "HEAD", "-C", toy)["finding"]
    assert finding.count("It merges") == 1 + is_related
    assert guilty[:9] + (f"; to look inside, bisect from {good[:9]}" if is_related else ", whose history") in finding


def test_a_good_end_on_a_merged_branch_never_leads_outside_the_range(toy):
    git(toy, "switch", "-qc", "upstream")
    good = history(toy, ("100;", "130;"))[1]
    culprit = history(toy, ("130;", "100 + 0;"))[1]
    git(toy, "switch", "-q", "-")
    history(toy, "code")
    git(toy, "merge", "-q", "--no-edit", "upstream")
    result = pf_json("bisect", good, "HEAD", "-C", toy)
    assert (result["culprit"], result["commits"]) == (culprit, 2)


def test_an_interrupted_search_goes_on_where_it_was(toy, tmp_path):
    commits = history(toy, *["code"] * 5, SLOWER, "code")
    count = tmp_path / "count"
    hook = {"TOY_HOOK": f"echo >> {count}; [ $(wc -l < {count}) != 24 ] || sleep 60"}
    running = start("bisect", commits[0], "HEAD", "-C", toy, env=hook)
    wait_until(lambda: count.exists() and len(count.read_text()) == 24)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 130
    earlier = pf_json("results", "show")
    result = pf_json("bisect", commits[0], "HEAD", "-C", toy, env=hook)
    assert (result["id"], result["culprit"], result["visits"][0]) == (earlier["id"], commits[6], earlier["visits"][0])
    assert len({visit["commit"] for visit in result["visits"]}) == len(result["visits"])


def test_ends_that_cannot_be_bisected_are_refused(toy):
    commits = history(toy, "code", BREAK)
    assert "older one first" in pf("bisect", "HEAD", commits[0], "-C", toy, code=2).stderr
    assert "same commit" in pf("bisect", "HEAD", "HEAD", "-C", toy, code=2).stderr
    assert "has no commit" in pf("bisect", "nope", "HEAD", "-C", toy, code=2).stderr
    assert "failed to build" in pf("bisect", commits[0], "HEAD", "-C", toy, code=1).stderr


@pytest.mark.parametrize("flags", [["--test"], ["-o", "ADD"]])
def test_a_commit_that_renames_the_cases_is_not_blamed(toy, flags):
    commits = history(toy, "code", ("100;\n}\n\nint add(int a, int b) {", "90;\n}\n\nint add(int a, int b) { a *= 2;"))
    (toy / "main.c").write_text((toy / "main.c").read_text().replace("ADD(n=", "ADD(more=0,n="))
    history(toy, "code", "code")
    assert pf_json("bisect", commits[0], "HEAD", *flags, "-C", toy)["culprit"] == commits[2]
