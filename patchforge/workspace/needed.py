"""Which of the files that git does not track a build reads. That shows in what its scripts and sources name."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from patchforge.cxx.source import CODE_ENDINGS

BUILD_FILES = ("CMakeLists.txt", ".cmake", "Makefile", "makefile", ".mk", "meson.build", "Cargo.toml", "build.rs")
# A build reads these wherever they are, by a flag or by its own custom.
_ALWAYS_READ = (".cmake", "Cargo.lock", ".cargo/config.toml", "rust-toolchain.toml")
_SCRIPTS = (*BUILD_FILES, ".py", ".sh", ".pl", ".in")
_CODE = (*CODE_ENDINGS, ".rs", ".inc", ".def", ".hh", ".hxx", ".ipp", ".tcc", ".S", ".s")
# Their languages find them by a module's name, and their test runners by looking around.
_MODULES = (".py", ".rs")

_DIRECTIVE = re.compile(r'#\s*(?:include|embed|define|(?:el)?if)\b[^\n"<]*(["<])([^">\n]+)')
_WHOLE_FOLDER = re.compile(r"(?i)\baux_source_directory\s*\(\s*\"?([^\s\"]+)")
_EMBEDDING = re.compile(r'(?:incbin|include(?:_bytes|_str)?!\()\s*\\?"([^"\\\n]+)')
_COMMENT = re.compile(r"(?m)(?:^|\s)#(?!\s*include).*")
_VARIABLE = re.compile(r"\{\{.*?\}\}|\$\w*\{[^}\s]*\}|\$\([^)\s]*\)|\$\w+|\{\w*\}|@\w+@|%s?")
_QUOTED = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")
_WORD = re.compile(r"""[^\s"'();,:=<>|&\\\[\]]+""")
_RECURSIVE = re.compile(r"RECURSE|\*\*|rglob|os\.walk")
_ANY = "\0"


@dataclass(frozen=True)
class _Mention:
    """A word that may be a path, in which _ANY stands for a variable."""

    word: str
    # That of the file that holds it.
    folder: str
    may_be_a_folder: bool = False
    is_recursive: bool = False
    # As in `#include "name"`, which looks beside its file first.
    prefers_its_folder: bool = False


class Candidates:
    """Files that may or may not be read. `links` are those among them that lead to folders."""

    def __init__(
        self, paths: Iterable[str], others: Iterable[str] = (), links: Collection[str] = (), *, is_sparing: bool = False
    ) -> None:
        """A folder that holds one of the `others` is never taken as a whole.

        With `is_sparing`, a name that one of the `others` has does not also stand for its namesakes elsewhere.
        """
        self._links, self._others = links, set(others)
        self._taken_names = set(map(posixpath.basename, self._others)) if is_sparing else set()
        self._by_name: dict[str, set[str]] = defaultdict(set)
        self._below: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            self._by_name[posixpath.basename(path)].add(path)
            for folder in _folders_of(path):
                self._below[folder].add(path)
        self._mixed = {
            "",
            *(it for folder in set(map(posixpath.dirname, self._others)) for it in _folders_of(f"{folder}/")),
        }

    def named_by(self, readers: Iterable[str], read: Callable[[str], str], commands: str = "") -> set[str]:
        """Those that the readers name, or `commands` do, and those that these name in turn."""
        if not self._by_name:
            return set()
        readers = set(readers)
        # A script counts only if something runs it.
        scripts = Candidates((path for path in readers if path.endswith(_SCRIPTS)), readers)
        pending = [path for path in readers if path.endswith((*BUILD_FILES, *_CODE))]
        found, seen, mentions = set[str](), set(pending), set(_in_a_script(commands, ""))
        while mentions or pending:
            for path in pending:
                mentions.update(_mentions_in(path, read(path)))
            named = {path for mention in mentions for path in self._meant_by(mention)}
            run = {path for mention in mentions if "*" not in mention.word for path in scripts._meant_by(mention)}
            pending = [path for path in (named | run) - seen if path.endswith((*_SCRIPTS, *_CODE))]
            found, seen, mentions = found | named, seen | named | run, set()
        return found

    def _meant_by(self, mention: _Mention) -> Iterator[str]:
        word = re.sub(rf"^(?:{_ANY}/|\.\.?/)+", "", posixpath.normpath(mention.word))
        pattern, (parent, _, name) = word.replace(_ANY, "*"), word.rpartition("/")
        places = {posixpath.normpath(posixpath.join(mention.folder, mention.word.removeprefix(f"{_ANY}/"))), word}
        for step in word.split("/"):
            yield from (path for path in self._by_name.get(step, ()) if path in self._links)
        beside, namesakes = (
            posixpath.normpath(posixpath.join(mention.folder, mention.word)),
            self._by_name.get(name, set()),
        )
        if mention.prefers_its_folder and (beside in self._others or beside in namesakes):
            yield from namesakes & {beside}
        elif not re.search(f"[*?{_ANY}]", name):
            is_open = name not in self._taken_names
            yield from (it for it in namesakes if it in places or (is_open and _ends_as(it, pattern)))
            for place in places - self._mixed if mention.may_be_a_folder else ():
                yield from (path for path in self._below.get(place, ()) if not _is_hidden(path))
        elif re.search(r"\.\w+$", name) or (name == "*" and parent.strip(f"{_ANY}*/")):
            for place in (place.replace(_ANY, "*") for place in places):
                top = posixpath.dirname(re.split(r"[*?]", place)[0])
                for path in fnmatch.filter(self._below.get(top, ()), place.replace("**/", "*")):
                    if (mention.is_recursive or path.count("/") == place.count("/")) and not _is_hidden(path):
                        yield path


def read_without_naming(candidates: Iterable[str], tracked: Iterable[str]) -> set[str]:
    """Settings that a build looks for, and modules in or below a package of the same language."""
    packages = {(posixpath.dirname(path), path[-3:]) for path in tracked if path.endswith(_MODULES) and "/" in path}
    return {
        path
        for path in candidates
        if path.endswith(_ALWAYS_READ)
        or path in BUILD_FILES
        or any((folder, path[-3:]) in packages for folder in _folders_of(path))
    }


def is_source(path: str) -> bool:
    return path.endswith((*BUILD_FILES, *_CODE, *_MODULES))


def _mentions_in(path: str, text: str) -> Iterator[_Mention]:
    folder = posixpath.dirname(path)
    if path.endswith(_SCRIPTS):
        yield from _in_a_script(text, folder)
        for inner in _WHOLE_FOLDER.findall(text):
            yield from _in_a_script(" ".join(f"{inner}/*{ending}" for ending in CODE_ENDINGS), folder)
    yield from (_Mention(word, folder, prefers_its_folder=quote == '"') for quote, word in _DIRECTIVE.findall(text))
    if "incbin" in text or path.endswith(".rs"):
        yield from (_Mention(word, folder) for word in _EMBEDDING.findall(text))


def _in_a_script(text: str, folder: str) -> Iterator[_Mention]:
    is_recursive = bool(_RECURSIVE.search(text))
    # What lies in the build folder is none of the checkout's.
    text = _VARIABLE.sub(lambda it: "/build" if "BINARY" in it[0] else _ANY, _COMMENT.sub("", text))
    quoted = {word for pair in _QUOTED.findall(text) for word in pair}
    whole_arguments = quoted | set(_WORD.findall(_QUOTED.sub(" ", text)))
    for word in {*_WORD.findall(text), *quoted} - {""}:
        bare = re.sub(r"^-[ILl]", "", word)
        if not bare.startswith("/"):
            yield _Mention(bare, folder, word in whole_arguments or "/" in word, is_recursive)


def _ends_as(path: str, pattern: str) -> bool:
    """A word with no ending and no folder is too common to stand for a file anywhere."""
    return bool(re.search("[./]", pattern)) and fnmatch.fnmatchcase(f"/{path}", f"*/{pattern.replace('[', '[[]')}")


def _is_hidden(path: str) -> bool:
    return posixpath.basename(path).startswith(".")


def _folders_of(path: str) -> list[str]:
    """From the root, which is empty, down."""
    steps = path.split("/")
    return ["/".join(steps[:count]) for count in range(len(steps))]
