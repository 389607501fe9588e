"""A kernel program is used again only while all that its compiler read is unchanged."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from patchforge.build import drivers
from patchforge.build.harnesses import HarnessCompiler
from patchforge.build.units import UnitCompiler
from patchforge.devices.cuda import CUDA
from patchforge.devices.emulator import EMULATOR
from patchforge.devices.hip import HIP
from patchforge.support.errors import Failed, MachineFault
from tests.build.test_build_cache import install, install_compiler, install_header, install_library
from tests.helpers import needs_hipcc, write_script

pytestmark = pytest.mark.own_cache

PLAIN = "int main() { return FACTOR; }\n"
WITH_HEADER = f"#include <factor.h>\n{PLAIN}"


def compiler(*flags, program="c++"):
    """Each stands for one command."""
    return HarnessCompiler(EMULATOR, UnitCompiler(shutil.which(str(program)), "1.0"), flags)


def factor_of(program):
    return subprocess.run([program]).returncode


def test_a_program_is_kept_until_a_header_changes(tmp_path):
    def program():
        return compiler(f"-I{tmp_path}").compile(WITH_HEADER, "it")

    install_header(tmp_path, 1)
    first = program()
    made = first.stat().st_ino
    install_header(tmp_path, 1)
    assert program().stat().st_ino == made
    install_header(tmp_path, 2)
    assert (factor_of(program()), program().name == first.name) == (2, False)


def test_a_new_header_shadows_one_that_was_read(tmp_path):
    for factor, folder in enumerate(("late", "early")):
        install_header(tmp_path / folder, factor)
        assert factor_of(compiler(f"-I{tmp_path}/early", f"-I{tmp_path}/late").compile(WITH_HEADER, "it")) == factor


@pytest.mark.parametrize("asker", ["the source", "a header"])
def test_a_header_appears_that_was_only_asked_for(tmp_path, asker):
    asking = "#if __has_include(<optional.h>)\nint main() { return 2; }\n#else\nint main() { return 1; }\n#endif\n"
    (tmp_path / "asking.h").write_text(asking)
    source = asking if asker == "the source" else "#include <asking.h>\n"
    assert factor_of(compiler(f"-I{tmp_path}").compile(source, "it")) == 1
    (tmp_path / "optional.h").touch()
    assert factor_of(compiler(f"-I{tmp_path}").compile(source, "it")) == 2


@pytest.mark.parametrize("variable", ["CPATH", "CPLUS_INCLUDE_PATH"])
def test_a_variable_chooses_other_headers(tmp_path, monkeypatch, variable):
    for factor in (1, 2):
        monkeypatch.setenv(variable, str(install_header(tmp_path / str(factor), factor).parent))
        assert factor_of(compiler().compile(WITH_HEADER, "it")) == factor


def test_a_static_library_is_replaced(tmp_path):
    linking = (f"-L{tmp_path}", "-Wl,--undefined=factor", "-lfactor", "-DFACTOR=factor()")
    for factor in (1, 2):
        install_library(tmp_path, factor)
        assert factor_of(compiler(*linking).compile(f'extern "C" int factor();\n{PLAIN}', "it")) == factor


def test_a_link_is_turned_to_a_compiler_of_the_same_version(tmp_path):
    for factor in (1, 2):
        (tmp_path / "c++").unlink(missing_ok=True)
        (tmp_path / "c++").symlink_to(install_compiler(tmp_path / str(factor), factor, "/usr/bin/c++"))
        assert factor_of(compiler(program=tmp_path / "c++").compile(PLAIN, "it")) == factor


def test_one_command_does_not_mix_two_toolchains(tmp_path):
    command = compiler(f"-I{tmp_path}")
    install_header(tmp_path, 1)
    command.compile(WITH_HEADER, "one arm")
    install_header(tmp_path, 2)
    with pytest.raises(MachineFault, match=r"factor\.h changed while"):
        command.compile(WITH_HEADER + "\n", "the other")


def test_a_header_changes_under_the_compiler(tmp_path):
    write_script(tmp_path / "wrapper", f'c++ "$@" && echo >> {install_header(tmp_path, 1)}')
    with pytest.raises(MachineFault, match=r"factor\.h changed while"):
        compiler(f"-I{tmp_path}", program=tmp_path / "wrapper").compile(WITH_HEADER, "it")


def test_a_compiler_that_tells_nothing_runs_again_in_each_command(tmp_path):
    write_script(tmp_path / "wrapper", f'exec c++ -DFACTOR=$(cat {tmp_path}/factor) "$@" 2>/dev/null')
    command = (
        "from tests.build.test_kernel_cache import *\n"
        f"exit(factor_of(compiler(program='{tmp_path}/wrapper').compile(PLAIN, 'it')))"
    )
    for factor in (2, 3):
        install(tmp_path / "factor", str(factor))
        finished = subprocess.run([sys.executable, "-c", command], cwd=Path(__file__).parents[2], capture_output=True)
        assert (finished.returncode, b"does not tell what it reads" in finished.stderr) == (factor, True)


def test_a_failure_shows_the_error_alone():
    with pytest.raises(Failed, match="FACTOR") as failure:
        compiler().compile(PLAIN, "it")
    assert "COLLECT_GCC" not in str(failure.value)


@pytest.mark.slow
@needs_hipcc
def test_rocms_device_code_is_upgraded(tmp_path, monkeypatch):
    def name():
        return HarnessCompiler.of(HIP, "gfx1030").compile(source, "it").name

    source = "#ifdef __HIP_DEVICE_COMPILE__\n#include <factor.h>\n#endif\nint main() {}\n"
    read = drivers.probe(HIP.compiler.path, HIP.kernel_flags("gfx1030"), ".cpp", HIP.environment()).reads.files
    bitcode = shutil.copytree(next(Path(file).parent for file in read if file.endswith("ocml.bc")), tmp_path / "bc")
    monkeypatch.setenv("HIPCC_COMPILE_FLAGS_APPEND", f"--hip-device-lib-path={bitcode} -I{tmp_path}")
    install_header(tmp_path, 1)
    names = [name(), name()]
    install_header(tmp_path, 2)
    names.append(name())
    shutil.copy(bitcode / "oclc_daz_opt_on.bc", bitcode / "oclc_daz_opt_off.bc")
    names.append(name())
    assert [names.index(name) for name in names] == [0, 0, 2, 3]


@pytest.mark.slow
@pytest.mark.needs("nvcc")
def test_nvccs_host_compiler_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for factor in (1, 2):
        install_compiler(tmp_path / "gcc", factor, "/usr/bin/gcc")
        assert factor_of(HarnessCompiler.of(CUDA, "sm_90").compile(PLAIN, "it")) == factor
