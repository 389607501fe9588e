"""Start the copy of patchforge that was sent to another machine, with the dependencies sent beside it."""

import json
import sys
from pathlib import Path


def launch() -> None:
    root = Path(__file__).parents[3]
    sys.path[:0] = [str(root / "app"), str(root / "site")]
    if sys.argv[1:] == ["--collect"]:
        from patchforge.results.bundle import dump_bundle
        from patchforge.results.store import Store

        store, collected = Store(), json.load(sys.stdin)
        results = (store.get(run.id) for run in store.runs())
        print(dump_bundle([result for result in results if collected.get(result.run.id) != list(result.progress)]))
    else:
        from patchforge.cli.main import main

        main()


if __name__ == "__main__":
    launch()
