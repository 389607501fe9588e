"""`pr`: the folder that a pull request is made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from patchforge.authoring.branch import make_branch
from patchforge.experiment.arms import Choice
from patchforge.experiment.preparing import prepare
from patchforge.project import Project
from patchforge.reporting import pull_request
from patchforge.reporting.evidence import Evidence
from patchforge.reporting.html import write_report
from patchforge.reporting.prerequisites import prerequisite_diffs
from patchforge.reporting.readiness import Readiness
from patchforge.reporting.reproduction import DIFF_NAME, Reproduction
from patchforge.results.store import Store
from patchforge.support.files import encode, write_atomically
from patchforge.workflows.answers import Answer


@dataclass(frozen=True)
class PullRequestRequest:
    """`branch` and `message` go together."""

    name: str
    settings: Mapping[str, str]
    folder: str
    branch: str | None = None
    message: str | None = None


def prepare_pull_request(project: Project, request: PullRequestRequest) -> Answer:
    out, branch, message = Path(request.folder), request.branch, request.message
    with prepare(project, Choice((request.name,), request.settings), None) as experiment:
        patch, subject = experiment.required_patches()[0], experiment.subject
        evidence = Evidence.gather(Store(), subject)
        items = Readiness(project, experiment, patch, request.settings, evidence).items()
    if profile := evidence.skip_verdict:
        path = _write_keeping_edits(out / "COMMENT.md", pull_request.comment(profile))
        text = f"The profile's verdict is skip, so there is no change to propose. Post {path}"
        return Answer({"verdict": "skip", "files": [path]}, text=text)
    below = subject.prerequisites
    needed = prerequisite_diffs(project, patch, below) if below else {}
    reproduction = Reproduction(project, experiment)
    body = pull_request.body(experiment.checkout, patch, evidence, reproduction)
    commit = make_branch(experiment.checkout.root, branch, subject.diff, message, below) if branch and message else None
    files = [_write_keeping_edits(out / "PR.md", body)]
    texts = {
        DIFF_NAME: subject.diff,
        **{f"needs-{name}.diff": diff for name, diff in needed.items()},
        "READINESS.md": pull_request.readiness_list(items),
        **reproduction.files,
    }
    for name, text in texts.items():
        write_atomically(out / name, encode(text))
        files.append(out / name)
    if evidence.current:
        files += write_report(evidence.current, {}, out / "report.html", out / "plots", "png")
    ready = all(item.ok for item in items)
    lines = [f"wrote {path}" for path in files] + ([f"branch {branch} is at {commit[:9]}"] if commit else [])
    lines += [
        f"ok    {item.name}" if item.ok else f"OPEN  {item.name}: {item.detail}\n      {item.command}" for item in items
    ]
    document = {"ready": ready, "readiness": items, "files": files, "commit": commit}
    return Answer(document, text="\n".join(lines), succeeded=ready)


def _write_keeping_edits(path: Path, text: str) -> Path:
    """The author writes in this file, so a copy of what was generated tells whether it may be replaced."""
    generated, data = path.with_name(f".{path.name}.generated"), encode(text)
    if path.exists() and not (generated.exists() and generated.read_bytes() == path.read_bytes()):
        path = path.with_suffix(".new.md")
    else:
        write_atomically(generated, data)
    write_atomically(path, data)
    return path
