"""Run a target's own Python scripts."""

import os
import sys

from patchforge.support import process
from patchforge.support.process import Finished
from patchforge.workspace.targets import Target, script_of


def run_script(target: Target, name: str, *arguments: str) -> Finished:
    # On another machine, the script's libraries are those that were sent along.
    libraries = os.pathsep.join(filter(None, sys.path))
    return process.run([sys.executable, str(script_of(target, name)), *arguments], env={"PYTHONPATH": libraries})
