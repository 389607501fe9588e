"""Run MLX's Python tests through its own runner, which knows those that a backend must skip.

Usage: run_tests.py TESTS_FOLDER -p PATTERN[,PATTERN...] [unittest's options]
"""

import argparse
import importlib
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-p", "--pattern", required=True)
    given, others = parser.parse_known_args()
    modules = sorted({file.stem for pattern in given.pattern.split(",") for file in given.folder.glob(pattern)})
    if not modules:
        sys.exit(f"error: no file of {given.folder} matches {given.pattern}")
    sys.path.insert(0, str(given.folder))
    importlib.import_module("mlx_tests").MLXTestRunner(module=None, argv=[sys.argv[0], "-v", *others, *modules])


if __name__ == "__main__":
    main()
