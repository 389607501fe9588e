"""Lift named definitions out of a tree, with what they use, as the text that ships.

Each lifted piece sees the macros and declarations that were in force where it stood, and no others.
"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

from patchforge.cxx.declarations import Declaration
from patchforge.kernels.pieces import Conditional, Piece, SourcePieces
from patchforge.patching.manifest import Lift
from patchforge.patching.places import path_of, rooted_in
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.targets import Layout
from patchforge.workspace.trees import Tree

_WORD = re.compile(r"\b[A-Za-z_]\w*")
_USED_NAME = re.compile(r"(?<![\w.])(?<!->)(?<!std::)[A-Za-z_]\w*")
_QUALIFIED_NAME = re.compile(r"::\s*(\w+)")
_QUALIFIER = re.compile(r"(\w+)\s*::")
_PASTED = re.compile(r"\b(\w+)\s*##\s*(?=(\w+))")
_AMD_MACRO = re.compile(r"\b__(?:HIP|AMDGCN|AMDGPU|gfx|GFX)\w*")
_CALLED_NAME = re.compile(r"(\w+)\s*[(<]")
_LINE_MARK = re.compile(r'(?m)^(#line \d+ ")(.*"\n)')


@dataclass(frozen=True)
class Lifted:
    """Source text without its namespaces, and the macros that it defines or undefines."""

    text: str
    macros: frozenset[str]
    # Where it tests a macro that only AMD's compiler defines.
    amd_conditions: tuple[str, ...] = ()

    @property
    def code(self) -> str:
        """Equal for the same definitions, wherever in their files they stand."""
        return _LINE_MARK.sub("", self.text)

    def below(self, folder: str) -> "Lifted":
        """Compilers and debuggers then name its files as if they lay in this folder."""
        return replace(self, text=_LINE_MARK.sub(rf"\g<1>{folder}/\2", self.text))


def lift(tree: Tree, layout: Layout, lifts: Sequence[Lift], written_for: str = "") -> Lifted:
    layout = rooted_in(tree, layout, [wanted.file for wanted in lifts])
    parts = [_lift_file(tree, layout, wanted, path_of(wanted.file, layout, written_for)) for wanted in lifts]
    macros = frozenset[str]().union(*(part.macros for part in parts))
    conditions = tuple(condition for part in parts for condition in part.amd_conditions)
    return Lifted("\n".join(part.text for part in parts), macros, conditions)


def side_by_side(arms: Mapping[str, Lifted]) -> dict[str, str]:
    """Texts for one source file. Each starts from the macros that the first one found."""
    names = sorted(frozenset().union(*(lifted.macros for lifted in arms.values())))
    # A pop with nothing pushed does nothing.
    restore = "".join(f'#pragma pop_macro("{name}")\n#pragma push_macro("{name}")\n' for name in names)
    return {arm: restore + lifted.text for arm, lifted in arms.items()}


def _lift_file(tree: Tree, layout: Layout, wanted: Lift, path: str) -> Lifted:
    if tree.read(path) is None:
        raise DoesNotFit(f"{path}: expected this file, to lift its kernels, but it does not exist")
    selection = _Selection(SourcePieces(tree, layout, path, follow_includes=wanted.includes), path, wanted.provided)
    for name in (*wanted.names, *wanted.optional):
        if not selection.take_named(name) and name in wanted.names:
            raise DoesNotFit(f"{path}: expected a definition of {name}, to lift it, but found none")
    return selection.lifted()


class _Selection:
    """The pieces of a unit that some named ones need."""

    def __init__(self, unit: SourcePieces, path: str, provided: Sequence[str]) -> None:
        self._unit, self._path = unit, path
        self._declared: dict[str, list[tuple[Piece, Declaration]]] = defaultdict(list)
        self._macro_lines: dict[str, list[Piece]] = defaultdict(list)
        self._lines_inside: dict[Piece, list[Piece]] = defaultdict(list)
        is_provided = re.compile("|".join(map(fnmatch.translate, provided)) or "(?!)").match
        for piece in unit.pieces:
            if piece.inside:
                self._lines_inside[piece.inside].append(piece)
            if piece.kind == "condition" or is_provided(piece.name):
                continue
            if piece.declaration is None:
                self._macro_lines[piece.name].append(piece)
                continue
            for item in unit.declared_by[piece]:
                if piece.path == path or item.for_device:  # Headers also hold host code.
                    for name in filterfalse(is_provided, (item.name, *item.other_names)):
                        self._declared[name].append((piece, item))
        self._taken: set[Piece] = set()
        self._conditionals: set[Conditional] = set()
        self._named_macros: set[str] = set()
        # Those around the named pieces, which are the harness's to open.
        self._outer_namespaces: set[str] = set()

    def take_named(self, name: str) -> bool:
        """A named macro is for the harness, so it stays defined."""
        self._named_macros.add(name)
        defines = [piece for piece in self._macro_lines.get(name, ()) if piece.kind == "define"]
        self._outer_namespaces.update(part for _, item in self._declared.get(name, ()) for part in item.namespace)
        found = [*(piece for piece, _ in self._declared.get(name, ())), *defines]
        self._take([*found, *(needed for piece in defines for needed in self._needs(piece, len(self._unit.pieces)))])
        return bool(found)

    def _take(self, pending: list[Piece]) -> None:
        while pending:
            if (piece := pending.pop()) not in self._taken:
                self._taken.add(piece)
                pending += self._surrounding_lines(piece)
                above = self._unit.pieces[max(piece.position - 1, 0)]
                if piece.declaration and self._unit.declared_by.get(above) == [] and not above.text.endswith(";"):
                    pending.append(above)  # A macro on a line of its own that only decorates this.
                if piece.kind in ("declaration", "condition"):
                    pending += self._needs(piece, piece.position)

    def lifted(self) -> Lifted:
        self._take_undefs()
        pieces = sorted(self._taken, key=lambda piece: piece.position)
        inner = [line for piece in pieces for line in self._lines_inside.get(piece, ())]
        macros = frozenset(piece.name for piece in (*pieces, *inner) if piece.kind in ("define", "undef"))
        qualifiers = {name for piece in pieces for name in _QUALIFIER.findall(piece.skeleton)}
        qualifiers -= self._outer_namespaces
        text = "".join(_spelled(piece, qualifiers) for piece in pieces if piece.inside not in self._taken)
        conditions = (line for line in (*pieces, *inner) if line.kind == "condition")
        tested = [
            f"{found[0]} at {line.path}:{line.line}"
            for line in conditions
            if (found := _AMD_MACRO.search(line.skeleton))
        ]
        return Lifted(text, macros, tuple(dict.fromkeys(tested)))

    def _take_undefs(self) -> None:
        """A macro ends where it did. That may bring in conditions, and so further macros."""
        while True:
            first: dict[str, int] = {}
            for piece in self._unit.pieces:
                if piece.kind == "define" and (piece in self._taken or piece.inside in self._taken):
                    first.setdefault(piece.name, piece.position)
            undefs = [
                line
                for name, position in first.items()
                for line in self._macro_lines.get(name, ())
                if line not in self._taken
                and (line.kind == "push or pop" or (line.kind == "undef" and line.position > position))
                if name not in self._named_macros or line is not self._macro_lines[name][-1]
            ]
            if not undefs:
                return
            self._take(undefs)

    def _surrounding_lines(self, piece: Piece) -> Iterator[Piece]:
        """The `#if` lines around a piece, and the other ends of those that its text holds."""
        inner = (self._unit.conditional_of.get(line) for line in self._lines_inside.get(piece, ()))
        for conditional in (*(conditional for conditional, _ in piece.under), *filter(None, inner)):
            if conditional not in self._conditionals:
                self._conditionals.add(conditional)
                yield from conditional.lines

    def _needs(self, user: Piece, position: int) -> Iterator[Piece]:
        """A macro's text counts as the user's own, since it is expanded there."""
        texts, words = [user.skeleton], set[str]()
        for text in texts:
            for word in set(_WORD.findall(text)) - words:
                words.add(word)
                for define in self._defines_in_force(word, user, position):
                    texts.append(define.skeleton)
                    yield define
        if user.kind == "condition":
            return
        code = " ".join(texts)
        called, qualified = set(_CALLED_NAME.findall(code)), set(_QUALIFIED_NAME.findall(code))
        # The argument's half of a name that `##` forms is somewhere in the code.
        halves = set(re.findall(r"\w+", code)) if "##" in code else ()
        pasted = {
            name for head, tail in _PASTED.findall(code) for half in halves for name in (head + half, half + tail)
        }
        called |= pasted
        for name in {*_USED_NAME.findall(code), *pasted} & self._declared.keys():
            visible = self._visible(name, user, words, is_qualified=name in qualified)
            above = [item for piece, item in visible if piece.position <= position]
            for piece, item in visible:
                if name not in called and self._may_be_a_local(piece, item, user):
                    continue
                if _is_namesake_in_another_class(item, user, words):
                    continue
                completes = any(item.is_specialization or earlier.is_forward for earlier in above)
                if piece.position <= position or completes or (name in called and self._found_by_argument(item, user)):
                    yield piece

    def _defines_in_force(self, name: str, user: Piece, position: int) -> Iterator[Piece]:
        may_be_restored = False
        for line in reversed(self._macro_lines.get(name, ())):
            if line.position < position:
                may_be_restored |= line.kind == "push or pop"
                if line.kind == "define":
                    yield line
                if line.is_certain_for(user) and not may_be_restored:
                    return

    def _visible(
        self, name: str, user: Piece, words: set[str], *, is_qualified: bool
    ) -> list[tuple[Piece, Declaration]]:
        """Those in the nearest namespace around the user that has the name, or in one that it or a `using` names."""
        if user.declaration is None:
            return self._declared[name]
        own, named = user.declaration.namespace, words | self._unit.used_namespaces
        around = [(piece, item) for piece, item in self._declared[name] if item.namespace == own[: len(item.namespace)]]
        hiding = (item for piece, item in around if piece.position <= user.position and piece.is_certain_for(user))
        depth = 0 if is_qualified else max((len(item.namespace) for item in hiding), default=0)
        return [
            (piece, item)
            for piece, item in self._declared[name]
            if (len(item.namespace) >= depth if (piece, item) in around else item.namespace[-1] in named)
        ]

    def _may_be_a_local(self, piece: Piece, item: Declaration, user: Piece) -> bool:
        """A kernel's variable may share its name with a host function, or with a header's function such as `exp`."""
        in_kernel = all(own.for_device for own in self._unit.declared_by.get(user, ()))
        is_function = item.is_function and not item.other_names
        return is_function and (piece.path != self._path or (in_kernel and not item.for_device))

    def _found_by_argument(self, overload: Declaration, user: Piece) -> bool:
        """A template also sees a later overload that takes one of the unit's own types."""
        mentioned = (item for word in _WORD.findall(overload.head) for _, item in self._declared.get(word, ()))
        is_template = user.declaration is not None and user.declaration.is_template
        return is_template and overload.is_function and overload.for_device and any(item.is_type for item in mentioned)


def _is_namesake_in_another_class(item: Declaration, user: Piece, words: set[str]) -> bool:
    """The head of `A::run` does not call for `B::run`."""
    owners = [name.partition("::")[0] for name in item.other_names if "::" in name]
    return bool(owners and user.declaration and user.declaration.name == item.name and words.isdisjoint(owners))


def _spelled(piece: Piece, qualifiers: set[str]) -> str:
    if piece.kind not in ("declaration", "define"):
        return piece.text + "\n"
    # Namespaces that the code names are kept. Being inline, they hide nothing from the rest.
    kept = [name for name in piece.declaration.namespace if name in qualifiers] if piece.declaration else []
    opened, closed = "".join(f"inline namespace {name} {{\n" for name in kept), "}\n" * len(kept)
    # The harness or a system header may have defined the macro differently.
    reset = f"#undef {piece.name}\n" if piece.kind == "define" else ""
    return f'{reset}{opened}#line {piece.line} "{piece.path}"\n{piece.text}\n{closed}'
