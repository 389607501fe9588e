"""What git knows about a checkout's past. It tells a patch's lines from those that a commit brought."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from patchforge.workspace.git import Git, Revision
from patchforge.workspace.trees import Tree

# A patch that the user committed is looked for in this many of their latest commits to its files.
_OWN_COMMITS = 30


class History:
    """The commits up to `tip`. Git is asked only when needed; with no `repository` there are no commits."""

    def __init__(self, repository: Git | Path | None = None, tip: str = "HEAD", tip_files: Tree | None = None) -> None:
        self._git = Git(repository) if isinstance(repository, Path) else repository
        self._tip = tip
        self._ancestry: dict[str, bool] = {}
        self._revisions: dict[str, Tree] = {tip: tip_files} if tip_files else {}

    @cached_property
    def head(self) -> str | None:
        return self.resolve(self._tip)

    @property
    def committed(self) -> Tree | None:
        return self.at(self.head) if self.head else None

    @property
    def has_remotes(self) -> bool:
        return bool(self._ask("for-each-ref", "--count=1", "refs/remotes"))

    def resolve(self, name: str) -> str | None:
        return self._git.find_commit(name) if self._git else None

    def at(self, commit: str) -> Tree:
        assert self._git
        return self._revisions.setdefault(commit, Revision(self._git, commit))

    def up_to(self, commit: str) -> "History":
        return History(self._git, commit)

    def includes(self, commit: str) -> bool:
        if commit not in self._ancestry:
            is_known = bool(self.head) and self._ask("merge-base", "--is-ancestor", commit, self._tip) is not None
            self._ancestry[commit] = is_known
        return self._ancestry[commit]

    def is_unmerged(self, path: str) -> bool:
        """Whether git waits for a conflict in this file of the work tree to be resolved."""
        return self._tip == "HEAD" and bool(self._ask("--literal-pathspecs", "ls-files", "--unmerged", "--", path))

    def staged(self, paths: Iterable[str]) -> list[str]:
        """Those that differ between the index and the last commit."""
        listing = self._ask(
            "--literal-pathspecs", "diff-index", "--cached", "--name-only", "-z", self._tip, "--", *paths
        )
        return list(filter(None, (listing or "").split("\0")))

    def describe(self, commit: str) -> str:
        return self._log("-1", "--format=%h (%s)", commit, "--") or commit[:9]

    def own_commits(self, since: str | None, paths: Iterable[str]) -> list[str]:
        """Those after `since` that change these files and are the user's, newest first.

        A commit is theirs if no remote has it, or if they made it and upstream's main branch does not have it.
        """

        files = list(paths)

        def outside(*refs: str) -> list[list[str]]:
            walk = (self._tip, "--not", *refs, *([since] if since else []), "--", *files)
            listing = self._log(f"-{_OWN_COMMITS}", "--no-merges", "--format=%H <%ce>", *walk) or ""
            return [line.split(" ", 1) for line in listing.splitlines()]

        unpushed = [commit for commit, _ in outside("--remotes")]
        if not self._upstream_branches:
            return unpushed
        identity = self._ask("var", "GIT_COMMITTER_IDENT") or ""
        return [commit for commit, by in outside(*self._upstream_branches) if commit in unpushed or by in identity]

    @cached_property
    def _upstream_branches(self) -> list[str]:
        refs = (self._ask("for-each-ref", "--format=%(refname)", "refs/remotes") or "").split()
        main = [ref for ref in refs if ref.split("/", 3)[-1] in ("HEAD", "main", "master")]
        of_each = ([ref for ref in main if ref.split("/")[2] == remote] for remote in ("upstream", "origin"))
        return next(filter(None, of_each), main)

    def last_to_change(self, path: str, text: str = "") -> str | None:
        """The latest commit that added or removed this text, or else that changed the file at all."""
        return self._log("-1", "--format=%H", *_search(text), self._tip, "--", path) or None

    def last_to_change_any(self, paths: Iterable[str]) -> str | None:
        return self._log("-1", "--format=%H", self._tip, "--", *paths) or None

    def changing(self, path: str, text: str, *, since: str) -> list[str]:
        """The commits after `since` that add or remove this text, newest first."""
        return (self._log("--format=%H", *_search(text), self._tip, f"^{since}", "--", path) or "").split()

    def author_of_line(self, path: str, number: int) -> str | None:
        """The commit that wrote it."""
        blame = ("blame", "--porcelain", "--ignore-revs-file=", f"-L{number},{number}")
        return (self._ask(*blame, self._tip, "--", path) or "").partition(" ")[0] or None

    def _ask(self, *arguments: str) -> str | None:
        answer = self._git.ask(*arguments) if self._git else None
        return answer and answer.strip()

    def _log(self, *arguments: str) -> str | None:
        answer = self._git.log(*arguments) if self._git else None
        return answer and answer.strip()


def _search(text: str) -> list[str]:
    return [f"-S{text[:500]}"] if text and "\0" not in text else []
