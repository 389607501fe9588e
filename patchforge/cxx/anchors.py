"""Anchors: short token sequences that ignore spacing, line breaks and comments, with no fuzz.

$name      any one identifier, captured under that name
$...       any run of tokens with balanced brackets, as short as possible
$[ ... $]  the part to edit; the rest is context
$|         the place to edit
$$         a dollar sign
"""

import difflib
import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from patchforge.cxx.source import Source, Span, is_word, starts_token

_TOKEN = re.compile(r"\$\.\.\.|\$[][|$]|\$?\w+|\S")
_ANY_TOKEN = re.compile(r"\s*(\w+|\S)")
_GAP = "$..."
# Only this many lines are compared closely with an anchor that is missing.
_LIKELY_LINES = 40


class Match(NamedTuple):
    whole: Span
    marked: Span
    captures: dict[str, str]


@dataclass(frozen=True)
class Anchor:
    before: str
    marked: str
    after: str

    @property
    def has_wildcards_in_marked(self) -> bool:
        return any(token[0] == "$" and token != "$$" and len(token) > 1 for token in tokens(self.marked))

    @property
    def captures(self) -> list[str]:
        return [token[1:] for token in tokens(str(self)) if re.fullmatch(r"\$\w+", token)]

    def __str__(self) -> str:
        return " ".join(f"{self.before} {self.marked} {self.after}".split())

    def find(self, source: Source, scope: Span) -> tuple[Match, ...]:
        """All matches that do not overlap."""
        return _find(self, source, scope)

    def nearest_line(self, source: Source, scope: Span) -> tuple[int, str]:
        wanted = [token for token in tokens(str(self)) if token[0] != "$"]
        matcher = difflib.SequenceMatcher(b=wanted, autojunk=False)

        def likeness(span: Span) -> tuple[int, float]:
            matcher.set_seq1(tokens(source.code[span.start : span.end]))
            shared = (wanted[b : b + size] for _, b, size in matcher.get_matching_blocks())
            return sum(len(token) for run in shared for token in run), matcher.ratio()

        def shared_chars(span: Span) -> int:
            return sum(map(len, vocabulary.intersection(tokens(source.code[span.start : span.end]))))

        vocabulary = set(wanted)
        likely = heapq.nlargest(_LIKELY_LINES, _lines(source, scope), key=shared_chars)
        best = max(sorted(likely), key=likeness, default=scope)
        return source.line_number(best.start), source.text[best.start : best.end].strip()[:200]


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def literal(text: str) -> str:
    """The anchor text that matches exactly this code."""
    return text.replace("$", "$$")


@lru_cache(maxsize=1024)
def parse_anchor(text: str) -> Anchor:
    marks = [match for match in _TOKEN.finditer(text) if match[0] in ("$[", "$]", "$|")]
    if not marks:
        anchor = Anchor("", text.strip(), "")
    elif [mark[0] for mark in marks] in (["$|"], ["$[", "$]"]):
        inner = text[marks[0].end() : marks[-1].start()]
        anchor = Anchor(text[: marks[0].start()], inner.strip(), text[marks[-1].end() :])
    else:
        raise ValueError("an anchor takes one `$|`, or one `$[` followed by one `$]`")
    words = tokens(str(anchor))
    if not words or _GAP in (words[0], words[-1]):
        raise ValueError("an anchor must begin and end with a token of the code")
    return anchor


@lru_cache(maxsize=128)
def _find(anchor: Anchor, source: Source, scope: Span) -> tuple[Match, ...]:
    segments = _compile(anchor)
    matches, position = [], scope.start
    while first := segments[0].search(source.code, position, scope.end):
        start = first.start()
        in_literal = source.skeleton[start] == " " and source.code[start] != " "
        parts = None
        if not in_literal and starts_token(source.code, start):
            parts = _continue(source, segments, first, scope.end)
        if parts:
            matches.append(_to_match(source, parts))
        position = max(parts[-1].end() if parts else 0, start + 1)
    return tuple(matches)


@lru_cache(maxsize=1024)
def _compile(anchor: Anchor) -> list[re.Pattern[str]]:
    segments, named, spacing = [""], set[str](), ""
    for token in (*tokens(anchor.before), "$[", *tokens(anchor.marked), "$]", *tokens(anchor.after)):
        if token == _GAP:
            segments.append("")
        elif token in ("$[", "$]"):
            segments[-1] += "(?P<_open>)" if token == "$[" else "(?P<_close>)"
        else:
            segments[-1] += spacing + _token_pattern(token, named)
            spacing = r"\s*"
    return [re.compile(segment) for segment in segments]


def _token_pattern(token: str, named: set[str]) -> str:
    if token == "$$":
        return r"\$"
    if token[0] == "$" and len(token) > 1:
        group = "?:" if token in named or not token[1].isalpha() else f"?P<{token[1:]}>"
        named.add(token)
        return rf"({group}[A-Za-z_]\w*)\b"
    return re.escape(token) + (r"\b" if is_word(token[-1]) else "")


def _continue(
    source: Source, segments: list[re.Pattern[str]], first: re.Match[str], limit: int
) -> list[re.Match[str]] | None:
    parts = [first]
    for segment in segments[1:]:
        position: int | None = parts[-1].end()
        while position is not None and not (part := segment.match(source.code, position, limit)):
            token = _ANY_TOKEN.match(source.skeleton, position, limit)
            if token is None or token[1] in ")]}":
                return None
            position = source.after_brackets(token.start(1)) if token[1] in "([{" else token.end()
        if not part:
            return None
        parts.append(part)
    return parts


def _to_match(source: Source, parts: list[re.Match[str]]) -> Match:
    spans = {name: part.span(name) for part in parts for name in part.re.groupindex}
    start, end = spans.pop("_open")[0], spans.pop("_close")[0]
    start = end - len(source.code[start:end].lstrip())
    captures = {name: source.code[low:high] for name, (low, high) in spans.items()}
    return Match(Span(parts[0].start(), parts[-1].end()), Span(start, end), captures)


def _lines(source: Source, scope: Span) -> Iterator[Span]:
    start = scope.start
    while start < scope.end:
        end = source.line_end(start)
        if source.code[start:end].strip():
            yield Span(source.text.rfind("\n", 0, end - 1) + 1, end)
        start = end
