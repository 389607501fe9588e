"""`build`, on a tiny real CMake project."""

import signal

import psutil
import pytest

from tests.helpers import contents, edit, pf, pf_json, start, wait_until


def builds(toy, *more):
    return [(arm["cached"], arm["compiled"]) for arm in pf_json("build", "-C", toy, *more)["arms"]]


@pytest.mark.slow
def test_builds_are_cached_by_sources_and_flags_and_leave_the_checkout_alone(toy):
    before = contents(toy)
    assert builds(toy) == [(False, 2), (False, 1)]
    assert builds(toy) == [(True, 0), (True, 0)]
    assert contents(toy) == before
    pf("apply", "-C", toy)
    assert builds(toy) == [(True, 0), (True, 0)]
    assert builds(toy, "--set", "speed=150") == [(True, 0), (False, 1)]
    assert builds(toy, "-DCMAKE_C_FLAGS=-O1") == [(False, 2), (False, 1)]
    edit(toy / "main.c", "abort();", "abort( );")
    assert [cached for cached, _ in builds(toy)] == [False, False]


def test_a_failed_build_shows_the_first_error_and_the_log(toy):
    edit(toy / "kernel.c", "a + b", "a + undeclared")
    message = pf("build", "-C", toy, code=1).stderr
    assert "kernel.c:6" in message and "undeclared" in message
    with open(message.split("The whole log is ")[1].strip()) as log:
        assert "undeclared" in log.read()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_no_child(toy, tmp_path, number):
    started = tmp_path / "started"
    with (toy / "CMakeLists.txt").open("a") as cmake:
        cmake.write(f"add_custom_target(slow ALL sh -c \"trap '' TERM; touch {started}; sleep 600\" VERBATIM)\n")
    build = start("build", "-C", toy)
    wait_until(started.exists)
    children = psutil.Process(build.pid).children(recursive=True)
    build.send_signal(number)
    build.communicate()
    assert build.returncode == 130
    assert len(children) >= 3
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children), 10)
