"""`Client` has a method for each route of the socket API."""

import json
import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from socket import socket
from typing import IO, Any, cast

from infinity_daemon.client.types import (
    Changes,
    Check,
    Console,
    DaemonStatus,
    Event,
    Health,
    Image,
    Message,
    Models,
    Session,
    SessionPage,
    StoreReport,
    Timeline,
    UsageReport,
)
from infinity_daemon.client.wire import Disconnected, NotRunning, download, exchange, stream
from infinity_daemon.errors import Unavailable
from infinity_daemon.paths import Paths

RECONNECT_SECONDS = 0.2
Folder = str | os.PathLike[str]


class Client:
    """Talks to the daemon at `socket`, by default this user's. It holds no connection, so threads may share it.

    A refusal is raised as the class in `infinity_daemon.errors` that has its code.
    """

    def __init__(self, socket: str | os.PathLike[str] | None = None, timeout_seconds: float = 60) -> None:
        self.socket = os.fspath(socket or Paths.find().socket)
        self.timeout_seconds = timeout_seconds

    def health(self) -> Health:
        return cast(Health, self._json("GET /v1/health"))

    def status(self) -> DaemonStatus:
        return cast(DaemonStatus, self._json("GET /v1/status"))

    def shutdown(self) -> int:
        """Ask the daemon to exit, and return its process id."""
        return int(self._json("POST /v1/shutdown")["pid"])

    def models(self) -> Models:
        return cast(Models, self._json("GET /v1/models"))

    def usage(self, days: int | None = None) -> UsageReport:
        return cast(UsageReport, self._json(f"GET /v1/usage{_query(days=days)}"))

    def check_stores(self) -> StoreReport:
        return cast(StoreReport, self._slow_json("GET /v1/stores"))

    def repair_stores(self) -> StoreReport:
        return cast(StoreReport, self._slow_json("POST /v1/stores/repair"))

    def doctor(self, cwd: Folder | None = None) -> list[Check]:
        """With `cwd`, that project's tool servers are checked too."""
        return cast(list[Check], self._slow_json(f"GET /v1/doctor{_query(cwd=_absolute(cwd))}")["checks"])

    def metrics(self) -> str:
        return self._request("GET /v1/metrics").decode()

    def openapi(self) -> dict[str, Any]:
        return cast(dict[str, Any], self._json("GET /v1/openapi.json"))

    def open_console(self) -> Console:
        """Have the daemon serve the web console, now and after restarts."""
        return cast(Console, self._json("PUT /v1/console"))

    def close_console(self) -> None:
        self._request("DELETE /v1/console")

    def changes(self, after: str | None = None) -> Changes:
        """With the last answer's `next` as `after`, waits up to 25 seconds for sessions to change."""
        return cast(Changes, self._json(f"GET /v1/changes{_query(after=after)}"))

    def inbox(self) -> list[Session]:
        """The sessions that have an open prompt."""
        return cast(list[Session], self._slow_json("GET /v1/inbox")["sessions"])

    def timeline(self, session: str) -> Timeline:
        return cast(Timeline, self._slow_json(f"GET /v1/sessions/{_quote(session)}/timeline"))

    def create_session(self, cwd: Folder, model: str | None = None) -> Session:
        return cast(Session, self._json("POST /v1/sessions", _given(cwd=_absolute(cwd), model=model)))

    def sessions(
        self,
        limit: int | None = None,
        cursor: str | None = None,
        *,
        status: Sequence[str] = (),
        cwd: Folder | None = None,
        text: str | None = None,
    ) -> SessionPage:
        """Those that have one of the statuses, are in or below `cwd`, and have `text` in their title or a message."""
        query = _query(limit=limit, cursor=cursor, status=",".join(status) or None, cwd=_absolute(cwd), text=text)
        return cast(SessionPage, (self._slow_json if text else self._json)(f"GET /v1/sessions{query}"))

    def all_sessions(
        self, *, status: Sequence[str] = (), cwd: Folder | None = None, text: str | None = None
    ) -> Iterator[Session]:
        """Newest first, a page at a time."""
        cursor = None
        while True:
            page = self.sessions(200, cursor, status=status, cwd=cwd, text=text)
            yield from page["sessions"]
            if (cursor := page["next"]) is None:
                return

    def session(self, session: str) -> Session:
        return cast(Session, self._json(f"GET /v1/sessions/{_quote(session)}"))

    def delete_session(self, session: str) -> None:
        self._request(f"DELETE /v1/sessions/{_quote(session)}")

    def stop(self, session: str) -> None:
        self._request(f"POST /v1/sessions/{_quote(session)}/stop")

    def resume(self, session: str) -> None:
        self._request(f"POST /v1/sessions/{_quote(session)}/resume")

    def discard_failed_events(self, session: str) -> None:
        self._request(f"DELETE /v1/sessions/{_quote(session)}/failed-events")

    def give_servers(self, session: str, servers: dict[str, Any]) -> None:
        """`servers` is as in rap.json, and takes the place of any that the session was given before."""
        self._slow_json(f"PUT /v1/sessions/{_quote(session)}/servers", servers)

    def fork(self, session: str, seq: int | None = None, cwd: Folder | None = None) -> Session:
        """A new session with the root's history up to the message numbered `seq`."""
        body = _given(seq=seq, cwd=_absolute(cwd))
        return cast(Session, self._slow_json(f"POST /v1/sessions/{_quote(session)}/fork", body))

    def export_session(self, session: str) -> Iterator[bytes]:
        """Pieces of JSON Lines. If they are not the whole, the last is followed by `Disconnected`."""
        return download(self.socket, f"/v1/sessions/{_quote(session)}/export", self.timeout_seconds)

    def import_session(self, file: IO[bytes], cwd: Folder | None = None) -> Session:
        """`file` is an export, and must be able to seek."""
        return cast(Session, self._slow_json(f"POST /v1/sessions/import{_query(cwd=_absolute(cwd))}", file))

    def prune(self, days: float) -> int:
        """Delete the event threads that closed longer ago, and return their count."""
        return int(self._slow_json("POST /v1/prune", {"days": days})["threads"])

    def file(self, session: str, name: str) -> bytes:
        return self._request(f"GET /v1/sessions/{_quote(session)}/files/{_quote(name)}")

    def send(
        self, thread: str, text: str, *, id: str | None = None, interrupt: bool = False, images: Sequence[Image] = ()
    ) -> str:
        """Returns the message's id once it is on disk. With an `id` of your own, sending it again is harmless."""
        body = _given(text=text, id=id, interrupt=interrupt, images=list(images) or None)
        return str(self._json(f"POST /v1/threads/{_quote(thread)}/messages", body)["id"])

    def interrupt(self, thread: str) -> None:
        self._request(f"POST /v1/threads/{_quote(thread)}/interrupt")

    def compact(self, thread: str) -> None:
        self._request(f"POST /v1/threads/{_quote(thread)}/compact")

    def cancel_call(self, thread: str, call: str) -> None:
        self._request(f"DELETE /v1/threads/{_quote(thread)}/calls/{_quote(call)}")

    def history(self, thread: str, limit: int | None = None, before: int | None = None) -> list[Message]:
        """The newest messages, oldest first."""
        request = f"GET /v1/threads/{_quote(thread)}/history{_query(limit=limit, before=before)}"
        return cast(list[Message], self._json(request)["messages"])

    def set_model(self, thread: str, model: str) -> None:
        self._request(f"PUT /v1/threads/{_quote(thread)}/model", {"model": model})

    def answer(self, prompt: str, selected: int | str | None) -> None:
        """`selected` is the index of a choice, the text for an `input`, or None for the default."""
        self._request(f"POST /v1/prompts/{_quote(prompt)}", {"selected": selected})

    def events(
        self,
        thread: str,
        after: int | None = None,
        patience_seconds: float = 30,
        *,
        on_connect: Callable[[socket], object] | None = None,
    ) -> Generator[Event, None, None]:
        """The stored messages whose `seq` is above `after`, then live events, without end.

        A lost connection yields `disconnected` and is made again, for up to `patience_seconds`. No message or prompt
        is missed or repeated. The views, the status and the reply that is being written come afresh.

        `on_connect` is given each connection, so that another thread can shut down one that this is waiting on.
        """
        request = f"GET /v1/threads/{_quote(thread)}/events"
        prompts: set[str] = set()
        lost_at: float | None = None
        while True:
            try:
                for name, data in stream(self.socket, request, after, self.timeout_seconds, on_connect):
                    lost_at = None
                    if name == "message":
                        after = data["seq"]
                    elif name == "prompt":
                        if data["id"] in prompts:
                            continue
                        prompts.add(data["id"])
                    yield cast(Event, (name, data))
            except (Unavailable, Disconnected):
                pass
            if lost_at is None:
                lost_at = time.monotonic()
                yield "disconnected", {}
            if time.monotonic() - lost_at >= patience_seconds:
                raise NotRunning("The daemon went away and has not come back. `infinity serve` resumes its work.")
            time.sleep(RECONNECT_SECONDS)

    def _request(self, request: str, body: object = None) -> bytes:
        return exchange(self.socket, request, body, self.timeout_seconds)

    def _json(self, request: str, body: object = None) -> Any:
        return json.loads(self._request(request, body))

    def _slow_json(self, request: str, body: object = None) -> Any:
        """For work that grows with what is stored, and so has no timeout."""
        return json.loads(exchange(self.socket, request, body, None))


def _absolute(folder: Folder | None) -> str | None:
    return None if folder is None else os.path.abspath(folder)


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _query(**fields: object) -> str:
    pairs = [f"{name}={_quote(str(value))}" for name, value in _given(**fields).items()]
    return f"?{'&'.join(pairs)}" if pairs else ""


def _quote(text: str) -> str:
    from urllib.parse import quote  # Slow to import, and plain `infinity ls` quotes nothing.

    return quote(text, safe="", errors="replace")
