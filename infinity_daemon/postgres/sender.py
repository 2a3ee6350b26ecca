"""The `InputSender`: an input goes into its thread's inbox, and the job that takes it is made in that transaction."""

import asyncio
from contextlib import suppress

from infinity_daemon.core import decide
from infinity_daemon.core import inputs as i
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.inputs import InputMessage
from infinity_daemon.errors import Unavailable
from infinity_daemon.postgres.database import Batched, Database
from infinity_daemon.stores.base import no_thread
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.files import set_aside
from infinity_daemon.tools.base import new_id

NEVER_REFUSED = (i.Spawn, i.Note, i.Ended, i.Resume, i.Grant, i.Wake, i.Stop, i.CallResult, i.CallLost)
CONTROLS = (i.Answer, i.Interrupt, i.Stop, i.Cancel, i.Compact, i.SetMetadata, i.Resume)
"""Whoever sends one of these looks at its effect next, so it is awaited for a moment."""
CONTROL_SECONDS = 3


class Sender:
    def __init__(self, database: Database, engine: Engine, node: str) -> None:
        self._database, self._engine, self._node = database, engine, node
        self._send = Batched(
            database,
            "_message text, _opens boolean, _priority integer, _room integer, _room_bytes bigint, _sender text",
            "send(_id, _message, _opens, _priority, _room, _room_bytes, _sender)",
        )
        self._is_waiting = Batched(
            database, "_number bigint", "exists (select from inbox where thread = _id and number = _number)"
        )

    async def store(self, message: InputMessage) -> int | None:
        """Refuses now what a step would refuse. Returns the input's number, unless it is known for a repeat."""
        engine, id, content, room = self._engine, message.thread_id, message.content, None
        if not isinstance(content, NEVER_REFUSED):
            thread = await engine.threads.state(id)
            if message.id in thread.seen:
                return None
            d = Decision(thread, engine.parts.clock.now(), engine.parts.limits, engine.host)
            decide.check(d, content)
            room = decide.room(d, content)
            message = await set_aside(engine.parts.conversations, thread, message)
        if message.id is None:  # A job that is cut off may be given it again.
            message = message.model_copy(update={"id": new_id()})
        from_person = isinstance(content, (i.UserMessage, *CONTROLS))
        given = message.model_dump_json(), isinstance(content, i.Spawn), int(from_person), *(room or (None, None))
        match await self._send(id, *given, self._node):
            case "missing":
                raise no_thread(id)
            case "full":
                raise decide.queue_is_full(d)
            case number:
                return int(number)

    async def await_effect(self, message: InputMessage, number: int) -> None:
        if isinstance(message.content, CONTROLS):
            with suppress(TimeoutError, Unavailable):
                async with asyncio.timeout(CONTROL_SECONDS):
                    seconds = 0.002
                    while await self._is_waiting(message.thread_id, number):
                        await asyncio.sleep(seconds := min(seconds * 1.5, 0.1))

    async def undelivered(self, session_id: str) -> list[InputMessage]:
        statement = "select message from inbox join threads on id = thread where session = %s order by number"
        return [InputMessage.model_validate_json(text) for text in await self._database.column(statement, session_id)]
