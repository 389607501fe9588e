from pathlib import Path

import click

from patchforge.authoring.branch import make_branch
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.experiment.arms import Choice, prepare, prerequisite_diffs
from patchforge.project import Project
from patchforge.reporting import pull_request
from patchforge.reporting.evidence import Evidence
from patchforge.reporting.html import write_report
from patchforge.reporting.readiness import readiness
from patchforge.results.store import Store
from patchforge.support.files import encode, write_atomically


@click.command()
@options.patch_name
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), metavar="FOLDER")
@click.option("--branch", metavar="NAME", help="Also commit the diff to this new local branch.")
@click.option("-m", "--message", help="Your own commit message, for --branch.")
@options.settings
@options.with_project
def command(
    project: Project, name: str, out: Path, branch: str | None, message: str | None, settings: dict[str, str]
) -> int:
    """Turn recorded evidence into a diff, the filled PR template and a readiness list. It never pushes.

    Exits 1 while an item of the list is open.
    """
    if bool(branch) != bool(message and message.strip()):
        raise click.UsageError("--branch and --message go together: the upstreams want the author's own words.")
    with prepare(project, Choice((name,), settings), None) as arms:
        evidence = Evidence.gather(Store(), arms.subject)
        items = readiness(arms, arms.required_patches()[0], evidence)
    if profile := evidence.skip_verdict:
        path = _write_keeping_edits(out / "COMMENT.md", pull_request.comment(profile))
        answer(
            {"verdict": "skip", "files": [path]},
            f"The profile's verdict is skip, so there is no change to propose. Post {path}",
        )
        return 0
    below = arms.subject.prerequisites
    needed = prerequisite_diffs(project, project.catalog.named(name), below) if below else {}
    commit = make_branch(arms.checkout.root, branch, arms.subject.diff, message, below) if branch and message else None
    files = [_write_keeping_edits(out / "PR.md", pull_request.body(arms.checkout, evidence))]
    for file, text in (
        (pull_request.DIFF_NAME, arms.subject.diff),
        *((pull_request.diff_name_of(other), diff) for other, diff in needed.items()),
        ("READINESS.md", pull_request.readiness_list(items)),
    ):
        write_atomically(out / file, encode(text))
        files.append(out / file)
    if evidence.current:
        files += write_report(evidence.current, {}, out / "report.html", out / "plots", "png")
    ready = all(item.ok for item in items)
    lines = [f"wrote {path}" for path in files] + ([f"branch {branch} is at {commit[:9]}"] if commit else [])
    lines += [
        f"ok    {item.name}" if item.ok else f"OPEN  {item.name}: {item.detail}\n      {item.command}" for item in items
    ]
    answer({"ready": ready, "readiness": items, "files": files, "commit": commit}, "\n".join(lines))
    return 0 if ready else 1


def _write_keeping_edits(path: Path, text: str) -> Path:
    """The author writes in this file, so a copy of what was generated tells whether it may be replaced."""
    generated, data = path.with_name(f".{path.name}.generated"), encode(text)
    if path.exists() and not (generated.exists() and generated.read_bytes() == path.read_bytes()):
        path = path.with_suffix(".new.md")
    else:
        write_atomically(generated, data)
    write_atomically(path, data)
    return path
