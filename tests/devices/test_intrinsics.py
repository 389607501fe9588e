"""The emulator's intrinsics that no NVIDIA GPU can vouch for. benchmarks/intrinsics.py compares the others with one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from patchforge.build.harnesses import HarnessCompiler
from patchforge.build.units import UnitCompiler
from patchforge.devices.emulator import EMULATOR

SOURCE = Path(__file__).with_name("intrinsics.cpp")
MISUSES = {
    "wmma-in-a-branch": "a WMMA instruction ran without all the lanes of its wave",
    "mask-without-the-caller": "a mask that leaves it out",
    "rotating-swizzle": "the emulator lacks the rotating and FFT modes",
    "clamped-fdot2": "the emulator lacks __builtin_amdgcn_fdot2 with clamping",
}


@pytest.mark.parametrize(
    ("name", "wave_size"),
    [
        ("g++", 32),
        ("clang++-19", 64),
        pytest.param("g++", 64, marks=pytest.mark.slow),
        pytest.param("clang++-19", 32, marks=pytest.mark.slow),
    ],
)
def test_intrinsics_give_known_values_and_refuse_misuse(name: str, wave_size: int) -> None:
    if not (path := shutil.which(name)):
        pytest.skip(f"needs {name}")
    usual = HarnessCompiler.of(EMULATOR)
    # Trapping needs no sanitizer library, and the headers must give a kernel's UBSan nothing to report.
    flags = (f"-DWARP_SIZE={wave_size}", "-O0", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error")
    compiler = replace(usual, units=UnitCompiler(path, name), flags=(*usual.flags, *flags))
    program = compiler.compile(SOURCE.read_text(), SOURCE.name)

    for ordered in compiler.thread_orders:
        lines = map(json.loads, ordered.run([program], 60).require().stdout.splitlines())
        cases = [line for line in lines if "case" in line]
        assert len(cases) == SOURCE.read_text().count("\n    check(")
        assert {case["case"]: case["detail"] for case in cases if not case["passed"]} == {}

    for misuse, message in MISUSES.items():
        finished = compiler.run([program, misuse], 60)
        assert not finished.ok
        assert message in finished.stderr
