"""Seeded walks through patchforge's commands, kills and ordinary git use, on real repositories.

Each line of the sources is `use(NAME);` with a name that is used once and says who wrote it, so that the files alone
show what was doubled, lost or credited wrongly. PATCHFORGE_WALKS sets the number of walks.
"""

import importlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tomllib
import traceback
from collections import Counter

import pytest

from patchforge.cli import main
from patchforge.cxx.anchors import parse_anchor
from tests.helpers import commit_all, git

STEPS = 45
START_TIME = 1_700_000_000
FILES = {
    "kernel.c": [["free_up1"], ["near_up2", "near_up3"], ["near_up4", "limit_up5", "near_up6"], ["free_up7"]],
    "other.c": [["free_up8"], ["near_up9", "near_up10"], ["near_up11", "trace_up12", "near_up13"], ["free_up14"]],
}
NAME = re.compile(r"\b[a-z]+_(?:up|me)\d+\b")
CONFLICT = re.compile(r"<<<<<<< .*\n((?:.*\n)*?)=======\n((?:.*\n)*?)>>>>>>> (\S+).*\n")
# The kinds of line that each patch is about.
KINDS = {"insert": {"added", "extra"}, "replace": {"limit"}, "above": {"limit"}, "remove": {"trace"}}

for module in ("patches", "authoring"):
    importlib.import_module(f"patchforge.cli.{module}")
importlib.import_module("git")


def line(name):
    return f"    use({name});\n"


def kind(name):
    return name.partition("_")[0]


def forked(arguments, output, kill_at):
    """The command line in a child of this process, which is killed before its Nth change to a file."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    changes = itertools.count(1)

    def audit(event, details):
        is_write = event == "open" and details[2] & os.O_WRONLY and "patchforge-new" in str(details)
        is_change = event in ("os.rename", "os.remove") and output.parent.name in str(details)
        if (is_write or is_change) and next(changes) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.argv = ["patchforge", "--json", *map(str, arguments)]
        sys.stdout, sys.stderr = output.open("w"), output.with_suffix(".err").open("w")
        sys.addaudithook(audit)
        main.main()
    except SystemExit as leaving:
        code = leaving.code
    except BaseException:
        traceback.print_exc()
        code = 99
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


class Walk:
    def __init__(self, seed, upstream, patches):
        self.random, self.numbers = random.Random(seed), itertools.count(20)
        self.index_random = random.Random(-seed)
        self.upstream, self.patches, self.repo = upstream, patches, upstream.with_name("mine")
        self.was_killed = False
        self.moved_by_git = False
        for path, functions in FILES.items():
            bodies = (f"void f{n}(void) {{\n{''.join(map(line, names))}}}\n\n" for n, names in enumerate(functions))
            (upstream / path).write_text("".join(bodies))
        git(upstream, "add", "--all")
        git(upstream, "commit", "--amend", "--no-edit")
        git(upstream, "clone", "-q", ".", self.repo)
        git(self.repo, "branch", "old")
        self.change(self.repo, "near_up2", ["near_up2", "added_me15"])
        self.change(self.repo, "near_up9", ["near_up9", "extra_me16"])
        self.run("new", "insert")
        self.change(self.repo, "trace_up12", [])
        self.run("new", "remove")
        self.change(self.repo, "limit_up5", ["limit_me17"])
        self.run("new", "replace")
        self.change(self.repo, "limit_me17", ["limit_me18"])
        self.run("new", "above")
        self.run("revert")
        assert git(self.repo, "status", "--porcelain") == ""

    def texts(self, folder=None):
        return {path: ((folder or self.repo) / path).read_text() for path in FILES}

    def names(self, folder=None):
        return Counter(NAME.findall("".join(self.texts(folder).values())))

    def change(self, folder, name, replacements):
        for path, text in self.texts(folder).items():
            if line(name) in text:
                (folder / path).write_text(text.replace(line(name), "".join(map(line, replacements)), 1))

    def fresh(self, like, who):
        return f"{kind(like)}_{who}{next(self.numbers)}"

    def some(self, kinds, folder=None):
        names = sorted(name for name in self.names(folder) if kind(name) in kinds)
        return self.random.sample(names, min(len(names), 1))

    def content_of(self, patch):
        """The names that the patch's folder adds and removes."""
        folder, added, removed = self.patches / patch, set(), set()
        for edit in tomllib.loads((folder / "patch.toml").read_text())["edits"]:
            added |= set(NAME.findall((folder / edit["template"]).read_text() if "template" in edit else edit["text"]))
            marked = parse_anchor(edit["find"]).marked if edit["action"] == "replace" else edit.get("remove", "")
            removed |= set(NAME.findall(marked))
        return added - removed, removed - added

    def git(self, *arguments):
        print("git", *arguments)
        return subprocess.run(["git", "-C", self.repo, *arguments], capture_output=True).returncode == 0

    def run(self, *arguments, kill_at=0):
        output = self.patches.parent / "answer.json"
        code = forked([*arguments, "-C", self.repo], output, kill_at)
        errors = output.with_suffix(".err").read_text()
        print("patchforge", *arguments, f"(kill at {kill_at})" * bool(kill_at), "->", code, errors.strip())
        assert code in (0, 2, 3, -9), errors
        return code, json.loads(output.read_text()) if code != -9 else None

    # What the user and upstream do.

    def edit_elsewhere(self):
        for name in self.some({"free"}):
            self.change(self.repo, name, [name, self.fresh(name, "me")])

    def edit_a_patchs_line(self):
        for name in self.some({"added", "extra", "limit"}):
            self.change(self.repo, name, [self.fresh(name, "me")] if "_me" in name else [name])

    def commit(self):
        if "<<<<<<<" not in str(self.texts()):
            self.git("commit", "-am", "mine")

    def stash(self):
        self.git("stash")

    def unstash(self):
        if not self.git("stash", "pop") and git(self.repo, "ls-files", "--unmerged"):
            self.check_status()
            self.git("reset", "--hard")

    def checkout(self):
        self.git("checkout", *self.random.choice([["."], ["kernel.c"], ["other.c"], ["old"], ["main"], ["-f", "main"]]))

    def reset(self):
        self.git("reset", *self.random.choice([["--hard"], ["--hard", "HEAD~"], ["HEAD~"], ["--hard", "origin/main"]]))

    def pull(self):
        for name in self.some(self.random.choice([{"free"}, {"near"}, {"limit"}, {"trace"}]), self.upstream):
            self.change(self.upstream, name, [name] * (kind(name) == "free") + [self.fresh(name, "up")])
        commit_all(self.upstream)
        self.random.choice([self.stash, self.stash, lambda: self.run("revert"), lambda: None])()
        how = self.random.choice([["--no-rebase", "-Xtheirs"], ["--rebase", "-Xours"]])
        if not self.git("pull", "--no-edit", *how, "origin", "main"):
            self.git("rebase", "--abort")

    # Patchforge's commands, each held to what it may change.

    def checked(self, *arguments):
        self.check_status()
        before, texts = self.names(), self.texts()
        contents = [self.content_of(patch) for patch in KINDS]
        kill_at = self.random.choice([0, 0, self.random.randint(1, 9)])
        code, answer = self.run(*arguments, kill_at=kill_at)
        self.was_killed = code == -9
        after = self.names()
        if code == 2 or arguments[0] == "refresh" or (code == 3 and "error" in answer):
            assert self.texts() == texts
        elif "<<<<<<<" not in str([texts, self.texts()]) and "--abort" not in arguments:
            self.check_change(before, after, contents)
        return code, answer

    def check_change(self, before, after, contents):
        theirs = set().union(*(added | removed for added, removed in contents))
        assert (before - after).keys() <= theirs, "a line that is no patch's was lost"
        assert (after - before).keys() <= theirs, "a line came from nowhere"
        for counted in (lambda name: name, kind):
            then, now = (Counter(map(counted, names.elements())) for names in (before, after))
            single = now.keys() - {"free", "near", "added", "extra"}
            assert all(now[key] <= max(then[key], 1) for key in single), "a line was doubled"
        assert any(kind(name) == "limit" for name in after), "the replaced line was lost"

    def chosen(self):
        return self.random.choice([[], *([name] for name in KINDS)])

    def apply(self):
        code, answer = self.checked("apply", *self.chosen())
        for step in answer["patches"] if code == 0 else ():
            assert step["action"] == "skipped" or self.states()[step["name"]] in ("applied", "modified")

    def revert(self):
        code, answer = self.checked("revert", *self.chosen())
        for step in answer["patches"] if code == 0 else ():
            assert step["action"] == "unchanged" or not self.content_of(step["name"])[0] & self.names().keys()

    def refresh(self):
        patch = self.random.choice(list(KINDS))
        others = {name: self.content_of(name) for name in KINDS if name != patch}
        if self.checked("refresh", patch)[0] == 0:
            assert self.states()[patch] == "applied"
            assert {name: self.content_of(name) for name in others} == others

    def rebase(self):
        self.check_status()
        texts = self.texts()
        code, answer = self.checked("rebase", *self.chosen())
        if code == 3 and "patches" in answer and self.random.random() < 0.3:
            assert self.run("rebase", "--abort")[0] == 0
            assert self.texts() == texts
        while code == 3 and "patches" in answer and self.random.random() < 0.8:
            self.resolve()
            code, answer = self.checked("rebase", "--continue")
        for item in answer["patches"] if code == 0 else ():
            assert item["outcome"] == "merged" or self.states()[item["name"]] == "applied"

    def resolve(self):
        """Upstream's lines, with the patch's own in place of those that it is about."""

        def both(found):
            ours, theirs = NAME.findall(found[1]), NAME.findall(found[2])
            mine = [name for name in theirs if kind(name) in KINDS[found[3]] and "_me" in name]
            return "".join(map(line, [*(name for name in ours if kind(name) not in KINDS[found[3]]), *mine]))

        for path, text in self.texts().items():
            (self.repo / path).write_text(CONFLICT.sub(both, text))

    def states(self):
        code, answer = self.run("status", *KINDS)
        assert code == 0
        self.is_rebasing = answer["rebasing"]
        self.reasons = {item["name"]: item["reason"] for item in answer["patches"]}
        return {item["name"]: item["state"] for item in answer["patches"]}

    def check_status(self):
        # Whether git rewrites its index depends on timing, and a recovery on that. The seed decides it instead.
        before, texts, is_clean = self.names(), self.texts(), not git(self.repo, "--no-optional-locks", "status", "-s")
        if self.was_killed and self.index_random.random() < 0.5:
            (self.repo / ".git/index").touch()
        states, names = self.states(), self.names()
        if self.was_killed and not is_clean:
            assert all(count <= max(before[name], 1) for name, count in names.items())
            assert {name for name in before - names if kind(name) == "near"} == set()
        elif not self.was_killed or self.moved_by_git:
            assert self.texts() == texts, "status changed the files"
        self.was_killed = False
        if self.is_rebasing:
            if self.random.random() < 0.7:
                assert self.run("rebase", "--abort")[0] == 0
                self.check_status()
            return
        print(states, sorted(names))
        is_upstreams = all("_up" in name for name in names) and not git(self.repo, "rev-list", "origin/main..HEAD")
        for patch, state in states.items():
            added, removed = self.content_of(patch)
            if patch == "replace" and states["above"] in ("applied", "modified", "outdated"):
                continue
            if patch == "above":
                added -= self.content_of("replace")[1]  # A resolution can make it undo the one below.
            if state == "applied":
                assert added <= names.keys() and not removed & names.keys(), patch
                assert patch != "remove" or not any(kind(name) == "trace" for name in names)
            if state == "applicable":
                assert not added & names.keys() and (patch == "above" or removed <= names.keys()), patch
            if state == "modified":
                assert re.search(r"\.c:\d+", self.reasons[patch])
            if is_upstreams and not git(self.repo, "--no-optional-locks", "status", "-s"):
                assert state not in ("applied", "modified", "outdated"), f"upstream's change is credited to {patch}"
            if state == "modified" and patch != "remove":
                assert any("_me" in name for name in names), f"upstream's change is credited to {patch}"
            if added and added <= names.keys() and not removed & names.keys() and "<<<<<<<" not in str(texts):
                assert state not in ("applicable",), patch

    def go(self, monkeypatch):
        commands = [self.apply] * 4 + [self.revert] * 2 + [self.rebase] * 3 + [self.refresh] * 2
        edits = [self.edit_elsewhere, self.edit_a_patchs_line]
        by_git = [self.commit, self.stash, self.unstash, self.checkout, self.reset, self.pull, self.pull]
        for number in range(STEPS):
            monkeypatch.setenv("GIT_COMMITTER_DATE", f"{START_TIME + number} +0000")
            step = self.random.choice(commands + edits + by_git)
            print("---", step.__name__)
            texts = self.texts()
            step()
            self.moved_by_git = step in by_git and self.texts() != texts
        self.check_status()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("PATCHFORGE_WALKS", 6))))
def test_no_line_is_doubled_lost_or_credited_wrongly(toy, isolated, monkeypatch, seed):
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):  # Git orders commits by date.
        monkeypatch.setenv(name, f"{START_TIME} +0000")
    shutil.rmtree(isolated / "patches/faster")
    Walk(seed, toy, isolated / "patches").go(monkeypatch)
