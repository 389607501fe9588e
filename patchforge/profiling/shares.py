"""How much GPU time a patch's kernels take in a trace, and whether that is worth a patch."""

from collections.abc import Sequence

from msgspec.structs import replace

from patchforge.cxx.symbols import short_name, spelling, split_name
from patchforge.formats.kernel_trace import Kernels
from patchforge.patching.catalog import Patch
from patchforge.patching.manifest import Profile, ProfiledKernel
from patchforge.profiling.phases import Phases
from patchforge.results.payloads import KernelShare, PhaseCalls, Shares
from patchforge.support.errors import BadInput

THRESHOLD_PERCENT = 5.0
_OTHERS_LISTED = 5


def _matching(name: str, kernels: Sequence[ProfiledKernel]) -> ProfiledKernel | None:
    bare, arguments = split_name(name)
    for kernel in kernels:
        pairs = zip(kernel.arguments, arguments, strict=False)
        same = len(arguments) >= len(kernel.arguments) and all(
            want in ("*", got) or spelling(want) == got for want, got in pairs
        )
        if bare == kernel.name and same:
            return kernel
    return None


def profile_of(patch: Patch) -> Profile:
    if patch.manifest.profile is None:
        raise BadInput(f"{patch.name} does not say which kernels it changes. Add a [profile] table to its patch.toml.")
    return patch.manifest.profile


def shares_of(patch: Patch, phases: Phases, threshold_percent: float) -> tuple[Shares, list[str]]:
    """The figures and verdict, and the warnings."""
    profile = profile_of(patch)
    wanted = phases.decode if profile.phase == "decode" else phases.prefill
    kernels = wanted or phases.whole
    window = profile.phase if wanted else "decode" if kernels is phases.decode else "whole process"
    total_ns = sum(usage.total_ns for usage in kernels.values()) or 1
    matches = {name: kernel for name in kernels if (kernel := _matching(name, profile.kernels))}
    ranked = sorted(kernels, key=lambda name: -kernels[name].total_ns)
    others = [name for name in ranked if name not in matches][:_OTHERS_LISTED]
    share = 100 * sum(kernels[name].total_ns for name in matches) / total_ns
    shown = {kernel.selects for kernel in matches.values()}
    # Kernels that never ran have no share of any phase.
    is_known = bool(wanted) or (not matches and kernels is not phases.decode)
    shares = Shares(
        patch=patch.name,
        share_percent=share,
        threshold_percent=threshold_percent,
        verdict=("patch" if matches and share >= threshold_percent else "skip") if is_known else "unknown",
        window=window,
        total_ns=total_ns,
        selected=tuple(kernel.selects for kernel in profile.kernels if kernel.selects and kernel.selects in shown),
        kernels=tuple(
            KernelShare(
                short_name(name),
                kernels[name].calls,
                kernels[name].total_ns,
                100 * kernels[name].total_ns / total_ns,
                name in matches,
            )
            for name in ranked
            if name in matches or name in others
        ),
    )
    notes = []
    if not is_known:
        notes.append(
            f"There is no verdict, since the trace does not show {profile.phase} apart, and that share can be much "
            f"larger or smaller. Give the run's --log, or --phase {profile.phase} if the trace holds nothing else."
        )
    bare = [
        name
        for name in kernels
        if any(split_name(name) == (item.name, ()) for item in profile.kernels if item.arguments)
    ]
    if bare:
        raise BadInput(
            f"the trace names {bare[0][:60]} without its template arguments, which tell the modes apart. "
            "Record it with whole names."
        )
    if profile.prefill_only and phases.prefill is not None and phases.decode is not None:
        calls = tuple(
            PhaseCalls(kernel.name, _calls(phases.prefill, kernel), _calls(phases.decode, kernel))
            for kernel in profile.kernels
        )
        strayed = tuple(item.name for item in calls if item.decode and item.name in profile.prefill_only)
        shares = replace(shares, phases=calls, strayed=strayed)
        notes.append(f"Decode made {sum(usage.calls for usage in phases.decode.values())} dispatches in all.")
    elif profile.prefill_only:
        notes.append(
            "This trace does not tell prefill from decode. "
            f"Pass --decode-from too, to show that decode never runs {profile.prefill_only[0]}."
        )
    return shares, notes


def _calls(kernels: Kernels, wanted: ProfiledKernel) -> int:
    return sum(usage.calls for name, usage in kernels.items() if _matching(name, [wanted]))
