"""A rebase that stopped at a conflict: what it has done, what is left, and how to get back."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from patchforge.patching.records import REBASE_FILE_NAME, Record, dump_records, parse_records
from patchforge.support.errors import BadInput
from patchforge.workspace.checkouts import Checkout

_PLAIN_KEYS = ("head", "base", "snapshot", "stash", "copies", "untracked")

OutcomeName = Literal["unchanged", "refitted", "merged", "conflict"]


@dataclass
class Outcome:
    """What became of one patch."""

    name: str
    outcome: OutcomeName
    detail: str = ""
    # Where upstream has taken in part of it.
    merged_parts: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    # For a merged patch: a commit that has it, to write into its manifest.
    merged_by: str | None = None
    renames: dict[str, str] = field(default_factory=dict)


@dataclass
class Progress:
    head: str | None
    # The patches still to do, each with its parameters. After a stop, the first is the one in conflict.
    waiting: dict[str, Record]
    # The apply records, and the work tree's changes since the rebase began, for `--abort`.
    records_before: dict[str, Record]
    written: Record
    base: str | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    # What each finished patch changes. Their folders are rewritten only when all are done.
    done: dict[str, Record] = field(default_factory=dict)
    # The work tree before the stop, as a git tree, so that a resolution can reach into other files.
    snapshot: str | None = None
    stash: str | None = None  # The latest one then.
    # The files of shipped patches that were copied for the user's hand, each with a digest of its text.
    copies: dict[str, str] = field(default_factory=dict)
    # The files that git did not track then, which are no news to the user.
    untracked: list[str] = field(default_factory=list)


def dump(progress: Progress) -> str:
    groups = {"waiting": progress.waiting, "records_before": progress.records_before, "done": progress.done}
    plain = {key: getattr(progress, key) for key in _PLAIN_KEYS}
    records = {name: dump_records(group) for name, group in (groups | {"written": {"": progress.written}}).items()}
    return json.dumps({"format": 1, **plain, **records, "outcomes": list(map(asdict, progress.outcomes))})


def load(checkout: Checkout) -> Progress | None:
    path = checkout.state_dir / REBASE_FILE_NAME
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > 1:
            raise BadInput(f"{path} was written by a newer patchforge. Upgrade patchforge to end that rebase.")
        waiting, before, done, written = (
            parse_records(stored[name], path) if stored[name] else {}
            for name in ("waiting", "records_before", "done", "written")
        )
        outcomes = [Outcome(**item) for item in stored["outcomes"]]
        plain = {key: stored[key] for key in _PLAIN_KEYS if key in stored}
        return Progress(
            waiting=waiting, records_before=before, written=written[""], outcomes=outcomes, done=done, **plain
        )
    except (ValueError, LookupError, TypeError) as error:
        raise BadInput(f"{path} is damaged. Remove it, and look at the files with `git diff`.") from error
