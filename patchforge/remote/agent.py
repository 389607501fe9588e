"""The other machine's half. It is sent as source on every call, so it uses only the standard library.

It reads JSON lines and file contents from stdin, and answers with JSON lines on stdout. When stdin
closes, the caller is gone or has cancelled, and the job is interrupted.
"""

import fcntl
import json
import os
import platform
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

# All that lies in these counts as a source, so nothing may be left there from another job.
_TREES = ("checkout", "checkout.committed", "baseline", "refs")


def send(**message: object) -> None:
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


def receive() -> Any:
    return json.loads(sys.stdin.buffer.readline() or sys.exit(1))


def signature(path: str) -> list[int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def synchronise(root: Path, wanted: dict[str, list[Any]]) -> None:
    """`wanted` gives each path's content id and mode. A file that a job changed here is sent again."""
    index = root.with_suffix(".json")
    known = json.loads(index.read_text()) if index.exists() else {}
    current = {path: entry for path, entry in known.items() if entry == [wanted.get(path), signature(f"{root}/{path}")]}
    missing = [path for path in wanted if path not in current]
    for path in (known.keys() - current.keys()) | set(missing):
        (root / path).unlink(missing_ok=True)
    for folder, _, names in (it for tree in _TREES for it in os.walk(root / tree, topdown=False)):
        for name in names:
            if os.path.relpath(f"{folder}/{name}", root) not in wanted:
                os.unlink(f"{folder}/{name}")
        with suppress(OSError):  # A file or a link may take an empty folder's place.
            os.rmdir(folder)
    send(missing=missing)
    try:
        for path in missing:
            size = receive()
            data, file = sys.stdin.buffer.read(size), root / path
            if len(data) < size:
                sys.exit(1)
            file.parent.mkdir(parents=True, exist_ok=True)
            if wanted[path][1] == 0o120000:
                file.symlink_to(os.fsdecode(data))
            else:
                file.write_bytes(data)
                file.chmod(wanted[path][1] & 0o777)
            current[path] = [wanted[path], signature(str(file))]
    finally:
        if current != known:
            index.with_suffix(".new").write_text(json.dumps(current))
            index.with_suffix(".new").replace(index)


def interrupt_when_abandoned(job: "subprocess.Popen[str]") -> None:
    while os.read(0, 4096):
        pass
    job.send_signal(signal.SIGTERM)


def main() -> None:
    request = receive()
    home = Path.home() / os.path.expanduser(request["folder"])
    root = home / request["name"]
    root.mkdir(parents=True, exist_ok=True)
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        send(python=list(sys.version_info[:2]), machine=platform.machine(), libc=platform.libc_ver()[1], root=str(root))
        order = receive()
        if order["files"]:
            synchronise(root, order["files"])
        path = [f"{root}/site/cmake/data/bin", f"{root}/site/bin"]
        environment = {
            **os.environ,
            "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), *path]),
            "PATCHFORGE_HOME": f"{home}/home",
            "PATCHFORGE_CONFIG": f"{root}/patchforge.toml",
        }
        # Not PYTHONPATH, which would also reach the upstream's own Python programs.
        python = [sys.executable, "-I", f"{root}/app/patchforge/cli/sent_copy.py"]
        status, output = 0, ""
        if order["arguments"]:
            argv = [*order["launcher"], *python, *order["arguments"]]
            job = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, env=environment, cwd=Path.home()
            )
            threading.Thread(target=interrupt_when_abandoned, args=(job,), daemon=True).start()
            output, status = job.communicate()[0], job.returncode
        known = json.dumps(order["collected"])
        bundle = subprocess.run([*python, "--collect"], input=known, stdout=subprocess.PIPE, text=True, env=environment)
        send(status=status, output=output, bundle=bundle.stdout)


if __name__ == "__main__":
    main()
