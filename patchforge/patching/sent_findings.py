"""What a checkout holds, written down for a copy on another machine, which has no git history to tell that by."""

import json
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from patchforge.patching.history import History
from patchforge.patching.plan import Plan
from patchforge.patching.presence import Presence
from patchforge.patching.recognise import Recognised
from patchforge.patching.records import Record, dump_records, parse_records

FILE_NAME = "checkout.findings"


class _SentHistory(History):
    def __init__(self, ancestors: Collection[str]) -> None:
        super().__init__()
        self._ancestors = ancestors

    def includes(self, commit: str) -> bool:
        return commit in self._ancestors


def dump_findings(plan: Plan) -> str:
    patches = plan.in_order(plan.select(()))
    held = {patch: presence for patch in patches if (presence := plan.presence(patch))}
    found = {patch: presence.found for patch, presence in held.items() if presence.found}
    document = {
        "presences": {patch.name: vars(replace(presence, found=None)) for patch, presence in held.items()},
        "forms": {patch.name: (patch, *patch.earlier).index(it.form) for patch, it in found.items()},
        "records": dump_records({patch.name: Record(it.values, it.changes) for patch, it in found.items()}),
        "merged": [it for patch in patches if (it := patch.manifest.merged) and plan.history.includes(it)],
    }
    return json.dumps(document)


def adopt_findings(plan: Plan, file: Path) -> None:
    document = json.loads(file.read_bytes())
    records = parse_records(document["records"], file) if document["records"] else {}
    presences: dict[str, Presence | None] = {}
    for patch in plan.select(()):
        presence = Presence(**fields) if (fields := document["presences"].get(patch.name)) else None
        if presence and (record := records.get(patch.name)):
            form = (patch, *patch.earlier)[document["forms"][patch.name]]
            presence = replace(presence, found=Recognised(form, record.parameters, record.files))
        presences[patch.name] = presence
    plan.assume(presences, records, _SentHistory(document["merged"]))
