import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.helpers import git


def reproduce(checkout, folder):
    """Do what the folder's PR.md says, in FOLDER-clone, and return what the commands print."""
    clone = folder.with_name(f"{folder.name}-clone")
    git(checkout, "clone", "-q", ".", clone)
    shutil.copytree(folder, clone, dirs_exist_ok=True)
    (script,) = re.findall(r"```sh\n(.*?)```", (folder / "PR.md").read_text(), re.DOTALL)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    finished = subprocess.run(["sh", "-ec", script], cwd=clone, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, script + finished.stdout[-2000:] + finished.stderr[-2000:]
    return finished.stdout
