"""The pages that run before any revisit, because they may open the sessions that others need."""

from scrapy_fedfresh.frontier.ancestors import Ancestors, Mark
from scrapy_fedfresh.frontier.queues import DROPPED, FreeSlots, PageStates
from scrapy_fedfresh.graph.pages import Flag, PageTable
from scrapy_fedfresh.model.columns import Rows

# A start page that was never fetched may prove to be a login. Revisits wait for this many.
POSSIBLE_LOGINS = 16


class Logins:
    """A login is a start page that has proved to be a context page."""

    def __init__(self, pages: PageTable, states: PageStates, ancestors: Ancestors) -> None:
        self._pages, self._states, self._ancestors = pages, states, ancestors
        #: The possible logins that revisits wait for, as row: host.
        self.awaited: dict[int, int] = {}
        #: The pages that the user wants run in each process. They follow the logins.
        self.always: list[int] = []
        self._known: list[int] = []  # which run again when a session ends

    def are_out(self, slots: FreeSlots) -> bool:
        """Say whether any is awaited on a host that is worth waiting for."""
        return not slots.closed.issuperset(self.awaited.values())

    def of_host(self, host: int) -> list[int]:
        return [row for row in self._known if self._pages["host"][row] == host]

    def run(self, row: int) -> None:
        """Have a page fetched first, and revisits wait for it."""
        self.awaited[row] = int(self._pages["host"][row])
        self._ancestors.summon(row)

    def run_always(self) -> None:
        for row in self.always:
            if not (self._ancestors.has(row, Mark.RAN) or self._states[row] == DROPPED):
                self.run(row)
        self.always = []

    def run_again(self, host: int, leased_at: float) -> None:
        """Have a host's logins run, since it has refused a request that is no page's."""
        for login in self._ancestors.expire(self.of_host(host), leased_at):
            self.run(login)

    def has_run(self, row: int) -> None:
        """Note that a start page's callback has run, in case it is a login."""
        flags = self._pages["flags"][row]
        if flags & Flag.CONTEXT and row not in self._known and len(self._known) < POSSIBLE_LOGINS:
            self._known.append(row)

    def go_on_without(self, rows: Rows) -> None:
        """Hold no revisits back for these pages."""
        for row in rows.tolist() if self.awaited else ():
            self.awaited.pop(row, None)
