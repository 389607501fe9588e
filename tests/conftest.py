import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from patchforge.build.assemblers import amd_assembler
from patchforge.devices import llvm
from patchforge.support.files import locked
from tests.helpers import MMQ_FILES, ROOT, TOY, commit_all, edit, pf, why_it_cannot_run
from tests.standins import write_mlx

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

FIRST_RELEASE, LAST_RELEASE = "1df8d68", "d4b7616"
# Downloads outlive a run; set PATCHFORGE_TEST_CACHE to move them.
CACHE = Path(os.environ.get("PATCHFORGE_TEST_CACHE", Path.home() / ".cache/patchforge-tests"))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Run the slow tests too, as CI does.")
    parser.addoption("--exhaustive", action="store_true", help="Run the tests that CI has no time for.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A test that needs a snapshot is slow, also when a parameter names the fixture for `getfixturevalue`."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        named = [value for value in parameters if isinstance(value, str) and "request" in item.fixturenames]
        if any(_needs_a_snapshot(item, name) for name in (*item.fixturenames, *named)):
            item.add_marker(pytest.mark.slow)
    everything, exhaustive = config.getoption("all"), config.getoption("exhaustive")

    def is_wanted(item):
        if item.get_closest_marker("exhaustive"):
            return exhaustive
        return everything or not (exhaustive or _is_slow(item))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    # The longest test goes first, so that no worker is left alone with it at the end.
    items[:] = sorted(filter(is_wanted, items), key=lambda item: "emulator/test_llama_cpp" not in item.nodeid)


def _is_slow(item):
    return bool(item.get_closest_marker("slow")) and not item.get_closest_marker("quick")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        if reason := why_it_cannot_run(*mark.args):
            pytest.skip(reason)


def _needs_a_snapshot(item, fixture):
    definitions = item.session._fixturemanager.getfixturedefs(fixture, item) or ()
    used = {name for definition in definitions for name in definition.argnames} - {fixture}
    return fixture == "snapshot" or any(_needs_a_snapshot(item, name) for name in used)


@pytest.fixture(autouse=True)
def offline_unless_slow(request, monkeypatch):
    """pip, git and patchforge's own downloads all fail in a quick test."""
    if not _is_slow(request.node):
        monkeypatch.setenv("PIP_INDEX_URL", "file:///only-a-slow-test-may-download")
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", "file:///only-a-slow-test-may-download")
        monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """A home of its own, awkward git settings, and a guard that ignores the compilers of other tests."""
    folder = tmp_path_factory.mktemp("environment")
    (folder / "gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.org\n[color]\nui = always\n[diff]\nexternal = false\n"
        'noprefix = true\n[init]\ndefaultBranch = main\n[protocol "file"]\nallow = always\n'
    )
    (folder / "patchforge.toml").write_text('[guard]\nidle_seconds = 0\ncompilers = "no-such-compiler"\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
    monkeypatch.setenv("PATCHFORGE_HOME", str(folder / "home"))
    monkeypatch.setenv("PATCHFORGE_LOCK_DIR", str(folder))
    monkeypatch.setenv("ROCM_GPU_GUARD_LOCK", str(folder / "mlxcel.lock"))
    monkeypatch.setenv("PATCHFORGE_KFD_DIR", str(folder / "kfd"))
    monkeypatch.setenv("VK_DRIVER_FILES", str(folder / "no-driver.json"))
    monkeypatch.delenv("GGML_VK_VISIBLE_DEVICES", raising=False)
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(autouse=True)
def shared_units(request, isolated, tmp_path_factory, worker_id):
    """One cache of compiled units for all tests and workers, since the runtime takes longer than any small kernel."""
    if not request.node.get_closest_marker("own_cache"):
        base = tmp_path_factory.getbasetemp()
        (shared := (base if worker_id == "master" else base.parent) / "units").mkdir(exist_ok=True)
        (isolated / "home/cache").mkdir(parents=True)
        for name in ("units", "units.lock"):
            (isolated / "home/cache" / name).symlink_to(shared.with_name(name))


@pytest.fixture(scope="session")
def download_compiler():
    """Gives the cache's folder of compilers once it holds one, or else why it does not."""

    @functools.cache
    def download():
        folder = CACHE / "cache/compilers"
        CACHE.mkdir(parents=True, exist_ok=True)
        with locked(CACHE / "compiler.lock", "the compiler"):
            if any(folder.glob("*/usr")):
                return folder
            fetched = pf("cache", "fetch-compiler", env={"PATCHFORGE_HOME": str(CACHE)}, code=(0, 2))
            return fetched.stderr if fetched.returncode else folder

    return download


@pytest.fixture(autouse=True)
def downloaded_compiler(request, isolated, shared_units, download_compiler):
    """Slow tests compile for AMD with a current Clang, as a user's ROCm would."""
    if _is_slow(request.node) and not request.node.get_closest_marker("own_cache"):
        if isinstance(folder := download_compiler(), Path):
            for name in ("compilers", "compilers.lock"):
                (isolated / "home/cache" / name).symlink_to(folder.with_name(name))
        return folder
    return "only a slow test may download a compiler"


@pytest.fixture
def assembler(downloaded_compiler):
    if isinstance(found := amd_assembler.__wrapped__("gfx1151", only_current=True), str):
        pytest.skip(f"{found}: {downloaded_compiler}")
    return found


@pytest.fixture
def snapshot(request):
    """A real llama.cpp checkout, shared between tests, which must not change it."""
    if not _is_slow(request.node):
        pytest.fail("only a slow test may use a snapshot, which is a download. Add `@pytest.mark.slow`.")

    def get(version):
        CACHE.mkdir(parents=True, exist_ok=True)
        with locked(CACHE / f"{version}.lock", version):
            if not (CACHE / version).exists():
                pf("checkout", "llama.cpp", CACHE / version, "--snapshot", version, env={"PATCHFORGE_HOME": str(CACHE)})
        return CACHE / version

    return get


def command_line_of(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip("needs this repository's history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return functools.partial(pf, env={"PYTHONPATH": str(folder)})


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Runs the command line of the first release, from this repository's history."""
    return command_line_of(FIRST_RELEASE, tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="session")
def last_released(tmp_path_factory):
    return command_line_of(LAST_RELEASE, tmp_path_factory.mktemp("released"))


@pytest.fixture
def mmq_repo(snapshot, tmp_path):
    """A small repository with a snapshot's real MMQ files."""

    def make(version="0.3.34", name="llama"):
        for path in MMQ_FILES:
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(snapshot(version) / path, tmp_path / name / path)
        return commit_all(tmp_path / name)

    return make


@pytest.fixture
def llama(mmq_repo):
    return mmq_repo()


@pytest.fixture
def with_clang():
    if isinstance(missing := llvm.find(), str):
        pytest.skip(missing)


@pytest.fixture
def fork(tmp_path):
    return commit_all(write_mlx(tmp_path / "fork"))


@pytest.fixture
def mlxcel(tmp_path):
    return commit_all(write_mlx(tmp_path / "mlxcel", overlay=True))


@pytest.fixture
def toy(tmp_path, isolated):
    """A tiny CMake upstream with a target and a patch of its own, found through patchforge.toml."""
    shutil.copytree(TOY / "patches", isolated / "patches")
    config = isolated / "patchforge.toml"
    config.write_text(
        'patches = ["patches"]\n[build]\nbackend = "cpu"\n[bench]\nmodels = ["m.gguf"]\n' + config.read_text()
    )
    (isolated / "m.gguf").write_bytes(b"GGUF")
    return commit_all(shutil.copytree(TOY / "upstream", tmp_path / "toy"))


@pytest.fixture
def newer_toy_target(toy, isolated):
    """Adds the keys that the first release, which also reads the toy's target, would refuse."""
    timing = 'operation_bench = { command = ["{{ bin }}/toy", "perf", "{{ only }}"], reader = "test-backend-ops-perf" }'
    edit(isolated / "patches/targets/toy.toml", "[layouts.build]", f'{timing}\nunbuilt = ["*.md"]\n[layouts.build]')


@pytest.fixture
def pretend_gfx1151(isolated, monkeypatch):
    """The driver's listing of a GPU and a hipcc that does nothing, for what must run before any kernel does."""
    node = isolated / "kfd/topology/nodes/1"
    node.mkdir(parents=True)
    (node / "properties").write_text("simd_count 80\ngfx_target_version 110501\n")
    (isolated / "kfd/proc").mkdir()
    (isolated / "bin").mkdir()
    (isolated / "bin/hipcc").symlink_to(shutil.which("true"))
    monkeypatch.setenv("ROCM_PATH", str(isolated))
    return isolated / "kfd"


@pytest.fixture
def pretend_two_gpus(pretend_gfx1151):
    """A gfx1201 after the gfx1151. Their numbers in the list of processes are 111 and 222."""
    first, second = (pretend_gfx1151 / f"topology/nodes/{number}" for number in (1, 2))
    second.mkdir()
    (second / "properties").write_text(f"gfx_target_version 120001\nunique_id {0xABCDEF0123456789}\n")
    (first / "gpu_id").write_text("111\n")
    (second / "gpu_id").write_text("222\n")
    return pretend_gfx1151


@pytest.fixture
def tabled(tmp_path, isolated, toy, pretend_gfx1151, with_clang, monkeypatch):
    """An upstream with one launch table, whose times are made up, since noise and faults cannot be had on demand."""
    shutil.copytree(TOY / "tabled/targets", isolated / "patches/targets", dirs_exist_ok=True)
    (isolated / "m.gguf").write_text("GGUF")
    monkeypatch.setenv("CXX", llvm.find().clang)
    return commit_all(shutil.copytree(TOY / "tabled/upstream", tmp_path / "tabled"))


@pytest.fixture
def toy_on_a_gpu(toy, pretend_gfx1151, isolated):
    edit(isolated / "patchforge.toml", 'backend = "cpu"', 'backend = "hip"')
    return toy
