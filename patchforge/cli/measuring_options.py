"""Options that the commands which compare arms share."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import click

from patchforge.cli import options
from patchforge.cli.options import Command
from patchforge.commands.requests import GuardOptions
from patchforge.devices.backends import BACKENDS
from patchforge.measure.arms import BuildOptions, ComparisonFlags

_WITH_ATTACHED_VALUE = ("-C", "-D", "-j")


class PassingThrough(click.Command):
    """Hands what follows `--`, or the first option that it does not know, to the upstream's program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {
            name: not (option.is_flag or option.count)
            for option in self.get_params(ctx)
            if isinstance(option, click.Option)
            for name in (*option.opts, *option.secondary_opts)
        }
        own: list[str] = []
        passed: list[str] = []
        words, into = iter(args), own
        for word in words:
            name = word.partition("=")[0]
            if word == "--":
                passed += words
            elif word[:2] in _WITH_ATTACHED_VALUE and len(word) > 2:
                into = own
                own.append(word)
            elif name in known:
                into = own
                own += [word, *itertools.islice(words, int(known[name] and name == word))]
            else:
                # A long option that we do not know is more likely a slip of ours, and needs the `--`.
                into = passed if word.startswith("-") and not word.startswith("--") else into
                (own if word.startswith("--") else into).append(word)
        ctx.meta["passed"] = tuple(passed)
        return super().parse_args(ctx, own)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGUMENT...]"]


def passed_arguments() -> tuple[str, ...]:
    return tuple(click.get_current_context().meta.get("passed", ()))


def gathered(name: str, kind: Any, *decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Collects the options named like the fields of a dataclass into one argument."""

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            own = {key: kwargs.pop(key) for key in kind.__dataclass_fields__ if key in kwargs}
            return function(*args, **{name: kind(**own)}, **kwargs)

        return options.stack(*decorators)(call)

    return decorate


_SECONDS = options.Amount(min=0)
_JOBS = click.option("-j", "--jobs", type=click.IntRange(min=1), help="Parallel compilers.  [default: one a core]")
_BASELINE = click.option("--baseline", metavar="REF", help="Compare with this commit, branch or other checkout.")


def _build_options(*backends: str) -> Callable[[Command], Command]:
    return gathered(
        "build",
        BuildOptions,
        click.option("--backend", type=click.Choice(backends), help="[default: the best that `doctor` finds]"),
        click.option("--arch", "architecture", metavar="ARCH", help="Such as gfx1151 or sm_90.  [default: this GPU's]"),
        click.option("-D", "defines", multiple=True, metavar="NAME=VALUE", help="A CMake definition for every arm."),
        _JOBS,
    )


build_options = _build_options(*(name for name, backend in BACKENDS.items() if not backend.is_emulated))
build_or_emulator_options = _build_options(*BACKENDS)
guard_options = gathered(
    "guarding",
    GuardOptions,
    click.option("--no-guard", is_flag=True, help="Do not lock or watch the GPU; the result is marked unguarded."),
    click.option("--idle", "idle_seconds", type=_SECONDS, metavar="SECONDS", help="Quiet to wait for.  [default: 10]"),
    click.option(
        "--max-wait",
        "max_wait_seconds",
        type=_SECONDS,
        metavar="SECONDS",
        help="Then exit 75.  [default: 1800]",
    ),
)
measuring_option = click.option(
    "--measuring",
    type=click.Choice(["auto", "both", "patched", "off"]),
    default="auto",
    help="Which arms get the patch's measuring mode.  [default: both, on the backends that need it]",
)
_CHOICE = (
    options.patch_names,
    options.settings,
    _BASELINE,
    measuring_option,
    click.option("--mutation", metavar="NAME", help="Break the patched arm on purpose, to see a failure."),
)
choice_options = gathered("choice", ComparisonFlags, *_CHOICE)
asm_options = options.stack(
    gathered("choice", ComparisonFlags, options.patch_names, options.settings, _BASELINE),
    gathered(
        "build",
        BuildOptions,
        click.option("-D", "defines", multiple=True, metavar="NAME=VALUE", help="A macro that the GPU code tests."),
        _JOBS,
    ),
)
bench_choice_options = gathered(
    "choice",
    ComparisonFlags,
    *_CHOICE,
    options.settings_option("--baseline-set", "baseline_settings", "Compare with the patch at other parameters."),
    click.option("--on-off", "pairing", flag_value="on-off", help="One build, with its run-time switch on and off."),
    click.option(
        "--a-a", "pairing", flag_value="a-a", help="The baseline against itself, to see this machine's noise."
    ),
)
model_option = click.option(
    "-m", "--model", "models", multiple=True, metavar="MODEL", help="A model, or synthetic:NAME. Repeatable."
)
rounds_option = click.option("--rounds", type=click.IntRange(3, 1000), help="Alternated rounds.  [default: 3]")
