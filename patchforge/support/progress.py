"""Progress goes to stderr, so that stdout holds only a command's answer."""

import shutil
import sys
import time
from functools import cache

_LOGGED_EVERY_S = 15.0


def say(message: str) -> None:
    clear = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(clear + message, file=sys.stderr, flush=True)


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
            print("\r\x1b[K" + message[:width], end="", file=sys.stderr, flush=True)
        elif time.monotonic() - self._last_logged >= _LOGGED_EVERY_S:
            self._last_logged = time.monotonic()
            say(message)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
