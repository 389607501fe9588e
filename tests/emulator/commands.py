"""Edit the backend of four kernels, and test it on the emulator."""

from tests.helpers import edit, pf, pf_json

DOUBLING = "y[i] = 2 * x[i];"


def patched(tiny, file, old, new, name="mine"):
    edit(tiny / "gpu" / file, old, new)
    pf("new", name, "-C", tiny, "--summary", "An edit.")


def emulate(tiny, *more, code=0):
    return pf_json("test", "-C", tiny, "--backend", "emulator", *more, code=code)


def refused(tiny, *more, code=2, env=None):
    return pf("test", "-C", tiny, "--backend", "emulator", *more, code=code, env=env, fresh=bool(env)).stderr


def faults(result, which="new_faults"):
    return [(fault["kind"], fault["place"]) for fault in result["emulated"][which]]


def lines(result):
    return {line: it["state"] for it in result["emulated"]["lines"] for line in range(it["first"], it["last"] + 1)}
