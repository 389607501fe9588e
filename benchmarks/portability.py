"""How many patches made on one llama.cpp tree fit a later one, against `git apply` and `patch`.

    python benchmarks/portability.py EARLIER BASE LATER

Each patch undoes one hunk that upstream made in ggml-cuda between EARLIER and BASE: a real edit of BASE
that LATER does not hold. It is misplaced when it lands away from where git's diff of BASE and LATER maps it.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from patchforge.authoring.derive import as_rendered, derive
from patchforge.cxx.source import split_lines
from patchforge.patching import diffs
from patchforge.patching.render import make_all
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.trees import Edited, FileChange, Folder

SLACK_LINES = 3


def mapped(base: Path, later: Path, first: int, last: int) -> range:
    """The lines of `later` between the unchanged lines that surround first to last of `base`."""
    listing = subprocess.run(
        ["git", "diff", "--no-index", "--histogram", "-w", "-U0", base, later], capture_output=True, text=True
    )
    low, high = first, last
    for numbers in re.findall(r"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))?", listing.stdout):
        old, old_count, new, new_count = (int(number or 1) for number in numbers)
        old, new = old - bool(old_count), new - bool(new_count)
        shift = new + new_count - old - old_count
        low = first + shift if old + old_count < first else min(low, new) if old <= first else low
        high = last + shift if old + old_count <= last else new + new_count if old <= last else high
    return range(low - SLACK_LINES, high + SLACK_LINES + 1)


def by_program(command: list[str], path: str, text: str, diff: str, scratch: Path) -> str | None:
    (scratch / path).parent.mkdir(parents=True, exist_ok=True)
    (scratch / path).write_text(text)
    failed = subprocess.run(command, cwd=scratch, input=diff.encode(), capture_output=True).returncode
    return None if failed else (scratch / path).read_text()


def main(earlier: Path, base: Path, later: Path) -> None:
    target = Folder(later)
    counts: Counter[str] = Counter()
    for file in sorted(base.glob("ggml/src/ggml-cuda/*.cu*")):
        path = str(file.relative_to(base))
        if not (earlier / path).exists() or (text := target.read(path)) is None:
            continue
        lines, old = split_lines(file.read_text()), split_lines((earlier / path).read_text())
        for hunk in diffs.hunks(lines, old):
            edited = "".join([*lines[: hunk.old_start], *old[hunk.new_start : hunk.new_end], *lines[hunk.old_end :]])
            diff = diffs.unified(Folder(base), Edited(Folder(base), {path: edited}))
            with tempfile.TemporaryDirectory() as name:
                scratch = Path(name)
                edits = derive(path, FileChange("".join(lines), edited))
                try:
                    ours = make_all(target, map(as_rendered, edits)).read(path)
                except DoesNotFit:
                    ours = None
                results = {
                    "patchforge": ours,
                    "git apply": by_program(["git", "apply"], path, text, diff, scratch),
                    "patch": by_program(["patch", "-p1", "--force"], path, text, diff, scratch),
                }
            counts["patches"] += 1
            expected = mapped(file, later / path, hunk.old_start, hunk.old_end)
            for tool, result in results.items():
                if result is not None:
                    counts[f"{tool} fits"] += 1
                    if diffs.hunks(split_lines(text), split_lines(result))[0].old_start not in expected:
                        counts[f"{tool} misplaced"] += 1
                        print(f"misplaced by {tool}: {path}:{hunk.old_start + 1}")
    print(dict(sorted(counts.items())))


if __name__ == "__main__":
    main(*(Path(name).resolve() for name in sys.argv[1:]))
