"""`ChannelState`: all that one channel stores. It is in the key-value store, so any node can add to the outbox."""

import hashlib
import logging
import time
from collections.abc import Collection
from typing import Generic, TypeVar

from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.core.status import Prompt
from infinity_daemon.core.values import Value
from infinity_daemon.features.channels.service import Place, Posted, Update
from infinity_daemon.stores.values import Values
from infinity_daemon.system.base import System

V = TypeVar("V", bound=Value)
logger = logging.getLogger(__name__)
DONE_SECONDS = 7 * DAY_SECONDS
"""Longer than any service delivers again."""
SUBJECT_SECONDS = 60 * DAY_SECONDS


def key_of(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:24]


class Dated(Value):
    at: float


class Person(Dated):
    """Someone who has paired."""

    user: str
    name: str
    since: float | None = None
    """When the service says that the code was sent. What they wrote before that stays unheard."""


class Subject(Dated):
    """What a message of ours is about, which is where a reply to it goes."""

    thread_id: str
    notice: str = ""
    """The message's text, if that was a notification. A reply takes it along, since the session may not know it."""
    prompt_id: str = ""


class Owed(Dated):
    """A message that has yet to arrive."""

    id: str
    user: str = ""
    place: Place | None = None
    """None stands for everyone who may talk."""
    title: str = ""
    text: str = ""
    is_markdown: bool = False
    link: str = ""
    prompt: Prompt | None = None
    subject: Subject | None = None
    order: int = 0
    pages_sent: int = 0


class Shown(Value):
    """A prompt whose messages have buttons, and are to be marked once it is settled."""

    owed: Owed
    posts: tuple[Posted, ...] = ()
    answer: str = ""


class Conversation(Value):
    """The session of a place."""

    session_id: str


class Binding(Value):
    """The place of a session: where its user last wrote to it from."""

    channel: str
    user: str
    place: Place
    is_own: bool
    """True if the channel has begun the session. Its children's notices then go there too."""


class Table(Generic[V]):
    """Values of one type, by any text."""

    def __init__(self, values: Values, kind: type[V]) -> None:
        self._values = values
        self._kind = kind

    async def get(self, name: str) -> V | None:
        return await self.get_by_key(key_of(name))

    async def get_by_key(self, key: str) -> V | None:
        return await self._parse(key, await self._values.get(key))

    async def set(self, name: str, value: V) -> None:
        await self._values.set(key_of(name), value.model_dump_json().encode())

    async def add(self, name: str, value: V) -> None:
        await self._values.get_or_create(key_of(name), value.model_dump_json().encode())

    async def delete(self, name: str) -> None:
        await self._values.delete(key_of(name))

    async def all(self) -> list[V]:
        parsed = [await self._parse(key, stored) for key, stored in (await self._values.items()).items()]
        return [value for value in parsed if value is not None]

    async def drop_older_than(self, oldest: float) -> None:
        for key, stored in (await self._values.items()).items():
            value = await self._parse(key, stored)
            if isinstance(value, Dated) and value.at < oldest:
                await self._values.delete(key)

    async def _parse(self, key: str, stored: bytes | None) -> V | None:
        try:
            return None if stored is None else self._kind.model_validate_json(stored)
        except ValueError:
            logger.warning("A stored %s of a channel is damaged, and is dropped", self._kind.__name__)
            await self._values.delete(key)
            return None


def binding_of(system: System, session_id: str) -> Table[Binding]:
    """Return the table whose one value, named by the session's id, is its binding."""
    return Table(system.values("channels", session_id, private=True), Binding)


class ChannelState:
    """Every method may raise Unavailable."""

    def __init__(self, system: System, name: str) -> None:
        self.name = name
        self._system = system
        self.people = Table(system.values(f"{name}-people"), Person)
        self.inbox = Table(system.values(f"{name}-inbox"), Update)
        self.outbox = Table(system.values(f"{name}-outbox"), Owed)
        self.done = Table(system.values(f"{name}-done"), Dated)
        """The updates that have been handled and the messages that have been sent, so that a repeat is known."""
        self.conversations = Table(system.values(f"{name}-places"), Conversation)
        self.subjects = Table(system.values(f"{name}-subjects"), Subject)
        self.shown = Table(system.values(f"{name}-prompts"), Shown)
        self.marks = Table(system.values(f"{name}-marks"), Dated)
        self._latest_order = 0

    async def admits(self, listed: Collection[str], user: str, sent_at: float | None = None) -> bool:
        if user in listed:
            return True
        person = await self.people.get(user)
        return person is not None and (sent_at is None or sent_at > (person.since or 0))

    def next_order(self) -> int:
        self._latest_order = max(time.time_ns(), self._latest_order + 1)
        return self._latest_order

    async def owe(self, owed: Owed) -> None:
        """Add a message to the outbox, unless it has been there."""
        if await self.done.get(owed.id) is None:
            await self.outbox.add(owed.id, owed.model_copy(update={"order": owed.order or self.next_order()}))

    async def finish(self, table: Table[Update] | Table[Owed], name: str) -> None:
        await self.done.set(name, Dated(at=self._system.clock.now()))
        await table.delete(name)

    async def forget_old(self) -> None:
        now = self._system.clock.now()
        await self.done.drop_older_than(now - DONE_SECONDS)
        await self.subjects.drop_older_than(now - SUBJECT_SECONDS)


def name_of(where: Place | Posted) -> str:
    return f"{where.chat} {where.thread if isinstance(where, Place) else where.message}"
