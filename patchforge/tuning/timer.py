"""The target's timer: one process for each model, which times its tests with any calls handed to variants."""

import statistics
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import msgspec

from patchforge.formats.text import last_trouble
from patchforge.results.model import Sample
from patchforge.support import process
from patchforge.support.errors import BadInput, Failed
from patchforge.tuning.entries import Call, ModelTest

# By the text of a call.
Routes = Mapping[str, Path]

# One timing repeats its test for about so long, within these counts.
_SECONDS, _FEWEST, _MOST = 0.03, 3, 12
_PATIENCE_S, _PATIENCE_FOR_A_VARIANT_S = 1800, 120
# Another order of summation may send a token to other experts, which moves the logits by less than this.
_FARTHEST = 0.25

T = TypeVar("T")


class _Test(msgspec.Struct):
    prompt: int
    generated: int
    depth: int


class _Timing(msgspec.Struct):
    # The logits' mean squared error against those with no variant, over their mean square.
    distance: float
    costs: dict[str, float]
    seconds: list[float]


class ModelTimer:
    """A process that a variant has brought down is started again."""

    def __init__(self, model: str, argv: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self._argv, self._environment, self._log = argv, environment, log
        self._stack, self._repetitions = ExitStack(), dict[ModelTest, int]()
        self._talk: process.Conversation | None = None
        self.tests = [ModelTest(model, it.depth, it.prompt, it.generated) for it in self._start()]
        if len(set(self.tests)) < len(self.tests) or any(it.prompt and it.generated for it in self.tests):
            self.close()
            raise BadInput(
                "after `--`, only the sizes of batches and the depths may have several values. Leave out -pg."
            )

    def close(self) -> None:
        self._talk = None
        self._stack.close()

    def calls_of(self, test: ModelTest, routes: Routes) -> list[Call]:
        timing = self._timing(test, routes, 0 if test in self._repetitions else 1)
        for seconds in timing.seconds:
            self._repetitions[test] = min(max(round(_SECONDS / seconds), _FEWEST), _MOST)
        total = sum(timing.costs.values()) or 1
        return [Call(test, text, cost / total) for text, cost in timing.costs.items()]

    def sample(self, test: ModelTest, routes: Routes) -> Sample:
        """Raises Failed if the variants crash, or change the model's outputs."""
        timing = self._timing(test, routes, self._repetitions[test])
        if not timing.costs:
            raise BadInput(f"{test.name} replayed the kernels of an earlier variant, so this tree cannot be tuned.")
        if timing.distance > _FARTHEST:
            raise Failed(f"it gives other logits in {test.name}: their relative error is {timing.distance:.2g}")
        return Sample(test.model, test.name, test.tokens / statistics.median(timing.seconds))

    def _timing(self, test: ModelTest, routes: Routes, repetitions: int) -> _Timing:
        if self._talk is None:
            self._start()
        words = (self.tests.index(test), repetitions, *(it for route in routes.items() for it in route))
        return self._answer("\t".join(map(str, words)), _Timing, _PATIENCE_FOR_A_VARIANT_S if routes else _PATIENCE_S)

    def _start(self) -> list[_Test]:
        self._talk = self._stack.enter_context(process.conversation(self._argv, self._environment, self._log))
        try:
            return self._answer(None, list[_Test], _PATIENCE_S)
        except Failed as error:
            advice = "Check the arguments after `--`, and that all the models fit into the GPU's memory together"
            raise BadInput(f"{error}\n{advice}.") from error

    def _answer(self, question: str | None, kind: type[T], timeout: float) -> T:
        assert self._talk
        if (line := self._talk.answer_to(question, timeout)) and line.startswith(("{", "[")):
            return msgspec.json.decode(line, type=kind)
        self.close()
        lines = self._log.read_text(errors="replace").rpartition("\n$ ")[2].splitlines()
        said = (last_trouble(lines) or (0, line or lines[-1]))[1]
        raise Failed(f"the timer {'timed out' if line is None else 'stopped'}: {said}. The whole log is {self._log}")
