import textwrap

import click

from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.patching.catalog import Patch, spell
from patchforge.project import Project


@click.command()
@click.option("--ledger", is_flag=True, help="Print the patches as a LOCAL_FIXES.md.")
@options.with_project
def command(project: Project, ledger: bool) -> None:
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
        from patchforge.reporting.local_fixes import local_fixes

        answer(document, local_fixes(patches))
        return
    lines = ["Patches", *map(_describe, patches), "Targets"]
    answer(document, "\n".join(lines + [f"  {target.name}: {target.description}" for target in targets]))


def _describe(patch: Patch) -> str:
    manifest = patch.manifest
    needs = f", requires {', '.join(manifest.requires)}" if manifest.requires else ""
    lines = [f"  {patch.name} ({manifest.target}{needs})", f"    {manifest.summary}"]
    for name, parameter in manifest.parameters.items():
        kind = "any of" if isinstance(parameter.default, tuple) else "one of"
        choices = ", ".join(map(str, parameter.choices)) or "true, false"
        lines.append(f"    --set {name}={spell(parameter.default)}  ({kind} {choices})")
        lines += textwrap.wrap(parameter.description, 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return "\n".join(lines) + "\n"
