"""The SQLite store. Every write is one transaction, so a killed process loses only that write."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from patchforge.results.conclusions import concluded
from patchforge.results.model import Case, Result, Run, Sample
from patchforge.results.stored import needs_its_samples, result_of, run_from_json, run_to_json
from patchforge.support.errors import BadInput
from patchforge.support.files import data_dir

# Format N is reached by running the first N entries. Append to this list; never edit an entry.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE runs (id TEXT PRIMARY KEY, started TEXT NOT NULL, document TEXT NOT NULL)",
        "CREATE TABLE samples (run_id TEXT NOT NULL REFERENCES runs, document TEXT NOT NULL)",
        "CREATE TABLE cases (run_id TEXT NOT NULL REFERENCES runs, document TEXT NOT NULL)",
        "CREATE INDEX samples_by_run ON samples (run_id)",
        "CREATE INDEX cases_by_run ON cases (run_id)",
    ),
)
_BUSY_TIMEOUT_S = 60

T = TypeVar("T")


def _dump(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value))


def _load(document: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(document), kind)


class Store:
    """The results of one user, from every machine."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or data_dir() / "results.sqlite"
        self._growing: Result | None = None

    def check(self) -> "Store":
        """Fail now, and not after an hour of building, if the store cannot be used."""
        with self._transaction(write=True):
            return self

    def save(self, run: Run, samples: Iterable[Sample] = (), cases: Iterable[Case] = ()) -> None:
        """Create or update the run, and append to it."""
        with self._transaction(write=True) as database:
            _write(database, run, samples, cases)

    def finish(self, run: Run, cases: Iterable[Case] = (), *, is_complete: bool = True) -> Result:
        """Conclude the run from all that was appended to it, and return it with that."""
        with self._transaction(write=True) as database:
            _write(database, msgspec.structs.replace(run, finished=is_complete), (), cases)
            stored = _read(database, run.id)
            assert stored
            result = concluded(stored)
            _write(database, result.run, (), ())
        return result

    def merge(self, results: Iterable[Result], corrected: Iterable[Result] = ()) -> int:
        """Take in records from elsewhere, once only. Returns how many were new or had grown.

        Those that are `corrected` replace whatever is stored under their ids.
        """
        merged = 0
        with self._transaction(write=True) as database:
            for result in results:
                known = _read(database, result.run.id)
                if not known or known.progress < result.progress:
                    _overwrite(database, result)
                    merged += 1
            for result in corrected:
                _overwrite(database, result)
        return merged

    def remove(self, prefixes: Sequence[str]) -> list[Run]:
        """All or, if one of them names no result, none."""
        runs = {result.run.id: result.run for result in self.get_all(prefixes)}
        with self._transaction(write=True) as database:
            for run_id in runs:
                _delete_measurements(database, run_id)
                database.execute("DELETE FROM runs WHERE id = ?", (run_id,))
        return list(runs.values())

    def runs(self) -> list[Run]:
        """Oldest first."""
        with self._transaction(write=False) as database:
            rows = database.execute("SELECT id, document FROM runs ORDER BY started, rowid").fetchall()
            documents = ((name, json.loads(text)) for name, text in rows)
            return [
                whole.run
                if needs_its_samples(document) and (whole := _read(database, name))
                else run_from_json(document)
                for name, document in documents
            ]

    def latest(self, fingerprint: str) -> Run | None:
        query = "SELECT document FROM runs WHERE instr(document, ?) ORDER BY started DESC, rowid DESC"
        with self._transaction(write=False) as database:
            runs = (run_from_json(json.loads(document)) for (document,) in database.execute(query, (fingerprint,)))
            return next((run for run in runs if run.fingerprint == fingerprint), None)

    def keep_off(self, output: Path) -> None:
        """For a file that is about to be written."""
        if os.path.realpath(output) == os.path.realpath(self.path):
            raise BadInput(f"{output} is the result store itself. Name another file.")

    def progress(self) -> dict[str, tuple[int, bool]]:
        """Each result's `progress`, without loading it."""
        counts = " + ".join(f"(SELECT COUNT(*) FROM {table} WHERE run_id = id)" for table in ("samples", "cases"))
        with self._transaction(write=False) as database:
            rows = database.execute(
                f"SELECT id, {counts}, json_extract(document, '$.finished') FROM runs ORDER BY rowid"
            )
            return {name: (count, bool(finished)) for name, count, finished in rows}

    def get(self, prefix: str) -> Result:
        """By any unambiguous start of its id, or `last`."""
        return self.get_all([prefix])[0]

    def so_far(self, run_id: str) -> Result:
        """A run that is being added to. A search asks after every timing, so each sample is parsed only once."""
        known = self._growing.samples if self._growing and self._growing.run.id == run_id else ()
        with self._transaction(write=False) as database:
            # It has fewer if someone has removed it meanwhile.
            (count,) = database.execute("SELECT count(*) FROM samples WHERE run_id = ?", (run_id,)).fetchone()
            known = known if count >= len(known) else ()
            self._growing = _read(database, run_id, known) or _read_by_prefix(database, run_id)
        return self._growing

    def get_all(self, prefixes: Sequence[str]) -> list[Result]:
        if odd := [prefix for prefix in prefixes if not prefix or not prefix.isprintable()]:
            raise BadInput(f"{odd[0]!r} names no result. `patchforge results` lists their ids.")
        with self._transaction(write=False) as database:
            return [_read(database, prefix) or _read_by_prefix(database, prefix) for prefix in prefixes]

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)) as database:
                outdated = self._format(database) < len(MIGRATIONS)
                database.execute("BEGIN IMMEDIATE" if write or outdated else "BEGIN")
                for number in range(self._format(database), len(MIGRATIONS)):
                    for statement in MIGRATIONS[number]:
                        database.execute(statement)
                    database.execute(f"PRAGMA user_version = {number + 1}")
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise BadInput(
                f"cannot use the result store {self.path}: {error}. Check the free space and permissions, "
                "or set PATCHFORGE_HOME to another folder."
            ) from error

    def _format(self, database: sqlite3.Connection) -> int:
        number: int = database.execute("PRAGMA user_version").fetchone()[0]
        if number > len(MIGRATIONS):
            raise BadInput(
                f"{self.path} has format {number}, and this patchforge reads up to {len(MIGRATIONS)}. "
                "It was left untouched. Upgrade patchforge."
            )
        return number


def _write(database: sqlite3.Connection, run: Run, samples: Iterable[Sample], cases: Iterable[Case]) -> None:
    database.execute(
        "INSERT INTO runs VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET document = excluded.document",
        (run.id, run.started, json.dumps(run_to_json(run))),
    )
    database.executemany("INSERT INTO samples VALUES (?, ?)", ((run.id, _dump(item)) for item in samples))
    database.executemany("INSERT INTO cases VALUES (?, ?)", ((run.id, _dump(item)) for item in cases))


def _overwrite(database: sqlite3.Connection, result: Result) -> None:
    _delete_measurements(database, result.run.id)
    _write(database, result.run, result.samples, result.cases)


def _delete_measurements(database: sqlite3.Connection, run_id: str) -> None:
    database.execute("DELETE FROM samples WHERE run_id = ?", (run_id,))
    database.execute("DELETE FROM cases WHERE run_id = ?", (run_id,))


def _read(database: sqlite3.Connection, run_id: str, first_samples: tuple[Sample, ...] = ()) -> Result | None:
    row = database.execute("SELECT document FROM runs WHERE id = ?", (run_id,)).fetchone()
    if row is None:
        return None
    query = "SELECT document FROM samples WHERE run_id = ? ORDER BY rowid LIMIT -1 OFFSET ?"
    samples = database.execute(query, (run_id, len(first_samples)))
    cases = database.execute("SELECT document FROM cases WHERE run_id = ? ORDER BY rowid", (run_id,))
    return result_of(
        json.loads(row[0]),
        first_samples + tuple(_load(document, Sample) for (document,) in samples),
        tuple(_load(document, Case) for (document,) in cases),
    )


def _read_by_prefix(database: sqlite3.Connection, prefix: str) -> Result:
    if prefix == "last":
        matching = database.execute("SELECT id FROM runs ORDER BY started DESC, rowid DESC LIMIT 1").fetchall()
    else:
        query = "SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || char(0x10ffff) LIMIT 2"
        matching = database.execute(query, (prefix,)).fetchall()
    if len(matching) == 1 and (result := _read(database, matching[0][0])):
        return result
    count = "several results" if matching else "no result"
    raise BadInput(f"'{prefix}' names {count}. `patchforge results` lists their ids.")
