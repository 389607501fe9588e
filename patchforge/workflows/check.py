"""`check`."""

from patchforge.backends.kernel_compiler import KernelCompiler, require_lifted_kernels
from patchforge.backends.registry import backend_named
from patchforge.experiment.preparing import prepare
from patchforge.kernels.check import run_check
from patchforge.project import Project
from patchforge.results.store import Store
from patchforge.workflows.answers import Answer
from patchforge.workflows.requests import CheckRequest


def check(project: Project, request: CheckRequest) -> Answer:
    require_lifted_kernels(backend := backend_named(request.build.backend))
    store, compiler = Store().check(), KernelCompiler.for_checking(backend)
    with prepare(project, request.choice) as experiment:
        return Answer.of([run_check(experiment, patch, compiler, store) for patch in experiment.required_patches()])
