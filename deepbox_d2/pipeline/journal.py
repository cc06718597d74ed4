"""The journal: an SQLite file of completed per-image results, from which an interrupted run resumes."""

import sqlite3
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, check_version
from .codecs import JournalRecord

_JOURNAL_VERSION = 2  # adds the table `sources`; version 1 is stored as 0
_ROW_DTYPE = "<f4"
_ROW_LENGTH = 5  # x1, y1, x2, y2, score
_LABEL_DTYPE = "<i4"
_LOCK_TIMEOUT_SECONDS = 1
_SQLITE_ERROR_HINTS = {
    "database is locked": "another run is writing the same output",
    "file is not a database": "is not a journal (an SQLite database); delete it to start again",
    "database disk image is malformed": "the journal is damaged; delete it to start again",
}


def get_journal_path(output_path: Path) -> Path:
    """Return the path of the journal of the run that writes `output_path`."""
    return output_path.with_name(output_path.name + ".partial")


def delete_journal(path: Path) -> None:
    """Delete a journal if it exists, and SQLite's rollback file, which remains after a process is killed."""
    for file_path in (path, path.with_name(path.name + "-journal")):
        if file_path.exists():
            file_path.unlink(missing_ok=True)


class EntrySource(NamedTuple):
    """The content of the image file that an entry was computed from."""

    entry_key: str
    file_digest: str


class Journal:
    """Maps an entry key to one image's size and result. All methods are thread-safe.

    The file is created if it is missing, and is exclusively locked until `close`.

    Attributes:
        image_sizes: The (width, height) of the image of every completed entry, by entry key.
        sources: The values of `write_source` when the file was opened, by source key.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()  # Unlike SQLite's error, an OSError names the file and the cause.
        self._database = sqlite3.connect(
            path, isolation_level=None, timeout=_LOCK_TIMEOUT_SECONDS, check_same_thread=False
        )
        # Unsynchronized writes survive process termination, and an fsync can take longer than processing an image.
        self._execute("PRAGMA synchronous = OFF")
        self._execute("PRAGMA locking_mode = EXCLUSIVE")
        self._execute("BEGIN EXCLUSIVE")
        check_version(path, "journal", self._execute("PRAGMA user_version")[0][0], _JOURNAL_VERSION)
        self._execute(f"PRAGMA user_version = {_JOURNAL_VERSION}")
        self._execute("CREATE TABLE IF NOT EXISTS done (key TEXT PRIMARY KEY, width INT, height INT, rows BLOB)")
        self._execute("CREATE TABLE IF NOT EXISTS indices (key TEXT PRIMARY KEY, indices BLOB)")
        self._execute("CREATE TABLE IF NOT EXISTS sources (key TEXT PRIMARY KEY, entry_key TEXT, file_digest TEXT)")
        self._execute("COMMIT")
        sources = self._execute("SELECT key, entry_key, file_digest FROM sources")
        self.sources = {key: EntrySource(entry_key, file_digest) for key, entry_key, file_digest in sources}
        entries = self._execute("SELECT key, width, height FROM done")
        self.image_sizes: dict[str, tuple[int, int]] = {key: (width, height) for key, width, height in entries}

    def write_record(self, key: str, width: int, height: int, record: JournalRecord) -> None:
        """Store the result of one image.

        Args:
            key: The entry key. An existing entry with this key is replaced.
            width: The image's width in pixels.
            height: The image's height in pixels.
            record: The encoded result.
        """
        # The labels are written first, because the row in `done` marks the entry as complete.
        if record.labels is not None:
            labels = record.labels.astype(_LABEL_DTYPE)
            self._execute("INSERT OR REPLACE INTO indices VALUES (?, ?)", key, labels.tobytes())
        rows = np.column_stack([record.boxes, record.scores]).astype(_ROW_DTYPE, copy=False)
        self._execute("INSERT OR REPLACE INTO done VALUES (?, ?, ?, ?)", key, width, height, rows.tobytes())
        self.image_sizes[key] = (width, height)

    def write_source(self, source_key: str, source: EntrySource) -> None:
        """Record the content of a completed entry's file, under a key that is independent of the file's times."""
        self._execute("INSERT OR REPLACE INTO sources VALUES (?, ?, ?)", source_key, *source)

    def read_record(self, key: str) -> JournalRecord:
        """Return the record of `key`, which must be in `image_sizes`. Its arrays are read-only."""
        query = "SELECT rows, indices FROM done LEFT JOIN indices USING (key) WHERE key = ?"
        row_bytes, label_bytes = self._execute(query, key)[0]
        rows = np.frombuffer(row_bytes, _ROW_DTYPE).reshape(-1, _ROW_LENGTH)
        labels = None if label_bytes is None else np.frombuffer(label_bytes, _LABEL_DTYPE)
        return JournalRecord(rows[:, :4], rows[:, 4], labels)

    def close(self) -> None:
        """Close the file and release its lock."""
        self._database.close()

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._database.execute(statement, values).fetchall()
            except sqlite3.DatabaseError as error:
                self._database.close()
                hint = _SQLITE_ERROR_HINTS.get(str(error), f"cannot be written: {error}")
                raise InputError(f"{self.path}: {hint}") from error
