"""What commands do with a finished plan."""

import sys

from patchforge.cli.output import answer
from patchforge.patching.plan import Plan
from patchforge.reporting.plans import describe, warn
from patchforge.support.files import encode
from patchforge.support.progress import say


def carry_out(plan: Plan, *, dry_run: bool) -> None:
    backup = None if dry_run else plan.write()
    warn(plan)
    document = {
        "target": plan.checkout.target.name,
        "dry_run": dry_run,
        "patches": plan.steps,
        "files": list(plan.changes),
        "backup": backup,
    }
    if dry_run:
        diff = plan.diff()
        for step in plan.steps:
            if step.action == "skipped":
                say(f"{step.name}: skipped ({step.detail})")
        answer({**document, "diff": diff}, lambda: _write_bytes(diff))
    else:
        answer(document, describe(plan) + (f"\nThe overwritten files are kept in {backup}" if backup else ""))


def _write_bytes(text: str) -> None:
    sys.stdout.buffer.write(encode(text))
