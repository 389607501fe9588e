"""The commands that get a checkout, and put patches in and out of it."""

import sys
import textwrap
from pathlib import Path

import click

from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.patching.catalog import Patch, check_settings, spell
from patchforge.patching.plan import Plan
from patchforge.patching.project import Project
from patchforge.patching.records import REBASE_FILE_NAME
from patchforge.patching.state import State, Status
from patchforge.reporting.patches import describe, warn
from patchforge.support.errors import DoesNotFit
from patchforge.support.files import encode
from patchforge.support.progress import say
from patchforge.workspace import obtain
from patchforge.workspace.git import Git


def carry_out(plan: Plan, *, dry_run: bool) -> None:
    backup = None if dry_run else plan.write()
    warn(plan)
    document = {
        "target": plan.checkout.target.name,
        "dry_run": dry_run,
        "patches": plan.steps,
        "files": list(plan.changes),
        "backup": backup,
    }
    if dry_run:
        diff = plan.diff()
        for step in plan.steps:
            if step.action == "skipped":
                say(f"{step.name}: skipped ({step.detail})")
        answer({**document, "diff": diff}, lambda: _write_bytes(diff))
    else:
        answer(document, describe(plan) + (f"\nThe overwritten files are kept in {backup}" if backup else ""))


def _write_bytes(text: str) -> None:
    sys.stdout.buffer.write(encode(text))


@click.command("list")
@click.option("--ledger", is_flag=True, help="Print the patches as a LOCAL_FIXES.md.")
@options.with_project
def list_command(project: Project, ledger: bool) -> None:
    """List the patches, their parameters and the targets."""
    patches = list(project.catalog.patches.values())
    targets = list(project.targets.values())
    document = {
        "patches": [
            {
                "name": patch.name,
                "target": patch.manifest.target,
                "summary": patch.manifest.summary,
                "requires": patch.manifest.requires,
                "parameters": patch.manifest.parameters,
                "ledger": patch.manifest.ledger,
            }
            for patch in patches
        ],
        "targets": [
            {"name": item.name, "description": item.description, "repository": item.repository} for item in targets
        ],
    }
    if ledger:
        from patchforge.reporting.patches import local_fixes

        answer(document, local_fixes(patches))
        return
    lines = ["Patches", *map(_describe_patch, patches), "Targets"]
    answer(document, "\n".join(lines + [f"  {target.name}: {target.description}" for target in targets]))


def _describe_patch(patch: Patch) -> str:
    manifest = patch.manifest
    needs = f", requires {', '.join(manifest.requires)}" if manifest.requires else ""
    lines = [f"  {patch.name} ({manifest.target}{needs})", f"    {manifest.summary}"]
    for name, parameter in manifest.parameters.items():
        kind = "any of" if isinstance(parameter.default, tuple) else "one of"
        choices = ", ".join(map(str, parameter.choices)) or "true, false"
        lines.append(f"    --set {name}={spell(parameter.default)}  ({kind} {choices})")
        lines += textwrap.wrap(parameter.description, 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return "\n".join(lines) + "\n"


@click.command("status")
@options.patch_names
@options.settings
@options.with_project
def status_command(project: Project, names: tuple[str, ...], settings: dict[str, str]) -> None:
    """Show the state of each patch. With --set, a patch applied with other parameters is outdated."""
    with project.planning() as plan:
        foreign = plan.catalog.foreign_to(plan.checkout.target.name)
        others = [name for name in names if name not in foreign]
        patches = plan.select(others) if others or not names else []
        check_settings(settings, [*patches, *(plan.catalog.named(name) for name in names)])
        statuses = [plan.status(patch, plan.values(patch, settings) if settings else None) for patch in patches]
    statuses += [Status(name, State.FOREIGN, why) for name, why in foreign.items() if name in names or not names]
    rows = [
        {
            "name": status.name,
            "state": status.state.value,
            "reason": status.reason,
            "parameters": dict(status.found.values) if status.found else None,
        }
        for status in statuses
    ]
    checkout = project.checkout
    width = max((len(status.name) for status in statuses), default=0)
    lines = [
        f"  {status.name:<{width}}  {status.state:<10}  {status.reason}".replace("\n", "\n" + " " * (width + 16))
        for status in statuses
    ]
    if is_rebasing := (checkout.state_dir / REBASE_FILE_NAME).exists():
        lines.append("A rebase is under way. End it with `patchforge rebase --continue` or `--abort`.")
    answer(
        {
            "target": checkout.target.name,
            "layout": checkout.layout.name,
            "root": checkout.root,
            "patches": rows,
            "rebasing": is_rebasing,
        },
        "\n".join([f"{checkout.target.name} at {checkout.root}", *lines]),
    )


@click.command("apply")
@options.patch_names
@options.settings
@options.writing
@click.option(
    "--profile", type=options.EXISTING_FILE, help="Patch only the kernels that this trace shows, if they matter."
)
@click.option("--threshold", type=options.Amount(0, 100), metavar="PERCENT", help="For --profile.  [default: 5]")
@options.with_project
def apply_command(
    project: Project,
    names: tuple[str, ...],
    settings: dict[str, str],
    dry_run: bool,
    force: bool,
    profile: Path | None,
    threshold: float | None,
) -> None:
    """Render patches (default: all that the checkout needs) and write them, together or not at all."""
    if profile:
        from patchforge.cli.serving import present
        from patchforge.commands.profile import gate

        gating = gate(project, names, profile, threshold)
        if gating.verdict:
            present(gating.verdict)
            raise DoesNotFit(gating.refusal)
        settings = gating.settings | settings
    with project.planning() as plan:
        plan.apply(names, settings, force=force)
        carry_out(plan, dry_run=dry_run)


@click.command("revert")
@options.patch_names
@options.writing
@options.with_project
def revert_command(project: Project, names: tuple[str, ...], dry_run: bool, force: bool) -> None:
    """Take patches (default: all) out again. Your own edits elsewhere in the same files stay."""
    with project.planning() as plan:
        plan.revert(plan.select(names), force=force, for_now=not names)
        carry_out(plan, dry_run=dry_run)


@click.command("checkout")
@click.argument("target")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--ref", help="The branch, tag or commit to check out.")
@click.option("--snapshot", metavar="VERSION", help="A version of the upstream's package, `newest` or `pinned`.")
@click.option("--repository", metavar="URL", help="Clone this fork or mirror instead.")
@options.with_project
def checkout_command(
    project: Project, target: str, folder: Path, ref: str | None, snapshot: str | None, repository: str | None
) -> None:
    """Get an upstream into a new folder: a git clone, or a snapshot from a package on PyPI."""
    if snapshot and (ref or repository):
        raise click.UsageError("--snapshot cannot go with --ref or --repository.")
    upstream = project.target(target)
    if snapshot:
        snapshot = obtain.snapshot(upstream, folder, snapshot)
    else:
        obtain.clone(upstream, folder, ref, repository)
    commit = (Git(folder).ask("rev-parse", "HEAD") or "").strip()
    document = {"target": target, "root": folder.resolve(), "commit": commit, "snapshot": snapshot}
    answer(document, f"{target} {commit[:9]} is in {folder}")
