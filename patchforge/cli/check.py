import click

from patchforge.backends.registry import BACKENDS
from patchforge.cli import options
from patchforge.cli.serving import on_option, serve
from patchforge.experiment.arms import BuildOptions, Choice
from patchforge.project import Project
from patchforge.workflows.check import check
from patchforge.workflows.requests import CheckRequest

_KERNEL_BACKENDS = [name for name, backend in BACKENDS.items() if backend.needs_gpu or backend.is_emulated]


@click.command()
@options.patch_names
@options.settings
@click.option("--backend", type=click.Choice(_KERNEL_BACKENDS), help="[default: a GPU if there is one]")
@options.with_project
@on_option
def command(
    project: Project, names: tuple[str, ...], settings: dict[str, str], backend: str | None, addresses: tuple[str, ...]
) -> int:
    """Lift the kernels out of the checkout, before and after the patch, and run them against a reference.

    It needs no upstream build. A wrong result, a mutation that survives or a new spill exits 1.
    """
    return serve(project, check, CheckRequest(choice=Choice(names, settings), build=BuildOptions(backend)), addresses)
