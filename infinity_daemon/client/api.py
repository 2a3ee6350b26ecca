"""`Client` has a method for each route of the socket API."""

import json
import os
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any, cast

from infinity_daemon.client.types import DaemonStatus, Event, Health, Image, Message, Models, Session, SessionPage
from infinity_daemon.client.wire import Disconnected, NotRunning, exchange, stream
from infinity_daemon.errors import Unavailable
from infinity_daemon.paths import Paths

RECONNECT_SECONDS = 0.2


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

    def create_session(self, cwd: str | os.PathLike[str], model: str | None = None) -> Session:
        return cast(Session, self._json("POST /v1/sessions", _given(cwd=os.path.abspath(cwd), model=model)))

    def sessions(self, limit: int | None = None, cursor: str | None = None) -> SessionPage:
        return cast(SessionPage, self._json(f"GET /v1/sessions{_query(limit=limit, cursor=cursor)}"))

    def all_sessions(self) -> Iterator[Session]:
        """Newest first, a page at a time."""
        cursor = None
        while True:
            page = self.sessions(200, cursor)
            yield from page["sessions"]
            if (cursor := page["next"]) is None:
                return

    def session(self, session: str) -> Session:
        return cast(Session, self._json(f"GET /v1/sessions/{_quote(session)}"))

    def delete_session(self, session: str) -> None:
        self._request(f"DELETE /v1/sessions/{_quote(session)}")

    def stop(self, session: str) -> None:
        self._request(f"POST /v1/sessions/{_quote(session)}/stop")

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

    def answer(self, prompt: str, selected: int | None) -> None:
        """`selected` is the index of a choice, or None for the default."""
        self._request(f"POST /v1/prompts/{_quote(prompt)}", {"selected": selected})

    def events(
        self, thread: str, after: int | None = None, patience_seconds: float = 30
    ) -> Generator[Event, None, None]:
        """The stored messages whose `seq` is above `after`, then live events, without end.

        A lost connection yields `disconnected` and is made again, for up to `patience_seconds`. No message or prompt
        is missed or repeated. The views, the status and the reply that is being written come afresh.
        """
        request = f"GET /v1/threads/{_quote(thread)}/events"
        prompts: set[str] = set()
        lost_at: float | None = None
        while True:
            try:
                for name, data in stream(self.socket, request, after, self.timeout_seconds):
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


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _query(**fields: object) -> str:
    pairs = [f"{name}={_quote(str(value))}" for name, value in _given(**fields).items()]
    return f"?{'&'.join(pairs)}" if pairs else ""


def _quote(text: str) -> str:
    from urllib.parse import quote  # Slow to import, and plain `infinity ls` quotes nothing.

    return quote(text, safe="", errors="replace")
