"""Making what was deleted from a SQLite database leave its files too."""

import sqlite3


def compact(connection: sqlite3.Connection) -> None:
    """Rewrite a database and empty its write-ahead log, in both of which deleted rows linger."""
    connection.execute("vacuum")
    connection.execute("pragma wal_checkpoint(truncate)")
