"""Patch folders: finding them, ordering them and settling their parameters."""

import copy
import graphlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from patchforge.patching.derived import PatchTemplates, patch_templates
from patchforge.patching.expansion import load_manifest
from patchforge.patching.manifest import Manifest, Parameter, Value, files_named
from patchforge.support.errors import BadInput, DoesNotFit, listed, suggest
from patchforge.support.files import bundled
from patchforge.workspace.sharing import counterpart, inverted
from patchforge.workspace.targets import Target

Values = Mapping[str, Value]

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True, eq=False)
class Patch:
    name: str
    folder: Path
    manifest: Manifest
    # The same patch as it rendered before its templates changed.
    earlier: tuple["Patch", ...] = ()

    @cached_property
    def templates(self) -> PatchTemplates:
        return patch_templates(self.folder, tuple(self.manifest.derived.items()))

    @property
    def defaults(self) -> dict[str, Value]:
        return {name: parameter.default for name, parameter in self.manifest.parameters.items()}

    @property
    def is_plain_text(self) -> bool:
        """Whether it writes the same text into every tree."""
        return not (self.manifest.parameters or self.manifest.facts or self.manifest.derived)

    def values(self, settings: Mapping[str, object]) -> dict[str, Value]:
        """The defaults, overridden by those of the settings that name a parameter of this patch."""
        values = self.defaults
        for name, parameter in self.manifest.parameters.items():
            if name in settings:
                values[name] = _read_value(name, parameter, spell(settings[name]))
        if reason := self.refusal(values):
            raise BadInput(f"{self.name}: {reason}")
        return values

    def offered(self, values: Values) -> dict[str, Value]:
        """Those of the values, perhaps an earlier form's, that it still has."""
        parameters = self.manifest.parameters
        return {name: it for name, it in values.items() if name in parameters and it in _domain(parameters[name])}

    def kept_from(self, form: "Patch", values: Values) -> dict[str, Value]:
        """What it keeps of the values when it replaces that form. An earlier form's default was nobody's choice."""
        defaults = {} if form is self else form.defaults
        return self.offered({name: it for name, it in values.items() if it != defaults.get(name)})

    def form_with(self, values: Values) -> "Patch":
        """The newest form that has just these parameters, or else this one."""
        return next((form for form in (self, *reversed(self.earlier)) if form.defaults.keys() == values.keys()), self)

    def refusal(self, values: Values) -> str | None:
        broken = (rule.reason for rule in self.manifest.refuse if self.templates.value(rule.when, values))
        return next(broken, None)

    def combinations(self, names: Iterable[str], fixed: Values) -> Iterator[dict[str, Value]]:
        """Every setting of the named parameters, refused ones too."""
        domains = {name: _domain(self.manifest.parameters[name]) for name in names}
        for chosen in itertools.product(*domains.values()):
            yield {**fixed, **dict(zip(domains, chosen, strict=True))}

    def settings(self, values: Values) -> list[str]:
        """The `--set` arguments that give these values."""
        defaults = self.defaults
        return [f"{name}={spell(value)}" for name, value in values.items() if value != defaults.get(name)]


def spell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _domain(parameter: Parameter) -> list[Value]:
    values: list[Value] = list(parameter.choices)
    if isinstance(parameter.default, bool):
        values = [False, True]
    elif isinstance(parameter.default, tuple):
        names = list(map(str, parameter.choices))
        values = [part for size in range(1, len(names) + 1) for part in itertools.combinations(names, size)]
    return sorted(values, key=lambda value: value != parameter.default)


def _read_value(name: str, parameter: Parameter, text: str) -> Value:
    known: Mapping[str, bool | int | str] = {str(choice).lower(): choice for choice in parameter.choices}
    if isinstance(parameter.default, bool):
        known = _BOOLEANS
    is_set = isinstance(parameter.default, tuple)
    words = [word.strip().lower() for word in (text.split(",") if is_set else [text])]
    if is_set and words == ["all"]:
        words = list(known)
    for word in words:
        if word not in known:
            raise BadInput(f"{name} cannot be '{word}'. {suggest(word, known)}")
    return tuple(str(known[word]) for word in known if word in words) if is_set else known[words[0]]


def load_patch(folder: Path) -> Patch:
    manifests = {folder: load_manifest(folder)}
    for name in manifests[folder].earlier:
        home = (folder / name).resolve()
        if folder not in home.parents:
            raise BadInput(f"{folder / 'patch.toml'}: `earlier` names {name}. Name a folder inside the patch's own.")
        manifests[home] = load_manifest(home)
    if all(manifest.marks for manifest in manifests.values()):  # A trace of any form is a trace of the patch.
        found = list(dict.fromkeys(mark for manifest in manifests.values() for mark in manifest.marks))
        files = [mark.file for mark in found]
        marks = tuple(sorted(found, key=lambda mark: files.index(mark.file)))
        manifests = {home: replace(manifest, marks=marks) for home, manifest in manifests.items()}
    current, *earlier = (Patch(folder.name, home, manifest) for home, manifest in manifests.items())
    return Patch(folder.name, folder, current.manifest, tuple(earlier))


class Catalog:
    """The shipped patches and the user's, which win on a clash of names."""

    def __init__(self, extra_folders: Iterable[Path] = (), targets: Iterable[Target] = ()) -> None:
        # For a checkout's target and a patch's, the paths in the second that the first holds too.
        self._shared = {
            (target.name, other): inverted(shared)
            for target in targets
            for layout in target.layouts
            for other, shared in layout.shares.items()
        }
        self._foreign: dict[str, dict[str, str]] = {}
        self._target: str | None = None
        self.patches: dict[str, Patch] = {}
        for folder in (bundled("templates"), *extra_folders):
            for path in (*sorted(folder.glob("*/patch.toml")), *folder.glob("patch.toml")):
                home = path.parent.resolve()
                self.patches[home.name] = load_patch(home)

    def seen_from(self, target: str) -> "Catalog":
        """One whose stacks leave out the patches that cannot be in a checkout of this target."""
        if self._target == target:
            return self
        seen = copy.copy(self)
        seen._target = target
        seen.__dict__.pop("_required_by", None)
        return seen

    def suits(self, patch: Patch, target: str) -> bool:
        """Whether it is for this target, or for another and only on files that the two share."""
        return self._is_akin(patch, target) and patch.name not in self.foreign_to(target)

    def foreign_to(self, target: str) -> dict[str, str]:
        """With the reason, those that need files which their own target does not share with this one."""
        if target not in self._foreign:
            reasons = self._foreign[target] = {}
            for patch in self.patches.values():
                shared = self._shared.get((target, patch.manifest.target))
                files = [
                    it for it in files_named(patch.manifest, created=True) if shared and not counterpart(it, shared)
                ]
                if files:
                    reasons[patch.name] = (
                        f"it needs {patch.manifest.target}'s {listed(files, 3)}, which {target} does not share"
                    )
            while above := {
                name: f"its prerequisite {required} is foreign"
                for name in self.patches.keys() - reasons.keys()
                for required in self._requires(name)
                if required in reasons
            }:
                reasons |= dict(sorted(above.items()))
        return self._foreign[target]

    def named(self, name: str, target: str | None = None) -> Patch:
        if name not in self.patches:
            raise BadInput(f"there is no patch '{name}'. {suggest(name, self.patches)}")
        patch = self.patches[name]
        if target and not self._is_akin(patch, target):
            raise BadInput(
                f"{name} is a patch for {patch.manifest.target}, but this is a checkout of {target}. "
                "Name the right one with -C."
            )
        if target and name in self.foreign_to(target):
            raise DoesNotFit(
                f"{name} is foreign: {self.foreign_to(target)[name]}. Name its own upstream's checkout with -C."
            )
        return patch

    def select(self, names: Sequence[str], target: str) -> list[Patch]:
        """The named patches, or else all for the target, each after those that it requires."""
        wanted = names or [name for name, patch in self.patches.items() if self.suits(patch, target)]
        # Those on request come last, so that a new one moves no other in a listing.
        usual = [] if names else [name for name in wanted if not self.patches[name].manifest.on_request]
        ordered = {patch.name: patch for group in (usual, wanted) for patch in self.with_prerequisites(group, target)}
        return [patch for name, patch in ordered.items() if name in wanted]

    def with_prerequisites(self, names: Iterable[str], target: str) -> list[Patch]:
        graph: dict[str, tuple[str, ...]] = {}
        pending = deque(names)
        while pending:
            patch = self.named(pending.popleft(), target)
            if patch.name in graph:
                continue
            for required in patch.manifest.requires:
                if required not in self.patches:
                    raise BadInput(
                        f"{patch.folder / 'patch.toml'}: `requires` names '{required}', which does not "
                        f"exist. {suggest(required, self.patches)}"
                    )
            graph[patch.name] = patch.manifest.requires
            pending += [name for name in patch.manifest.requires if name not in graph]
        try:
            return [self.patches[name] for name in graphlib.TopologicalSorter(graph).static_order()]
        except graphlib.CycleError as error:
            circle = " -> ".join(error.args[1])
            raise BadInput(f"patches require each other: {circle}. Remove one from `requires`.") from error

    def dependants(self, patch: Patch) -> list[Patch]:
        """Those that need it, directly or not, each after those that it requires."""
        names = self._reachable(patch.name, lambda name: self._required_by.get(name, ())) - {patch.name}
        return [other for other in self.stack_of(patch) if other.name in names] if names else []

    def stack_of(self, patch: Patch) -> list[Patch]:
        """All that are tied to it by `requires` in either direction, each after those that it requires."""
        target = self._target or patch.manifest.target

        def neighbours(name: str) -> list[str]:
            return [*self._requires(name), *self._required_by.get(name, ())]

        return self.with_prerequisites(sorted(self._reachable(patch.name, neighbours)), target)

    def _is_akin(self, patch: Patch, target: str) -> bool:
        return patch.manifest.target == target or (target, patch.manifest.target) in self._shared

    def _requires(self, name: str) -> list[str]:
        return [other for other in self.patches[name].manifest.requires if other in self.patches]

    @cached_property
    def _required_by(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        foreign = self.foreign_to(self._target) if self._target else {}
        for patch in self.patches.values():
            for required in () if patch.name in foreign else patch.manifest.requires:
                names.setdefault(required, []).append(patch.name)
        return names

    @staticmethod
    def _reachable(start: str, neighbours: Callable[[str], Iterable[str]]) -> set[str]:
        seen, pending = {start}, [start]
        while pending:
            pending += (new := set(neighbours(pending.pop())) - seen)
            seen |= new
        return seen


def check_settings(settings: Mapping[str, object], patches: Iterable[Patch]) -> None:
    known = [name for patch in patches for name in patch.manifest.parameters]
    for name in settings:
        if name not in known:
            raise BadInput(f"there is no parameter '{name}'. {suggest(name, known)}")
