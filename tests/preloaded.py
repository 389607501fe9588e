"""`python -m patchforge` without its start-up: a server imports the modules once, and forks for each command.

The server runs no command itself, so each child begins with cold caches and default signal handlers.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import pkgutil
import queue
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

# Python, its loader or an imported library has acted on these before the fork.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "HOME=", "GIT_PYTHON_")
_FIRST_ENVIRONMENT = dict(os.environ)
_IMPORTED_ON_DEMAND = ("git", "scipy.special", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_svg")


def can_run(environment):
    """Whether a fork would behave in this environment as a new Python does."""
    differing = environment.items() ^ _FIRST_ENVIRONMENT.items()
    has_git = shutil.which("git", path=environment.get("PATH"))  # GitPython looks for it on import.
    return bool(has_git) and not any(f"{name}=".startswith(_READ_AT_START) for name, _ in differing)


def run(arguments, environment):
    """Like `subprocess.run` with captured text."""
    idle = _idle_servers()
    server = idle.get()
    try:
        return _ask(server, arguments, environment)
    except BaseException:  # Its late answer must not reach the next caller.
        server.close()
        server = _start_server()
        raise
    finally:
        idle.put(server)


@functools.cache
def _idle_servers():
    """Two take turns. Each has its own hash seed, so output that depends on a set's order still varies."""
    idle = queue.SimpleQueue()
    for _ in range(2):
        idle.put(_start_server())
    return idle


def _start_server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # Python fits its streams to their kind of file, and a child gets pipes.
            stderr=subprocess.PIPE,
            env=_FIRST_ENVIRONMENT,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(lambda: (ours.close(), process.communicate()))
    return ours


def _ask(server, arguments, environment):
    os.umask(umask := os.umask(0o077))
    request = json.dumps([arguments, environment, os.getcwd(), umask]).encode()
    readers, writers = zip(os.pipe(), os.pipe(), strict=True)
    socket.send_fds(server, [request], writers)
    for descriptor in writers:
        os.close(descriptor)
    with ThreadPoolExecutor(2) as pool:
        stdout, stderr = pool.map(_read_text, readers)
    return subprocess.CompletedProcess(arguments, int(server.recv(16)), stdout, stderr)


def _read_text(descriptor):
    with open(descriptor, errors="replace") as pipe:
        return pipe.read()


def _import_everything():
    import patchforge

    modules = [module.name for module in pkgutil.walk_packages(patchforge.__path__, "patchforge.")]
    for name in (*modules, *_IMPORTED_ON_DEMAND):
        if not name.endswith("__main__"):
            with suppress(Exception):  # A command that needs the module shows the error.
                importlib.import_module(name)
    gc.freeze()  # Or each child's collector would copy every page.


def _serve(client):
    """Returns only in a child, with its request."""
    with client:
        while True:
            request, outputs, _, _ = socket.recv_fds(client, 1 << 20, 2)
            if not request:
                sys.exit(0)
            child = os.fork()
            for target, descriptor in enumerate(outputs, start=1):
                if not child:
                    os.dup2(descriptor, target)
                os.close(descriptor)
            if not child:
                return json.loads(request)
            client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _become_the_command(arguments, environment, folder, umask):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    os.umask(umask)
    time.tzset()
    tempfile.tempdir = None
    sys.argv[1:] = arguments
    runpy.run_module("patchforge", run_name="__main__", alter_sys=True)


def _exit_without_teardown(statuses):
    """Freeing every module would cost more than most commands do."""
    if statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])


if __name__ == "__main__":
    statuses = []
    atexit.register(_exit_without_teardown, statuses)  # Being the first, it runs last.
    _import_everything()
    try:
        _become_the_command(*_serve(socket.socket(fileno=int(sys.argv[1]))))
    except SystemExit as ending:
        if isinstance(ending.code, int):
            statuses.append(ending.code)
        raise
