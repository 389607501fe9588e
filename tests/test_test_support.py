"""The suite's own tools: a forked command behaves as a fresh one, and a quick test cannot download."""

import os
import signal
import subprocess
import sys

import pytest

from patchforge.cli.main import COMMANDS
from tests.helpers import ROOT, pf, pf_json


def assert_same_forked_and_fresh(*arguments, **options):
    forked, fresh = (pf(*arguments, **options, fresh=fresh) for fresh in (False, True))
    assert (forked.stdout, forked.stderr) == (fresh.stdout, fresh.stderr)


@pytest.mark.parametrize(("arguments", "code"), [(["status"], 0), (["--json", "apply", "no such patch"], 2)])
def test_a_forked_command_answers_as_a_fresh_one(toy, arguments, code):
    assert_same_forked_and_fresh(*arguments, "-C", toy, code=code)


def test_a_forked_command_hands_on_what_a_fresh_one_does():
    report = 'pwd; umask; echo "$GIVEN"; grep "^Sig[IB]" /proc/self/status; ls /proc/self/fd; exit 7'
    previous = os.umask(0o027)
    try:
        assert_same_forked_and_fresh("guard", "--", "sh", "-c", report, env={"GIVEN": "a value"}, code=7)
    finally:
        os.umask(previous)


def test_a_killed_command_shows_its_signal_and_the_next_ones_run():
    pf("guard", "--", "sh", "-c", "kill -KILL $PPID", code=-signal.SIGKILL)
    assert pf_json("list") == pf_json("list")


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_loads_without_the_modules_of_the_others(command):
    assert_same_forked_and_fresh(command, "--help")


def test_a_quick_test_cannot_download(tmp_path):
    refused = pf("checkout", "llama.cpp", tmp_path / "new", "--snapshot", "pinned", code=2)
    assert "only-a-slow-test-may-download" in refused.stderr
    assert "not allowed" in pf("checkout", "llama.cpp", tmp_path / "new", code=2).stderr


def test_whatever_reaches_a_snapshot_is_slow_or_fails(tmp_path):
    (tmp_path / "test_sample.py").write_text(
        "import pytest\n"
        "def test_direct(snapshot): pass\n"
        "def test_indirect(llama): pass\n"
        "@pytest.mark.parametrize('name', ['fork', 'llama'])\n"
        "def test_named(request, name): pass\n"
        "def test_hidden(request): request.getfixturevalue('mmq_repo')\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-m", "not slow", tmp_path]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "1 failed, 1 passed, 3 deselected" in finished.stdout
    assert "only a slow test may use a snapshot" in finished.stdout
