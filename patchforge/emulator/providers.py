"""Which unit defines a function, going by the texts. Compiling one is the only way to be sure."""

import re

from patchforge.emulator.code import Code

_NAME = re.compile(r"(\w+)(?:\[abi:\w+\])?(?:<(.*?)>)?(?:\((?!\w+\)-?\d)|$)")
_CALL = re.compile(r"\w+\s*[(<]([^()<>]*)[)>]")
_CONSTANT = re.compile(r"\b([A-Z]\w*)\s*=\s*(\d+)\s*[,}\n]")


def likely_providers(code: Code, demangled: str) -> list[str]:
    """All the units that see its name, the likeliest first."""
    found = _NAME.search(demangled.replace("(anonymous namespace)", ""))
    name, arguments = (found[1], _values(found[2] or "", {})) if found else (demangled, [])
    word = re.compile(rf"\b{re.escape(name)}\b")
    definition = re.compile(rf"\b{re.escape(name)}\s*(?:<[^<>;]*>\s*)?\([^;{{}}]*\)\s*\{{")
    naming = {path for path in code.device_files if name in code.text(path) and word.search(code.text(path))}
    headers = code.device_files - set(code.device_units) if arguments else ()
    constants = {key: value for path in sorted(headers) for key, value in _CONSTANT.findall(code.text(path))}

    def rank(unit: str) -> tuple[bool, int, bool, int]:
        text = code.text(unit)
        # A file of instances passes a template's arguments to a macro, and holds little else.
        calls = (_values(call, constants) for call in _CALL.findall(text)) if arguments and "{" not in text else ()
        fit = max((_fit(call, arguments) for call in calls), default=0)
        return not (unit in naming and definition.search(text)), -fit, unit not in naming, len(text)

    return sorted((unit for unit in code.device_units if naming & code.read_by(unit)), key=rank)


def _values(arguments: str, constants: dict[str, str]) -> list[str]:
    words = (re.sub(r"\(\w+\)|(?<=\d)[ul]+$", "", word).strip() for word in arguments.split(","))
    return [constants.get(word, word) for word in words if word]


def _fit(call: list[str], arguments: list[str]) -> int:
    """How many arguments the call spells in a row, with one more if they are the last."""
    starts = [at for at in range(len(arguments)) if call and arguments[at : at + len(call)] == call]
    return 2 * len(call) + (starts[-1] + len(call) == len(arguments)) if starts else 0
