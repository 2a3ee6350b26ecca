"""What a thread and a session look like from outside. All of it is derived from the threads' states."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple, Self

from infinity_daemon.core.ids import parent_of, tree_order
from infinity_daemon.core.incidents import incident_text
from infinity_daemon.core.messages import Event
from infinity_daemon.core.records import queue_name
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.thread import OpenCall, Thread
from infinity_daemon.core.values import Frozen, Usage, clip

Status = Literal["needs_input", "running", "paused", "failed", "stopped", "waiting", "idle", "closed"]
URGENCY: tuple[Status, ...] = ("needs_input", "running", "paused", "failed", "stopped", "waiting", "idle", "closed")
"""A session has the most urgent status among its open threads."""
SHOWN_QUEUED = 20
LONGEST_QUEUED = 300
ReplyState = Literal["working", "waiting", "paused", "failed"]


class Wait(Frozen):
    """One thing that a thread waits for."""

    kind: Literal["call", "sleep", "subscription", "child", "prompt", "timer", "provider"]
    id: str
    name: str | None = None
    until: float | None = None


class Backlog(Frozen):
    """The events of one subscription that have no thread."""

    call: str
    """The subscription's id. The subscription itself may have ended."""
    name: str
    queued: int
    """The events that wait for their turn."""
    failed: int
    """The events whose threads have failed, and that are kept until they are retried or discarded."""


class Prompt(Frozen):
    """An open question to the user."""

    id: str
    thread_id: str
    kind: Literal["choice", "approval", "oauth", "input"]
    text: str
    choices: tuple[str, ...]
    default: int
    url: str | None


class ThreadStatus(Frozen):
    id: str
    parent: str | None
    status: Status
    error: str | None = None
    seq: int = 0
    waits: tuple[Wait, ...] = ()
    backlogs: tuple[Backlog, ...] = ()
    reply: ReplyState | None = None
    """How the reply that it owes is getting on, or None if it owes none. An open prompt hides this in `status`."""
    unattended: bool = False
    """True if an event began its turn, and not a message from the user."""
    retry_at: float | None = None
    """When its provider, which has failed, is tried again."""
    queued: tuple[str, ...] = ()
    """The start of each message from the user that waits for the end of a round."""


class SessionStatus(Frozen):
    id: str
    status: Status
    error: str | None
    created: float
    updated: float
    opening: str
    """The start of the first message."""
    metadata: dict[str, Any]
    usage: Usage
    threads: tuple[ThreadStatus, ...]
    """The open threads, and the latest to have ended."""
    prompts: tuple[Prompt, ...]

    @classmethod
    def unreadable(cls, session_id: str, error: str) -> Self:
        """Return the status of a session whose root cannot be read."""
        root = ThreadStatus(id=session_id, parent=None, status="failed", error=error)
        return cls(
            id=session_id,
            status="failed",
            error=error,
            created=0,
            updated=0,
            opening="",
            metadata={},
            usage=Usage(),
            threads=(root,),
            prompts=(),
        )

    @property
    def info(self) -> SessionInfo:
        return SessionInfo.of(self.id, self.metadata, self.opening)

    @property
    def needs_user(self) -> bool:
        """True if it asks, has failed or paused, or has a job or an event that will not go on by itself."""
        if self.status in ("needs_input", "failed", "paused") or self.failed_events:
            return True
        # A thread that tries again in a few seconds is at work.
        return any(thread.error and thread.status not in ("running", "closed") for thread in self.threads)

    @property
    def failed_events(self) -> int:
        return sum(backlog.failed for thread in self.threads for backlog in thread.backlogs)


# One thread


def prompts(thread: Thread) -> Iterator[Prompt]:
    for call in thread.calls.values():
        question = call.state.question
        if question and call.state.prompt:
            fields = {name: value for name, value in question if name != "reply_to"}
            yield Prompt(id=call.state.prompt, thread_id=thread.id, **fields)


def thread_status(thread: Thread) -> ThreadStatus:
    waits = tuple(_waits(thread))
    return ThreadStatus(
        id=thread.id,
        parent=parent_of(thread.id),
        status=_status(thread, waits),
        error=_error(thread),
        seq=thread.seq,
        waits=waits,
        backlogs=tuple(_backlogs(thread)),
        reply=_reply_state(thread),
        unattended=thread.is_unattended,
        retry_at=thread.hold.until if thread.hold and thread.hold.why in ("retry", "parked") else None,
        queued=_queued_messages(thread) if thread.queues else (),
    )


def _queued_messages(thread: Thread) -> tuple[str, ...]:
    waiting = islice(thread.queues.get("user", {}).values(), SHOWN_QUEUED)
    return tuple(clip(queued.message.text, LONGEST_QUEUED) for queued in waiting)


def _error(thread: Thread) -> str | None:
    if thread.hold:
        return thread.hold.error if thread.is_closed else thread.hold.reason
    if thread.postponed:
        return thread.postponed.reason
    return next((incident_text(thread, job) for job in thread.jobs.values() if job.error), None)


def _reply_state(thread: Thread) -> ReplyState | None:
    why = thread.hold.why if thread.hold else None
    if why in ("stopped", "closing", "closed") or not (thread.needs_reply or thread.unanswered):
        return None
    if why == "paused" or why == "failed":
        return why
    return "working" if thread.is_working_on_reply else "waiting"


def _status(thread: Thread, waits: Sequence[Wait]) -> Status:
    why = thread.hold.why if thread.hold else None
    if any(wait.kind == "prompt" for wait in waits):
        return "needs_input"
    if thread.needs_model:
        return "running"
    if why == "paused" or why == "failed":
        return why
    if thread.sendable or why in ("retry", "closing") or (why is None and "user" in thread.queues):
        return "running"
    if why == "stopped" or why == "closed":
        return why
    return "waiting" if waits else "idle"


def _waits(thread: Thread) -> Iterator[Wait]:
    for call in thread.calls.values():
        if call.stage != "unknown" or call.state.prompt:
            yield _wait_for(call)
    for child_id in thread.children:
        yield Wait(kind="child", id=child_id)
    for seq, timer in thread.timers.items():
        yield Wait(kind="timer", id=str(seq), until=timer.at)
    if thread.hold and thread.hold.why == "parked":
        yield Wait(kind="provider", id=thread.id, until=thread.hold.until)


def _wait_for(call: OpenCall) -> Wait:
    state = call.state
    if state.prompt:
        return Wait(kind="prompt", id=call.id, name=call.name)
    if state.stage == "subscribed":
        return Wait(kind="subscription", id=call.id, name=call.name, until=state.due)
    return Wait(kind="sleep" if state.passive else "call", id=call.id, name=call.name, until=state.due)


def _backlogs(thread: Thread) -> Iterator[Backlog]:
    tools_by_call = {}
    for queue in thread.queues.values():
        oldest = next(iter(queue.values()))
        if oldest.lane in ("thread", "failed") and isinstance(oldest.message, Event):
            tools_by_call[oldest.message.call] = oldest.message.tool
    for call_id, tool in tools_by_call.items():
        queued = len(thread.queues.get(queue_name("thread", call_id), ()))
        failed = len(thread.queues.get(queue_name("failed", call_id), ()))
        yield Backlog(call=call_id, name=tool, queued=queued, failed=failed)


# A session


class ThreadSummary(NamedTuple):
    """What a session's status needs from one of its open threads, as of one commit."""

    status: ThreadStatus
    updated: float = 0
    usage: Usage = Usage()
    prompts: tuple[Prompt, ...] = ()
    ended: tuple[ThreadStatus, ...] = ()

    @classmethod
    def of(cls, thread: Thread) -> "ThreadSummary":
        return cls(
            status=thread_status(thread),
            updated=thread.updated,
            usage=thread.spend.usage,
            prompts=tuple(prompts(thread)),
            ended=tuple(_ended_status(thread_id, error) for thread_id, error in thread.ended.items()),
        )


def _ended_status(thread_id: str, error: str | None) -> ThreadStatus:
    return ThreadStatus(id=thread_id, parent=parent_of(thread_id), status="closed", error=error)


def session_status(root: Thread, tree: Sequence[ThreadSummary]) -> SessionStatus:
    """Return a session's status. `tree` has the root, and then each thread that its parent still lists as open."""
    open_threads = [summary.status for summary in tree]
    threads = {ended.id: ended for summary in tree for ended in summary.ended}
    threads |= {thread.id: thread for thread in open_threads}
    # A closed thread in the tree has an ending on its way to the parent, which will wake.
    statuses: list[Status] = ["running" if thread.status == "closed" else thread.status for thread in open_threads]
    return SessionStatus(
        id=root.id,
        status=_most_urgent(statuses),
        error=_first_error(open_threads),
        created=root.created,
        updated=max(summary.updated for summary in tree),
        opening=root.opening or "",
        metadata=root.metadata,
        usage=sum((summary.usage for summary in tree[1:]), tree[0].usage),
        threads=tuple(threads[thread_id] for thread_id in sorted(threads, key=tree_order)),
        prompts=tuple(prompt for summary in tree for prompt in summary.prompts),
    )


def overruled(session: SessionStatus, thread_id: str, status: Status, error: str | None) -> SessionStatus:
    """Return the status with what no log shows of one thread: that its steps fail, or that an input is coming."""
    change = {"status": status, "error": error}
    threads = [thread.model_copy(update=change) if thread.id == thread_id else thread for thread in session.threads]
    statuses = [status, *(thread.status for thread in threads)]
    if session.prompts:
        statuses.append("needs_input")
    whole = {"status": _most_urgent(statuses), "error": error or _first_error(threads), "threads": tuple(threads)}
    return session.model_copy(update=whole)


def _most_urgent(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=URGENCY.index)


def _first_error(threads: Iterable[ThreadStatus]) -> str | None:
    return next((thread.error for thread in threads if thread.error and thread.status != "closed"), None)
