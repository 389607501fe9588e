"""One case, as a test program lists it."""

import msgspec

# About ten seconds of a core. The largest cases take minutes.
_HUGE_SIZE = 2e7


class Listed(msgspec.Struct, frozen=True, tag="case"):
    """A case that the test program has."""

    operation: str
    parameters: str
    steps: tuple[str, ...]
    size: float
    number: int = 0
    # How many earlier cases have the same name.
    repeat: int = 0
    # The class whose constructor makes it.
    maker: str = ""
    # For a variant: the key of the case that it comes from, and what it changes there.
    origin: str = ""
    changes: tuple[tuple[str, str], ...] = ()
    # The entry of the target's `variants` that it was derived by. Empty for the upstream's cases and the user's.
    rule: str = ""

    @property
    def word(self) -> str:
        """For the test program's command line."""
        return f"{self.number} {self.spelled_changes}".rstrip()

    @property
    def spelled_changes(self) -> str:
        return " ".join(part for change in self.changes for part in change)

    @property
    def name(self) -> str:
        return f"{self.operation}({self.parameters})"

    @property
    def is_huge(self) -> bool:
        return self.size > _HUGE_SIZE

    @property
    def key(self) -> str:
        """The same in every arm."""
        return f"{self.name}{self.repeat or ''}"
