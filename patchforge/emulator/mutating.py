"""Show that the tests could fail: break the changed lines that ran, one at a time."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from msgspec.structs import replace

from patchforge.build.builder import BuildFailed
from patchforge.build.instrumenting import HANG_SECONDS
from patchforge.emulator.arms import EmulatedArms
from patchforge.emulator.build import EmulatedBuild, Gap
from patchforge.emulator.code import Code
from patchforge.emulator.outline import outline_of
from patchforge.emulator.testing import NoVerdict, run_emulated_tests
from patchforge.emulator.work import Work
from patchforge.measure.changes import RAN, Place
from patchforge.results.model import Run
from patchforge.results.payloads import MutationFate, Tests
from patchforge.support.progress import say

MOST_MUTATIONS = 12
_OPERATORS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "+": "-", "-": "+", "+=": "-=", "-=": "+=", "*": "+"}
_OPERATORS |= {"==": "!=", "!=": "==", "&&": "||", "||": "&&", "<<": ">>", ">>": "<<", "&": "|", "|": "&", "%": "/"}
# The likeliest mistakes first. Only an operator has spaces on both sides, or on neither between two operands.
_RULES = (
    (re.compile(r"\b(?:__sync(?:threads|warp)|__builtin_amdgcn_s_barrier)\(\)"), lambda _: "(void) 0"),
    (re.compile(r"(?<= )[<>]=?(?= )"), _OPERATORS.__getitem__),
    (re.compile(r"(?<= )(?:[-+=!]=|&&|\|\||<<|>>|[-+*&|%])(?= )|(?<=[\w)\]])\*(?=[\w(])"), _OPERATORS.__getitem__),
    (re.compile(r"(?<![\w.])(?:0|[1-9]\d*)(?![\w.])"), lambda number: str(int(number) + 1)),
    (re.compile(r"(?<![\w.])\d+\.\d*(?=f?(?![\w.]))"), lambda number: str(2 * float(number) + 1)),
)
_Mutation = tuple[Place, re.Match[str], str]


def with_mutations(run: Run, arms: EmulatedArms, work: Work, seconds: float) -> Run:
    """`seconds` is how long the tests took. A mutation that takes much longer is not judged, unless a block hangs."""
    tests = run.details
    assert isinstance(tests, Tests) and tests.emulated
    only = None if work.own else work.only or ",".join(tests.emulated.reaching)
    timeout = min(work.timeout, 3 * seconds + 4 * HANG_SECONDS)
    work = dataclasses.replace(work, only=only, timeout=timeout, shrinks=False)
    lines = [
        Place(it.file, at) for it in tests.emulated.lines if it.state in RAN for at in range(it.first, it.last + 1)
    ]
    by_line = [_mutations_of(arms.patched.code, place) for place in lines]
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_line)))
    fates = itertools.islice(filter(None, (_fate_of(it, arms, work) for it in in_turn)), MOST_MUTATIONS)
    return replace(run, details=replace(tests, emulated=replace(tests.emulated, mutations=tuple(fates))))


def _mutations_of(code: Code, place: Place) -> Iterator[_Mutation]:
    line = outline_of(code.text(place.file)).lines[place.line - 1]
    for pattern, replacement in () if re.match(r"\s*#\s*(?!define)", line) else _RULES:
        yield from ((place, found, replacement(found[0])) for found in pattern.finditer(line))


def _fate_of(mutation: _Mutation, arms: EmulatedArms, work: Work) -> MutationFate | None:
    """None if it does not compile."""
    (place, found, new), build = mutation, arms.patched
    lines = build.code.text(place.file).split("\n")
    lines[place.line - 1] = lines[place.line - 1][: found.start()] + new + lines[place.line - 1][found.end() :]
    code = Code(build.code.sources.with_changes({place.file: "\n".join(lines)}), arms.experiment.checkout.layout)
    code.builtins, name = build.code.builtins, f"{place}:{found.start() + 1}: `{found[0]}` to `{new}`"
    say(f"trying the mutation {name}")
    mutated = dataclasses.replace(arms, patched=EmulatedBuild(build.label, code, build.setup, build.watched))
    timed_out = MutationFate(name, None, "it timed out")
    try:
        tests = run_emulated_tests(mutated, work)[0].details
    except (BuildFailed, Gap):
        return None
    except NoVerdict:
        return timed_out
    assert isinstance(tests, Tests)
    if by := next(iter((*tests.new_failures, *tests.newly_unsupported)), None):
        return MutationFate(name, True, by)
    return timed_out if tests.suites[build.label].problem else MutationFate(name, False, "")
