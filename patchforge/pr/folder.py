"""`pr`: the folder that a pull request is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from patchforge.authoring.branch import make_branch
from patchforge.devices.backends import visible_gpus
from patchforge.measure.arms import ComparisonFlags
from patchforge.measure.preparing import prepare
from patchforge.patching.project import Project
from patchforge.pr.body import body, comment, readiness_list
from patchforge.pr.evidence import Evidence
from patchforge.pr.generated_folder import GeneratedFolder
from patchforge.pr.readiness import Item, Readiness
from patchforge.pr.reproduction import DIFF_NAME, Reproduction, as_committed, groundwork_of
from patchforge.reporting.answers import Answer
from patchforge.reporting.html import write_report
from patchforge.results.publishing import as_plain_text, without_folders, without_private_parts
from patchforge.results.store import Store
from patchforge.support.progress import warn_once
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.revisions import committed_tree


@dataclass(frozen=True)
class PullRequestRequest:
    """`branch` and `message` go together."""

    name: str
    settings: Mapping[str, str]
    folder: str
    branch: str | None = None
    message: str | None = None


def prepare_pull_request(project: Project, request: PullRequestRequest) -> Answer:
    out, branch, message = GeneratedFolder(Path(request.folder)), request.branch, request.message
    with prepare(project, ComparisonFlags((request.name,), request.settings)) as experiment:
        patch, subject = experiment.required_patches()[0], experiment.subject
        evidence = Evidence.gather(Store(), subject)
        readiness = Readiness(project, experiment, patch, request.settings, evidence)
        items, needs_a_gpu = readiness.items(), readiness.needs_a_gpu
    evidence = replace(evidence, results=[as_plain_text(without_private_parts(it)) for it in evidence.results])
    if profile := evidence.skip_verdict:
        out.write_keeping_edits("COMMENT.md", comment(profile))
        (path,) = _finished(out, experiment.checkout)
        text = f"The profile's verdict is skip, so there is no change to propose. Post {path}"
        return Answer({"verdict": "skip", "files": [path]}, text=text)
    below, groundwork = subject.prerequisites, groundwork_of(project, experiment)
    if not groundwork.suffices:
        detail = "it rests on edits beside its lines that are neither committed nor attached"
        items.append(Item("the diff fits the base commit", False, detail, "commit those edits, or take them out"))
    reproduction, committed = Reproduction(experiment, groundwork), committed_tree(experiment.checkout)
    text = body(experiment.checkout, patch, evidence, reproduction)
    commit = make_branch(experiment.checkout.root, branch, subject.diff, message, below) if branch and message else None
    out.write_keeping_edits("PR.md", text)
    texts = {
        DIFF_NAME: subject.diff,
        **{f"needs-{name}.diff": diff for name, diff in groundwork.needed.items()},
        "READINESS.md": without_folders(readiness_list(items)),
        **reproduction.files,
    }
    for name, text in texts.items():
        out.write(name, as_committed(text, committed) if name.endswith(".diff") else text)
    if evidence.concluded:
        out.set_aside("report.html")
        out.add(write_report(evidence.concluded, {}, out.path / "report.html", out.path / "plots", "png"))
    files = _finished(out, experiment.checkout)
    ready = all(item.ok for item in items)
    lines = [f"wrote {path}" for path in files] + ([f"branch {branch} is at {commit[:9]}"] if commit else [])
    lines += [
        f"ok    {item.name}" if item.ok else f"OPEN  {item.name}: {item.detail}\n      {item.command}" for item in items
    ]
    if not ready and needs_a_gpu and not visible_gpus():
        lines.append("This machine has no GPU. Run `test` and `bench` on one that has, or add `--on HOST`.")
    document = {"ready": ready, "readiness": items, "files": files, "commit": commit}
    return Answer(document, text="\n".join(lines), succeeded=ready)


def _finished(out: GeneratedFolder, checkout: Checkout) -> list[Path]:
    out.finish()
    if out.path.resolve().is_relative_to(checkout.root):
        if checkout.git_dir:
            out.hide_from_git()
        else:
            warn_once(f"{out.path} is inside a checkout with no git, so its files make every result stale.")
    return out.files
