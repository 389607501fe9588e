"""Run patchforge and make its Nth change to the file system fail: faulty.py kill|full N ARGUMENT..."""

import errno
import os
import signal
import sys

from patchforge.cli.main import main

fault, countdown = sys.argv.pop(1), int(sys.argv.pop(1))
real_fsync = os.fsync


def step(needs_space):
    global countdown
    if fault == "kill" or needs_space:
        countdown -= 1
        if countdown == 0 and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if countdown == 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def audit(event, arguments):
    is_write = event == "open" and arguments[2] & os.O_WRONLY
    if ((is_write or event in ("os.rename", "os.remove", "os.chmod")) and "patchforge-new" in str(arguments)) or (
        event == "os.remove" and "journal" in str(arguments)
    ):
        step(needs_space=is_write or event == "os.rename")


os.fsync = lambda descriptor: (step(needs_space=True), real_fsync(descriptor))
sys.addaudithook(audit)
main()
