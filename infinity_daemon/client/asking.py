"""`ReplyWaiter`: reads a thread's events up to its next reply, or up to whatever means that none is coming.

It keeps the rules of the library's own waiter, in system/asking.py, which has the thread's state to go by.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Self

from infinity_daemon.client.types import Event, Message, Prompt, Selection, Session, Thread
from infinity_daemon.errors import NoAnswer

OnPrompt = Callable[[Prompt], Selection]
"""A function that returns the answer to a prompt, as `Client.answer` takes it."""


class NeedsInput(NoAnswer):
    """A thread cannot reply until someone answers a prompt. The prompt stays open."""

    code = "needs_input"

    def __init__(self, prompts: tuple[Prompt, ...]) -> None:
        super().__init__(f"A prompt is open, so no reply can come yet: {prompts[0]['text']}")
        self.prompts = prompts


def thread_in(session: Session, thread_id: str) -> Thread | None:
    """Return one of a session's threads. One that closed long ago is no longer listed."""
    for thread in session["threads"]:
        if thread["id"] == thread_id:
            return thread
    return None


def is_final_reply(message: Message) -> bool:
    """Return whether a message is a reply that makes no call, and so ends a turn."""
    return message["role"] == "assistant" and not message.get("calls") and not message.get("interrupted")


class ReplyWaiter:
    """The wait for one reply. `before` is the session as it was before the message or the answer was sent."""

    def __init__(
        self, before: Session, thread_id: str, message_id: str | None, ignored_prompt_ids: Iterable[str]
    ) -> None:
        thread = thread_in(before, thread_id)
        self.thread_id = thread_id
        self.start_seq = thread["seq"] if thread else 0
        """The number of the record after which the events have to start."""
        self._awaited_message_id = message_id
        """The id of our message, until the thread has taken it. Any reply before that is to an earlier one."""
        self._ignored_prompt_ids = set(ignored_prompt_ids)
        self._reply_was_owed = bool(thread and thread["reply"])

    @classmethod
    def after_message(cls, before: Session, thread_id: str, message_id: str) -> Self:
        # A call that already waits for the user gets a placeholder, and holds up no reply.
        earlier_prompt_ids = [prompt["id"] for prompt in before["prompts"] if prompt["thread_id"] == thread_id]
        return cls(before, thread_id, message_id, earlier_prompt_ids)

    @classmethod
    def after_answer(cls, before: Session, thread_id: str, prompt_id: str) -> Self:
        # On a shared database, a prompt is listed until some node has taken its answer.
        return cls(before, thread_id, None, [prompt_id])

    def wait(self, events: Iterator[Event]) -> str | tuple[Prompt, ...]:
        """Return the reply, or the prompts that it waits for. Those are returned once. Raises NoAnswer."""
        while True:
            match next(events):
                case ("message", message) if self._awaited_message_id:
                    if message.get("id") == self._awaited_message_id:
                        self._awaited_message_id = None
                        self._reply_was_owed = True
                case ("message", message) if is_final_reply(message):
                    return message["text"]
                case ("status", session) if not self._awaited_message_id:
                    prompts = self._blocking_prompts(session)
                    if prompts:
                        self._ignored_prompt_ids.update(prompt["id"] for prompt in prompts)
                        return prompts

    def _blocking_prompts(self, session: Session) -> tuple[Prompt, ...]:
        """Return the new prompts that hold up the reply. Raises NoAnswer if none is coming."""
        thread = thread_in(session, self.thread_id)
        if thread is None or self._was_stopped(thread):
            reason = thread["error"] if thread else None
            raise NoAnswer(f"Thread {self.thread_id} was stopped before it answered. {reason or ''}".strip())
        if thread["reply"] in ("paused", "failed"):
            raise NoAnswer(f"Thread {self.thread_id} has {thread['reply']}. {thread['error']}")
        self._reply_was_owed = thread["reply"] is not None
        if thread["reply"] == "working":
            return ()
        askers = {self.thread_id}
        for other in session["threads"]:
            # A child that an event has set to work is no part of this turn.
            if other["id"].startswith(f"{self.thread_id}.") and not other["unattended"]:
                askers.add(other["id"])
        return tuple(
            prompt
            for prompt in session["prompts"]
            if prompt["thread_id"] in askers and prompt["id"] not in self._ignored_prompt_ids
        )

    def _was_stopped(self, thread: Thread) -> bool:
        if thread["reply"] is not None:
            return False
        # The answer to an old prompt lets a call run while no reply is owed. Its result then wakes the thread.
        return self._reply_was_owed or thread["status"] in ("idle", "stopped", "closed")
