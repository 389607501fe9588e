"""Options that several commands share."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from patchforge.patching.project import Project
from patchforge.support.errors import PatchforgeError

Command = Callable[..., Any]
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class Amount(click.FloatRange):
    """A range of numbers. Click's own lets `nan` through, and every comparison with that is false."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def stack(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda function: functools.reduce(lambda inner, wrap: wrap(inner), reversed(decorators), function)


def _remember(ctx: click.Context, parameter: click.Parameter, value: object) -> None:
    if value:
        ctx.meta[str(parameter.name)] = value


def _project_of(ctx: click.Context) -> Project:
    directory = ctx.meta.get("directory")
    folders = [Path(name) for name in ctx.meta.get("patches", ())]
    for folder in folders:
        if not folder.is_dir():
            raise click.BadParameter(f"{folder} is not a folder.", param_hint="--patches")
    return Project(Path(directory) if directory else None, folders)


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember, help="Print one JSON document on stdout."
)


def with_project(function: Command) -> Command:
    """Adds -C, --patches and --json, and passes the project as the first argument."""

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> object:
        return function(_project_of(click.get_current_context()), *args, **kwargs)

    folder = functools.partial(
        click.option, type=click.Path(file_okay=False), metavar="DIR", expose_value=False, callback=_remember
    )
    return stack(
        folder("-C", "directory", help="The checkout.  [default: the one around the current folder]"),
        folder("--patches", multiple=True, help="A folder of your own patches, with any targets in targets/."),
        json_option,
    )(call)


def complete_patch(ctx: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    try:
        return [name for name in _project_of(ctx).catalog.patches if name.startswith(prefix)]
    except (PatchforgeError, click.BadParameter):
        return []


def _settings(ctx: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"'{pair}' is not KEY=VALUE; `patchforge list` shows the parameters.")
    split = (pair.partition("=") for pair in pairs)
    return {key.strip().lower().replace("-", "_"): value for key, _, value in split}


def settings_option(flag: str, name: str, text: str) -> Callable[[Command], Command]:
    return click.option(flag, name, multiple=True, metavar="KEY=VALUE", callback=_settings, help=text)


patch_names = click.argument("names", nargs=-1, metavar="[PATCH]...", shell_complete=complete_patch)
patch_name = click.argument("name", metavar="PATCH", shell_complete=complete_patch)
settings = settings_option("--set", "settings", "Set a patch's parameter.")
added_files = click.option(
    "--add",
    "added",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Take this file or folder in too, as `git add` before the command would. Repeatable.",
)
writing = stack(
    click.option("--dry-run", is_flag=True, help="Print the diff and write nothing."),
    click.option("--force", is_flag=True, help="Overwrite edited lines, keeping a backup, or take out committed ones."),
)
