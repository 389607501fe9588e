"""Files that two upstreams both hold, under other paths."""

from collections.abc import Mapping

# From a file or folder of one upstream to the same in the other.
SharedPaths = Mapping[str, str]


def counterpart(path: str, shared: SharedPaths) -> str | None:
    """None for a file that the other upstream does not hold."""
    moved = (there + path.removeprefix(here) for here, there in shared.items() if f"{path}/".startswith(f"{here}/"))
    return next(moved, None)


def inverted(shared: SharedPaths) -> dict[str, str]:
    return {there: here for here, there in shared.items()}
