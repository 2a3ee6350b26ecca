"""`Folders`: lets every node know what features have read from a folder that only one of them has."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.errors import Damaged, InfinityError, NotFound, Unavailable
from infinity_daemon.postgres.batching import BatchedQuery
from infinity_daemon.postgres.database import Database
from infinity_daemon.system.features import LocalFacts
from infinity_daemon.system.tasks import Tasks

logger = logging.getLogger(__name__)
FOLLOW_SECONDS = 30
"""How often a node reads its folders again, for the turns that begin without it."""
FOLDERS_PER_SECOND = 5
NO_FACTS = "{}"

FOLDER_OF_SESSION = "(select folder from folders where session = _id)"
NOTE_SESSION = """
    insert into folders select id, %s, %s from threads where id = %s for key share
    on conflict (session) do update set (node, folder) = (excluded.node, excluded.folder)"""
FACTS = "(select facts from local_facts where folder = _id and feature = _feature)"
STORE_FACTS = """
    insert into local_facts values (%s, %s, %s) on conflict (folder, feature) do update set facts = excluded.facts"""
DROP_UNUSED_FACTS = "delete from local_facts f where not exists (select from folders where folder = f.folder)"
OWN_FOLDERS = "select distinct folder from folders where node = %s"
NEXT_UNTIED_SESSION = """
    select session from folders f
    where folder = %s and session > %s and (select machine from threads where id = f.session) is null
    order by session limit 1"""
IS_UNTIED = "select from threads where id = %s and machine is null"

Look = Callable[[str], Awaitable[SessionInfo]]
"""Shares the facts of a session's folder, ties the session if it needs that, and returns it."""


class Folders:
    """The facts are stored once for a folder, however many sessions work in it, and go when the last of those has."""

    def __init__(self, database: Database, node_name: str, tasks: Tasks) -> None:
        self._database = database
        self._node_name = node_name
        self._tasks = tasks
        self._folder_of_session = BatchedQuery(database, FOLDER_OF_SESSION)
        self._facts = BatchedQuery(database, FACTS, _feature="text")
        self._being_read: set[str] = set()

    async def facts(self, session: SessionInfo, feature_name: str) -> LocalFacts:
        """Return what the session's node has last shared."""
        stored = await self._facts(_key_of(session), _feature=feature_name)
        facts: LocalFacts = json.loads(stored or NO_FACTS)
        return facts

    async def share(self, session: SessionInfo, facts_by_feature: Mapping[str, LocalFacts]) -> None:
        """Store what features have read from a folder of this node. Nothing is written unless that has changed."""
        key = _key_of(session)
        noted_key, *stored = await asyncio.gather(
            self._folder_of_session(session.id), *(self._facts(key, _feature=name) for name in facts_by_feature)
        )
        if noted_key != key:
            await self._database.rows(NOTE_SESSION, self._node_name, key, session.id)
        for (name, facts), stored_text in zip(facts_by_feature.items(), stored, strict=True):
            text = json.dumps(facts, sort_keys=True)
            if text != (stored_text or NO_FACTS):
                await self._database.rows(STORE_FACTS, key, name, text)

    async def follow_forever(self, look: Look) -> None:
        while True:
            with suppress(Unavailable):  # The heartbeat reports that.
                await self._database.rows(DROP_UNUSED_FACTS)
                for key in await self._database.column(OWN_FOLDERS, self._node_name):
                    if key not in self._being_read:  # It may lie on a mount that hangs, which must hold up no other.
                        self._tasks.start(self._read_again(key, look))
                        await asyncio.sleep(1 / FOLDERS_PER_SECOND)
            await asyncio.sleep(FOLLOW_SECONDS)

    async def _read_again(self, key: str, look: Look) -> None:
        """Look at a folder's sessions in turn, until one speaks for the rest."""
        self._being_read.add(key)
        try:
            session_id = ""
            while following := await self._database.column(NEXT_UNTIED_SESSION, key, session_id):
                (session_id,) = following
                with suppress(Damaged, NotFound):
                    session = await look(session_id)
                    # One that has just been tied has servers, which the next may have too.
                    if _key_of(session) == key and await self._database.rows(IS_UNTIED, session_id):
                        return
        except InfinityError as error:
            logger.info("A folder could not be read again: %s", error)
        finally:
            self._being_read.discard(key)


def _key_of(session: SessionInfo) -> str:
    """Return a name for the session's folder. Two machines can have different folders at one path."""
    return hashlib.sha256(json.dumps([session.node, session.folder]).encode()).hexdigest()[:32]
