"""The `InputSender`: an input goes into its thread's inbox, and the job that takes it is made in that transaction."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.core import checks
from infinity_daemon.core import inputs as i
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.inputs import InputMessage
from infinity_daemon.errors import NotFound, Unavailable
from infinity_daemon.postgres.database import Batched, Database
from infinity_daemon.stores.base import no_thread
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.files import move_to_files
from infinity_daemon.tools.base import new_id

NEVER_REFUSED = (i.Spawn, i.ThreadMessage, i.Ended, i.Resume, i.Grant, i.Wake, i.Stop, i.CallResult, i.CallLost)
CONTROLS = (i.Answer, i.Interrupt, i.Stop, i.Cancel, i.Compact, i.SetMetadata, i.Resume, i.SettleFailedEvents)
"""Whoever sends one of these looks at its effect next, so it is awaited for a moment."""
CONTROL_SECONDS = 3


class Sender:
    def __init__(self, database: Database, engine: Engine, node: str, on_stored: Callable[[str], None]) -> None:
        self._database, self._engine, self._node, self._on_stored = database, engine, node, on_stored
        self._send = Batched.calling(
            database,
            "send",
            "_message text, _opens boolean, _priority integer, _prompt text, _room bigint, _room_bytes bigint, "
            "_sender text",
        )
        self._is_waiting = Batched(
            database,
            "_number bigint",
            "is_served(_id) and exists (select from inbox where thread = _id and number = _number)",
        )

    async def send(self, message: InputMessage) -> None:
        """Refuses now what a step would refuse."""
        if message.id is None:  # A job that is cut off may be given it again.
            message = message.model_copy(update={"id": new_id()})
        id, content, room = message.thread_id, message.content, None
        if not isinstance(content, NEVER_REFUSED):
            if (d := await self._check(message)) is None:
                return
            room = checks.room_for(d, content)
            message = await move_to_files(self._engine.dependencies.conversations, d.thread, message)
        from_person = isinstance(content, (i.UserMessage, *CONTROLS))
        prompt = content.prompt if isinstance(content, i.Answer) else None
        given = message.model_dump_json(), isinstance(content, i.Spawn), int(from_person), prompt
        match number := await self._send(id, *given, *(room or (None, None)), self._node):
            case "missing":
                raise no_thread(id)
            case "answered":
                raise NotFound(f"The prompt {prompt} has been answered already.")
            case "full":
                raise checks.queue_is_full(id, self._engine.dependencies.limits)
        self._on_stored(id)
        if isinstance(content, CONTROLS):
            with suppress(TimeoutError, Unavailable):
                await asyncio.wait_for(self._taken(id, int(number)), CONTROL_SECONDS)
                if not isinstance(content, NEVER_REFUSED):
                    await self._check(message)  # Something else may have come first.

    async def _check(self, message: InputMessage) -> Decision | None:
        """None if the thread has taken it."""
        dependencies, thread = self._engine.dependencies, await self._engine.threads.state(message.thread_id)
        if message.id in thread.seen:
            return None
        d = Decision(thread, dependencies.clock.now(), dependencies.limits)
        checks.check_input(thread, message.content)
        checks.check_admission(d, message.content)
        return d

    async def _taken(self, thread_id: str, number: int) -> None:
        seconds = 0.002
        while await self._is_waiting(thread_id, number):
            await asyncio.sleep(seconds := min(seconds * 1.5, 0.1))

    async def undelivered(self, session_id: str) -> list[InputMessage]:
        statement = "select message from inbox join threads on id = thread where session = %s order by number"
        return [InputMessage.model_validate_json(text) for text in await self._database.column(statement, session_id)]
