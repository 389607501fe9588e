import json
import os
import subprocess
import sys

import pytest

from patchforge.cli.main import COMMANDS
from tests.helpers import ROOT, commit_all, git, pf, pf_json


def test_local_fixes_is_current():
    assert pf("list", "--ledger").stdout == (ROOT / "LOCAL_FIXES.md").read_text(), "run `patchforge list --ledger`"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_json_and_a_place_in_the_manual(command):
    assert "--json" in pf(command, "--help").stdout
    assert f"`{command}" in (ROOT / "docs/reference.md").read_text()


@pytest.mark.parametrize(("arguments", "unwanted"), [(["--help"], {"jinja2", "msgspec"}), (["list"], set())])
def test_quick_commands_import_nothing_heavy(arguments, unwanted):
    log = subprocess.run([sys.executable, "-X", "importtime", "-m", "patchforge", *arguments], capture_output=True)
    imported = {line.split()[-1] for line in log.stderr.decode().splitlines()}
    assert "click" in imported and not imported & {"git", "numpy", "scipy", "rich", "matplotlib", *unwanted}


@pytest.mark.slow
def test_doctor_says_how_to_get_what_is_missing():
    found = pf_json("doctor")
    assert all(tool["version"] if tool["path"] else tool["how_to_get"] for tool in found["tools"])


@pytest.mark.parametrize(
    ("words", "expected"), [("patchforge sta", "status"), ("patchforge apply moe", "moe-compact-grid")]
)
def test_shell_completion(words, expected):
    asking = {"_PATCHFORGE_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert pf(env=asking).stdout.split() == [f"plain,{expected}"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_outside_the_checkout(source, tmp_path, fork):
    copy = tmp_path / "copy"
    copy.mkdir()
    files = git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    subprocess.run(["cp", "--parents", *(name for name in files if (ROOT / name).exists()), copy], cwd=ROOT, check=True)
    requirement = f"git+{commit_all(copy).as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", copy], check=True, capture_output=True)
        (requirement,) = copy.glob("dist/*.whl")
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, requirement], check=True
    )

    def installed(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, check=True
        ).stdout

    assert str(site).encode() in installed(
        "-c", "from patchforge.support import files; print(files.bundled('templates'))"
    )
    assert len(json.loads(installed(site / "bin/patchforge", "apply", "-C", fork, "--json"))["files"]) == 2
    assert (site / "patchforge/runtime/patchforge/harness.h").is_file()
