"""A build is used again only while all that it read is unchanged. Upgrades happen in temporary folders."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from patchforge.devices.backends import tool_named
from patchforge.devices.machine_faults import first_error
from tests.helpers import edit, needs_hipcc, pf, pf_json, write_script

pytestmark = [pytest.mark.slow, pytest.mark.own_cache]
CLANG = tool_named("clang-hip").path
needs_clang = pytest.mark.needs("clang-hip")
needs_ccache = pytest.mark.needs("ccache")
OLD, NEW = [100, 120], [200, 240]


def install(path, text):
    """As a package manager does: a new file, with the time at which the package was made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
    return path


def install_header(folder, factor):
    return install(folder / "factor.h", f"#define FACTOR {factor}\n")


def install_library(folder, factor):
    install(folder / "factor.c", f"int factor(void) {{ return {factor}; }}\n")
    subprocess.run(
        "cc -c factor.c && ar rcs libfactor.a factor.o && touch -d @1 *.a", shell=True, cwd=folder, check=True
    )


def install_compiler(path, factor, real="/usr/bin/cc"):
    write_script(path, f'exec {real} -DFACTOR={factor} "$@"')
    os.utime(path, (1e9, 1e9))
    return path


def scale(toy, preamble="#include <factor.h>"):
    edit(toy / "main.c", ", speed());", ", FACTOR * speed());")
    edit(toy / "main.c", "#include <stdio.h>", f"{preamble}\n#include <stdio.h>")


def build(toy, *more, **options):
    return pf_json("build", "-C", toy, *more, **options)["arms"]


def speeds(toy, *more, **options):
    """What each arm's own program reports."""
    programs = (Path(arm["binaries"], "toy") for arm in build(toy, *more, **options))
    return [int(subprocess.check_output([program, "bench", "1"]).split()[-1].strip(b"}")) for program in programs]


def cached(toy, *more, **options):
    return [arm["cached"] for arm in build(toy, *more, **options)]


def add_to_cmake(toy, lines):
    edit(toy / "CMakeLists.txt", "kernel.c)\n", f"kernel.c)\n{lines}\n")


@pytest.fixture
def system(tmp_path):
    return tmp_path / "system"


@pytest.fixture
def target(toy, isolated):
    return isolated / "patches/targets/toy.toml"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_kept_baseline_does_not_outlive_a_header(toy, target, tmp_path, generator):
    edit(target, "Ninja", generator)
    scale(toy)
    folder = install_header(tmp_path / "with space", 1).parent
    flags = f"-DCMAKE_C_FLAGS=-I'{folder}'"
    assert speeds(toy, flags) == OLD
    install_header(folder, 1)
    assert cached(toy, flags) == [True, True]
    install_header(folder, 2)
    assert speeds(toy, flags, "--set", "speed=101") == [200, 202]
    assert [(arm["cached"], arm["compiled"]) for arm in build(toy, flags)] == [(True, 0), (False, 1)]


@pytest.mark.parametrize("launcher", ["", pytest.param("ccache", marks=needs_ccache)])
@pytest.mark.quick
def test_a_new_header_shadows_one_that_was_read(toy, system, launcher):
    scale(toy)
    install_header(system / "late", 1)
    flags = (f"-DCMAKE_C_FLAGS=-I{system}/early -I{system}/late", f"-DCMAKE_C_COMPILER_LAUNCHER={launcher}")
    environment = {"CCACHE_DIR": str(system / "ccache")}
    assert speeds(toy, *flags, env=environment) == OLD
    install_header(system / "early", 2)
    assert speeds(toy, *flags, env=environment) == NEW


def test_a_link_to_an_installation_is_turned_to_another(toy, system):
    scale(toy)
    for factor, expected in ((1, OLD), (2, NEW)):
        install_header(system / str(factor), factor)
        (system / "current").unlink(missing_ok=True)
        (system / "current").symlink_to(str(factor))
        assert speeds(toy, f"-DCMAKE_C_FLAGS=-isystem {system}/current") == expected


@pytest.mark.parametrize("variable", ["CPATH", "C_INCLUDE_PATH"])
def test_a_variable_chooses_other_headers(toy, system, variable):
    scale(toy)
    for factor, expected in ((1, OLD), (2, NEW)):
        assert speeds(toy, env={variable: str(install_header(system / str(factor), factor).parent)}) == expected


@pytest.mark.parametrize("library", ["{system}/libfactor.a", "factor"])
def test_a_static_library_is_replaced(toy, system, library):
    scale(toy, "int factor(void);\n#define FACTOR factor()")
    add_to_cmake(toy, f"target_link_libraries(toy {library.format(system=system)})")
    for factor, expected in ((1, OLD), (2, NEW)):
        install_library(system, factor)
        assert speeds(toy, env={"LIBRARY_PATH": str(system)}) == expected


def test_a_cmake_package_is_installed_and_upgraded(toy, system):
    scale(toy, "#ifndef FACTOR\n#define FACTOR 3\n#endif")
    add_to_cmake(toy, "find_package(Factor CONFIG QUIET)")
    assert speeds(toy, f"-DCMAKE_PREFIX_PATH={system}") == [300, 360]
    for factor, expected in ((1, OLD), (2, NEW)):
        install(system / "lib/cmake/Factor/FactorConfig.cmake", f"add_compile_definitions(FACTOR={factor})\n")
        assert speeds(toy, f"-DCMAKE_PREFIX_PATH={system}") == expected


def test_a_variable_that_the_upstream_reads(toy):
    scale(toy, "")
    add_to_cmake(toy, "add_compile_definitions(FACTOR=$ENV{TOY_FACTOR})")
    assert [speeds(toy, env={"TOY_FACTOR": factor}) for factor in "12"] == [OLD, NEW]


def test_path_matters_only_when_it_gives_another_compiler(toy, system):
    scale(toy, "")
    install_compiler(system / "late/cc", 1)
    longer = {"PATH": f"{system}/early:{system}/late:{os.environ['PATH']}"}
    assert speeds(toy, env={"PATH": f"{system}/late:{os.environ['PATH']}"}) == OLD
    assert cached(toy, env=longer) == [True, True]
    install_compiler(system / "early/cc", 2)
    assert speeds(toy, env=longer) == NEW


@pytest.mark.parametrize("launcher", ["", pytest.param("ccache", marks=needs_ccache)])
def test_the_compiler_behind_a_wrapper_is_replaced(toy, system, launcher):
    scale(toy, "")
    write_script(system / "wrapper", f'exec {system}/real "$@"')
    environment = {"CC": f"{system}/wrapper", "CCACHE_DIR": str(system / "ccache")}
    for factor, expected in ((1, OLD), (2, NEW)):
        install_compiler(system / "real", factor)
        assert speeds(toy, f"-DCMAKE_C_COMPILER_LAUNCHER={launcher}", env=environment) == expected


@pytest.mark.parametrize("part", ["cc1", "as", "ld"])
def test_a_program_behind_the_compiler_is_replaced(toy, system, part):
    real = shutil.which(subprocess.check_output(["cc", f"-print-prog-name={part}"], text=True).strip())
    for release in (1, 2):
        write_script(system / part, f'# {release}\nexec {real} "$@"')
        assert cached(toy, f"-DCMAKE_C_FLAGS=-B{system}") == [False, False]
    assert cached(toy, f"-DCMAKE_C_FLAGS=-B{system}") == [True, True]


@pytest.mark.parametrize("way", ["variable", "flag", "toolchain file"])
def test_the_recorded_compiler_is_the_one_that_ran(toy, system, way):
    write_script(system / "other", '[ "$1" = --version ] && echo other 4.2 || exec cc "$@"')
    file = install(system / "toolchain.cmake", f"set(CMAKE_C_COMPILER {system}/other)\n")
    flags = {"flag": [f"-DCMAKE_C_COMPILER={system}/other"], "toolchain file": [f"-DCMAKE_TOOLCHAIN_FILE={file}"]}
    environment = {"CC": f"{system}/other"} if way == "variable" else {}
    for _ in ("built", "kept"):
        assert pf_json("test", "-C", toy, *flags.get(way, []), env=environment)["compiler"] == "other 4.2"


@pytest.mark.parametrize("moment", ["grep -q 100", "grep -q 120"], ids=["baseline", "patched"])
def test_an_upgrade_while_the_arms_are_built(toy, system, moment):
    scale(toy)
    install_header(system, 1)
    install_header(system / "new", 2)
    write_script(system / "upgrade", f'{moment} "$1" && mv {system}/new/factor.h {system}; true')
    add_to_cmake(
        toy, f"add_custom_command(TARGET toy POST_BUILD COMMAND {system}/upgrade {'${CMAKE_SOURCE_DIR}'}/kernel.c)"
    )
    assert speeds(toy, f"-DCMAKE_C_FLAGS=-I{system}") == NEW


def test_inputs_that_never_hold_still_are_an_error(toy, system):
    scale(toy)
    write_script(system / "upgrade", f"echo >> {install_header(system, 1)}")
    add_to_cmake(toy, f"add_custom_command(TARGET toy POST_BUILD COMMAND {system}/upgrade)")
    assert "factor.h changed while" in pf("build", "-C", toy, f"-DCMAKE_C_FLAGS=-I{system}", code=2).stderr


def test_the_objects_of_a_failed_build_do_not_outlive_a_header(toy, system):
    scale(toy)
    install_header(system, 1)
    edit(toy / "kernel.c", "a + b", "a + undeclared")
    pf("build", "-C", toy, f"-DCMAKE_C_FLAGS=-I{system}", "-j2", code=1)
    edit(toy / "kernel.c", "a + undeclared", "a + b")
    install_header(system, 2)
    assert speeds(toy, f"-DCMAKE_C_FLAGS=-I{system}") == NEW


def test_a_file_that_is_gone_is_the_machines_fault(toy, system):
    scale(toy)
    header = install_header(system, 1)
    build(toy, f"-DCMAKE_C_FLAGS=-I{system}")
    header.unlink()
    assert f"{header}: cannot open it" in pf("build", "-C", toy, f"-DCMAKE_C_FLAGS=-I{system}", code=2).stderr


@pytest.mark.parametrize("compiler", ["cc", pytest.param(f"{CLANG} -x c", marks=needs_clang)])
def test_a_custom_command_that_lists_no_headers(toy, system, compiler):
    scale(toy)
    command = f"{compiler} -fPIC -I{system} -c {'${CMAKE_SOURCE_DIR}'}/main.c -o main.o"
    rule = f"add_custom_command(OUTPUT main.o COMMAND {command} DEPENDS main.c)\n"
    edit(toy / "CMakeLists.txt", "add_executable(toy main.c", f"{rule}add_executable(toy main.o")
    for factor, expected in ((1, OLD), (2, NEW)):
        install_header(system, factor)
        assert speeds(toy) == expected
    assert cached(toy) == [True, True]


def test_a_build_with_no_records_is_not_kept_for_another_command(toy, target, system):
    scale(toy, "")
    (toy / "Makefile").write_text(f"toy: main.c kernel.c\n\tcc $^ -o $@ -DFACTOR=`cat {system}/factor`\n")
    recipe = '[layouts.build]\ncompile = ["make"]\noutputs_from = "{{ source }}"\noutputs = ["toy"]\n'
    target.write_text(target.read_text().partition("[layouts.build]")[0] + recipe)
    for factor, expected in (("1", OLD), ("2", NEW)):
        install(system / "factor", factor)
        assert speeds(toy) == expected
    assert "does not tell all that it reads" in pf("build", "-C", toy).stderr


@pytest.mark.needs("cargo")
def test_cargo_with_a_build_script_that_compiles_c(toy, target, system):
    scale(toy)
    (toy / "Cargo.toml").write_text(
        '[package]\nname = "toy"\nedition = "2021"\n[[bin]]\nname = "toy"\npath = "toy.rs"\n'
    )
    (toy / "toy.rs").write_text("#![no_main]\n")
    (toy / "build.rs").write_text(
        r"""fn main() {
            let script = "cc $TOY_FLAGS -fPIC -r main.c kernel.c -o $OUT_DIR/c.o; cd $OUT_DIR; ar rcs libc_part.a c.o";
            std::process::Command::new("sh").args(["-c", script]).status().unwrap();
            println!("cargo:rustc-link-search={}", std::env::var("OUT_DIR").unwrap());
            println!("cargo:rustc-link-lib=static=c_part");
            println!("cargo:rerun-if-changed=kernel.c\ncargo:rerun-if-env-changed=TOY_FLAGS");
        }"""
    )
    recipe = 'compile = ["cargo", "build", "--target-dir", "{{ build }}"]\noutputs_from = "{{ build }}/debug"\n'
    target.write_text(target.read_text().partition("configure =")[0] + recipe + 'outputs = ["toy"]\n')
    environment = {"CPATH": str(system)}
    for factor, expected in ((1, OLD), (2, NEW)):
        install_header(system, factor)
        assert speeds(toy, env=environment) == expected
    assert cached(toy, env=environment) == [True, True]
    assert "rustc 1." in pf_json("test", "-C", toy, env=environment)["compiler"]
    install_header(system / "other", 1)
    assert speeds(toy, env=environment | {"TOY_FLAGS": f"-I{system}/other"}) == OLD


@needs_hipcc
@needs_clang
def test_a_header_that_only_device_code_reads(toy, system):
    (toy / "device.hip").write_text("#ifdef __HIP_DEVICE_COMPILE__\n#include <factor.h>\n#endif\n")
    command = f"hipcc --offload-arch=gfx1030 -I{system} -MD -MF device.d -c {toy}/device.hip -o device.o"
    rule = f"add_custom_command(OUTPUT device.o COMMAND {command} DEPFILE device.d)"
    add_to_cmake(toy, f"{rule}\nadd_custom_target(device ALL DEPENDS device.o)")
    hip = ("--backend", "hip", "--arch", "gfx1030")
    for factor in (1, 2):
        install_header(system, factor)
        assert cached(toy, *hip) == [False, False]
    assert cached(toy, *hip) == [True, True]


def test_the_users_own_build_folder_is_no_record(toy):
    cmake = tool_named("cmake").require()
    subprocess.run(f"{cmake} -B own && {cmake} --build own", shell=True, cwd=toy, check=True)
    build(toy)
    edit(toy / "kernel.c", "a + b", "b + a")
    assert [arm["compiled"] for arm in build(toy)] == [1, 1]


def test_arms_from_two_work_folders_are_not_compared(toy, isolated):
    build(toy)
    shutil.rmtree(isolated / "home/cache/work")
    assert cached(toy) == [True, True]
    assert cached(toy, "--set", "speed=150") == [False, False]


def test_builds_of_the_first_release_are_not_used(toy, released):
    released("build", "-C", toy)
    assert [(arm["cached"], arm["compiled"]) for arm in build(toy)] == [(False, 2), (False, 1)]


@pytest.mark.quick
def test_a_damaged_record_builds_again(toy, isolated):
    build(toy)
    for record in (isolated / "home/cache").glob("**/*.json"):
        if record.name in ("origin.json", "inputs.json", "outside.json"):
            record.write_text("[1]")
    assert cached(toy) == [False, False]
    assert cached(toy) == [True, True]


def test_rounds_are_not_resumed_across_an_upgrade(toy, system):
    scale(toy)
    bench = ("bench", "-C", toy, f"-DCMAKE_C_FLAGS=-I{system}")
    install_header(system, 1)
    pf(*bench)
    pf(*bench, "--resume", "--rounds", "4")
    install_header(system, 2)
    pf(*bench, "--resume", "--rounds", "5", code=2)


def add_to_patch(isolated, file, text, action="create", when="true"):
    with (isolated / "patches/faster/patch.toml").open("a") as manifest:
        manifest.write(f"[[edits]]\nfile = '{file}'\naction = '{action}'\ntext = '''{text}'''\nwhen = '{when}'\n")


def test_a_header_that_the_patch_adds_shadows_another(toy, isolated, system):
    scale(toy)
    install_header(toy / "generic", 1)
    add_to_cmake(toy, "target_include_directories(toy PRIVATE arch generic)")
    add_to_patch(isolated, "arch/factor.h", "#define FACTOR 2", when="speed == 120")
    add_to_patch(isolated, "tests/main.c", "int unused;", when="speed == 150")
    flag = f"-DCMAKE_C_COMPILER_LAUNCHER={shutil.which('ccache') or ''}"
    environment = {"CCACHE_DIR": str(system / "ccache")}
    assert [arm["compiled"] for arm in build(toy, flag, "--set", "speed=150", env=environment)] == [2, 1]
    assert speeds(toy, flag, env=environment) == [100, 240]
    assert speeds(toy, flag, "--set", "speed=101", env=environment) == [100, 101]


def test_a_copied_cache_that_lacks_a_binary(toy, isolated):
    Path(build(toy)[0]["binaries"], "toy").unlink()
    assert speeds(toy) == OLD
    copy = shutil.copytree(isolated / "home", isolated / "copy", symlinks=True)
    assert speeds(toy, "--set", "speed=150", env={"PATCHFORGE_HOME": str(copy)}) == [100, 150]


def test_a_link_in_the_checkout_leads_outside(toy, system):
    scale(toy, '#include "outside/factor.h"')
    (toy / "outside").symlink_to(system)
    for factor, expected in ((1, OLD), (2, NEW)):
        install_header(system, factor)
        assert speeds(toy) == expected


def test_cmake_would_find_something_else(toy, system):
    scale(toy, "")
    searches = f"find_package(Factor CONFIG)\nfind_library(LIBRARY factor)\nfile(REAL_PATH {system}/link REAL)"
    add_to_cmake(toy, f"{searches}\nadd_compile_definitions(FACTOR=1)")
    for release in "12":
        install(system / release / "lib/cmake/Factor/FactorConfig.cmake", "")
    install_library(system / "late/lib", 1)
    (system / "link").symlink_to("1")

    def kept(release):
        path = f"{system}/{release}/bin:{os.environ['PATH']}"
        return any(cached(toy, f"-DCMAKE_PREFIX_PATH={system}/early;{system}/late", env={"PATH": path}))

    assert [kept(1), kept(1), kept(2)] == [False, True, False]
    install_library(system / "early/lib", 2)
    assert not kept(2)
    (system / "link").unlink()
    (system / "link").symlink_to("2")
    assert not kept(2)


@pytest.mark.parametrize("file", ["notes.txt", "unused.cmake"])
def test_an_arm_that_configures_again_finds_something_else(toy, isolated, system, file):
    scale(toy, "")
    add_to_cmake(toy, f"file(STRINGS {system}/factor FACTOR)\nadd_compile_definitions(FACTOR=${{FACTOR}})")
    add_to_patch(isolated, file, "# Nothing.", when="speed == 101")
    install(system / "factor", "1")
    assert speeds(toy) == OLD
    install(system / "factor", "2")
    assert speeds(toy, "--set", "speed=101") == [200, 202]


def test_what_only_the_patched_build_makes_stays_out_of_the_baseline(toy, target, isolated):
    scale(toy)
    install_header(toy / "generic", 1)
    edit(target, 'outputs = ["toy"]', 'outputs = ["toy", "*.so"]')
    plugin = "if(EXISTS ${CMAKE_SOURCE_DIR}/plugin.c)\nadd_library(plugin MODULE plugin.c)\nendif()"
    add_to_cmake(toy, f"target_include_directories(toy PRIVATE ${{CMAKE_BINARY_DIR}} generic)\n{plugin}")
    generate = 'file(WRITE ${CMAKE_BINARY_DIR}/factor.h "#define FACTOR 2")'
    add_to_patch(isolated, "CMakeLists.txt", generate, "insert-after", when="speed == 120")
    add_to_patch(isolated, "plugin.c", "int unused;", when="speed == 150")
    assert speeds(toy) == [100, 240]
    edit(toy / "main.c", "#include <stdio.h>", "#include <stdio.h> // Pulled.")
    assert speeds(toy, "--set", "speed=150") == [100, 150]
    edit(toy / "main.c", "Pulled", "Pulled again")
    assert os.listdir(build(toy, "--set", "speed=150")[0]["binaries"]) == ["toy"]


def test_an_output_that_is_copied_after_linking(toy, target, isolated):
    edit(target, 'outputs = ["toy"]', 'outputs = ["copy"]')
    add_to_cmake(toy, "add_custom_command(TARGET toy POST_BUILD COMMAND cp toy copy)")
    build(toy)
    add_to_patch(isolated, "notes.txt", "Nothing.")
    assert os.listdir(build(toy)[1]["binaries"]) == ["copy"]


def test_each_arms_compiler_is_named(toy, isolated, system):
    write_script(system / "other", '[ "$1" = --version ] && echo other 4.2 || exec cc "$@"')
    add_to_patch(isolated, "CMakeLists.txt", f"set(CMAKE_C_COMPILER {system}/other)", "insert-before")
    assert pf_json("test", "-C", toy)["compiler"].endswith("for the baseline arm; other 4.2 for the patched arm")


def test_a_missing_linker_is_not_blamed_on_a_file_that_is_gone(toy, system):
    write_script(system / "old", 'exec cc "$@"')
    write_script(system / "cc", f'exec {system}/old "$@"')
    environment = {"CC": f"{system}/cc"}
    build(toy, env=environment)
    (system / "old").unlink()
    for error, expected in (("odd", "the baseline arm failed"), ('Executable "lld" doesn\'t exist!', "Clang does not")):
        write_script(system / "cc", f"cat {install(system / 'said', f'clang: error: {error}')}; exit 1")
        assert f"patchforge: {expected}" in pf("build", "-C", toy, env=environment, code=2).stderr


@pytest.mark.quick
def test_a_cmake_error_is_shown_with_its_reason():
    said = "CMake Error at a.cmake:1 (message):\n  The root:\n\n   /usr\n\n  lacks a package.\n\nCall Stack:\n  b"
    assert first_error(said).endswith("/usr\n  lacks a package.")
