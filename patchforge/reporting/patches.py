"""What a plan does to a checkout, and the ledger of the shipped patches."""

from collections.abc import Iterable

import msgspec

from patchforge.patching.catalog import Patch
from patchforge.patching.plan import Plan
from patchforge.support.progress import say


def describe(plan: Plan) -> str:
    lines = [f"{step.name}: {step.action}" + (f" ({step.detail})" if step.detail else "") for step in plan.steps]
    return "\n".join([*lines, *(f"  {path}" for path in plan.changes)])


def warn(plan: Plan) -> None:
    for notice in plan.notices:
        say(f"warning: {notice}")


_HEADER = "# Local fixes\n\nGenerated from the patch manifests by `patchforge list --ledger`; edit those."
_LABELS = {"way_back": "Way back", "upstream": "Upstream status"}


def local_fixes(patches: Iterable[Patch]) -> str:
    sections = [_HEADER]
    for number, patch in enumerate(patches, 1):
        manifest = patch.manifest
        facts = [
            f"- **{_LABELS.get(name, name.capitalize())}.** {' '.join(text.split())}"
            for name, text in msgspec.structs.asdict(manifest.ledger).items()
            if text
        ]
        sections += [f"## {number}. {patch.name} ({manifest.target})", manifest.summary, "\n".join(facts)]
    return "\n\n".join(filter(None, sections))
