"""The ledger of a set of patches, generated from their manifests."""

from collections.abc import Iterable

import msgspec

from patchforge.patching.catalog import Patch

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
