"""Ways to see what a mirror and a webhook have got."""

import json
from contextlib import contextmanager

import sqlalchemy as sa

from tests.harness.site import Reply

SECRET = "whsec_c2lnbmVkIGJ5IHRoZSBzaG9wJ3MgY3Jhd2wh"
OWN = {"_key", "_state", "_url", "_page", "_added_at", "_changed_at", "_checked_at", "_op", "_at"}


@contextmanager
def connected(url):
    url = url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        yield connection


def execute(url, *statements):
    """Return the rows of the last statement, if it has any."""
    with connected(url) as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def mirrored(url, table="shop"):
    """Return the rows by key, without NULLs and the mirror's own columns, or None for no table."""
    with connected(url) as connection:
        if not sa.inspect(connection).has_table(table):
            return None
        query = sa.Table(table, sa.MetaData(), autoload_with=connection).select()
        return {
            row["_key"]: {name: x for name, x in row.items() if x is not None and name not in OWN}
            for row in connection.execute(query).mappings()
        }


class Receiver:
    """A webhook on a site. Each of :attr:`replies` answers one POST, and :attr:`reply` the rest."""

    def __init__(self, site, path="/hook"):
        self.url = site.url + path
        self.settings = {"FEDFRESH_WEBHOOK": self.url, "FEDFRESH_WEBHOOK_SECRET": SECRET}
        self.replies, self.reply = [], Reply(status=204)
        self.posts, self.accepted = [], []
        site.route(path, self._answer)

    @property
    def events(self):
        """What a receiver has that ignores a batch whose id it has seen."""
        batches = {}
        for post in self.accepted:
            batches.setdefault(post.headers["webhook-id"], json.loads(post.body)["events"])
        return [event for batch in batches.values() for event in batch]

    def _answer(self, hit):
        reply = self.replies.pop(0) if self.replies else self.reply
        self.posts.append(hit)
        if reply.status < 300:
            self.accepted.append(hit)
        return reply
