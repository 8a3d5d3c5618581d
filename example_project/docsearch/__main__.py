"""Keep a search index of a site, and search it.

    python -m docsearch index https://docs.example.com/
    python -m docsearch search how to log in

The index is in search.db, unless DOCSEARCH_DATABASE has the URL of a PostgreSQL with pgvector.
Then it holds embeddings, from the model that DOCSEARCH_MODEL names.
"""

import argparse
import os
import subprocess
import sys

import sqlalchemy

from docsearch import settings
from docsearch.meanings import MeaningIndex
from docsearch.words import WordIndex
from scrapy_fedfresh.errors import FedfreshError

RESULTS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("docsearch", description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(dest="command", required=True)
    index = commands.add_parser("index", help="crawl a site, and update the index")
    index.add_argument("url")
    index.add_argument("options", nargs=argparse.REMAINDER, help="options of scrapy crawl")
    commands.add_parser("search", help="print the best sections").add_argument("words", nargs="+")
    return parser.parse_args()


def connect() -> sqlalchemy.Connection:
    url = sqlalchemy.make_url(settings.FEDFRESH_MIRROR)
    if url.drivername == "postgresql":
        url = url.set(drivername="postgresql+psycopg")
    return sqlalchemy.create_engine(url).connect()


def open_index(database: sqlalchemy.Connection) -> WordIndex | MeaningIndex:
    if database.dialect.name == "sqlite":
        return WordIndex(database)
    if not (model := os.environ.get("DOCSEARCH_MODEL")):
        sys.exit("Set DOCSEARCH_MODEL to an embedding model, such as Xenova/all-MiniLM-L6-v2.")
    return MeaningIndex(database, model)


def crawl(url: str, options: list[str]) -> int:
    command = [sys.executable, "-m", "scrapy", "crawl", "docs", "-a", f"start_urls={url}", *options]
    environment = {**os.environ, "SCRAPY_SETTINGS_MODULE": settings.__name__}
    return subprocess.run(command, env=environment, check=False).returncode


def main(arguments: argparse.Namespace) -> int:
    with connect() as database:
        index = open_index(database)
        database.commit()
        status = crawl(arguments.url, arguments.options) if arguments.command == "index" else 0
        if not sqlalchemy.inspect(database).has_table(settings.FEDFRESH_MIRROR_TABLE):
            sys.exit("There are no sections yet. Run: python -m docsearch index URL")
        if arguments.command == "index":
            print("Indexed {} sections, and took out {} old ones.".format(*index.update()))
        elif query := " ".join(arguments.words).strip():
            for url, heading, excerpt in index.search(query, RESULTS):
                print(f"{heading}\n{url}\n{' '.join(excerpt.split())}\n")
    return status


if __name__ == "__main__":
    try:
        sys.exit(main(parse_arguments()))
    except sqlalchemy.exc.DBAPIError as error:
        sys.exit(f"The database says: {error.orig}")
    except FedfreshError as error:
        sys.exit(str(error))
