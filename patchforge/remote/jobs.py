"""This machine's half: one job on each destination, side by side."""

import json
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from patchforge.remote import payload
from patchforge.remote.destinations import Destination
from patchforge.results.store import Store
from patchforge.results.stored import load_bundle
from patchforge.support import process
from patchforge.support.errors import BadInput, PatchforgeError
from patchforge.support.files import digest
from patchforge.support.progress import say
from patchforge.workspace.sources import Sources

_AGENT = Path(__file__).with_name("agent.py")
_CANCEL_GRACE_S = 30


class _Dropped(Exception):
    pass


@dataclass
class Job:
    destination: Destination
    folder: str
    files: Sources
    # Gives the command line, once the folder on the other machine is known.
    arguments: Callable[[str], list[str]]
    status: int = 0
    answer: dict[str, Any] = field(default_factory=dict)
    sent_files: int = 0
    _agent: "subprocess.Popen[bytes] | None" = None
    _cancelled: bool = False
    _started: bool = False
    _last_words: str = ""

    def run(self) -> None:
        try:
            try:
                self._converse(collect_only=False)
            except _Dropped:
                lost = f"the connection {'dropped' if self._started else 'failed'}: {self._last_words or 'no message'}."
                if self._started and not self._cancelled:
                    with suppress(_Dropped):
                        self._converse(collect_only=True)
                    lost += " Finished rounds are kept there and collected on every contact; go on with --resume."
                raise BadInput(lost) from None
        except PatchforgeError as error:
            self.status, self.answer = error.exit_code, {"error": str(error)}
            say(f"[{self.destination.address}] {error}")

    def cancel(self, *, force: bool = False) -> None:
        """Closing the agent's input interrupts the job, and still lets its results come back."""
        self._cancelled = True
        if (agent := self._agent) and agent.stdin:
            if force or not self._started:
                agent.terminate()
            with suppress(OSError, ValueError):
                agent.stdin.close()

    def _converse(self, *, collect_only: bool) -> None:
        store = Store()
        with self._connected() as (send, receive):
            send(json.dumps({"folder": self.folder, "name": digest(self.destination.address)}))
            machine = receive()
            order = {
                "launcher": self.destination.launcher,
                "arguments": [] if collect_only else self.arguments(machine["root"]),
                "collected": store.progress(),
            }
            if collect_only:
                send(json.dumps({**order, "files": None}))
            else:
                site = payload.dependencies(machine)
                send(json.dumps({**order, "files": {**self.files.files, **site.files}}))
                missing = receive()["missing"]
                say(f"[{self.destination.address}] sending {len(missing)} files")
                for path in missing:
                    data = (self.files if path in self.files.files else site).read(path)
                    send(str(len(data)), data)
                self.sent_files, self._started = len(missing), True
            reply = receive()
        if reply["bundle"]:
            store.merge(load_bundle(reply["bundle"], self.destination.address))
        if not collect_only:
            self.status = reply["status"] if reply["status"] in (0, 1, 2, 3, 75) else 1
            try:
                self.answer = json.loads(reply["output"])
            except ValueError:
                self.status = self.status or 1
                self.answer = {"error": f"the job ended early: {self._last_words}"}

    @contextmanager
    def _connected(self) -> Iterator[tuple[Callable[..., None], Callable[[], Any]]]:
        pipe = subprocess.PIPE
        # It keeps our terminal, for SSH's questions, but Ctrl-C must reach the job through `cancel`.
        argv = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *self.destination.transport]
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=process.environment()) as agent:
            assert agent.stdin and agent.stdout and agent.stderr
            self._agent, stdin, stdout = agent, agent.stdin, agent.stdout
            relay = threading.Thread(target=self._relay, args=(agent.stderr,))
            relay.start()

            def send(line: str, data: bytes = b"") -> None:
                try:
                    stdin.write(f"{line}\n".encode() + data)
                    stdin.flush()
                except (OSError, ValueError) as error:
                    raise _Dropped from error

            def receive() -> Any:
                for line in stdout:  # A login script may print first.
                    with suppress(ValueError):
                        return json.loads(line[line.index(b'{"') :])
                raise _Dropped

            try:
                source = _AGENT.read_bytes()
                send(str(len(source)), source)
                yield send, receive
            finally:
                with suppress(OSError):
                    stdin.close()
                relay.join()

    def _relay(self, stream: IO[bytes]) -> None:
        for raw in stream:
            if line := raw.decode(errors="replace").strip():
                self._last_words = line
                say(f"[{self.destination.address}] {line}")


def run_all(jobs: Sequence[Job]) -> None:
    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(job.run) for job in jobs]
        try:
            wait(futures)
        except KeyboardInterrupt:
            say("cancelling the remote work")
            with process.cancelling():
                for job in jobs:
                    job.cancel()
                wait(futures, _CANCEL_GRACE_S)
                for job in jobs:
                    job.cancel(force=True)
            raise
        for future in futures:
            future.result()
