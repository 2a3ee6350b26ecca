"""`ThreadHandle`: how a program talks to one thread of a system. It holds nothing but the thread's id."""

import hashlib
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from copy import copy
from typing import Any, NamedTuple, TypeVar, overload

from pydantic import TypeAdapter, ValidationError

from infinity_daemon.content.attachment import Attachment
from infinity_daemon.core import inputs
from infinity_daemon.core.builtins import TASK_HEADING
from infinity_daemon.core.ids import is_thread_id, lineage, session_of, thread_of_prompt
from infinity_daemon.core.isolation import is_isolated
from infinity_daemon.core.job_status import JobView
from infinity_daemon.core.messages import Entry
from infinity_daemon.core.records import Commit
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.status import Prompt, SessionStatus, ThreadStatus, thread_status
from infinity_daemon.core.thread import OpenCall, Thread
from infinity_daemon.core.values import Image, as_bad_input, clip, explain
from infinity_daemon.errors import BadInput, Conflict, NoAnswer, NotFound
from infinity_daemon.system.asking import NeedsInput, ReplyWaiter
from infinity_daemon.system.attaching import Draft
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.event_reader import EventReader, ThreadEvent
from infinity_daemon.system.job_handle import JobHandle
from infinity_daemon.system.paging import in_pages, pages
from infinity_daemon.system.toolbox import BuiltinTool, prepare
from infinity_daemon.tools.base import ToolError, addressed, new_id
from infinity_daemon.tools.config import ThreadConfig

T = TypeVar("T")
Selection = int | str | None
OnPrompt = Callable[[Prompt], Selection | Awaitable[Selection]]
"""Returns the answer to a prompt, as `ThreadHandle.answer` takes it."""
TRIES_AT_A_TYPED_ANSWER = 3
LONGEST_PURPOSE = 120
AFTER_EVERY_RECORD = 2**62


class Subscription(NamedTuple):
    id: str
    """The id of its call, for `cancel`."""
    result: inputs.ToolResult
    """What its tool said when it began."""


class ThreadHandle:
    def __init__(self, engine: Engine, id: str) -> None:
        self._engine = engine
        self.id = id

    def __repr__(self) -> str:
        return f"<ThreadHandle {self.id}>"

    # Talking

    async def send(
        self,
        text: str,
        *,
        id: str | None = None,
        interrupt: bool = False,
        images: Sequence[Image] = (),
        attachments: Sequence[Attachment] = (),
    ) -> None:
        """Return once the message is stored. One with an `id` that the thread has seen is ignored."""
        await self._send_message(id, text=text, interrupt=interrupt, images=images, attachments=attachments)

    @overload
    async def ask(
        self,
        text: str,
        *,
        images: Sequence[Image] = (),
        attachments: Sequence[Attachment] = (),
        on_prompt: OnPrompt | None = None,
    ) -> str: ...
    @overload
    async def ask(
        self,
        text: str,
        *,
        output: type[T],
        images: Sequence[Image] = (),
        attachments: Sequence[Attachment] = (),
        on_prompt: OnPrompt | None = None,
    ) -> T: ...
    async def ask(
        self,
        text: str,
        *,
        output: type[T] | None = None,
        images: Sequence[Image] = (),
        attachments: Sequence[Attachment] = (),
        on_prompt: OnPrompt | None = None,
    ) -> T | str:
        """Send a message, and return the first reply after it that makes no call.

        With `output`, a pydantic model or any type that pydantic can check, the reply is parsed as one.
        Raises NoAnswer if the thread fails, pauses or is stopped first. If the reply has to wait for a prompt,
        `on_prompt` answers it. Without that, NeedsInput is raised, and `answer_and_wait` goes on from there.
        """
        if output is None:
            return await self._ask(on_prompt, text=text, images=images, attachments=attachments)
        adapter = TypeAdapter(output)
        for _ in range(TRIES_AT_A_TYPED_ANSWER):
            reply = await self._ask(
                on_prompt, text=text, images=images, attachments=attachments, output_schema=adapter.json_schema()
            )
            try:
                return adapter.validate_json(_json_in(reply))
            except ValidationError as error:
                text = f"That answer does not fit the schema: {explain(error)}"
                images = ()
                attachments = ()
        raise NoAnswer(f"Thread {self.id} was asked {TRIES_AT_A_TYPED_ANSWER} times. {text}")

    async def answer(self, prompt_id: str, selected: Selection, *, reason: str | None = None) -> None:
        """Answer one of the session's prompts with the index of a choice, the text that it asks for, or None.

        If that denies a call, the model is told the `reason`.
        """
        thread_id = thread_of_prompt(prompt_id)
        if not is_thread_id(thread_id) or session_of(thread_id) != session_of(self.id):
            raise NotFound(f"There is no prompt {prompt_id[:100]} in this session.")
        with as_bad_input("That answer cannot be sent"):
            answer = inputs.Answer(prompt=prompt_id, selected=selected, reason=reason)
        await self._engine.sender.send(addressed(thread_id, answer))

    async def answer_and_wait(
        self, prompt_id: str, selected: Selection, *, reason: str | None = None, on_prompt: OnPrompt | None = None
    ) -> str:
        """Answer a prompt, and return the thread's next reply as `ask` does."""
        waiter = ReplyWaiter(self.id, message_id=None)
        with self._engine.bus.listening(waiter, self.id):
            await self.answer(prompt_id, selected, reason=reason)
            async for thread in self._engine.threads.tree(self.id):  # Other calls and children may be asking too.
                if isinstance(thread, Thread):
                    waiter.note_prompts(thread)
            return await self._wait_for_reply(waiter, on_prompt)

    async def _ask(self, on_prompt: OnPrompt | None, **message: Any) -> str:
        message_id = new_id()
        waiter = ReplyWaiter(self.id, message_id)
        with self._engine.bus.listening(waiter, self.id):
            await self._send_message(message_id, **message)
            return await self._wait_for_reply(waiter, on_prompt)

    async def _wait_for_reply(self, waiter: ReplyWaiter, on_prompt: OnPrompt | None) -> str:
        while not isinstance(outcome := await waiter.wait(), str):
            if on_prompt is None:
                raise NeedsInput(outcome)
            for prompt in outcome:
                selected = on_prompt(prompt)
                if inspect.isawaitable(selected):
                    selected = await selected
                # A sign-in ends by itself, and an answer for the whole session may have settled this one too.
                if prompt.kind != "oauth" and prompt in (await self.status()).prompts:
                    with suppress(NotFound):
                        await self.answer(prompt.id, selected)
        return outcome

    # Reading

    async def history(self, limit: int | None = None, *, before: int | None = None) -> list[Entry]:
        """Return its own messages, oldest first, compacted ones too: all, or the newest `limit` before that `seq`."""
        return await self._engine.threads.history(self.id, limit, before)

    async def history_after(self, seq: int) -> AsyncIterator[list[Entry]]:
        """Yield its own messages after that `seq`, oldest first, a page at a time."""
        threads = self._engine.threads
        thread = await threads.state(self.id)
        for first, last in in_pages(thread.messages.stretches(max(thread.base, seq) + 1, thread.seq)):
            yield await threads.entries(self.id, first, last)

    async def commits(self, latest_records: int | None = None) -> AsyncIterator[Commit]:
        """Yield its own log, oldest first: all of it, or enough to hold that many of its latest records."""
        threads = self._engine.threads
        thread = await threads.state(self.id)
        skipped = 0 if latest_records is None else thread.seq - latest_records
        async for page in pages(threads.conversations, self.id, max(thread.base, skipped) + 1, thread.seq):
            for commit in page:
                yield commit

    async def events(self, after: int = 0) -> AsyncGenerator[ThreadEvent]:
        """Yield the messages after that `seq`, the views, the session's prompts and status; then whatever happens."""
        async with aclosing(self.event_batches(after)) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    def event_batches(self, after: int = 0) -> AsyncGenerator[list[ThreadEvent]]:
        """Yield the same events, as many at a time as are ready."""
        return EventReader(self._engine, self.id, after).batches()

    async def status(self) -> SessionStatus:
        """Return the status of the whole session."""
        return await self._engine.threads.status(session_of(self.id))

    async def session(self) -> SessionInfo:
        """Return the settings of the session."""
        return await self._engine.session_of(self.id)

    async def settled(self) -> SessionStatus:
        """Wait until the session, children included, is done, or waits only for a person, a timer or an event."""
        async with aclosing(self.events(after=AFTER_EVERY_RECORD)) as events:
            while True:
                event = await anext(events)
                if isinstance(event, SessionStatus) and _is_settled(event):
                    return event

    async def metadata(self) -> dict[str, Any]:
        return dict((await self._engine.threads.state(self.id)).metadata)

    async def subscriptions(self) -> list[OpenCall]:
        """Return copies of the thread's own subscriptions."""
        return list(map(copy, (await self._engine.threads.state(self.id)).calls_at("subscribed")))

    async def jobs(self) -> list[JobView]:
        """Return the thread's own jobs."""
        views = []
        for call_id in list((await self._engine.threads.state(self.id)).jobs):
            with suppress(NotFound):
                views.append(await JobHandle(self._engine, self.id, call_id).view())
        return views

    async def follows_event(self) -> bool:
        """Return whether an event, and not the user, may be behind what this thread does just now."""
        for thread_id in lineage(self.id):
            if (await self._engine.threads.state(thread_id)).follows_event:
                return True
        return False

    async def is_isolated(self) -> bool:
        """Return whether it is a child that was given a private copy of its parent's folder."""
        return is_isolated(await self._engine.threads.state(self.id))

    async def own_status(self) -> ThreadStatus:
        """Return the status of this thread alone, however long ago it has closed."""
        return thread_status(await self._engine.threads.state(self.id))

    async def purpose(self) -> str:
        """Return a line on what the thread is for: its task, or what has set it off."""
        opening = (await self._engine.threads.state(self.id)).opening or ""
        return clip(" ".join(opening.rpartition(TASK_HEADING)[2].split()), LONGEST_PURPOSE)

    async def origin(self) -> str | None:
        """Return the id of the parent's call or subscription that has led to this thread."""
        return (await self._engine.threads.state(self.id)).origin

    async def is_closed(self) -> bool:
        return (await self._engine.threads.state(self.id)).is_closed

    async def config(self) -> ThreadConfig:
        """Return what the thread has to work with just now, such as its rules."""
        return await self._engine.config_of(self.id)

    async def tool_names(self) -> list[str]:
        """Return the names of the tools that the thread has, as rules name them."""
        toolbox = self._engine.dependencies.toolbox(await self._engine.config_of(self.id))
        return [*toolbox.tools, *(tool.name for tool in toolbox.tools.values())]

    async def children_spawned(self) -> int:
        """Return how many children the thread has had, which is also the number of the latest."""
        return (await self._engine.threads.state(self.id)).spawned

    async def file(self, name: str) -> bytes:
        """Return one of the session's files, by the name that a message gives. Raises NotFound."""
        return await self._engine.dependencies.conversations.get_file(session_of(self.id), name)

    async def add_file(self, data: bytes) -> str:
        """Store bytes with the session, and return their name."""
        return await self._engine.dependencies.conversations.put_file(session_of(self.id), data)

    # Steering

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

    async def forward_to(self, feature: str, *, stop: bool = False) -> None:
        """Have each later message of this thread owed to a feature's `on_messages`, until it has been taken."""
        await self._post(inputs.Forward(feature=feature, stop=stop))

    async def subscribe(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        call_id: str | None = None,
    ) -> Subscription:
        """Call one of the thread's tools that makes a subscription, with no model and no approval.

        With a `name`, the call has the same id each time. To subscribe again then changes nothing, unless the tool or
        the arguments differ, in which case they take the place of the old ones. `call_id` does the same for a call
        that was made some other way. Raises ToolError if the tool refuses.
        """
        call_id = call_id or call_id_for(self.id, name or new_id())
        await self._post(await self._subscribe_input(call_id, tool, dict(arguments or {})))
        async with aclosing(self.event_batches(after=AFTER_EVERY_RECORD)) as batches:
            while (result := (await self._engine.threads.state(self.id)).program_results.get(call_id)) is None:
                await anext(batches)
        if result.error or not result.subscription:
            raise ToolError(f"{tool} made no subscription. {result.text}")
        return Subscription(call_id, result)

    async def _subscribe_input(self, call_id: str, name: str, arguments: dict[str, Any]) -> inputs.Subscribe:
        engine = self._engine
        tool = engine.dependencies.toolbox(await engine.config_of(self.id)).tools.get(name)
        if tool is None or isinstance(tool, BuiltinTool):
            raise BadInput(f"Thread {self.id} has no tool {name} that a program can call.")
        if problem := prepare(tool).checker.problem(arguments):
            raise BadInput(f"Invalid arguments for {name}. {problem}")
        node = await engine.node_for(tool, self.id)
        if node not in (None, engine.node):
            raise Conflict(f"{name} needs this session's folder, which is on the node {node}. Subscribe there.")
        approval = await tool.approval_in(self.id, arguments)
        if approval and approval.arguments is not None:  # The program has the user's authority.
            arguments = approval.arguments
        with as_bad_input("Those arguments cannot be stored"):
            return inputs.Subscribe(
                call=call_id,
                tool=name,
                arguments=arguments,
                repeatable=tool.repeatable,
                durable=tool.durable,
                node=node,
            )

    async def _post(self, content: inputs.Input, id: str | None = None) -> None:
        await self._engine.sender.send(inputs.InputMessage(thread_id=self.id, content=content, id=id))

    async def _send_message(self, id: str | None, *, attachments: Sequence[Attachment], **fields: Any) -> None:
        if attachments:
            draft = Draft(
                self._engine.dependencies.conversations, session_of(self.id), fields["text"], fields["images"]
            )
            await draft.attach(attachments)
            fields |= {"text": draft.text, "images": draft.images, "files": draft.files}
        with as_bad_input("That message cannot be sent"):
            await self._post(inputs.UserMessage(**fields), id)


def call_id_for(thread_id: str, name: str) -> str:
    """Return the id of the call that `subscribe` makes under this name."""
    digest = hashlib.sha256(f"{thread_id} {name}".encode(errors="replace")).hexdigest()
    return f"call_{digest[:16]}"


def _is_settled(status: SessionStatus) -> bool:
    if status.status == "waiting":
        return not any(wait.kind == "call" for thread in status.threads for wait in thread.waits)
    return status.status != "running"


def _json_in(reply: str) -> str:
    """Return the JSON in a reply. Models like to put it in a code fence, with a sentence around it."""
    before, fence, rest = reply.partition("```")
    if not fence or before.lstrip().startswith(("{", "[", '"')):
        return reply
    return rest.removeprefix("json").rpartition("```")[0]
