"""`test`."""

from pathlib import Path

from patchforge.experiment.models import resolve_models
from patchforge.experiment.quality import compare_outputs
from patchforge.experiment.testing import run_tests
from patchforge.project import Project
from patchforge.results.store import Store
from patchforge.support.errors import BadInput
from patchforge.workflows.answers import Answer
from patchforge.workflows.equipment import builder_for, lineup_for
from patchforge.workflows.requests import TestRequest


def test(project: Project, request: TestRequest) -> Answer:
    if request.text and not Path(request.text).is_file():
        raise BadInput(f"the text {request.text} is not a file. Check the path.")
    store, builder, checkout = Store().check(), builder_for(project, request.build), project.checkout
    builder.toolchain.require_gpu()
    models = resolve_models([request.model], checkout.target, builder.toolchain.backend.name) if request.model else []
    targets = builder.part(checkout.layout.quality, "a comparison of outputs").targets if models else ()
    lineup = lineup_for(project, request.choice, builder, targets)
    results = [run_tests(lineup, store, request.arguments, request.only, request.timeout)]
    if request.text:
        results.append(compare_outputs(lineup, store, models[0], Path(request.text), request.timeout))
    return Answer.of(results)
