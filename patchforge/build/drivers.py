"""Learn what a compiler reads: from its command line, from what it prints with -v, and from its dependency files."""

import glob
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from string import Template

import msgspec

from patchforge.build.inputs import Reads
from patchforge.devices.backends import BACKENDS
from patchforge.devices.tools import version_in
from patchforge.support import process

VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "LD_RUN_PATH"),
    *("COMPILER_PATH", "GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS", "CLANG_NO_DEFAULT_CONFIG", "SOURCE_DATE_EPOCH"),
    *(name for backend in BACKENDS.values() for name in backend.compiler_variables),
)
NAME = re.compile(r"(.*/)?([\w.-]+-)?(cc|c\+\+|gcc|g\+\+|(amd)?clang(\+\+)?|hipcc|nvcc|icp?x)(-[\d.]+)?")
_FOLDER_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-L")
_FOLDER = re.compile(f"({'|'.join(_FOLDER_FLAGS)})=?(/.*)")
_SEARCH_LIST = re.compile(r"^#include .* starts here:\n((?: .*\n)*)|^ignoring nonexistent directory \"(.*)\"", re.M)
_ASSIGNMENT = re.compile(r"^(?:#\$ )?(\w+)=(.*)", re.MULTILINE)
# GCC and Clang indent the commands that they run, and nvcc puts `#$` before them.
_SUBCOMMAND = re.compile(r"^(?: |#\$ )(?!\w+=)([^\s(-].* -.*)", re.MULTILINE)
# The linker searches these by itself.
_LINKER_FOLDERS = ("/usr/local/lib", "/usr/local/lib64")
_LONGEST_SCRIPT = 1 << 16
_PROBE_TIMEOUT_S = 300


class Driver(msgspec.Struct, frozen=True):
    """A compiler as it runs with certain flags: all its programs, its own libraries and where it searches."""

    version: str
    reads: Reads
    # Whether it told which programs it runs.
    is_understood: bool
    # Whether it obeys `header_log`.
    logs_headers: bool
    links_only: bool = False


def header_log(file: Path) -> dict[str, str]:
    """Makes Clang add every header to the file, a line each. Its dependency files lack the device pass's headers."""
    return {"CC_PRINT_HEADERS": "1", "CC_PRINT_HEADERS_FILE": str(file)}


def logged_headers(file: Path) -> set[str]:
    return {line for line in text_of(file).splitlines() if line.startswith("/")}


def dependencies(depfile: str) -> set[str]:
    """The absolute paths that the rules of a Makefile depend on."""
    rules = re.findall(r"^[^#\t\n].*?:[ \t](.*)", depfile.replace("\\\n", " "), re.MULTILINE)
    words = (word for rule in rules for word in re.findall(r"(?:\\.|\S)+", rule) if word.startswith("/"))
    return {re.sub(r"\\([ #:])", r"\1", word).replace("$$", "$") for word in words}


def probe(program: str, flags: Sequence[str], ending: str, environment: Mapping[str, str]) -> Driver:
    """Compiles an empty file. That fails to link, but only after every step has been printed."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, f"empty{ending}").touch()
        argv = [program, *flags, "-v", f"empty{ending}"]
        finished = process.run(argv, cwd=Path(scratch), env=environment, timeout=_PROBE_TIMEOUT_S)
    return traced(program, finished.stderr + finished.stdout, environment)


def traced(program: str, trace: str, environment: Mapping[str, str]) -> Driver:
    """From the output of a run with -v."""
    assigned = {name: value.strip() for name, value in _ASSIGNMENT.findall(trace)}
    commands = [words for line in _SUBCOMMAND.findall(trace) if (words := split(line))]
    reads, started = Reads(library_folders=set(_LINKER_FOLDERS)), {program, assigned.get("COLLECT_GCC", program)}
    for first, *arguments in commands:
        reads.add(named_by(arguments))
        started.add(Template(first).safe_substitute(assigned))
    # GCC's collect2 does not say which linker it starts.
    started |= (
        {"ld", *(f"ld.{name}" for name in re.findall(r"-fuse-ld=(\w+)", trace))} if "collect2" in trace else set()
    )
    own_folders = [folder for folder in assigned.get("COMPILER_PATH", "").split(os.pathsep) if folder]
    for name in started:
        if "/" not in name:
            reads.programs.add(name)
            reads.files |= {os.path.join(folder, name) for folder in own_folders if os.path.isabs(folder)}
        if path := shutil.which(name, path=assigned.get("PATH") or environment.get("PATH")):
            reads.add(of_program(path, environment))
    # nvcc hands its host code to another driver.
    for first in {words[0] for words in commands if NAME.fullmatch(words[0]) and "_HERE_" in assigned} - {program}:
        reads.add(probe(first, (), ".cpp", environment).reads)
    for listed, missing in _SEARCH_LIST.findall(trace):
        reads.include_folders |= {line.strip() for line in (listed + missing).splitlines() if line.strip()[:1] == "/"}
    reads.files |= set(re.findall(r"^(?:Configuration file:|Reading specs from) (/.*)", trace, re.MULTILINE))
    assigned[os.path.basename(program)] = os.path.dirname(os.path.realpath(program))
    escaped = {name: glob.escape(value) for name, value in assigned.items()}
    for pattern in (pattern for backend in BACKENDS.values() for pattern in backend.compiler_parts):
        reads.files |= set(glob.glob(Template(pattern).safe_substitute(escaped)))
    version = version_in(process.output_of([program, "--version"], environment))
    links_only = all(re.search(r"(?:^|/)(?:ld|ld\.\w+|lld|collect2)$", words[0]) for words in commands)
    return Driver(version, reads, bool(commands), any("-cc1" in words for words in commands), links_only)


def named_by(arguments: Sequence[str]) -> Reads:
    """The files, folders and libraries on the command line of a compiler or linker."""
    reads = Reads()
    words = [part for word in arguments for part in (word.split(",")[1:] if word.startswith("-Wl,") else [word])]
    for before, word in pairwise(["", *words]):
        if flag := _FOLDER.fullmatch(before + word if before in _FOLDER_FLAGS else word):
            (reads.library_folders if flag[1] == "-L" else reads.include_folders).add(flag[2])
        elif re.fullmatch(r"-l[\w+.:-]+", word):
            reads.libraries.add(word[2:])
        elif before not in ("-o", "-MF", "-MT", "-MQ") and not word.startswith(("-D", "-Map")):
            path = word.rpartition("=")[2].removeprefix("@")
            if path.startswith("/") and os.path.isfile(path):
                reads.files.add(path)
    return reads


def of_program(path: str, environment: Mapping[str, str]) -> Reads:
    """A program with its libraries, which hold most of Clang, or a script with the compilers that it names."""
    reads = Reads(files={os.path.abspath(path)})
    with suppress(OSError), open(path, "rb") as stream:
        start = stream.read(_LONGEST_SCRIPT)
        if not start.startswith(b"#!"):
            reads.files |= set(re.findall(r"=> (/.*) \(", process.output_of(["ldd", path], environment)))
            return reads
        for word in set(re.findall(r"(?<![\w$}./+-])[\w./+-]+", os.fsdecode(start))):
            if word.startswith("/") and os.path.isfile(word) and os.access(word, os.X_OK):
                reads.files.add(word)
            elif "/" not in word and NAME.fullmatch(word):
                reads.programs.add(word)
    return reads


def split(line: str) -> list[str]:
    """A shell's words, with operators as words of their own."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|<>")
    lexer.whitespace_split, lexer.commenters = True, ""
    with suppress(ValueError):
        return list(lexer)
    return line.split()


def text_of(file: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
