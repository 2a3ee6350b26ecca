"""`Sender`: stores an input in its thread's inbox, along with the ticket that will take it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.core import checks, inputs
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.inputs import InputMessage
from infinity_daemon.errors import NotFound, Unavailable
from infinity_daemon.postgres.batching import BatchedQuery
from infinity_daemon.postgres.database import Database
from infinity_daemon.stores.base import no_thread
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.files import may_need_files, move_to_files
from infinity_daemon.tools.base import new_id

NEVER_REFUSED = (
    inputs.Spawn,
    inputs.ThreadMessage,
    inputs.UpdateNotes,
    inputs.Notified,
    inputs.Ended,
    inputs.Resume,
    inputs.Grant,
    inputs.Wake,
    inputs.Stop,
    inputs.CallResult,
    inputs.CallLost,
)
"""The inputs that are stored without a look at their thread's state."""
CONTROLS = (
    inputs.Answer,
    inputs.Interrupt,
    inputs.Stop,
    inputs.Cancel,
    inputs.Compact,
    inputs.SetMetadata,
    inputs.Resume,
    inputs.SettleFailedEvents,
    inputs.ConfigureJob,
    inputs.ControlJob,
    inputs.JobTrouble,
)
"""The inputs whose sender looks at their effect next, so that `send` waits a moment for it."""
FROM_A_PERSON = (inputs.UserMessage, *CONTROLS)
"""The inputs whose tickets go first."""
CONTROL_SECONDS = 3
FIRST_POLL_SECONDS = 0.003
LONGEST_POLL_SECONDS = 0.1
WILL_BE_TAKEN = "is_served(_id) and exists (select from inbox where thread = _id and number = _number)"


class Sender:
    def __init__(self, database: Database, engine: Engine, node_name: str, on_stored: Callable[[str], None]) -> None:
        """`on_stored` is given the thread's id. A thread that runs here gets no notification, so it must wake it."""
        self._database = database
        self._engine = engine
        self._node_name = node_name
        self._on_stored = on_stored
        self._will_be_taken = BatchedQuery(database, WILL_BE_TAKEN, _number="bigint")
        self._send = BatchedQuery.of_function(
            database,
            "send",
            _message="text",
            _opens="boolean",
            _priority="integer",
            _prompt="text",
            _room="bigint",
            _room_bytes="bigint",
            _sender="text",
        )

    async def send(self, message: InputMessage) -> None:
        """Return once an input is in the inbox. What a step would refuse is refused now, while its sender can hear."""
        if message.id is None:  # After a crash the inbox is read again, and only an id makes that harmless.
            message = message.model_copy(update={"id": new_id()})
        may_be_refused = not isinstance(message.content, NEVER_REFUSED)
        room = None
        if may_be_refused:
            decision = await self._check(message)
            if decision is None:
                return
            room = checks.room_for(decision, message.content)
            if may_need_files(message.content):
                message = await move_to_files(self._engine.dependencies.conversations, decision.thread, message)

        number = await self._store(message, room)
        self._on_stored(message.thread_id)

        if isinstance(message.content, CONTROLS):
            with suppress(TimeoutError, Unavailable):
                await asyncio.wait_for(self._wait_until_taken(message.thread_id, number), CONTROL_SECONDS)
                if may_be_refused:
                    await self._check(message)  # Something else may have come first, so that it had no effect.

    async def _check(self, message: InputMessage) -> Decision | None:
        """Raise what a step would. Returns the decision that was tried, or None if the thread has taken the input."""
        thread = await self._engine.threads.state(message.thread_id)
        if message.id in thread.seen:
            return None
        dependencies = self._engine.dependencies
        decision = Decision(thread, dependencies.clock.now(), dependencies.limits)
        checks.check_input(decision, message.content)
        checks.check_admission(decision, message.content)
        return decision

    async def _store(self, message: InputMessage, room: checks.Room | None) -> int:
        """Add an input to the inbox, unless what waits there fills the `room`. Returns its number."""
        content = message.content
        prompt = content.prompt if isinstance(content, inputs.Answer) else None
        outcome = await self._send(
            message.thread_id,
            _message=message.model_dump_json(),
            _opens=isinstance(content, inputs.Spawn),
            _priority=int(isinstance(content, FROM_A_PERSON)),
            _prompt=prompt,
            _room=room.inputs if room else None,
            _room_bytes=room.characters if room else None,
            _sender=self._node_name,
        )
        match outcome:
            case "missing":
                raise no_thread(message.thread_id)
            case "answered":
                raise NotFound(f"The prompt {prompt} has been answered already.")
            case "full":
                raise checks.queue_is_full(message.thread_id, self._engine.dependencies.limits)
        return int(outcome)

    async def _wait_until_taken(self, thread_id: str, number: int) -> None:
        """Wait until an input has left the inbox, unless there is no node that could take it."""
        seconds = FIRST_POLL_SECONDS
        while await self._will_be_taken(thread_id, _number=number):
            await asyncio.sleep(seconds)
            seconds = min(seconds * 1.5, LONGEST_POLL_SECONDS)

    async def undelivered(self, session_id: str) -> list[InputMessage]:
        """Return the inputs in the inboxes of a session's threads, oldest first."""
        statement = "select message from inbox join threads on id = thread where session = %s order by number"
        return [InputMessage.model_validate_json(text) for text in await self._database.column(statement, session_id)]
