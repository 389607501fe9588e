"""A seeded user carries a stack with patchforge, while plain git carries the same changes as commits.

Every statement has a name that is written once, so a doubled line shows. PATCHFORGE_WALKS sets the number of walks.
"""

import itertools
import os
import random
import re
import shutil
import subprocess
from collections import Counter

import pytest

from tests.helpers import commit_all, contents, git, pf, pf_json

STEPS = 14
STATEMENT = re.compile(r"    use\((\w+)\);\n")
CONFLICT = re.compile(r"<<<<<<< .*\n((?:.*\n)*?)=======\n((?:.*\n)*?)>>>>>>> .*\n")


def sources(folder):
    return {path.name: path.read_text() for path in sorted(folder.glob("part*.c"))}


def doubled(folder):
    names = Counter(STATEMENT.findall("".join(sources(folder).values())))
    return [name for name, count in names.items() if count > 1]


def copy_sources(source, destination):
    for name in sources(destination):
        (destination / name).unlink()
    for name, text in sources(source).items():
        (destination / name).write_text(text)


class User:
    def __init__(self, seed, upstream):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.upstream, self.mine, self.plain = upstream, upstream.with_name("mine"), upstream.with_name("plain")
        # Each patch that upstream has not taken, with the commit in which plain git holds it.
        self.commits, self.top = {}, None
        self.seen = Counter()
        for _ in range(2):
            (upstream / f"part{next(self.numbers)}.c").write_text("".join(self.function("up") for _ in range(3)))
        commit_all(upstream)
        for clone in (self.mine, self.plain):
            git(upstream, "clone", "-q", ".", clone)

    def statement(self, who):
        return f"    use({who}_{next(self.numbers)});\n"

    def function(self, who):
        return f"void step{next(self.numbers)}(void) {{\n{''.join(self.statement(who) for _ in range(5))}}}\n\n"

    def edit(self, folder, who):
        """Upstream leaves alone what it took from the user."""
        path = folder / self.random.choice(list(sources(folder)))
        lines = [it[0] for it in STATEMENT.finditer(path.read_text()) if who == "me" or it[1].startswith("up")]
        old, one, two = self.random.choice(lines), self.statement(who), self.statement(who)
        # To delete a line of the user's could undo a whole patch, which then counts as not applied.
        forms = [old + one, one + two + old, one, one if "(me_" in old else ""]
        path.write_text(path.read_text().replace(old, self.random.choice(forms)))
        return path

    def record(self, name, *flags):
        copy_sources(self.mine, self.plain)
        git(self.plain, "add", "--all")
        git(self.plain, "commit", "--allow-empty", "-m", name, *flags)
        self.commits[name] = git(self.plain, "rev-parse", "HEAD")

    def new(self):
        for _ in range(self.random.randint(1, 3)):
            self.edit(self.mine, "me")
        name = f"p{next(self.numbers)}"
        pf("new", name, "-C", self.mine, *(["--requires", self.top] if self.top else []))
        self.top = name
        self.record(name)

    def refresh(self):
        if self.top in self.commits:
            path = self.mine / self.random.choice(list(sources(self.mine)))
            old = self.random.choice([it[0] for it in STATEMENT.finditer(path.read_text())])
            path.write_text(path.read_text().replace(old, old + self.statement("me")))
            pf("refresh", self.top, "-C", self.mine, "--add", path)
            self.record(self.top, "--amend")

    # What upstream does between two pulls.

    def edits(self):
        for _ in range(self.random.randint(1, 3)):
            self.edit(self.upstream, "up")

    def renames_a_file(self):
        git(self.upstream, "mv", self.random.choice(list(sources(self.upstream))), f"part{next(self.numbers)}.c")

    def renames_a_function(self):
        path = self.upstream / self.random.choice(list(sources(self.upstream)))
        old = self.random.choice(re.findall(r"step\d+\(", path.read_text()))
        path.write_text(path.read_text().replace(old, f"step{next(self.numbers)}("))

    def takes_the_lowest_patch(self):
        for commit in list(self.commits.values())[:1]:
            for name in sources(self.upstream):
                (self.upstream / name).write_text(git(self.plain, "show", f"{commit}:{name}") + "\n\n")

    def takes_one_line(self):
        """At the patch's own place, or elsewhere in that function."""
        name = self.random.choice(list(sources(self.upstream)))
        text = (self.upstream / name).read_text()
        for function in sources(self.mine)[name].split("\n\n"):
            lines = [it[0] for it in STATEMENT.finditer(function)]
            ours, theirs = [it for it in lines if it not in text], [it for it in lines if it in text]
            if ours and theirs:
                beside, line = self.random.choice(theirs), self.random.choice(ours)
                (self.upstream / name).write_text(text.replace(beside, beside + line))
                return

    def bump(self):
        changes = [self.renames_a_file, self.renames_a_function, self.takes_the_lowest_patch, self.takes_one_line]
        change = self.random.choice([*changes, self.takes_one_line, self.edits, self.edits, self.edits])
        change()
        commit_all(self.upstream)
        way = self.random.choice([None, None, ["stash"], ["reset", "--hard"]])
        print("upstream", change.__name__, "after", way or "revert")
        git(self.mine, *way) if way else pf("revert", "-C", self.mine)
        if self.random.random() < 0.3:
            (self.mine / "NOTES").write_text(self.statement("note"))
            commit_all(self.mine, "notes")
        git(self.mine, "pull", "--no-rebase", "--no-edit")
        git(self.plain, "fetch", "-q")
        git(self.plain, "reset", "--hard", "origin/main")
        if self.top:
            self.rebase()

    def rebase(self):
        before, waiting = contents(self.mine), list(self.commits)
        outcomes = self.outcomes()
        if "conflict" in outcomes.values() and self.random.random() < 0.4:
            pf("rebase", "--abort", "-C", self.mine)
            assert contents(self.mine) == before
            assert self.outcomes() == outcomes
            self.seen["aborted"] += 1
        while waiting:
            outcome = outcomes[name := waiting.pop(0)]
            picking = ["git", "-C", self.plain, "cherry-pick", "--no-commit", self.commits[name]]
            is_clean = subprocess.run(picking, capture_output=True).returncode == 0 and not doubled(self.plain)
            assert is_clean == (outcome != "conflict"), f"{name} is {outcome}"
            self.seen[outcome] += 1
            if outcome == "conflict":
                self.resolve()
                copy_sources(self.mine, self.plain)
                outcomes = self.outcomes("--continue")
            git(self.plain, "add", "--all")
            assert (outcomes[name] == "merged") == (not git(self.plain, "status", "--porcelain"))
            self.commits[name] = git(commit_all(self.plain, name), "rev-parse", "HEAD")
            if outcomes[name] == "merged":
                del self.commits[name]

    def outcomes(self, *arguments):
        answer = pf_json("rebase", "-C", self.mine, *arguments, code=(0, 3))
        print("rebase", *arguments, answer)
        return {item["name"]: item["outcome"] for item in answer["patches"]}

    def resolve(self):
        """Upstream's side, then the user's own statements that the file has nowhere else."""
        for name, text in sources(self.mine).items():
            kept = CONFLICT.sub(r"\1", text)

            def both(found, kept=kept):
                return found[1] + "".join(it for it in found[2].splitlines(True) if "(me_" in it and it not in kept)

            if kept != text:
                (self.mine / name).write_text(CONFLICT.sub(both, text))

    def check(self):
        assert sources(self.mine) == sources(self.plain)
        assert not doubled(self.mine)

    def check_the_folders(self):
        """With no record and no history to merge from, they give the same files."""
        fresh = self.mine.with_name("fresh")
        git(self.mine, "clone", "-q", ".", fresh)
        if self.commits:
            pf("apply", self.top, "-C", fresh)
        assert sources(fresh) == sources(self.plain)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("PATCHFORGE_WALKS", 4))))
def test_carrying_gives_gits_bytes_or_stops_where_git_would_do_harm(toy, isolated, seed):
    shutil.rmtree(isolated / "patches/faster")
    user = User(seed, toy)
    for step in (user.new, *user.random.choices([user.new, user.refresh, user.bump], [2, 1, 4], k=STEPS)):
        print("---", step.__name__)
        step()
        user.check()
    user.check_the_folders()
    assert user.seen
