"""Get an upstream: a clone, or the checkout that a source package on PyPI holds."""

import configparser
import os
import re
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from patchforge.support import cache, process
from patchforge.support.errors import BadInput
from patchforge.support.files import file_sha256, locked
from patchforge.support.progress import Ticker, say
from patchforge.workspace.git import Git
from patchforge.workspace.targets import Snapshots, Target


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """A scratch folder that becomes `folder` only once it is complete."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists and is not empty. Name a new folder.")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.", suffix=".tmp") as scratch:
        tree = Path(scratch, "tree")
        yield tree
        if folder.exists():  # It may be someone's current folder, so it is filled and not replaced.
            for entry in tree.iterdir():
                entry.rename(folder / entry.name)
        else:
            tree.rename(folder)


def clone(target: Target, folder: Path, ref: str | None, repository: str | None = None) -> None:
    url, ref = repository or target.repository, ref or (None if repository else target.ref)
    ticker = Ticker()
    with _filling(folder) as tree:
        say(f"cloning {url}")
        cloned = Git(Path()).run("clone", "--progress", "--", url, tree, on_line=ticker.show)
        if not cloned.ok:
            hint = " or use --snapshot newest, which needs only PyPI" if target.snapshots else ""
            raise BadInput(f"cannot clone {url}: {cloned.tail(2)}\nCheck the network{hint}.")
        if ref and (ref.startswith("-") or not Git(tree).run("checkout", ref, "--").ok):
            raise BadInput(f"{url} has no branch, tag or commit '{ref}'. Check the name.")


def snapshot(target: Target, folder: Path, version: str) -> str:
    """Returns the version, with `pinned` or `newest` resolved."""
    source, version = _release(target, version)
    with _filling(folder) as tree:
        archive = _download(source, version)
        say(f"unpacking {source.package} {version}")
        _unpack(archive, source.folder, tree)
    return version


def cached_snapshot(target: Target, version: str) -> Path:
    folder = cache.SNAPSHOTS.entry(f"{target.name}-{_release(target, version)[1]}")
    with locked(folder.with_name(folder.name + ".lock"), "the snapshot"):
        if not folder.exists():
            snapshot(target, folder, version)
    return folder


def _release(target: Target, version: str) -> tuple[Snapshots, str]:
    source = target.snapshots
    if source is None:
        raise BadInput(f"{target.name} has no snapshots. Leave out --snapshot to clone it.")
    version = {"pinned": source.pinned, "newest": source.newest_first[0]}.get(version, version)
    if not re.fullmatch(r"\d[\w.]*", version):
        raise BadInput(f"'{version}' is not a version of {source.package}. Try {source.pinned}, or `newest`.")
    return source, version


def _index() -> str:
    configured = os.environ.get("PIP_INDEX_URL") or process.output_of(
        [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    )
    return (configured or "https://pypi.org/simple").rstrip("/")


def _download(source: Snapshots, version: str) -> Path:
    archive = cache.DOWNLOADS.entry(f"{source.package}-{version}.tar.gz")
    with locked(archive.with_suffix(".lock"), archive.name):
        if archive.exists():
            return archive
        partial = archive.with_suffix(".part")
        try:
            expected = _fetch(source, version, partial)
            if expected and file_sha256(partial) != expected:
                raise BadInput(f"the download of {archive.name} has the wrong checksum. Try again.")
            partial.rename(archive)
        except (OSError, ValueError) as error:
            raise BadInput(
                f"cannot download {source.package} {version}: {error}. Check the network, or put its source "
                f"package at {archive}."
            ) from error
        finally:
            partial.unlink(missing_ok=True)
    return archive


def _fetch(source: Snapshots, version: str, file: Path) -> str | None:
    """Returns the checksum that it should have."""
    from pypi_simple import NoSuchProjectError, PyPISimple

    with PyPISimple(_index()) as index, suppress(NoSuchProjectError):
        for package in index.get_project_page(source.package, timeout=60).packages:
            if package.package_type == "sdist" and package.version == version:
                say(f"downloading {source.package} {version}")
                index.download_package(package, file, verify=False, timeout=120)
                return source.sha256.get(version) or package.digests.get("sha256")
    raise BadInput(f"{source.package} has no source package {version}. Known: {', '.join(source.sha256)}.")


def _unpack(archive: Path, folder: str, tree: Path) -> None:
    """The submodule and its git directory, joined into one ordinary repository."""
    places = {f"{folder}/": "", f".git/modules/{folder}/": ".git/"}
    with tarfile.open(archive, "r|gz") as members:
        for member in members:
            name = member.name.partition("/")[2]
            for prefix, destination in places.items():
                inner = name.removeprefix(prefix)
                is_the_packagers = Path(inner).name == ".git" or inner.startswith(("hooks/", "logs/", "modules/"))
                if inner != name and not is_the_packagers:
                    _extract(members, member, tree, destination + inner)
    if not tree.is_dir():
        raise BadInput(f"{archive.name} holds no {folder}. Choose another version.")
    config = tree / ".git/config"
    if config.exists():  # The packager's own settings, its work tree's path among them, are dropped.
        packaged = configparser.ConfigParser(strict=False, interpolation=None)
        packaged.read_string(re.sub(r"(?m)^\s+", "", config.read_text()))
        config.unlink()
        for needed in ("refs", "objects"):
            (tree / ".git" / needed).mkdir(exist_ok=True)
        git = Git(tree)
        git.output("init", "--quiet")
        if url := packaged.get('remote "origin"', "url", fallback=None):
            git.ask("remote", "add", "origin", url)
        git.ask("update-index", "-q", "--refresh")


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, tree: Path, name: str) -> None:
    """By hand, because Debian 12's Python predates tarfile's own safe filter."""
    file = tree / name
    reaches = (file.resolve(), (file.parent / member.linkname).resolve())
    if name and not all(path.is_relative_to(tree) for path in reaches):
        raise BadInput(f"the package's entry {member.name} leads outside its folder. Choose another version.")
    (file if member.isdir() else file.parent).mkdir(parents=True, exist_ok=True)
    if member.issym():
        file.symlink_to(member.linkname)
    elif member.isfile() and (content := archive.extractfile(member)):
        file.write_bytes(content.read())
        file.chmod(0o755 if member.mode & 0o100 else 0o644)
