"""What commands do with a finished plan."""

import sys

from patchforge.cli.output import answer
from patchforge.patching.plan import Plan
from patchforge.support.files import encode
from patchforge.support.progress import say


def describe(plan: Plan) -> str:
    lines = [f"{step.name}: {step.action}" + (f" ({step.detail})" if step.detail else "") for step in plan.steps]
    return "\n".join([*lines, *(f"  {path}" for path in plan.changes)])


def warn(plan: Plan) -> None:
    for notice in plan.notices:
        say(f"warning: {notice}")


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
        answer({**document, "diff": diff}, lambda: _write_bytes(diff))
    else:
        answer(document, describe(plan) + (f"\nThe overwritten files are kept in {backup}" if backup else ""))


def _write_bytes(text: str) -> None:
    sys.stdout.buffer.write(encode(text))
