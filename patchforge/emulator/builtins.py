"""Which of AMD's builtins the emulated GPU has, as Clang says."""

import re
import tempfile
from functools import cache

from patchforge.cxx.source import Source
from patchforge.support import process

_NAME = r"__builtin_amdgcn_\w+"
_QUESTION = re.compile(rf"(?:__has_builtin|__builtin_amdgcn_is_invocable)\s*\(\s*({_NAME})\s*\)")
_CALL = re.compile(rf"\b({_NAME})\s*\(")
# Between them, these have every builtin. One that none has is newer than this Clang.
_OTHER_GPUS = ("gfx906", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1200")


class Builtins:
    def __init__(self, clang: str, architecture: str, texts: list[str]) -> None:
        """It knows those that the texts name."""
        names = frozenset(name for text in texts for name in re.findall(_NAME, text))
        self._present = _present(clang, architecture, names)
        missing = names - self._present
        self.absent = frozenset[str]().union(*(_present(clang, it, missing) for it in _OTHER_GPUS))

    def answered_in(self, text: str) -> str:
        """Code that the compiler emits may not call an absent one. Lines keep their numbers."""
        if "__builtin_amdgcn_" not in text:
            return text
        text = _QUESTION.sub(lambda found: f"{found[1] in self._present:<{len(found[0])}d}", text)
        source = Source(text)
        for call in reversed(list(_CALL.finditer(source.skeleton))):
            if call[1] in self.absent and (end := Source(text).after_brackets(call.end() - 1)):
                text = f"{text[: call.start()]}(emulator::absent_builtin(), {text[call.start() : end]}){text[end:]}"
        return text


@cache
def _present(clang: str, architecture: str, names: frozenset[str]) -> frozenset[str]:
    if not names:
        return names
    flags = ("-E", "-P", "-xc++", "--target=amdgcn-amd-amdhsa", f"-mcpu={architecture}", "-nogpulib")
    with tempfile.NamedTemporaryFile("w") as questions:
        print(*(f"__has_builtin({name})" for name in sorted(names)), file=questions, flush=True)
        answers = process.run([clang, *flags, questions.name]).require().stdout.split()
    return frozenset(name for name, answer in zip(sorted(names), answers, strict=True) if answer == "1")
