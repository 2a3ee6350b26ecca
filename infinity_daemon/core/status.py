"""What a thread and a session look like from outside. All of it is derived from the threads' states."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Frozen, Usage

Status = Literal["needs_input", "running", "paused", "failed", "stopped", "waiting", "idle", "closed"]
URGENCY: tuple[Status, ...] = ("needs_input", "running", "paused", "failed", "stopped", "waiting", "idle", "closed")


class Wait(Frozen):
    kind: Literal["call", "sleep", "subscription", "child", "prompt", "timer", "provider"]
    id: str
    name: str | None = None
    until: float | None = None


class Prompt(Frozen):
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
    prompts: tuple[Prompt, ...]


def prompts(thread: Thread) -> Iterator[Prompt]:
    for call in thread.calls.values():
        if (question := call.state.question) and call.state.prompt:
            fields = {name: value for name, value in question if name != "reply_to"}
            yield Prompt(id=call.state.prompt, thread_id=thread.id, **fields)


def _waits(thread: Thread) -> Iterator[Wait]:
    for call in thread.calls.values():
        state = call.state
        if state.prompt:
            yield Wait(kind="prompt", id=call.id, name=call.name)
        elif state.stage == "subscribed":
            yield Wait(kind="subscription", id=call.id, name=call.name, until=state.due)
        elif state.stage != "unknown":
            yield Wait(kind="sleep" if state.passive else "call", id=call.id, name=call.name, until=state.due)
    yield from (Wait(kind="child", id=child) for child in thread.children)
    yield from (Wait(kind="timer", id=str(seq), until=timer.at) for seq, timer in thread.timers.items())
    if thread.hold and thread.hold.why == "parked":
        yield Wait(kind="provider", id=thread.id, until=thread.hold.until)


def thread_status(thread: Thread) -> ThreadStatus:
    waits, hold = tuple(_waits(thread)), thread.hold
    why = hold and hold.why
    status: Status
    if any(wait.kind == "prompt" for wait in waits):
        status = "needs_input"
    elif why == "paused" or why == "failed":
        status = "running" if thread.needs_model else why
    elif thread.needs_model or thread.outbox or why in ("retry", "closing") or (not why and "user" in thread.queues):
        status = "running"
    elif why == "stopped" or why == "closed":
        status = why
    else:
        status = "waiting" if waits else "idle"
    error = hold.reason if hold and not thread.is_closed else None
    parent = parent_of(thread.id)
    return ThreadStatus(id=thread.id, parent=parent, status=status, error=error, seq=thread.seq, waits=waits)


class Glimpse(NamedTuple):
    """What a session's status needs from one of its threads, as of one commit."""

    status: ThreadStatus
    updated: float = 0
    usage: Usage = Usage()
    prompts: tuple[Prompt, ...] = ()
    ended: tuple[str, ...] = ()

    @classmethod
    def of(cls, thread: Thread) -> "Glimpse":
        return cls(
            status=thread_status(thread),
            updated=thread.updated,
            usage=thread.spend.usage,
            prompts=tuple(prompts(thread)),
            ended=tuple(thread.ended),
        )


def session_status(root: Thread, tree: Sequence[Glimpse]) -> SessionStatus:
    """`tree` has the root, and then each thread that its parent still lists as open."""
    # A closed thread in there has an ending on its way to the parent, which will wake.
    statuses: list[Status] = ["running" if g.status.status == "closed" else g.status.status for g in tree]
    threads = {id: ThreadStatus(id=id, parent=parent_of(id), status="closed") for g in tree for id in g.ended}
    threads |= {g.status.id: g.status for g in tree}
    return SessionStatus(
        id=root.id,
        status=min(statuses, key=URGENCY.index),
        error=next((g.status.error for g in tree if g.status.error), None),
        created=root.created,
        updated=max(g.updated for g in tree),
        opening=root.opening or "",
        metadata=root.metadata,
        usage=sum((g.usage for g in tree[1:]), tree[0].usage),
        threads=tuple(threads[id] for id in sorted(threads, key=lambda id: [int(n) for n in id.split(".")[1:]])),
        prompts=tuple(prompt for g in tree for prompt in g.prompts),
    )


def overruled(session: SessionStatus, thread_id: str, status: Status, error: str | None) -> SessionStatus:
    """With what a transport knows of one thread: that an input is on its way, or that its steps fail."""
    change = {"status": status, "error": error}
    threads = [t.model_copy(update=change) if t.id == thread_id else t for t in session.threads]
    statuses = [status, *(t.status for t in threads if t.status != "closed")]
    statuses += ["needs_input"] if session.prompts else []
    error = error or next((thread.error for thread in threads if thread.error), None)
    whole = min(statuses, key=URGENCY.index)
    return session.model_copy(update={"status": whole, "error": error, "threads": tuple(threads)})
