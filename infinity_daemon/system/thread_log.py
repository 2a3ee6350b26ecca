"""`ThreadLog`: one thread in memory, and the only way in which a commit gets into its log."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.core import decide
from infinity_daemon.core.context import Context
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.messages import Assistant
from infinity_daemon.core.notices import Audience
from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Unavailable
from infinity_daemon.models.base import Delta
from infinity_daemon.stores.checkpoints import is_last_commit, load_thread
from infinity_daemon.system.dependencies import Dependencies
from infinity_daemon.system.events.bus import Discarded, EventBus

CHECKPOINT_RECORDS = 100
"""A thread that leaves memory with this many records since its last checkpoint gets a new one."""
CHECKPOINT_WHILE_RUNNING_RECORDS = 5_000


class ThreadLog:
    """Hold `lock` around each async method: the state is out of use while it is loaded, or is ahead of its log."""

    def __init__(self, thread_id: str, dependencies: Dependencies, bus: EventBus) -> None:
        self.id = thread_id
        self._dependencies = dependencies
        self._bus = bus
        self.lock = asyncio.Lock()
        self.users = 0
        """How many are using it. With none, it may leave memory."""
        self.thread: Thread | None = None
        """The state as of the latest commit, if that is in memory."""
        self.context: Context | None = None
        """The model's view as of the same commit, if that is in memory."""
        self.is_synced = False
        """True once all that the state was folded from is known to be durable."""
        self.may_be_indexed = False
        """True if the store may list the thread as busy."""
        self.draft: list[Delta] = []
        """The reply that is being written."""
        self.draft_model = ""
        self.draft_request_seq = 0
        """The request that `draft` replies to."""
        self._checkpoint_seq = 0
        self._doubtful: list[Commit] = []
        """Commits whose append seemed to fail, which may be in the log all the same. Nobody has been told of them."""

    # Loading

    async def load(self) -> Thread:
        """Return the state. A thread that has no log yet has no records."""
        if self.thread is None:
            self.is_synced = False
            loaded = await load_thread(self._dependencies.conversations, self._dependencies.states, self.id)
            self._hold(loaded.thread, loaded.checkpoint_seq)
            return loaded.thread
        return self.thread

    def assume_new(self) -> None:
        """Take the thread to have no log, without a look. If it has one, the next commit raises Conflict."""
        self._hold(Thread(self.id), checkpoint_seq=0)
        self.is_synced = True

    def _hold(self, thread: Thread, checkpoint_seq: int) -> None:
        self.thread = thread
        self._checkpoint_seq = checkpoint_seq
        is_new_root = not thread.seq and parent_of(self.id) is None
        self.context = Context() if is_new_root else None

    def unload(self) -> None:
        self.thread = None
        self.context = None

    @property
    def is_far_from_checkpoint(self) -> bool:
        """True if a thread that is still running should get a checkpoint all the same."""
        return self._records_since_checkpoint() >= CHECKPOINT_WHILE_RUNNING_RECORDS

    def _records_since_checkpoint(self) -> int:
        thread = self.thread
        return thread.seq - max(self._checkpoint_seq, thread.base) if thread else 0

    async def checkpoint(self) -> None:
        """Save the state, if enough has happened since the last time."""
        if self.thread and self._records_since_checkpoint() >= CHECKPOINT_RECORDS:
            self._checkpoint_seq = self.thread.seq
            with suppress(Unavailable):  # A checkpoint only saves time.
                await self._dependencies.states.save(self.thread)

    # Committing

    async def commit(self, boot_id: str | None, take_inputs: Callable[[Decision], None]) -> Thread:
        """Make one decision, store its commit, tell the listeners, and return the new state.

        A decision changes the state as it goes. If anything fails, that state is dropped and is loaded again.
        """
        dependencies = self._dependencies
        thread = self.thread or await self.load()
        if not self.is_synced:
            self.announce_reload(thread)
        context = self.context
        self.unload()
        clock = dependencies.clock
        d = Decision(thread, clock.now(), dependencies.limits, boot_id=boot_id, timezone=lambda: clock.timezone)
        if self.draft and self.draft_request_seq == thread.request_seq:
            d.draft = self._draft_so_far
        decide.begin(d)
        take_inputs(d)
        commit = decide.finish(d, self._audience())
        if commit:
            is_busy = thread.is_busy or thread.alarm.at is not None
            self.may_be_indexed |= is_busy
            self._doubtful.append(commit)
            await dependencies.conversations.append(self.id, commit, busy=is_busy)
        elif thread.seq and not self.is_synced:
            await dependencies.conversations.sync(self.id)  # The step is about to act on what it has only read.
        self.thread = thread
        self.context = context
        self.is_synced = True
        if commit:
            self.follow(commit)
        for stored in self._doubtful:
            self._bus.committed(thread, stored)
        self._doubtful.clear()
        return thread

    def _audience(self) -> Audience:
        if not self._dependencies.features or not self._dependencies.notice_takers:
            return "nobody"
        return "watching" if self._bus.is_watched(self.id) else "away"

    def announce_reload(self, thread: Thread) -> None:
        """Tell the listeners that the log has been read anew, unless all that is new in it is our doubtful commits."""
        if self._doubtful and not is_last_commit(thread, self._doubtful[-1]):
            self._doubtful.pop()
        if self._doubtful and is_last_commit(thread, self._doubtful[-1]):
            for commit in self._doubtful:
                self._end_draft(commit)
        else:
            self._doubtful = []
            self._bus.reloaded(thread)

    def follow(self, commit: Commit) -> None:
        """Bring the context and the draft up to a commit that the state has applied."""
        if self.context:
            for seq, record in commit.numbered():
                self.context.apply(seq, commit.at, record)
        if self.draft:
            self._end_draft(commit)

    # The reply that is being written

    def extend_draft(self, request_seq: int, delta: Delta) -> None:
        self.draft_request_seq = request_seq
        self.draft.append(delta)
        self._bus.streamed(self.id, delta)

    def _draft_so_far(self) -> tuple[str, str]:
        return self.draft_model, "".join(delta.text for delta in self.draft if not delta.thinking)

    def discard_draft(self) -> None:
        if self.draft:
            self.draft.clear()
            self._bus.streamed(self.id, Discarded())

    def _end_draft(self, commit: Commit) -> None:
        """Drop the draft if the commit has made a message of it, or has made its request stale."""
        if any(isinstance(record, Assistant) for record in commit.records):
            self.draft.clear()
        elif self.thread and (self.draft_request_seq != self.thread.request_seq or not self.thread.needs_model):
            self.discard_draft()
