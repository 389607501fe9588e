"""`test`."""

from pathlib import Path

from patchforge.emulation.testing import Work, run_emulated_tests
from patchforge.experiment.arms import Choice
from patchforge.experiment.models import resolve_models, write_missing
from patchforge.experiment.quality import compare_outputs
from patchforge.experiment.testing import run_tests
from patchforge.project import Project
from patchforge.results.model import Result
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.workflows.answers import Answer
from patchforge.workflows.equipment import backend_for, builder_for, emulated_arms, lineup_for
from patchforge.workflows.requests import BuildOptions, TestRequest


def test(project: Project, request: TestRequest) -> Answer:
    if backend_for(project, request.build).is_emulated:
        return _emulated(project, request)
    if request.sample:
        raise BadInput("--sample is for the emulator. Add `--backend emulator`, or narrow the cases with -o.")
    text = text_file(request.text)
    store, builder, checkout = Store().check(), builder_for(project, request.build), project.checkout
    builder.toolchain.require_gpu()
    models = resolve_models([request.model], checkout.target, builder.toolchain.backend.name) if request.model else []
    write_missing(models, checkout.target)
    targets = builder.part(checkout.layout.quality, "a comparison of outputs").targets if models else ()
    lineup = lineup_for(project, request.choice, builder, targets)
    results = [run_tests(lineup, store, request.arguments, request.only, request.timeout)]
    if text:
        results.append(compare_outputs(lineup, store, models[0], text, request.timeout))
    return Answer.of(results)


def text_file(name: str | None) -> Path | None:
    if name and not Path(name).is_file():
        raise BadInput(f"the text {name} is not a file. Check the path.")
    return Path(name) if name else None


def _emulated(project: Project, request: TestRequest) -> Answer:
    if request.model:
        raise BadInput("the emulator runs no model. Leave out --model and --text, or name another backend.")
    store, work = Store().check(), Work(request.timeout, request.only, request.arguments, request.sample)
    return Answer.of([emulated_tests(project, request.choice, request.build, work, store)])


def emulated_tests(project: Project, choice: Choice, options: BuildOptions, work: Work, store: Store) -> Result:
    with emulated_arms(project, choice, options) as arms:
        run, cases = run_emulated_tests(arms, work)
    return store.finish(run, cases)
