"""Search by meaning, with embeddings in PostgreSQL's pgvector."""

from sqlalchemy import Connection, Row, text

from scrapy_fedfresh.embeddings import Embedder

BATCH = 64
PASSAGE = "concat_ws(E'\\n', title, heading, text)"
# With the model's name in it, another model makes every embedding out of date.
DIGEST = f"md5(:model || {PASSAGE})"


class MeaningIndex:
    def __init__(self, database: Connection, model: str) -> None:
        self.database, self.model = database, model
        self.embedder = Embedder(model)
        database.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
        database.exec_driver_sql(
            "CREATE TABLE IF NOT EXISTS embeddings (key text PRIMARY KEY, digest text NOT NULL,"
            f" embedding vector({self.embedder.dimensions}) NOT NULL)"
        )
        database.exec_driver_sql(
            "CREATE INDEX IF NOT EXISTS nearest ON embeddings"
            " USING hnsw (embedding vector_cosine_ops)"
        )

    def update(self) -> tuple[int, int]:
        """Return how many sections were embedded, and how many old versions were taken out."""
        prune = text(
            "DELETE FROM embeddings WHERE NOT EXISTS"
            f" (SELECT FROM sections WHERE _key = key AND {DIGEST} = digest)"
        )
        missing = text(
            f"SELECT DISTINCT ON (_key) _key AS key, {DIGEST} AS digest, {PASSAGE} AS passage"
            " FROM sections WHERE NOT EXISTS (SELECT FROM embeddings WHERE key = _key)"
        )
        insert = text("INSERT INTO embeddings VALUES (:key, :digest, CAST(:embedding AS vector))")
        removed = self.database.execute(prune, {"model": self.model})
        sections = self.database.execute(missing, {"model": self.model}).all()
        self.database.commit()
        for start in range(0, len(sections), BATCH):
            batch = sections[start : start + BATCH]
            vectors = self.embedder.embed([section.passage for section in batch])
            rows = [
                {"key": section.key, "digest": section.digest, "embedding": vector.tolist()}
                for section, vector in zip(batch, vectors, strict=True)
            ]
            self.database.execute(insert, rows)
            self.database.commit()
        return len(sections), removed.rowcount

    def search(self, query: str, limit: int) -> list[Row]:
        statement = text(
            "SELECT url, heading, left(text, 200) FROM embeddings JOIN sections ON _key = key"
            " ORDER BY embedding <=> CAST(:query AS vector) LIMIT :limit"
        )
        [vector] = self.embedder.embed([query])
        return list(self.database.execute(statement, {"query": vector.tolist(), "limit": limit}))
