"""`ThreadHandle`: how a program talks to one thread of a local system. It holds nothing but the thread's id."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, TypeVar, overload

from pydantic import TypeAdapter, ValidationError

from infinity_daemon.core import inputs
from infinity_daemon.core.ids import is_thread_id, session_of, thread_of_prompt
from infinity_daemon.core.messages import Assistant, Entry, User
from infinity_daemon.core.records import Commit, Held, ReplyWaived
from infinity_daemon.core.status import SessionStatus
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Image, as_bad_input, explain
from infinity_daemon.errors import InfinityError, NoAnswer, NotFound
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.feed import Feed, ThreadEvent
from infinity_daemon.system.hub import Listener
from infinity_daemon.tools.base import addressed, new_id

T = TypeVar("T")
TRIES_AT_A_TYPED_ANSWER = 3


class ThreadHandle:
    def __init__(self, engine: Engine, id: str) -> None:
        self._engine, self.id = engine, id

    def __repr__(self) -> str:
        return f"<ThreadHandle {self.id}>"

    async def send(
        self, text: str, *, id: str | None = None, interrupt: bool = False, images: Sequence[Image] = ()
    ) -> None:
        """Return once the message is stored. One with an `id` that the thread has seen is ignored."""
        await self._say(id, text=text, interrupt=interrupt, images=images)

    @overload
    async def ask(self, text: str, *, images: Sequence[Image] = ()) -> str: ...
    @overload
    async def ask(self, text: str, *, output: type[T], images: Sequence[Image] = ()) -> T: ...
    async def ask(self, text: str, *, output: type[T] | None = None, images: Sequence[Image] = ()) -> T | str:
        """Send a message, and return the first reply after it that makes no call.

        With `output`, a pydantic model or any type that pydantic can check, the reply is parsed as one. Raises
        NoAnswer if the thread fails, pauses or is stopped first.
        """
        if output is None:
            return await self._ask(text=text, images=images)
        adapter = TypeAdapter(output)
        for _ in range(TRIES_AT_A_TYPED_ANSWER):
            reply = await self._ask(text=text, images=images, output_schema=adapter.json_schema())
            try:
                return adapter.validate_json(_json_in(reply))
            except ValidationError as error:
                text, images = f"That answer does not fit the schema: {explain(error)}", ()
        raise NoAnswer(f"Thread {self.id} was asked {TRIES_AT_A_TYPED_ANSWER} times. {text}")

    async def history(self, limit: int | None = None, *, before: int | None = None) -> list[Entry]:
        """Its own messages, oldest first, compacted ones too: all, or the newest `limit` before that `seq`."""
        return await self._engine.threads.history(self.id, limit, before)

    async def events(self, after: int = 0) -> AsyncGenerator[ThreadEvent]:
        """The messages after that `seq`, the views, the session's prompts and status; then whatever happens."""
        async with aclosing(self.event_batches(after)) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    def event_batches(self, after: int = 0) -> AsyncGenerator[list[ThreadEvent]]:
        """The same events, as many at a time as are ready."""
        return Feed(self._engine, self.id, after).batches()

    async def status(self) -> SessionStatus:
        """Of the whole session."""
        return await self._engine.threads.status(session_of(self.id))

    async def settled(self) -> SessionStatus:
        """Wait until the session, children included, is done, or waits only for a person, a timer or an event."""
        async with aclosing(self.events(after=2**62)) as events:
            while True:
                if isinstance(status := await anext(events), SessionStatus) and status.status != "running":
                    calling = any(wait.kind == "call" for thread in status.threads for wait in thread.waits)
                    if status.status != "waiting" or not calling:
                        return status

    async def answer(self, prompt_id: str, selected: int | str | None) -> None:
        """Answer one of the session's prompts with the index of a choice, the text that it asks for, or None."""
        if not is_thread_id(thread_id := thread_of_prompt(prompt_id)) or session_of(thread_id) != session_of(self.id):
            raise NotFound(f"There is no prompt {prompt_id[:100]} in this session.")
        await self._engine.sender.send(addressed(thread_id, inputs.Answer(prompt=prompt_id, selected=selected)))

    async def interrupt(self) -> None:
        """Cancel the round and the calls. Subscriptions and children go on."""
        await self._post(inputs.Interrupt())

    async def cancel(self, call_id: str) -> None:
        """Cancel one call, sleep or subscription."""
        await self._post(inputs.Cancel(call=call_id))

    async def stop(self) -> None:
        """Cancel all work here and below. A message resumes a root; a child closes."""
        await self._post(inputs.Stop())

    async def resume(self) -> None:
        """Lift a pause or a failure, here and below, without a message. Events that have failed are run again."""
        await self._post(inputs.Resume())
        if (await self.status()).failed_events:
            await self._post(inputs.SettleFailedEvents(action="retry"))

    async def discard_failed_events(self) -> None:
        """Give up the events whose threads have failed, here and below."""
        await self._post(inputs.SettleFailedEvents(action="discard"))

    async def compact(self) -> None:
        """Have the older history summarised, whatever its length. `settled` waits for that."""
        await self._post(inputs.Compact())

    async def set_metadata(self, **values: Any) -> None:
        """Store JSON values with the thread. None removes one."""
        with as_bad_input("That metadata cannot be stored"):
            await self._post(inputs.SetMetadata(values=values))

    async def metadata(self) -> dict[str, Any]:
        return dict((await self._engine.threads.state(self.id)).metadata)

    async def _post(self, content: inputs.Input, id: str | None = None) -> None:
        await self._engine.sender.send(inputs.InputMessage(thread_id=self.id, content=content, id=id))

    async def _say(self, id: str | None, **fields: Any) -> None:
        with as_bad_input("That message cannot be sent"):
            await self._post(inputs.UserMessage(**fields), id)

    async def _ask(self, **fields: Any) -> str:
        asking = _Asking(self.id)
        with self._engine.hub.listening(asking, self.id):
            await self._say(asking.message_id, **fields)
            answer = await asking.answer
        if isinstance(answer, InfinityError):
            raise answer
        return answer


class _Asking(Listener):
    def __init__(self, thread_id: str) -> None:
        self.thread_id, self.message_id, self.heard = thread_id, new_id(), False
        self.seq: int | None = None
        self.answer: asyncio.Future[str | InfinityError] = asyncio.get_running_loop().create_future()

    def committed(self, thread: Thread, commit: Commit) -> None:
        if thread.id != self.thread_id:
            return
        self.seq = thread.seq
        for record in commit.records:
            if not self.heard:
                self.heard = isinstance(record, User) and record.id == self.message_id
            elif isinstance(record, Assistant) and not record.calls:
                self._give(record.text)
            elif isinstance(record, Held) and record.why in ("paused", "failed"):
                self._give(NoAnswer(f"Thread {thread.id} has {record.why}. {record.reason}"))
            elif isinstance(record, ReplyWaived):
                reason = thread.hold and thread.hold.reason
                self._give(NoAnswer(f"Thread {thread.id} was stopped before it answered. {reason or ''}".strip()))

    def reloaded(self, thread: Thread) -> None:
        has_missed = self.message_id in thread.seen if self.seq is None else self.seq != thread.seq
        if thread.id == self.thread_id and has_missed:
            self._give(NoAnswer(f"The store failed while thread {thread.id} was answering. Read its history."))

    def ended(self, error: InfinityError) -> None:
        self._give(error)

    def _give(self, answer: str | InfinityError) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


def _json_in(reply: str) -> str:
    """Models like to put JSON in a code fence, with a sentence around it."""
    before, fence, rest = reply.partition("```")
    if not fence or before.lstrip().startswith(("{", "[", '"')):
        return reply
    return rest.removeprefix("json").rpartition("```")[0]
