"""Real files still compile with a probe at every line, and where any line might have been removed."""

import re
import subprocess

import pytest

from patchforge.probes.files import ProbedFile
from tests.helpers import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "path", ["ggml/src/ggml.c", "ggml/src/ggml-cpu/ops.cpp", "ggml/src/ggml-backend-meta.cpp", "src/llama-grammar.cpp"]
)
def test_every_line_takes_a_probe(snapshot, path):
    tree = snapshot("0.3.38")
    file, placed = ProbedFile(path, (tree / path).read_text()), []
    for number, line in enumerate(file.source.text.split("\n"), 1):
        start = file.offset_of(number)
        first = re.compile(r"[^\s}]").search(file.source.code, start, start + len(line))
        if first and (owner := file.definition_at(first.start())) and owner.body:
            if owner.span.start < start:
                file.probe_gap(owner, start, 3)
            if not file.source.directive_at(first.start()):
                placed.append(file.probe(owner, first.start(), 4 + number % 900))
    assert sum(placed) > 0.98 * len(placed) > 500
    folders = [f"-I{tree / it}" for it in ("include", "src", "ggml/include", "ggml/src", "ggml/src/ggml-cpu")]
    macros = ["-D_GNU_SOURCE", '-DGGML_VERSION=""', '-DGGML_COMMIT=""', f"-I{ROOT}/targets/llama.cpp/emulator"]
    language = ["gcc", "-xc"] if path.endswith(".c") else ["g++", "-std=c++17", "-xc++"]
    compiled = subprocess.run(
        [*language, "-fsyntax-only", "-w", *folders, *macros, "-"], input=file.text, capture_output=True, text=True
    )
    assert compiled.returncode == 0, compiled.stderr[:2000]
