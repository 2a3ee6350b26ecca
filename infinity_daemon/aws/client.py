"""`AwsClient`: sends to a stack's agents, reads and answers them, and moves sessions in and out."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from typing import NoReturn

from infinity_daemon.aws.outputs import Output
from infinity_daemon.aws.queue import LONGEST_WAIT_SECONDS
from infinity_daemon.aws.services import Refused
from infinity_daemon.aws.stack import Stack
from infinity_daemon.core.calls import check_answer
from infinity_daemon.core.ids import is_thread_id, parent_of, thread_of_prompt
from infinity_daemon.core.inputs import Answer, Resume, SettleFailedEvents, Stop, UserMessage
from infinity_daemon.core.messages import Entry
from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.core.status import SessionStatus
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import BadInput, Conflict
from infinity_daemon.rap.client import RapServer
from infinity_daemon.stores.checkpoints import load_thread
from infinity_daemon.system.transfer.importing import Import
from infinity_daemon.tools.base import addressed

Twins = Mapping[RapServer, str]
"""RAP servers at the place that a session leaves, each with the base URL of its twin at the new one."""


class _NoModel:
    async def resolve(self, thread_id: str) -> NoReturn:
        raise BadInput("A client runs no steps.")


class AwsClient:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._reader = stack.builder(_NoModel()).build()

    # Sending. Each returns once its input is on the queue.

    async def send(self, thread_id: str, text: str, *, id: str | None = None, interrupt: bool = False) -> None:
        """Send a message. The first to a root of your naming opens that session. A repeated `id` is ignored."""
        with as_bad_input("That message cannot be sent"):
            message = addressed(thread_id, UserMessage(text=text, interrupt=interrupt), id)
        if parent_of(thread_id):
            threads = (await self.status(thread_id)).threads
            if not any(thread.id == thread_id and thread.status != "closed" for thread in threads):
                raise Conflict(f"Thread {thread_id} is not open. Write to its session instead.")
        await self._stack.sender.send(message)

    async def answer(self, prompt_id: str, selected: int | str | None, *, reason: str | None = None) -> None:
        """Answer an open prompt. Raises NotFound or BadInput now, since a step could tell nobody."""
        stack = self._stack
        with as_bad_input("That answer cannot be sent"):
            answer = Answer(prompt=prompt_id, selected=selected, reason=reason)
        message = addressed(thread_of_prompt(prompt_id), answer)
        check_answer((await load_thread(stack.conversations, stack.state, message.thread_id)).thread, answer)
        await stack.sender.send(message)

    async def stop(self, thread_id: str) -> None:
        await self._stack.sender.send(addressed(thread_id, Stop()))

    async def resume(self, thread_id: str) -> None:
        """Lift a pause or a failure, and run failed events again."""
        for content in (Resume(), SettleFailedEvents(action="retry")):
            await self._stack.sender.send(addressed(thread_id, content))

    # Reading

    async def outputs(self, wait_seconds: int = LONGEST_WAIT_SECONDS) -> AsyncIterator[Output]:
        """Yield the outputs of all sessions, until none has come for that long. To ask for more acknowledges one."""
        queue = self._stack.outputs
        while messages := await queue.receive(min(wait_seconds, LONGEST_WAIT_SECONDS)):
            for message in messages:
                yield Output.model_validate_json(await queue.json_of(message["Body"]))
                with suppress(Refused):  # The reader has taken too long, and gets it again.
                    await queue.acknowledge(message["ReceiptHandle"])

    async def history(self, thread_id: str, limit: int | None = None) -> list[Entry]:
        return await self._reader.history(thread_id, limit)

    async def status(self, thread_id: str) -> SessionStatus:
        return await self._reader.status(thread_id)

    # Whole sessions

    async def export(self, session_id: str, twins: Twins | None = None) -> AsyncIterator[bytes]:
        """Yield a session as `infinity import` takes it. If a twin does not get its state, the export has no end."""
        _check_session_id(session_id)
        if any(thread.status == "running" for thread in (await self.status(session_id)).threads):
            raise Conflict(f"Session {session_id} is at work, and inputs on the queue would be missed. Try later.")
        held_back = b""
        async for piece in self._reader.export(self._stack.conversations, session_id):
            yield held_back
            held_back = piece
        await _migrate(session_id, twins)
        yield held_back

    async def import_session(self, lines: Iterable[bytes], twins: Twins | None = None) -> str:
        """Add an export, such as an open file, whole or not at all. Returns its id. It is paused until `resume`."""

        async def each_line() -> AsyncIterator[bytes]:
            for line in lines:
                yield line

        importing = Import(each_line(), lambda _: session_metadata(folder=None), self._stack.clock)
        root = await importing.run(self._stack.conversations)
        try:
            await _migrate(root.id, twins)
        except BaseException:
            await self.delete(root.id)
            raise
        return root.id

    async def delete(self, session_id: str) -> None:
        """Remove all that a session has stored. Its timers go off unheard."""
        _check_session_id(session_id)
        await self._stack.conversations.delete(session_id)


def _check_session_id(session_id: str) -> None:
    if not is_thread_id(session_id) or parent_of(session_id):
        raise BadInput(f"{session_id[:100]!r} is not a session's id.")


async def _migrate(session_id: str, twins: Twins | None) -> None:
    for server, twin_url in (twins or {}).items():
        await server.migrate(session_id, twin_url)
