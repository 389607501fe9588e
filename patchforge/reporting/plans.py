"""What to say about a plan of edits."""

from patchforge.patching.plan import Plan
from patchforge.support.progress import say


def describe(plan: Plan) -> str:
    lines = [f"{step.name}: {step.action}" + (f" ({step.detail})" if step.detail else "") for step in plan.steps]
    return "\n".join([*lines, *(f"  {path}" for path in plan.changes)])


def warn(plan: Plan) -> None:
    for notice in plan.notices:
        say(f"warning: {notice}")
