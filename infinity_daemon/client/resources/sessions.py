"""The requests that make, list, steer, copy and delete sessions."""

from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

from infinity_daemon.client.resources.base import Folder, Resource, absolute, request_line, without_none
from infinity_daemon.client.types import Changes, Session, SessionPage, Timeline
from infinity_daemon.client.wire import download

PAGE_SESSIONS = 200


class SessionsResource(Resource):
    def create_session(self, cwd: Folder, model: str | None = None) -> Session:
        """Make an idle session that works in the folder `cwd`."""
        body = without_none({"cwd": absolute(cwd), "model": model})
        return cast(Session, self._request("POST /v1/sessions", body=body))

    # Reading

    def session(self, session: str) -> Session:
        """Return the session whose id starts with `session`."""
        return cast(Session, self._request("GET /v1/sessions/{id}", id=session))

    def sessions(
        self,
        limit: int | None = None,
        cursor: str | None = None,
        *,
        status: Sequence[str] = (),
        cwd: Folder | None = None,
        text: str | None = None,
        needs_user: bool = False,
        in_children: bool = False,
    ) -> SessionPage:
        """Return a page of sessions, newest first. `cursor` is the `next` of the page before.

        The filters keep those that have one of the statuses, are in or below `cwd`, need the user, and have the words
        of `text` in their title or main thread. With `in_children`, the words must be in one child instead.
        """
        query = {
            "limit": limit,
            "cursor": cursor,
            "status": ",".join(status) or None,
            "cwd": absolute(cwd),
            "text": text,
            "needs_user": "true" if needs_user else None,
            "in_children": "true" if in_children else None,
        }
        return cast(SessionPage, self._request("GET /v1/sessions", query=query, is_slow=bool(text)))

    def all_sessions(
        self, *, status: Sequence[str] = (), cwd: Folder | None = None, text: str | None = None
    ) -> Iterator[Session]:
        """Yield every session that passes the filters of `sessions`, newest first."""
        cursor = None
        while True:
            page = self.sessions(PAGE_SESSIONS, cursor, status=status, cwd=cwd, text=text)
            yield from page["sessions"]
            cursor = page["next"]
            if cursor is None:
                return

    def inbox(self) -> list[Session]:
        """Return the sessions that have an open prompt."""
        return cast(list[Session], self._request("GET /v1/inbox", is_slow=True)["sessions"])

    def changes(self, after: str | None = None, wait_seconds: float | None = None) -> Changes:
        """Return the sessions that have changed since the response whose `next` is `after`.

        If none has, this waits for one, by default for up to 25 seconds. Keep that below `timeout_seconds`.
        """
        return cast(Changes, self._request("GET /v1/changes", query={"after": after, "wait": wait_seconds}))

    def timeline(self, session: str) -> Timeline:
        """Return what each of a session's threads has been doing, and when."""
        return cast(Timeline, self._request("GET /v1/sessions/{id}/timeline", id=session, is_slow=True))

    def file(self, session: str, name: str) -> bytes:
        """Return an image or a long result, by the name that a message gives."""
        return self._request_bytes("GET /v1/sessions/{id}/files/{name}", id=session, name=name)

    # Steering

    def stop(self, session: str) -> None:
        """Cancel all of a session's calls, timers, subscriptions and children. A message resumes it."""
        self._request("POST /v1/sessions/{id}/stop", id=session)

    def resume(self, session: str) -> None:
        """Lift a pause or a failure without a message, and run failed events again."""
        self._request("POST /v1/sessions/{id}/resume", id=session)

    def discard_failed_events(self, session: str) -> None:
        """Give up the events whose threads have failed."""
        self._request("DELETE /v1/sessions/{id}/failed-events", id=session)

    def give_servers(self, session: str, servers: dict[str, Any]) -> None:
        """Give a session tool servers of its own, written as in rap.json, in place of any that it was given before."""
        self._request("PUT /v1/sessions/{id}/servers", id=session, body=servers, is_slow=True)

    def delete_session(self, session: str) -> None:
        """Stop a session, and delete all that it stored."""
        self._request("DELETE /v1/sessions/{id}", id=session)

    # Copying

    def fork(self, session: str, seq: int | None = None, cwd: Folder | None = None) -> Session:
        """Make a new session with a copy of the root's history, up to the message numbered `seq`."""
        body = without_none({"seq": seq, "cwd": absolute(cwd)})
        return cast(Session, self._request("POST /v1/sessions/{id}/fork", id=session, body=body, is_slow=True))

    def export_session(self, session: str) -> Iterator[bytes]:
        """Yield a whole session as pieces of JSON Lines. Raises Disconnected if they are cut short."""
        line = request_line("GET /v1/sessions/{id}/export", {"id": session})
        return download(self.socket, line, self.timeout_seconds)

    def import_session(self, file: IO[bytes], cwd: Folder | None = None) -> Session:
        """Add the session of an export, to work in the folder `cwd`. The file must be able to seek."""
        query = {"cwd": absolute(cwd)}
        return cast(Session, self._request("POST /v1/sessions/import", query=query, body=file, is_slow=True))

    def job_ids(self, session: str) -> list[str]:
        """Return the ids of the jobs that a session's main thread has."""
        return list(self._request("GET /v1/sessions/{id}/jobs", id=session)["jobs"])
