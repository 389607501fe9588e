"""How `rebase` does on real commits, against `git cherry-pick`.

    python benchmarks/rebasing.py CLONE REF COUNT DISTANCE PATH

Each of the last COUNT commits of REF that change PATH becomes a patch, and is moved DISTANCE commits back by both
tools. CLONE must be a clone that nothing else uses: its work tree is overwritten.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path


def main(clone: Path, ref: str, count: int, distance: int, path: str) -> None:
    def git(*arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", "-C", clone, *arguments], capture_output=True, text=True, check=check)

    def patchforge(patches: str, *arguments: str) -> tuple[int, dict]:
        command = [sys.executable, "-m", "patchforge", "--json", "-C", clone, "--patches", patches, *arguments]
        finished = subprocess.run(command, capture_output=True, text=True)
        return finished.returncode, json.loads(finished.stdout or json.dumps({"error": finished.stderr}))

    def start_from(commit: str) -> None:
        git("checkout", "--quiet", "--force", "--detach", commit)
        git("clean", "--quiet", "--force", "-d")

    def files() -> str:
        git("add", "--all")
        return git("write-tree", "--missing-ok").stdout

    counts: Counter[str] = Counter()
    for commit in git("rev-list", f"-{count}", "--first-parent", ref, "--", path).stdout.split():
        onto = f"{commit}~{distance + 1}"
        start_from(onto)
        picked = None if git("cherry-pick", "--no-commit", commit, check=False).returncode else files()
        start_from(onto)
        with tempfile.TemporaryDirectory() as patches:
            status, answer = patchforge(patches, "new", "p", "--commit", commit)
            if status:
                verdict = f"no patch: {answer['error'][-60:]}"
            else:
                status, answer = patchforge(patches, "rebase", "p")
                verdict = answer.get("error") or answer["patches"][0]["outcome"]
                if status:
                    patchforge(patches, "rebase", "--abort")
                    verdict += ", but abort left changes" * bool(git("status", "--porcelain").stdout)
                else:
                    rebased = files()
                    verdict += "" if picked is None else ", same bytes" if rebased == picked else ", OTHER BYTES"
                    start_from(onto)
                    patchforge(patches, "apply", "p")
                    verdict += ", but the folder does not fit by itself" * (files() != rebased)
        verdict = f"git {'conflicts' if picked is None else 'merges'}; {verdict}"
        counts[verdict] += 1
        print(commit[:9], verdict, flush=True)
    print(json.dumps(dict(sorted(counts.items())), indent=2))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), sys.argv[5])
