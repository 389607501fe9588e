"""A real sshd and a real one-node Slurm on loopback, each kept in a folder of its own."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.helpers import wait_until

SBIN = os.environ["PATH"] + ":/usr/sbin"
PASSED_ON = "TOY_HOOK PATCHFORGE_LOCK_DIR ROCM_GPU_GUARD_LOCK PATCHFORGE_KFD_DIR ROCM_PATH CXX"


def available(*programs):
    return os.geteuid() == 0 and all(shutil.which(program, path=SBIN) for program in programs)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(program, *arguments, env=None):
    command = [shutil.which(program, path=SBIN), *map(str, arguments)]
    server = subprocess.Popen(
        command, env=os.environ | (env or {}), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        yield
    finally:
        server.terminate()
        server.wait()


@contextmanager
def sshd(folder):
    """Yields a folder for PATH, whose `ssh` has this test's configuration in place of the user's."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    os.makedirs("/run/sshd", exist_ok=True)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\n"
        f"PasswordAuthentication no\nPidFile none\nAcceptEnv {PASSED_ON}\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host down\nPort {free_port()}\nHost stranger\nUserKnownHostsFile /dev/null\n"
        f"Host *\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\nBatchMode yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\nSendEnv {PASSED_ON}\n"
    )
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
    (folder / "bin/ssh").chmod(0o755)
    with running("sshd", "-D", "-f", folder / "sshd_config"):
        wait_until(lambda: is_listening(port), 20)
        yield folder / "bin"


@contextmanager
def slurm(folder):
    """Yields the configuration's path. Its one GPU is only a count."""
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    host, config = socket.gethostname().partition(".")[0], folder / "slurm.conf"
    config.write_text(
        f"ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={free_port()}\nSlurmdPort={free_port()}\n"
        f"SlurmUser=root\nAuthInfo=socket={folder}/munge\nStateSaveLocation={folder}\nSlurmdSpoolDir={folder}/spool\n"
        f"SlurmctldPidFile={folder}/c.pid\nSlurmdPidFile={folder}/d.pid\nSlurmdLogFile={folder}/d.log\n"
        f"SlurmctldLogFile={folder}/c.log\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n"
        "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nSlurmdParameters=config_overrides\nKillWait=5\n"
        "SelectType=select/cons_tres\nGresTypes=gpu\nReturnToService=2\nMailProg=/bin/true\n"
        "NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:test:1\nPartitionName=gpus Nodes=localhost State=UP\n"
    )
    (folder / "gres.conf").write_text("Name=gpu Type=test File=/dev/null\n")
    env = {"SLURM_CONF": str(config)}
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
    with ExitStack() as stack:
        stack.enter_context(running("munged", "--foreground", "--force", f"--socket={folder}/munge", *files))
        wait_until((folder / "munge").exists, 20)
        stack.enter_context(running("slurmctld", "-D", env=env))
        stack.enter_context(running("slurmd", "-D", "-N", "localhost", env=env))
        wait_until(lambda: b"idle " in subprocess.run(["sinfo"], env=os.environ | env, capture_output=True).stdout, 60)
        yield config
