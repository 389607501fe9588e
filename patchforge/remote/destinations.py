"""`ssh://` and `slurm://` addresses, as commands."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass

from patchforge.support import process
from patchforge.support.errors import BadInput
from patchforge.workspace.config import Config, SlurmSettings

# The only text that a remote shell ever reads. Everything else arrives as data on stdin.
_BOOTSTRAP = "import sys; exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))"
_ADDRESS = re.compile(
    r"ssh://(?P<host>(?:\w[\w.-]*@)?\w[\w.-]*)(?::(?P<port>\d+))?/?|slurm://(?P<partition>\w[\w.-]*)?/?"
)
_MOST_CPUS = 16
_CHOOSES_CPUS = re.compile(r"-c|--cpus-per-|--exclusive")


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
        "cpus-per-task": slurm.cpus or _default_cpus(found["partition"], slurm),
        "time": slurm.minutes,
    }
    given = (f"--{name}={value}" for name, value in flags.items() if value)
    launcher = ("srun", "--nodes=1", "--ntasks=1", "--job-name=patchforge", "--unbuffered", *given, *slurm.arguments)
    return Destination(address, (sys.executable, "-c", _BOOTSTRAP), launcher)


def _default_cpus(partition: str | None, slurm: SlurmSettings) -> int | None:
    """Slurm's own default is one, and a GPU build has hundreds of files. Ask for what every node can give."""
    # Inside an allocation, a step already has all of its CPUs.
    if any(map(_CHOOSES_CPUS.match, slurm.arguments)) or os.environ.keys() & {"SRUN_CPUS_PER_TASK", "SLURM_JOB_ID"}:
        return None
    scope = [f"--partition={partition}"] if partition else []
    listed = process.output_of(["sinfo", "--noheader", "--Node", "--format=%c %B", *scope])
    return min([_MOST_CPUS, *counts]) if (counts := [int(word) for word in listed.split() if word.isdigit()]) else None
