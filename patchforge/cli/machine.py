"""The commands about this machine."""

import click
from rich.filesize import decimal

from patchforge.cli import options
from patchforge.cli.output import answer
from patchforge.commands.cache import prune
from patchforge.commands.doctor import diagnose, fetch_compiler
from patchforge.devices.protocol import Gpu
from patchforge.patching.project import Project
from patchforge.reporting.phrases import Table
from patchforge.reporting.terminal import print_table
from patchforge.support import cache
from patchforge.support.files import cache_dir


@click.command("doctor")
@options.with_project
def doctor_command(project: Project) -> None:
    """Try the compilers and the GPU with a small program, and say what to install or set."""
    found = diagnose()
    lines = [
        "GPUs",
        *(list(map(_describe_trial, found.gpus)) or ["  none"]),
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


def _describe_trial(gpu: Gpu) -> str:
    return "  " + ", ".join(filter(None, (gpu.name, gpu.architecture, gpu.memory, f"driver {gpu.driver}")))


_PARTS = {part.name: part for part in cache.PARTS}


@click.group("cache", invoke_without_command=True)
@options.with_project
def cache_command(project: Project) -> None:
    """Show what the cache holds. Each part is trimmed to its bound when a command that used it ends."""
    if click.get_current_context().invoked_subcommand:
        return
    held = [(part, len(part.entries()), cache.size_of(part.path)) for part in cache.PARTS]
    parts = [{**vars(part), "entries": entries, "bytes": size} for part, entries, size in held]
    rows = [(part.name, str(entries), decimal(size), _bound_of(part), part.holds) for part, entries, size in held]
    total = sum(size for _, _, size in held)
    caption = f"{decimal(total)} in {cache_dir()}. `patchforge cache prune` empties it."
    table = Table(("part", "entries", "size", "bound", "holds"), rows, caption)
    answer({"folder": cache_dir(), "bytes": total, "parts": parts}, lambda: print_table(table))


def _bound_of(part: cache.Part) -> str:
    return f"{part.max_bytes // cache.GIB} GiB" if part.max_bytes else f"{part.max_entries} entries"


@cache_command.command("fetch-compiler")
@options.with_project
def fetch_compiler_command(project: Project) -> None:
    """Download a current Clang with ROCm's headers, for `asm` and `check`. It needs Debian, and no root."""
    fetched = fetch_compiler()
    answer({"compiler": fetched.version, "path": fetched.clang}, f"{fetched.version} is in {fetched.root.parent}")


@cache_command.command("prune")
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)), metavar="[PART]...")
@click.option("--keep-days", type=options.Amount(0, 36500), default=0, metavar="N", help="Keep what was used since.")
@options.with_project
def prune_command(project: Project, parts: tuple[str, ...], keep_days: float) -> None:
    """Empty the cache, or these parts of it. Results stay, and so does all that a running command uses."""
    outcomes = prune([_PARTS[name] for name in parts or _PARTS], keep_days)
    freed = sum(outcome.freed_bytes for outcome in outcomes)
    lines = [
        *(f"left {outcome.name}, which a running command uses" for outcome in outcomes if outcome.in_use),
        *(f"left {path}, which holds work of your own" for outcome in outcomes for path in outcome.kept),
        f"freed {decimal(freed)}",
    ]
    answer({"freed_bytes": freed, "parts": outcomes}, "\n".join(lines))
