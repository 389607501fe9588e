"""Progress goes to stderr, so that stdout holds only a command's answer."""

import re
import shutil
import sys
import time
from functools import cache

_LOGGED_EVERY_S = 15.0
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]|\r(?!\n)")


def printable(text: str) -> str:
    """Without control characters, but for line ends and tabs, and without halves of surrogate pairs."""
    return text if text.isprintable() else _UNPRINTABLE.sub("\ufffd", text)


def say(message: str) -> None:
    clear = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(clear + printable(message), file=sys.stderr, flush=True)


@cache
def warn_once(message: str) -> None:
    say(f"warning: {message}")


class Ticker:
    """A line that a terminal redraws in place, and that a log file gets now and then."""

    def __init__(self) -> None:
        self._last_logged = time.monotonic()

    def show(self, message: str) -> None:
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            print("\r\x1b[K" + printable(message[:width]), end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self._last_logged >= _LOGGED_EVERY_S:
            self._last_logged = time.monotonic()
            say(message)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
