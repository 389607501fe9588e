"""Just enough C++ and GLSL to find definitions: comments, literals, brackets and preprocessor lines.

A file is kept as several texts of one length, each with more blanked out, so that an offset
means the same in all of them and searches run at the speed of `re`.
"""

import io
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

CXX_ENDINGS = (".c", ".cc", ".cpp", ".cu", ".cuh", ".cxx", ".h", ".hip", ".hpp", ".inl", ".metal", ".mm")
GPU_ENDINGS = (".cu", ".cuh", ".hip")
# GLSL has the comments, brackets and preprocessor of C++.
SHADER_ENDINGS = (".comp", ".glsl")
CODE_ENDINGS = (*CXX_ENDINGS, *SHADER_ENDINGS)
BYTE_ORDER_MARK = "\ufeff"

_LEXEME = re.compile(
    r"""//(?:[^\r\n\\]+|\\\r?\n|\\)*|/\*.*?\*/"""
    r"""|R"(\w*)\(.*?\)\1"|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.){1,8}'"""
    r"""|\\(?=\r?\n)|\ufeff""",
    re.DOTALL,
)
_BETWEEN_DEFINITIONS = "\n}"
_HASH = re.compile("#")
_INDENT_SAMPLE_CHARS = 40_000
_BRACKET = {pair[0]: re.compile(rf"[\{pair[0]}\{pair[1]}]|#[ \t]*(if|el|endif)") for pair in ("()", "[]", "{}")}
_BEFORE_BODY = re.compile(
    r"\s*(?:(?:(?:const|noexcept|override|final)\b|\[\[[^\]]*\]\])\s*)*(?:->[^;{}()]*|:(?!:)[^;{}]*\)\s*)?\{"
)


class Span(NamedTuple):
    start: int
    end: int


class Function(NamedTuple):
    whole: Span
    parameters: Span  # Both of these include their brackets.
    body: Span


class Source:
    def __init__(self, text: str, *, is_cxx: bool = True) -> None:
        self.text, self.is_cxx = text, is_cxx
        self._functions: dict[str, list[Function]] = {}
        self.code = self.skeleton = text  # `code` has no comments; `skeleton` has no literals either.
        if is_cxx:
            self.code, self.skeleton = _masks_of(text)

    @cached_property
    def directives(self) -> list[Span]:
        spans: list[Span] = []
        for match in _HASH.finditer(self.skeleton):
            start = self.line_start(match.start())
            if (not spans or start >= spans[-1].end) and not self.skeleton[start : match.start()].strip():
                end = self.line_end(start)
                while end < len(self.text) and self.text.endswith(("\\\n", "\\\r\n"), 0, end):
                    end = self.line_end(end)
                spans.append(Span(start, end))
        return spans

    @cached_property
    def statements(self) -> str:
        """The skeleton without preprocessor lines."""
        pieces, done = [], 0
        for start, end in self.directives:
            pieces += [self.skeleton[done:start], " " * (end - start)]
            done = end
        return "".join(pieces) + self.skeleton[done:]

    @cached_property
    def indent_unit(self) -> str | None:
        return _indent_unit(self.skeleton[:_INDENT_SAMPLE_CHARS])

    def directive_at(self, offset: int) -> Span | None:
        return next((span for span in self.directives if span.start <= offset < span.end), None)

    def line_start(self, offset: int) -> int:
        """Lines are those of the code: a comment over several lines does not break one."""
        return self.code.rfind("\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        return self.code.find("\n", offset) + 1 or len(self.code)

    def line_number(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def indentation(self, offset: int) -> str:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : offset + 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def newline(self, offset: int) -> str:
        end = self.text.find("\n", offset)
        end = end if end >= 0 else self.text.rfind("\n")
        return "\r\n" if end > 0 and self.text[end - 1] == "\r" else "\n"

    def after_brackets(self, opening: int) -> int | None:
        """The offset past the matching bracket. Each branch of an #if may open or close its own."""
        opener = self.skeleton[opening]
        depth, depth_at_if = 0, list[int]()
        # Within the other branches of an #if that the opening bracket itself stands in.
        skipped_ifs = 0
        for match in _BRACKET[opener].finditer(self.skeleton, opening):
            if skipped_ifs or (match[1] == "el" and not depth_at_if):
                skipped_ifs = max(skipped_ifs, 1) + (match[1] == "if") - (match[1] == "endif")
            elif match[1] == "if":
                depth_at_if.append(depth)
            elif match[1] and depth_at_if:
                depth = depth_at_if[-1] if match[1] == "el" else depth
                depth_at_if = depth_at_if if match[1] == "el" else depth_at_if[:-1]
            elif not match[1]:
                depth += 1 if match[0] == opener else -1
                if depth == 0:
                    return match.end()
        return None

    def functions(self, name: str) -> list[Function]:
        """Every definition of that name, overloads included."""
        if name not in self._functions:
            self._functions[name] = self._find_functions(name)
        return self._functions[name]

    def _find_functions(self, name: str) -> list[Function]:
        spelled = r"\s*::\s*".join(map(re.escape, name.split("::")))
        found = []
        for match in re.finditer(rf"{spelled}\s*\(", self.skeleton):
            if not starts_token(self.skeleton, match.start()):
                continue
            close = self.after_brackets(match.end() - 1)
            opening = _BEFORE_BODY.match(self.skeleton, close) if close else None
            end = self.after_brackets(opening.end() - 1) if opening else None
            if close and opening and end:
                whole = Span(self.declaration_start(match.start()), end)
                found.append(Function(whole, Span(match.end() - 1, close), Span(opening.end() - 1, end)))
        return found

    def macros(self, name: str) -> Iterator[Span]:
        definition = re.compile(rf"\s*#\s*define\s+{re.escape(name)}\b")
        return (span for span in self.directives if definition.match(self.skeleton, span.start))

    def declaration_start(self, inside: int) -> int:
        """Goes back to the previous statement's end, over any preprocessor lines."""
        start = end = inside
        while end > 0:
            begin = self.line_start(end - 1)
            line = self.skeleton[begin:end]
            if not line.lstrip().startswith("#") and not self.text.endswith(("\\\n", "\\\r\n"), 0, begin):
                head = line[max(map(line.rfind, ";{}")) + 1 :]
                start = end - len(head.lstrip()) if head.strip() else start
                if head != line:
                    break
            end = begin
        return start


@lru_cache(maxsize=8)
def _indent_unit(sample: str) -> str | None:
    pairs = re.findall(r"^([ \t]*)\S.*\{ *\r?\n\1([ \t]+)\S", sample, re.MULTILINE)
    return Counter(step for _, step in pairs).most_common(1)[0][0] if pairs else None


# The last text whose definitions could each be masked alone, with its code and skeleton.
_latest = [("", "", "")]


def _masks_of(text: str) -> tuple[str, str]:
    """An edit changes one definition, so the others' masks are reused, or else many edits would take quadratic time."""
    earlier, code, skeleton = _latest[0]
    lead, trail = shared_ends(earlier, text)
    start = max(text.rfind(_BETWEEN_DEFINITIONS, 0, lead), 0)
    end = text.find(_BETWEEN_DEFINITIONS, len(text) - trail) % (len(text) + 1)
    pieces = [_masked(piece) for piece in text[start:end].split(_BETWEEN_DEFINITIONS)]
    if any(is_open for _, _, is_open in pieces):
        return _masked.__wrapped__(text)[:2]  # Each version of a whole file would fill the cache.
    rest = len(earlier) - (len(text) - end)
    code = code[:start] + _BETWEEN_DEFINITIONS.join(piece[0] for piece in pieces) + code[rest:]
    skeleton = skeleton[:start] + _BETWEEN_DEFINITIONS.join(piece[1] for piece in pieces) + skeleton[rest:]
    _latest[0] = text, code, skeleton
    return code, skeleton


@lru_cache(maxsize=4096)
def _masked(text: str) -> tuple[str, str, bool]:
    """The code, the skeleton, and whether a comment, raw string or continued line may run past the end."""
    code, skeleton, done, is_open = [], [], 0, text.rstrip("\r").endswith("\\")
    for match in _LEXEME.finditer(text):
        lexeme, between = match[0], text[done : match.start()]
        is_literal = lexeme[0] in "\"'R"
        code += [between, lexeme if is_literal else " " * len(lexeme)]
        skeleton += [between, f'{lexeme[0]:<{len(lexeme) - 1}}"' if is_literal else code[-1]]
        done = match.end()
    bare = "".join(skeleton) + text[done:]
    return "".join(code) + text[done:], bare, is_open or "/*" in bare or 'R"' in bare


def starts_token(text: str, offset: int) -> bool:
    return offset == 0 or not (is_word(text[offset]) and is_word(text[offset - 1]))


def is_word(character: str) -> bool:
    return character.isalnum() or character == "_"


def split_lines(text: str) -> list[str]:
    """Lines with their ends. Unlike `str.splitlines`, only a line feed ends one, as for git."""
    return io.StringIO(text, newline="\n").readlines()


def split_byte_order_mark(text: str) -> tuple[str, str]:
    """The mark, if the text starts with one, and the rest."""
    rest = text.lstrip(BYTE_ORDER_MARK)
    return text[: len(text) - len(rest)], rest


def shared_ends(one: str, other: str) -> tuple[int, int]:
    """How many characters the two start with in common, and how many of the others they end with."""
    shortest = min(len(one), len(other))
    lead = bisect(range(1, shortest + 1), False, key=lambda count: not one.startswith(other[:count]))
    return lead, bisect(range(1, shortest - lead + 1), False, key=lambda count: not one.endswith(other[-count:]))


def squeeze(text: str) -> str:
    return "".join(text.split())


@lru_cache(maxsize=32)
def parse(text: str, is_cxx: bool = True) -> Source:
    return Source(text, is_cxx=is_cxx)
