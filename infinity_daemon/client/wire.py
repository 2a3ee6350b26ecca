"""One HTTP exchange on a Unix socket. Start at `exchange`.

Importing http.client takes longer than all of `infinity ls`. HTTP/1.0 leaves little for it to do: an answer is never
chunked, and ends when its connection does.
"""

import json
import socket
from collections.abc import Callable, Iterable, Iterator
from io import SEEK_END, BufferedReader
from typing import IO, Any, cast

from infinity_daemon import errors
from infinity_daemon.errors import InfinityError, Unavailable

PIECE_BYTES = 2**16
HOW_TO_START = "Start it with `infinity serve`, or as a service with `infinity service install`."


class NotRunning(Unavailable):
    """No daemon listens on the socket, so nothing was sent."""

    code = "not_running"


class Disconnected(InfinityError):
    """The daemon gave no whole answer. It may or may not have carried out the request."""

    code = "disconnected"


ERRORS: dict[str, type[InfinityError]] = {
    kind.code: kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, InfinityError)
}


def exchange(path: str, request: str, body: object, timeout_seconds: float | None) -> bytes:
    """The body of a 2xx answer to `request`, such as "GET /v1/health". Any other is raised as the error it names.

    `body` is sent as JSON, unless it is an open file.
    """
    with _connect(path, timeout_seconds) as connection:
        try:
            reader, length = _ask(connection, request, body)
            with reader:
                return _read_body(reader, length)
        except OSError as error:
            raise _lost(error) from error


def download(path: str, target: str, timeout_seconds: float) -> Iterator[bytes]:
    """A long answer in pieces. This takes HTTP/1.1, whose chunks tell an end from a crash."""
    from http.client import HTTPConnection, HTTPException

    http = HTTPConnection("localhost")
    with _connect(path, timeout_seconds) as http.sock:
        try:
            http.request("GET", target)
            with http.getresponse() as answer:
                if answer.status >= 300:
                    raise _refusal(answer.status, answer.read())
                while piece := answer.read(PIECE_BYTES):
                    yield piece
                if answer.length:
                    raise ConnectionResetError
        except (OSError, HTTPException) as error:
            raise _lost(error) from error


def stream(
    path: str,
    request: str,
    last_id: int | None,
    timeout_seconds: float,
    on_connect: Callable[[socket.socket], object] | None = None,
) -> Iterator[tuple[str, Any]]:
    """The name and data of each server-sent event, until the connection ends."""
    with _connect(path, timeout_seconds) as connection:
        if on_connect:
            on_connect(connection)
        try:
            reader, _ = _ask(connection, request, None, "" if last_id is None else f"Last-Event-ID: {last_id}\r\n")
            connection.settimeout(None)  # A thread can be silent for months.
            with reader:
                yield from parse_events(reader)
        except OSError as error:
            raise _lost(error) from error


def parse_events(lines: Iterable[bytes]) -> Iterator[tuple[str, Any]]:
    """An event counts once its blank line has come, so one that a crash cut short is dropped."""
    name = "message"
    data: list[bytes] = []
    for line in lines:
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if field == b"event":
            name = value.strip().decode()
        elif field == b"data":
            data.append(value)
        elif line in (b"\n", b"\r\n"):
            if data:
                yield name, json.loads(b"\n".join(data))
            name, data = "message", []


def _connect(path: str, timeout_seconds: float | None) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)  # Before the timeout is set: with one, a full backlog is an error and not a wait.
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            message = f"The daemon is not running: nothing listens at {path}. {HOW_TO_START}"
            raise NotRunning(message) from error
        message = f"Cannot open {path}: {error.strerror}. Check INFINITY_HOME, and who owns that folder."
        raise InfinityError(message) from error
    connection.settimeout(timeout_seconds)
    return connection


def _ask(connection: socket.socket, request: str, body: object, headers: str = "") -> tuple[BufferedReader, int]:
    """Returns a reader at the start of a 2xx answer's body, and that body's length, or -1."""
    file = cast(IO[bytes], body) if hasattr(body, "seek") else None
    data = b"" if body is None or file else json.dumps(body).encode()
    size = file.seek(0, SEEK_END) if file else len(data)
    head = f"{request} HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {size}\r\n"
    try:
        connection.sendall(f"{head}{headers}\r\n".encode() + data)
        if file:
            file.seek(0)
            connection.sendfile(file)
    except ConnectionError:
        pass  # A body that is too large is refused before its end, and the answer says so.
    reader = connection.makefile("rb")
    try:
        status, length = _read_head(reader)
        if status >= 300:
            raise _refusal(status, _read_body(reader, length))
    except BaseException:
        reader.close()
        raise
    return reader, length


def _read_head(reader: BufferedReader) -> tuple[int, int]:
    status_line, length = reader.readline(), -1
    for line in reader:
        name, _, value = line.partition(b":")
        if name.lower() == b"content-length":
            length = int(value)
        elif line == b"\r\n":
            return int(status_line.split()[1]), length
    raise ConnectionResetError


def _read_body(reader: BufferedReader, length: int) -> bytes:
    body = reader.read(length)
    if len(body) < length:
        raise ConnectionResetError
    return body


def _refusal(status: int, body: bytes) -> InfinityError:
    try:
        found = json.loads(body)["error"]
    except ValueError:  # The HTTP server itself refuses a request that it cannot parse, in plain text.
        found = {"code": "bad_input", "message": f"The daemon answered {status}: {body[:200].decode(errors='replace')}"}
    error = ERRORS.get(found["code"], InfinityError)(found["message"])
    error.code, error.status = found["code"], status
    return error


def _lost(error: Exception) -> Disconnected:
    what = "did not answer in time" if isinstance(error, TimeoutError) else "went away before it had answered"
    return Disconnected(f"The daemon {what}. See `infinity status`, and try again.")
