"""`ReplyWaiter`: waits for the reply to one message, or for whatever means that none is coming."""

from infinity_daemon.core.messages import Assistant, User
from infinity_daemon.core.records import Commit, Held, Record, ReplyWaived
from infinity_daemon.core.status import Prompt, prompts
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import InfinityError, NoAnswer
from infinity_daemon.system.bell import Bell
from infinity_daemon.system.events.bus import Listener


class NeedsInput(NoAnswer):
    """A thread cannot reply until someone answers a prompt. The prompt stays open."""

    code = "needs_input"

    def __init__(self, prompts: tuple[Prompt, ...]) -> None:
        super().__init__(f"A prompt is open, so no reply can come yet: {prompts[0].text}")
        self.prompts = prompts


class ReplyWaiter(Listener):
    def __init__(self, thread_id: str, message_id: str | None) -> None:
        """With no `message_id`, the thread has its message already."""
        self._thread_id = thread_id
        self._message_id = message_id
        self._has_message = message_id is None
        self._heard_seq: int | None = None
        self._open_prompts: dict[str, Prompt] = {}
        """The prompts that have opened since the message, here or in a child that works for this turn."""
        self._earlier_prompts: set[str] = set()
        self._is_at_work = True
        """True while the thread itself may yet reply with no prompt answered."""
        self._outcome: str | InfinityError | None = None
        self._news = Bell()

    async def wait(self) -> str | tuple[Prompt, ...]:
        """Return the reply, or the prompts that it waits for. Those are returned once. Raises if none will come."""
        while self._outcome is None:
            if self._open_prompts and not self._is_at_work:
                found = tuple(self._open_prompts.values())
                self._earlier_prompts.update(self._open_prompts)
                self._open_prompts = {}
                return found
            self._news.reset()
            await self._news.wait()
        if isinstance(self._outcome, InfinityError):
            raise self._outcome
        return self._outcome

    def committed(self, thread: Thread, commit: Commit) -> None:
        if thread.id == self._thread_id:
            self._heard_seq = thread.seq
            for record in commit.records:
                self._hear(thread, record)
        if self._has_message and (thread.calls or self._open_prompts):
            self.note_prompts(thread)

    def note_prompts(self, thread: Thread) -> None:
        if thread.id == self._thread_id:
            self._is_at_work = thread.is_working_on_reply
        elif thread.is_unattended or not thread.id.startswith(f"{self._thread_id}."):
            return
        if not self._open_prompts and not any(call.state.prompt for call in thread.calls.values()):
            return
        others = {id: prompt for id, prompt in self._open_prompts.items() if prompt.thread_id != thread.id}
        self._open_prompts = others | {p.id: p for p in prompts(thread) if p.id not in self._earlier_prompts}
        self._news.ring()

    def _hear(self, thread: Thread, record: Record) -> None:
        if not self._has_message:
            if isinstance(record, User) and record.id == self._message_id:
                self._has_message = True
                # A call that waited for the user before has got a placeholder, and holds up no reply.
                self._earlier_prompts = {prompt.id for prompt in prompts(thread)}
        elif record.kind in ("call", "tool"):
            pass  # Every call has these, so they are ruled out early.
        elif isinstance(record, Assistant):
            if not record.calls and not record.interrupted:
                self._settle(record.text)
        elif isinstance(record, Held) and record.why in ("paused", "failed"):
            self._settle(NoAnswer(f"Thread {thread.id} has {record.why}. {record.reason}"))
        elif isinstance(record, ReplyWaived):
            reason = thread.hold.reason if thread.hold else None
            self._settle(NoAnswer(f"Thread {thread.id} was stopped before it answered. {reason or ''}".strip()))

    def reloaded(self, thread: Thread) -> None:
        if thread.id != self._thread_id:
            return
        has_missed = self._message_id in thread.seen if self._heard_seq is None else self._heard_seq != thread.seq
        if has_missed:
            self._settle(NoAnswer(f"The store failed while thread {thread.id} was answering. Read its history."))

    def ended(self, error: InfinityError) -> None:
        self._settle(error)

    def _settle(self, outcome: str | InfinityError) -> None:
        if self._outcome is None:
            self._outcome = outcome
            self._news.ring()
