"""Other cases in a real build of the upstream's test program: the user's own, or those that it otherwise only times."""

import dataclasses
import posixpath
import re
from collections.abc import Callable, Mapping

from patchforge.cases.listed import Listed
from patchforge.cases.own import OwnCases
from patchforge.measure.built_arms import BuiltArms, Call
from patchforge.measure.preparing import Experiment
from patchforge.support import cache
from patchforge.support.errors import BadInput, Failed
from patchforge.support.files import decode
from patchforge.workspace.sources import Sources
from patchforge.workspace.targets import script_of

_VARIABLE = "PATCHFORGE_CASES"
_FOLDER = "patchforge"
_LISTED = re.compile(r"^patchforge-case\t(.*)\t(.*)\t(\w+)$", re.MULTILINE)


def taking_own_cases(experiment: Experiment) -> Experiment:
    checkout = experiment.checkout
    hooks = checkout.part(checkout.layout.own_cases, "cases of your own")
    header, emulation = script_of(checkout.target, hooks.header), checkout.layout.emulation
    folder = posixpath.join(posixpath.dirname(hooks.file), _FOLDER)
    headers = {f"{folder}/{it.name}": decode(it.read_bytes()) for it in header.parent.glob("*.h")}

    def edited(sources: Sources) -> Sources:
        text = _replaced(sources, hooks.file, hooks.replacements, "take your cases. Add them to it by hand")
        for substitution in emulation.substitutions if emulation else ():
            text = text.replace(substitution.find, substitution.text)
        return sources.with_changes(headers | {hooks.file: f'#include "{_FOLDER}/{header.name}"\n{text}'})

    return _in_every_arm(experiment, edited)


def testing_timed_cases(experiment: Experiment) -> Experiment:
    """The usual cases are mostly smaller, and can pass a variant that is fast because it leaves out work."""
    if not (hooks := experiment.checkout.layout.own_cases) or not hooks.with_timed_cases:
        return experiment

    def edited(sources: Sources) -> Sources:
        loss = "test the cases that it times. Tune with --model"
        return sources.with_changes({hooks.file: _replaced(sources, hooks.file, hooks.with_timed_cases, loss)})

    return _in_every_arm(experiment, edited)


def _replaced(sources: Sources, file: str, replacements: Mapping[str, str], loss: str) -> str:
    text = decode(sources.read(file)) if file in sources.files else ""
    for old, new in replacements.items():
        if old not in text:
            raise BadInput(f"{file} lacks `{old}`, so it cannot {loss}.")
        text = text.replace(old, new)
    return text


def _in_every_arm(experiment: Experiment, edited: Callable[[Sources], Sources]) -> Experiment:
    arms = (
        dataclasses.replace(arm, sources=edited(arm.sources), plain_sources=edited(arm.plain_sources))
        for arm in experiment.arms
    )
    return dataclasses.replace(experiment, arms=tuple(arms))


def selecting(own: OwnCases, built_arms: BuiltArms) -> tuple[str, dict[str, str]]:
    """The operations of these cases, and the variables with which the test program has no others."""
    checkout, arm, log = built_arms.experiment.checkout, built_arms.candidate, cache.LOGS.use() / "own-cases.log"

    def listed(cases: str) -> str:
        call = Call(checkout.part(checkout.layout.test, "tests"), (), {"only": "none"}, {_VARIABLE: cases})
        log.unlink(missing_ok=True)
        finished = arm.run(call, log)
        if refusal := re.search(r".* cannot be .*, so\n.*", finished.stdout):
            raise BadInput(f"{' '.join(refusal[0].split())}. Correct --case.")
        if cases == "list" and not finished.ok:
            built_arms.blame_the_machine(arm, call, finished, log)
            raise Failed(f"the {arm.label} arm's test program {finished.ending} while listing its cases: see {log}")
        if finished.status < 0:
            raise BadInput(f"the operation does not allow such a case: {finished.tail(1)}. Choose other parameters.")
        return finished.stdout

    known = [Listed(it[0], it[1], (), 0, maker=it[2]) for it in _LISTED.findall(listed("list"))]
    cases, origins = own.among(known, checkout, cut_down=False), {case.key: case for case in known}
    lines = "\n".join(f"{it.maker}\t{origins[it.origin].parameters}\t{it.spelled_changes}" for it in cases)
    listed(lines)
    return ",".join(dict.fromkeys(case.operation for case in cases)), {_VARIABLE: lines}
