"""The one process runner. Whatever ends a command, none of its children outlive it."""

import os
import selectors
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar, cast

from patchforge.support.errors import BadInput, Failed

# These would point a child's git at the repository of a hook that called us.
REDIRECTING_GIT = {"GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_OBJECT_DIRECTORY"}

_GRACE_S = 2.0
_POLL_S = 0.2

# Ctrl-C reaches only the main thread; this passes it on to the commands that other threads run.
_cancelled = threading.Event()

Argv = Sequence[str | Path]


@dataclass(frozen=True)
class Finished:
    argv: tuple[str, ...]
    status: int
    stdout: str
    stderr: str
    timed_out: bool
    stdout_bytes: bytes = b""

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out

    @property
    def ending(self) -> str:
        if self.timed_out:
            return "timed out"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"

    def tail(self, lines: int = 12) -> str:
        return "\n".join((self.stderr.strip() or self.stdout.strip()).splitlines()[-lines:])

    def require(self) -> "Finished":
        if not self.ok:
            raise Failed(f"`{shlex.join(self.argv)}` {self.ending}:\n{self.tail()}")
        return self


@contextmanager
def cancelling() -> Iterator[None]:
    """While inside, every running command is ended and its `run` raises KeyboardInterrupt."""
    _cancelled.set()
    try:
        yield
    finally:
        _cancelled.clear()


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Ours, less what would redirect git."""
    return {key: value for key, value in os.environ.items() if key not in REDIRECTING_GIT} | dict(extra or {})


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    log: Path | None = None,
    on_line: Callable[[str], None] | None = None,
    stdin: Path | None = None,
) -> Finished:
    """Run to the end and capture the output. `on_line` sees the lines of both streams as they come."""
    words = tuple(map(str, argv))
    with ExitStack() as stack:
        log_file = None
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            log_file = stack.enter_context(log.open("ab", buffering=0))
            log_file.write(os.fsencode(f"$ {shlex.join(words)}\n"))
        child = stack.enter_context(
            _started(
                words,
                cwd=cwd,
                env=env,
                stdin=stack.enter_context(stdin.open("rb")).fileno() if stdin else subprocess.DEVNULL,
                output=subprocess.PIPE,
            )
        )
        return collect(child, timeout=timeout, log_file=log_file, on_line=on_line)


def collect(
    child: "subprocess.Popen[bytes]",
    *,
    timeout: float | None = None,
    log_file: IO[bytes] | None = None,
    on_line: Callable[[str], None] | None = None,
) -> Finished:
    """The output and end of a `supervised` child that has two pipes and a process group of its own."""
    deadline = None if timeout is None else time.monotonic() + timeout
    captured = (bytearray(), bytearray())
    reported = [0, 0]
    for stream, chunk in _chunks(child, deadline):
        captured[stream].extend(chunk)
        if log_file:
            log_file.write(chunk)
        if on_line and b"\n" in chunk:
            end = captured[stream].rfind(b"\n") + 1
            for line in captured[stream][reported[stream] : end].decode(errors="replace").splitlines():
                on_line(line)
            reported[stream] = end
    timed_out = False
    try:
        child.wait(None if deadline is None else max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        timed_out = True
        _end_family(child, has_group=True)
    stdout, stderr = (data.decode(errors="replace") for data in captured)
    words = tuple(cast(Sequence[str], child.args))
    return Finished(words, child.wait(), stdout, stderr, timed_out, bytes(captured[0]))


@contextmanager
def supervised(child: "subprocess.Popen[bytes]", *, has_group: bool = True) -> Iterator["subprocess.Popen[bytes]"]:
    """However the block is left, the child and its descendants have ended."""
    with child:
        try:
            yield child
        finally:
            _end_family(child, has_group=has_group)


@dataclass(frozen=True)
class Conversation:
    """With a program that answers each line of its input with one line."""

    child: "subprocess.Popen[bytes]"

    def answer_to(self, line: str | None, timeout: float) -> str | None:
        """With no line, what it says unasked. Empty if it has ended, and None if it took too long."""
        assert self.child.stdin and self.child.stdout
        with suppress(BrokenPipeError):
            os.write(self.child.stdin.fileno(), b"" if line is None else os.fsencode(f"{line}\n"))
        with selectors.DefaultSelector() as selector:
            selector.register(self.child.stdout, selectors.EVENT_READ)
            return self.child.stdout.readline().decode(errors="replace").strip() if selector.select(timeout) else None


@contextmanager
def conversation(argv: Argv, env: Mapping[str, str], log: Path) -> Iterator[Conversation]:
    """Its stderr goes to the log."""
    words = tuple(map(str, argv))
    with log.open("ab", buffering=0) as log_file:
        log_file.write(os.fsencode(f"\n$ {shlex.join(words)}\n"))
        with _started(words, env=env, stdin=subprocess.PIPE, output=log_file.fileno(), stdout=subprocess.PIPE) as child:
            yield Conversation(child)


def run_attached(argv: Argv, *, stdout_to_stderr: bool = False) -> int:
    """Run on our own terminal, and return the exit status as a shell would."""
    with _started(tuple(map(str, argv)), stdin=None, stdout=2 if stdout_to_stderr else None) as child:
        status = child.wait()
    return status if status >= 0 else 128 - status


def output_of(argv: Argv, env: Mapping[str, str] | None = None, timeout: float = 20) -> str:
    """What a quick query prints, or nothing if the tool is absent or fails."""
    try:
        finished = run(argv, env=env, timeout=timeout)
    except BadInput:
        return ""
    return finished.stdout.strip() if finished.ok else ""


@contextmanager
def _started(
    words: tuple[str, ...],
    *,
    stdin: int | None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    output: int | None = None,
    stdout: int | None = None,
) -> Iterator["subprocess.Popen[bytes]"]:
    captured = output is not None
    try:
        child = subprocess.Popen(
            words,
            cwd=cwd,
            env=environment(env),
            stdin=stdin,
            stdout=stdout or output,
            stderr=output,
            process_group=0 if captured else None,
        )
    except OSError as error:
        raise BadInput(
            f"cannot run {words[0]}: {error.strerror}. Install it or fix its path; "
            "`patchforge doctor` lists what is missing."
        ) from error
    with supervised(child, has_group=captured):
        yield child


def _chunks(child: "subprocess.Popen[bytes]", deadline: float | None) -> Iterator[tuple[int, bytes]]:
    with selectors.DefaultSelector() as selector:
        for index, pipe in enumerate((child.stdout, child.stderr)):
            assert pipe is not None
            selector.register(pipe, selectors.EVENT_READ, index)
        while selector.get_map() and (deadline is None or time.monotonic() < deadline):
            if _cancelled.is_set():
                raise KeyboardInterrupt
            ended = child.poll() is not None
            ready = selector.select(_POLL_S)
            if ended and not ready:
                return  # A daemon that the child left holds the pipes open.
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    yield key.data, chunk
                else:
                    selector.unregister(key.fileobj)


def _end_family(child: "subprocess.Popen[bytes]", *, has_group: bool) -> None:
    if child.poll() is None:
        import psutil  # Most commands never need it, and it would be a twentieth of `status`.

        # Ninja gives each compiler a process group of its own, so our group alone would miss them.
        descendants = []
        with suppress(psutil.Error):
            descendants = psutil.Process(child.pid).children(recursive=True)
        child.terminate()
        for member in descendants:
            with suppress(psutil.Error):
                member.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_S)
        child.kill()
        for member in descendants:
            with suppress(psutil.Error):
                member.kill()
    if has_group:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    with ThreadPoolExecutor(threads) as pool:
        try:
            futures = [pool.submit(work, item) for item in items]
            done = wait(futures, return_when=FIRST_EXCEPTION).done
            return [future.result() for future in futures if future in done]
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            with cancelling():
                pool.shutdown()
            raise
