"""Who is told of commits and of replies being written."""

from collections.abc import Callable, Container, Iterator, KeysView
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import InfinityError
from infinity_daemon.models.base import Delta
from infinity_daemon.stores.base import no_thread

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Discarded:
    """The deltas so far will not become a message."""


class Listener:
    """Called inside a step, so it must return at once, raise nothing and change nothing."""

    def committed(self, thread: Thread, commit: Commit) -> None: ...

    def reloaded(self, thread: Thread) -> None:
        """A step has read it from the store, where a commit that was thought to have failed may have stayed."""

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None: ...

    def status_changed(self, session_id: str, *, asks: bool) -> None:
        """Its status may have changed without a commit here: an input is on its way, or another node has run it.
        With `asks`, it has a prompt."""

    def watched(self, session_id: str, is_watched: bool) -> None:
        """For a listener to every session: this one has got its first listener here, or lost its last."""

    def deleted(self, session_id: str) -> None:
        """For a listener to every session."""

    def ended(self, error: InfinityError) -> None:
        """Nothing more will come: the system has stopped, or the session is gone or broken."""


class Hub:
    def __init__(self) -> None:
        self._listeners: dict[str | None, list[Listener]] = {}
        self.watched_elsewhere: Container[str] = ()
        self._shared: dict[str, dict[str, Any]] = {}
        """By session: what its listeners have worked out since its last commit, so that only one of them has to."""

    @contextmanager
    def listening(self, listener: Listener, thread_id: str | None = None) -> Iterator[None]:
        """To all threads of that thread's session, or of every session."""
        key = thread_id and session_of(thread_id)
        self._listeners.setdefault(key, []).append(listener)
        if key and len(self._listeners[key]) == 1:
            self._tell_watched(key, True)
        try:
            yield
        finally:
            self._listeners[key].remove(listener)
            if not self._listeners[key]:
                del self._listeners[key]
                if key:
                    self._shared.pop(key, None)
                    self._tell_watched(key, False)

    def _tell_watched(self, session_id: str, is_watched: bool) -> None:
        for listener in self._listeners.get(None, ()):
            listener.watched(session_id, is_watched)

    @property
    def watched_here(self) -> KeysView[str | None]:
        return self._listeners.keys()

    def committed(self, thread: Thread, commit: Commit) -> None:
        self._shared.pop(session_of(thread.id), None)
        for listener in self.of(thread.id):
            listener.committed(thread, commit)

    def reloaded(self, thread: Thread) -> None:
        for listener in self.of(thread.id):
            listener.reloaded(thread)

    def streamed(self, thread_id: str, piece: Delta | Discarded) -> None:
        for listener in self.of(thread_id):
            listener.streamed(thread_id, piece)

    def status_changed(self, session_id: str, *, asks: bool = False) -> None:
        self._shared.pop(session_id, None)
        for listener in self.of(session_id):
            listener.status_changed(session_id, asks=asks)

    def replayed(self, thread: Thread, commit: Commit) -> None:
        """Another node has made this commit, and has told its own observers."""
        self._shared.pop(session := session_of(thread.id), None)
        for listener in self._listeners.get(session, ()):
            listener.committed(thread, commit)

    def deleted(self, session_id: str) -> None:
        self.end(no_thread(session_id), session_id)
        for listener in self._listeners.get(None, ()):
            listener.deleted(session_id)

    def once(self, thread_id: str, name: str, make: Callable[[], T]) -> T:
        shared = self._shared.setdefault(session_of(thread_id), {})
        if name not in shared:
            shared[name] = make()
        return cast(T, shared[name])

    def of(self, thread_id: str) -> list[Listener]:
        return [*self._listeners.get(None, ()), *self._listeners.get(session_of(thread_id), ())]

    def is_watched(self, thread_id: str) -> bool:
        """Someone is reading this session's events, or waiting for its answer."""
        return (session := session_of(thread_id)) in self._listeners or session in self.watched_elsewhere

    def end(self, error: InfinityError, thread_id: str | None = None) -> None:
        for key in [session_of(thread_id)] if thread_id else list(self._listeners):
            for listener in list(self._listeners.get(key, ())):
                listener.ended(error)
