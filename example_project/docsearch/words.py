"""Search by words, with SQLite's FTS5."""

from sqlalchemy import Connection, Row, text

COLUMNS = "url, section, title, heading, text"


class WordIndex:
    def __init__(self, database: Connection) -> None:
        self.database = database
        database.exec_driver_sql(
            "CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5("
            "url UNINDEXED, section UNINDEXED, title, heading, text, tokenize = 'porter unicode61')"
        )

    def update(self) -> tuple[int, int]:
        """Return how many sections were indexed, and how many old versions were taken out."""
        indexed, current = f"SELECT {COLUMNS} FROM words", f"SELECT {COLUMNS} FROM sections"
        run = self.database.exec_driver_sql
        removed = run(f"DELETE FROM words WHERE ({COLUMNS}) IN ({indexed} EXCEPT {current})")
        added = run(f"INSERT INTO words {current} EXCEPT {indexed}")
        self.database.commit()
        return added.rowcount, removed.rowcount

    def search(self, query: str, limit: int) -> list[Row]:
        # In quotes, a word cannot be taken for one of FTS5's operators.
        words = " OR ".join('"{}"'.format(word.replace('"', '""')) for word in query.split())
        statement = text(
            "SELECT url, heading, snippet(words, 4, '', '', '...', 30) FROM words"
            " WHERE words MATCH :words ORDER BY bm25(words, 0, 0, 2, 4, 1) LIMIT :limit"
        )
        return list(self.database.execute(statement, {"words": words, "limit": limit}))
