"""Write down how a run was made, as commands that need neither patchforge nor this machine's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from patchforge.build.builder import ambient_variables
from patchforge.measure.built_arms import BuiltArm, BuiltArms, Call
from patchforge.measure.models import Model
from patchforge.results.model import CHECKOUT, PYTHON, ArmRecipe, Recipe, Step
from patchforge.results.provenance import relevant_environment, shareable


def recipe_of(
    built_arms: BuiltArms, calls: Mapping[str, Sequence[Call]], models: Sequence[Model] = (), inputs: Sequence[str] = ()
) -> Recipe:
    """`calls` are each arm's, with the names that files have for the reader. `inputs` are such names."""
    folder, scripts = built_arms.experiment.checkout.target.folder + "/", set[str]()

    def portable(step: Step) -> Step:
        """A script of the target's goes along with the commands, by its bare name."""
        scripts.update(word.removeprefix(folder) for word in step.argv if word.startswith(folder))
        return Step(tuple(Path(word).name if word.startswith(folder) else word for word in step.argv), step.environment)

    arms = []
    for arm in built_arms.arms:
        prepared, places = arm.prepared, _places(arm)
        is_plain = prepared.diff == built_arms.experiment.subject.diff
        build = tuple(map(portable, _build_steps(arm, places, built_arms.extra_targets)))
        work = tuple(portable(_work_step(arm, call, places)) for call in calls[arm.label])
        arms.append(
            ArmRecipe(arm.label, prepared.arm.ref, prepared.commit, None if is_plain else prepared.diff, build, work)
        )
    writers = [model.writer for model in models if model.writer]
    setup = tuple(Step((PYTHON, Path(script).name, *arguments)) for script, *arguments in writers)
    brought = (*(model.file_name for model in models if not model.writer), *inputs)
    return Recipe(tuple(arms), setup, tuple(sorted(scripts | {script for script, *_ in writers})), brought)


def _places(arm: BuiltArm) -> dict[str, object]:
    builder = arm.builder
    places: dict[str, object] = {"source": CHECKOUT, "build": f"{CHECKOUT}/build-{arm.label}", "python": PYTHON}
    places |= {"ccache": "", "jobs": builder.jobs or builder.variables["cpus"]}
    return places | {"bin": builder.templates.text(builder.recipe.outputs_from, builder.variables | places)}


def _build_steps(arm: BuiltArm, places: Mapping[str, object], extra_targets: Sequence[str]) -> list[Step]:
    builder, recipe = arm.builder, arm.builder.recipe
    variables = {**builder.variables, **places, "targets": (*recipe.targets, *extra_targets)}
    environment = shareable(ambient_variables()) | builder.toolchain.backend.environment()
    environment |= builder.environment(builder.wanted_environment, variables)
    steps = [
        Step(tuple(builder.templates.argv(words, variables)), environment)
        for words in (recipe.configure, recipe.compile)
        if words
    ]
    for name, pattern in recipe.newest_outputs.items():  # In a new build folder, only one file matches.
        search = ("find", str(places["bin"]), "-type", "f", "-name", PurePosixPath(pattern).name)
        steps.append(Step((*search, "-exec", "cp", "{}", f"{places['bin']}/{name}", ";")))
    return steps


def _work_step(arm: BuiltArm, call: Call, places: Mapping[str, object]) -> Step:
    argv = arm.argv(call, **places)
    importing = {"PYTHONPATH": str(places["bin"])} if PYTHON in argv else {}
    return Step(tuple(argv), relevant_environment(arm.environment(call, **places)) | importing)
