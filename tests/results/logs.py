"""Made-up logs and results to import and rank."""

from pathlib import Path

from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import ArmFacts, Benchmark, Dropout

CRASH = "ggml_vulkan: Found 1 Vulkan devices:\n  what():  vk::Queue::submit: ErrorDeviceLost\n"


def table(speeds, *, model="demo 9B Q4_0", size="4.90 GiB", build="aaa1111", device="Card A", ngl=99):
    rows = "".join(f"| {model} | {size} | ROCm | {ngl} | 1 | {test} | {mean} ± 1 |\n" for test, mean in speeds.items())
    header = "| model | size | backend | ngl | fa | test | t/s |\n"
    return f"  Device 0: {device}, gfx1151 (0x1151)\n{header}{rows}\nbuild: {build} (1)\n"


def written(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def of_declared_arms():
    """`fast` doubles `slow`, which has one contended round. `broken` was never built."""
    samples = [
        Sample("m.gguf", test, factor * mean + number, arm=arm, round=number)
        for arm, factor in (("slow", 1), ("fast", 2))
        for test, mean in (("pp512", 100), ("pp512 @ d4096", 50))
        for number in range(3)
    ]
    samples.append(Sample("m.gguf", "pp512", 9000, arm="slow", round=3, contended=True))
    declared = dict.fromkeys(("slow", "fast", "broken"), ArmFacts(commit="c" * 40, backend="hip"))
    details = Benchmark(declared=declared, dropouts=(Dropout("broken", None, "it did not build"),))
    run = Run(details=details, level="ran", finished=True, arms=tuple(declared), models={"m.gguf": {}})
    return Result(run, tuple(samples))
