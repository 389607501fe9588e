"""What CMake found when it configured a build, by its file API, and the places where it would find something else."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from patchforge.build.drivers import text_of
from patchforge.build.inputs import PACKAGE_FOLDERS, Reads
from patchforge.support import process

_API = ".cmake/api/v1"
_KINDS = ("cache-v2", "cmakeFiles-v1", "toolchains-v1")


@dataclass(frozen=True)
class Reply:
    """Of the last time that the folder was configured."""

    generator: str
    cache: dict[str, str]
    # Those that `find_package` looked for by their configuration files.
    packages: set[str]
    # The CMake files that ran, by their absolute paths.
    scripts: set[str]
    compilers: set[str]


def ask(build: Path) -> None:
    """CMake answers whenever it configures that folder."""
    (query := build / _API / "query").mkdir(parents=True, exist_ok=True)
    for kind in _KINDS:
        (query / kind).touch()


def reply_in(build: Path) -> Reply | None:
    if (index := max((build / _API / "reply").glob("index-*.json"), default=None)) is None:
        return None
    top = _loaded(index)
    parts = {item["kind"]: _loaded(index.with_name(item["jsonFile"])) for item in top["objects"]}
    entries, files = parts["cache"]["entries"], parts["cmakeFiles"]
    helps = ((it["name"], fact["value"]) for it in entries for fact in it["properties"] if fact["name"] == "HELPSTRING")
    toolchains = parts.get("toolchains", {}).get("toolchains", ())
    return Reply(
        top["cmake"]["generator"]["name"],
        {entry["name"]: entry["value"] for entry in entries},
        {name.removesuffix("_DIR") for name, text in helps if "CMake configuration file for" in text},
        {str(Path(files["paths"]["source"], item["path"])) for item in files["inputs"]},
        {it["compiler"]["path"] for it in toolchains if "path" in it["compiler"]},
    )


def reply_after_asking(build: Path, environment: Mapping[str, str]) -> Reply | None:
    """A folder that another tool made, as cargo does, could not be asked beforehand. It is configured once more."""
    if not reply_in(build):
        ask(build)
        process.run(["cmake", build], env=environment)
    return reply_in(build)


def _loaded(file: Path) -> Any:
    return json.loads(file.read_text(errors="surrogateescape"))


_ABSOLUTE_PATH = re.compile(r"(?:(?<![\w$}>)./+*-])|(?<=-[IL]))/[\w.+@-][\w./+@-]*")
_FLAG_LINE = re.compile(r"^ *(?:\w+_)?(?:DEFINES|FLAGS|INCLUDES|LIBRARIES|LINK_PATH|COMMAND) = (.*)", re.MULTILINE)
_NOT_INSTALLED = ("/proc/", "/dev/", "/sys/")


class Configured(msgspec.Struct, frozen=True):
    """The outcome of a configure run, without what lies in the work folder or names a source."""

    # Paths outside the work folder, and the searches that found nothing.
    places: set[str]
    # Flags, and the entries of CMake's cache.
    settings: set[str]

    @staticmethod
    def read(build: Path, work: Path) -> "Configured":
        own = (str(work), os.path.realpath(work))
        cache = reply.cache if (reply := reply_in(build)) else {}
        files = [build / "build.ninja"]
        if (build / "Makefile").exists():
            files += build.glob("**/CMakeFiles/*.dir/flags.make")
        lines = {line for file in files for line in _FLAG_LINE.findall(text_of(file))}
        if len(files) > 1:
            lines |= {text_of(file.with_name("link.txt")) for file in files}

        def marked(text: str) -> str:
            """The work folder's name may hold a space."""
            for folder in own:
                text = text.replace(folder, "\0")
            return text

        words = {word for line in lines for word in marked(line).split() if "\0" not in word}
        entries = {f"{name}={value}" for name, value in cache.items() if "\0" not in marked(value)}
        places = {path for text in words | entries for path in _ABSOLUTE_PATH.findall(text)}
        missing = {name for name, value in cache.items() if value.endswith("-NOTFOUND")}
        return Configured(places | missing, entries | {word for word in words if word.startswith("-")})

    def differences(self, earlier: "Configured", *, same_build_files: bool) -> list[str]:
        """Other build files may add settings. Whatever else differs may be due to the machine."""
        settings = self.settings ^ earlier.settings if same_build_files else earlier.settings - self.settings
        return sorted(self.places ^ earlier.places) or sorted(settings)


def searches(reply: Reply, environment: Mapping[str, str]) -> Reads:
    """Whatever is installed later may be found first, or at last."""
    cache, scripts, reads = reply.cache, reply.scripts, Reads(packages=set(reply.packages))
    listed = f"{cache.get('CMAKE_PREFIX_PATH', '')};{environment.get('CMAKE_PREFIX_PATH', '')};/usr/local;/usr"
    prefixes = [Path(prefix) for prefix in re.split("[;:]", listed) if prefix.startswith("/")]

    def below_prefixes(*folders: str) -> set[str]:
        plain = {str(prefix / folder) for prefix in prefixes for folder in folders if "*" not in folder}
        return plain | {str(found) for prefix in prefixes for folder in folders for found in prefix.glob(folder)}

    package_folders = below_prefixes(*PACKAGE_FOLDERS)
    for name in reads.packages:
        reads.variables |= {f"{name}_DIR", f"{name}_ROOT", f"{name.upper()}_ROOT"}
        reads.files |= {f"{folder}/{spelling}" for folder in package_folders for spelling in (name, name.lower())}

    reads.include_folders = below_prefixes("include")
    reads.library_folders = below_prefixes("lib", "lib64", "lib/*-linux-*")
    found = (re.fullmatch(r"(?:/[^;]*/lib([^/;]+)\.(?:so|a))", value) for value in cache.values())
    reads.libraries = {library[1] for library in found if library}

    asked = ";".join(value for name, value in cache.items() if name.startswith("__pkg_config_arguments_"))
    folders = {f"{folder}/pkgconfig" for folder in reads.library_folders | below_prefixes("share")}
    for variable in ("PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"):
        folders |= {folder for folder in environment.get(variable, "").split(os.pathsep) if folder.startswith("/")}
    reads.files |= {f"{folder}/{name}.pc" for folder in folders for name in re.findall(r"[\w.+-]+", asked)}

    texts = [text_of(Path(script)) for script in scripts if not script.startswith(cache.get("CMAKE_ROOT", "/"))]
    # Programs and packages are watched one by one, so that a longer PATH alone builds nothing again.
    variables = {name for text in texts for name in re.findall(r"ENV\{(\w+)\}", text)} - {"PATH", "PWD"}
    reads.variables |= variables
    # A script may resolve a link, and then no command names it.
    texts += [*cache.values(), *(environment.get(name, "") for name in variables)]
    named = {path for text in texts for path in _ABSOLUTE_PATH.findall(text) if not path.startswith(_NOT_INSTALLED)}
    reads.files |= {path for path in named if os.path.isdir(path) and os.path.realpath(path) != os.path.normpath(path)}
    return reads
