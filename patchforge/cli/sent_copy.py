"""Start the copy of patchforge that was sent to another machine, with the dependencies sent beside it."""

import json
import sys
from pathlib import Path


def launch() -> None:
    root = Path(__file__).parents[3]
    sys.path[:0] = [str(root / "app"), str(root / "site")]
    if sys.argv[1:] == ["--collect"]:
        from patchforge.results.store import Store
        from patchforge.results.stored import dump_bundle

        store, collected = Store(), json.load(sys.stdin)
        progress = store.progress()
        print(
            dump_bundle(store.get_all([name for name, done in progress.items() if collected.get(name) != list(done)]))
        )
    else:
        from patchforge.cli.main import main
        from patchforge.cli.sent_request import command

        main(command)


if __name__ == "__main__":
    launch()
