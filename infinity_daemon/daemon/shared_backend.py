"""The daemon as one node among several on a PostgreSQL database."""

import glob
import re
import secrets
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress

from pydantic_core import to_json

from infinity_daemon.core.values import Usage
from infinity_daemon.daemon.backend import Backend
from infinity_daemon.daemon.ledger import Book, Charge
from infinity_daemon.daemon.repair import StoreReport
from infinity_daemon.daemon.settings import StoreSettings
from infinity_daemon.errors import Damaged, InfinityError, NotFound
from infinity_daemon.paths import Paths
from infinity_daemon.postgres import PostgresAgentSystem, PostgresStores
from infinity_daemon.postgres.database import Database
from infinity_daemon.stores.disk import Disk
from infinity_daemon.system.base import System
from infinity_daemon.system.builder import AgentSystemBuilder

COUNTS = list(Usage.model_fields)
SUMS = ", ".join(f"sum({name})" for name in COUNTS)
ADD = f"""
    insert into usage
    select day, session, model, cost is not null, {SUMS} from json_populate_recordset(null::usage, %s::json)
    group by 1, 2, 3, 4 order by 1, 2, 3, 4
    on conflict (day, session, model, priced) do update
    set {", ".join(f"{name} = usage.{name} + excluded.{name}" for name in COUNTS)}"""


class SharedBackend(Backend):
    def __init__(self, paths: Paths, url: str, settings: StoreSettings) -> None:
        self._stores = stores = PostgresStores(url)
        self._paths, self._settings = paths, settings
        self.conversations, self.state, self.book = stores.conversations, stores.state, _Book(stores.database)
        self.name = f"PostgreSQL at {stores.database.address}"

    @property
    def trouble(self) -> str | None:
        if next(glob.iglob(f"{glob.escape(self._paths.data)}/sessions/*/*"), None) is None:
            return None
        return (
            f"The sessions in {self._paths.data} do not run while store.url is set. Without it, export and remove "
            "each. With it, import them."
        )

    def build(self, builder: AgentSystemBuilder, worker: int) -> System:
        node, settings = _name_of_home(self._paths) + (f"-{worker}" if worker else ""), self._settings
        return PostgresAgentSystem(builder, node=node, slots=settings.slots, takeover_seconds=settings.takeover_seconds)

    async def check(self, system: System | None, *, mend: bool) -> StoreReport:
        """A commit is stored whole or not at all and there is no index to rebuild, so there is nothing to mend."""
        count, faults, cursor = 0, [], None
        while sessions := await self.conversations.sessions(500, cursor):
            cursor = sessions[-1].cursor
            for thread_id in [id for session in sessions for id in await self.conversations.threads(session.id)]:
                count += 1
                try:
                    with suppress(NotFound):
                        await self.conversations.read(thread_id)
                except Damaged as damage:
                    faults.append(str(damage))
        return StoreReport(threads=count, faults=tuple(faults), repairs=())

    async def __aenter__(self) -> None:
        await self._stores.__aenter__()

    async def __aexit__(self, *_: object) -> None:
        await self._stores.__aexit__()


def _name_of_home(paths: Paths) -> str:
    """It stays when the machine is renamed, since sessions are tied to it."""
    disk, path = Disk(), f"{paths.data}/node"
    try:
        lock = disk.open(f"{path}.lock", create=True)
        try:
            if not disk.exists(path):
                host = re.sub("[^a-z0-9]+", "-", socket.gethostname().partition(".")[0].lower())[:16]
                disk.replace(path, f"{host}-{secrets.token_hex(4)}\n".encode())
            name = disk.read(path).decode("utf-8-sig", "replace").strip()
        finally:
            disk.close(lock)
    except OSError as error:
        raise InfinityError(f"{path} cannot be used: {error.strerror}.") from None
    if not re.fullmatch("[a-z0-9-]{1,25}", name):
        raise InfinityError(f"{path} must hold this node's name: 1 to 25 lower-case letters, digits and hyphens.")
    return name


class _Book(Book):
    """One row for each day, session and model."""

    shared_seconds = 1

    def __init__(self, database: Database) -> None:
        self._database = database

    async def write(self, charges: Sequence[tuple[str, Charge]]) -> None:
        rows = [{"day": day, "session": c.session, "model": c.model, **vars(c.usage)} for day, c in charges]
        await self._database.rows(ADD, to_json(rows).decode())

    async def read(self, date: str, *, in_detail: bool) -> Iterable[Charge]:
        names = "session, model" if in_detail else "''::text, ''::text"
        statement = f"select {names}, {SUMS} from usage where day = %s group by 1, 2, priced"
        return (
            Charge(session=session, model=model, usage=Usage(**dict(zip(COUNTS, counts, strict=True))))
            for session, model, *counts in await self._database.rows(statement, date)
        )
