"""Where patchforge keeps things."""

import os
from pathlib import Path

import platformdirs


def data_dir() -> Path:
    """Results and records: worth backing up."""
    home = os.environ.get("PATCHFORGE_HOME")
    return Path(home).expanduser().absolute() if home else platformdirs.user_data_path("patchforge")


def cache_dir() -> Path:
    """Downloads, builds and synthetic models: safe to delete."""
    if os.environ.get("PATCHFORGE_HOME"):
        return data_dir() / "cache"
    return platformdirs.user_cache_path("patchforge")


def bundled(name: str) -> Path:
    """The shipped `templates` or `targets` folder, in a wheel or in a source checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name
