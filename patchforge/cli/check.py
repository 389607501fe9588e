import click

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.backends.registry import backend_named
from patchforge.cli import comparing, options
from patchforge.cli.remote import elsewhere
from patchforge.experiment.arms import Choice, prepare
from patchforge.kernels.check import run_check
from patchforge.project import Project
from patchforge.results.store import Store


@click.command()
@options.patch_names
@options.settings
@click.option("--backend", type=click.Choice(["emulator", "hip", "cuda"]), help="[default: a GPU if there is one]")
@options.with_project
@elsewhere
def command(project: Project, names: tuple[str, ...], settings: dict[str, str], backend: str | None) -> int:
    """Lift the kernels out of the checkout, before and after the patch, and run them against a reference.

    It needs no upstream build. A wrong result, a mutation that survives or a new spill exits 1.
    """
    store, compiler = Store().check(), KernelCompiler.for_checking(backend_named(backend))
    with prepare(project, Choice(names, settings), None) as arms:
        return comparing.present([run_check(arms, patch, compiler, store) for patch in arms.required_patches()])
