"""`EventBus`: tells listeners in this process of commits, and of replies as they are written. None of it is durable."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import InfinityError
from infinity_daemon.models.base import Delta
from infinity_daemon.stores.base import no_thread


@dataclass(frozen=True, slots=True)
class Discarded:
    """A mark that the deltas so far will not become a message."""


class Listener:
    """Hears of events as they happen. It is called inside a step, so it must return at once and raise nothing."""

    def committed(self, thread: Thread, commit: Commit) -> None:
        """Called when a commit has been stored. `thread` is the live state, to be read now and never changed."""

    def reloaded(self, thread: Thread) -> None:
        """Called when a thread has been read from the store, and may have commits that nobody was told of."""

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None:
        """Called with each piece of a reply that is being written."""

    def status_changed(self, session_id: str, *, has_prompt: bool) -> None:
        """Called when a session's status may have changed without a commit here, as when another node has run it."""

    def watching_changed(self, session_id: str, is_watched: bool) -> None:
        """Called, on a listener to every session, when one gets its first listener here or loses its last."""

    def deleted(self, session_id: str) -> None:
        """Called, on a listener to every session, when one has been deleted."""

    def ended(self, error: InfinityError) -> None:
        """Called when nothing more will come: the system has stopped, or the session is gone or broken."""


class EventBus:
    def __init__(self, is_watched_elsewhere: Callable[[str], bool] = lambda session_id: False) -> None:
        self._is_watched_elsewhere = is_watched_elsewhere
        self._to_all: list[Listener] = []
        self._by_session: dict[str, list[Listener]] = {}

    # Listening

    @contextmanager
    def listening(self, listener: Listener, thread_id: str | None = None) -> Iterator[None]:
        """Listen to all threads of that thread's session, which then counts as watched, or to every session."""
        listeners = self._to_all if thread_id is None else self._watch(session_of(thread_id))
        listeners.append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if thread_id is not None and not listeners:
                self._unwatch(session_of(thread_id))

    def _watch(self, session_id: str) -> list[Listener]:
        if session_id not in self._by_session:
            self._by_session[session_id] = []
            for listener in self._to_all:
                listener.watching_changed(session_id, True)
        return self._by_session[session_id]

    def _unwatch(self, session_id: str) -> None:
        del self._by_session[session_id]
        for listener in self._to_all:
            listener.watching_changed(session_id, False)

    @property
    def watched_sessions(self) -> list[str]:
        """The sessions that have a listener of their own here."""
        return list(self._by_session)

    def is_watched_here(self, thread_id: str) -> bool:
        return session_of(thread_id) in self._by_session

    def is_watched(self, thread_id: str) -> bool:
        """Return whether anyone reads this session's events or waits for its answer, on any node."""
        return self.is_watched_here(thread_id) or self._is_watched_elsewhere(session_of(thread_id))

    def _listeners_of(self, thread_id: str) -> list[Listener]:
        return [*self._to_all, *self._by_session.get(session_of(thread_id), ())]

    # Telling

    def committed(self, thread: Thread, commit: Commit) -> None:
        for listener in self._listeners_of(thread.id):
            listener.committed(thread, commit)

    def committed_elsewhere(self, thread: Thread, commit: Commit) -> None:
        """Tell only the session's own listeners. Those to every session have been told on the node that committed."""
        for listener in self._by_session.get(session_of(thread.id), ()):
            listener.committed(thread, commit)

    def reloaded(self, thread: Thread) -> None:
        for listener in self._listeners_of(thread.id):
            listener.reloaded(thread)

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None:
        for listener in self._listeners_of(thread_id):
            listener.streamed(thread_id, piece)

    def status_changed(self, session_id: str, *, has_prompt: bool = False) -> None:
        for listener in self._listeners_of(session_id):
            listener.status_changed(session_id, has_prompt=has_prompt)

    def deleted(self, session_id: str) -> None:
        self.end_session(session_id, no_thread(session_id))
        for listener in self._to_all:
            listener.deleted(session_id)

    def end_session(self, thread_id: str, error: InfinityError) -> None:
        for listener in list(self._by_session.get(session_of(thread_id), ())):
            listener.ended(error)

    def end_all(self, error: InfinityError) -> None:
        for listeners in [self._to_all, *self._by_session.values()]:
            for listener in list(listeners):
                listener.ended(error)
