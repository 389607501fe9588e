"""What CMake found when it configured a build, and the places where it would find something else."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from patchforge.backends.drivers import text_of
from patchforge.backends.inputs import PACKAGE_FOLDERS, Reads
from patchforge.experiment.cmake_api import Reply, reply_in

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
