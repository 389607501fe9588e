import click

from patchforge.backends.protocol import Gpu
from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.project import Project
from patchforge.workflows.doctor import diagnose


@click.command()
@options.with_project
def command(project: Project) -> None:
    """Try the compilers and the GPU with a small program, and say what to install or set."""
    found = diagnose()
    lines = [
        "GPUs",
        *(list(map(_describe, found.gpus)) or ["  none"]),
        *(["Vulkan devices"] if found.vulkan.devices else []),
        *(
            f"  {device.number}: {device.name}, driver {device.driver}"
            + " (`--backend vulkan` uses it)" * device.is_used
            for device in found.vulkan.devices
        ),
        "Tools",
        *(f"  {tool.name:<14} {tool.version or f'missing: {tool.how_to_get}'}" for tool in found.tools),
        *(
            [
                f"ROCm is in {rocm.root}",
                *(f"  {name:<10} {'found' if is_there else 'missing'}" for name, is_there in rocm.packages.items()),
            ]
            if (rocm := found.rocm)
            else []
        ),
        "A small test program",
        *(f"  {name:<10} {', '.join(trial.steps) or 'does not compile'}" for name, trial in found.trials.items()),
        *([f"  {'vulkan':<10} compiles"] if found.vulkan.compiles else []),
        "Evidence",
        *(f"  {proof.level:<10} {'yes' if proof.possible else 'no ':<4} {proof.what}" for proof in found.evidence),
        f"Backend for build, test and bench: {found.backend}",
        f"Results are in {found.data}, and caches in {found.cache}",
        *(["To put right", *(f"  - {item}" for item in found.advice)] if found.advice else []),
    ]
    answer(found, "\n".join(lines))


def _describe(gpu: Gpu) -> str:
    return "  " + ", ".join(filter(None, (gpu.name, gpu.architecture, gpu.memory, f"driver {gpu.driver}")))
