import click

from patchforge.building.diagnosis import diagnose
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.project import Project


@click.command()
@options.with_project
def command(project: Project) -> None:
    """Show the compilers, GPUs and profilers found, what can be proved here, and how to get the rest."""
    found = diagnose()
    lines = [
        "GPUs",
        *([f"  {gpu.name}, {gpu.architecture}, {gpu.memory}, driver {gpu.driver}" for gpu in found.gpus] or ["  none"]),
        "Tools",
        *(f"  {tool.name:<10} {tool.version or f'missing: {tool.how_to_get}'}" for tool in found.tools),
        "Evidence",
        *(f"  {proof.level:<10} {'yes' if proof.possible else 'no ':<4} {proof.what}" for proof in found.evidence),
        f"Backend for build, test and bench: {found.backend}",
        f"Results are in {found.data}, and caches in {found.cache}",
    ]
    answer(found, "\n".join(lines))
