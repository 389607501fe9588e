"""`ssh://` and `slurm://` addresses, as commands."""

import re
import shlex
import shutil
import sys
from dataclasses import dataclass

from patchforge.config import Config
from patchforge.errors import BadInput

# The only text that a remote shell ever reads. Everything else arrives as data on stdin.
_BOOTSTRAP = "import sys; exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
_ADDRESS = re.compile(
    r"ssh://(?P<host>(?:\w[\w.-]*@)?\w[\w.-]*)(?::(?P<port>\d+))?/?|slurm://(?P<partition>\w[\w.-]*)?/?"
)


@dataclass(frozen=True)
class Destination:
    address: str
    # Starts the agent: over SSH, or here, on the file system that a cluster's nodes share.
    transport: tuple[str, ...]
    # Goes before the job's own command.
    launcher: tuple[str, ...] = ()


def destination(address: str, config: Config) -> Destination:
    found = _ADDRESS.fullmatch(address)
    if not found:
        raise BadInput(f"'{address}' is not an address. Use ssh://[USER@]HOST[:PORT] or slurm://PARTITION.")
    tool = "ssh" if found["host"] else "srun"
    if not shutil.which(tool):
        raise BadInput(
            f"{address} needs {tool}, which is not installed here. Install it, or use the cluster's login node."
        )
    if found["host"]:
        keep_alive = ("-o", "ServerAliveInterval=15")
        port = ("-p", found["port"]) if found["port"] else ()
        start = shlex.join([config.remote.python, "-c", _BOOTSTRAP])
        return Destination(address, ("ssh", "-T", *keep_alive, *port, "--", found["host"], start))
    slurm = config.slurm
    flags = {
        "partition": found["partition"],
        "gres": ":".join(filter(None, ("gpu", slurm.gpu_type, str(slurm.gpus)))) if slurm.gpus else None,
        "cpus-per-task": slurm.cpus,
        "time": slurm.minutes,
    }
    given = (f"--{name}={value}" for name, value in flags.items() if value)
    launcher = ("srun", "--nodes=1", "--ntasks=1", "--job-name=patchforge", "--unbuffered", *given, *slurm.arguments)
    return Destination(address, (sys.executable, "-c", _BOOTSTRAP), launcher)
