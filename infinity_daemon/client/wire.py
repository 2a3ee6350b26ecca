"""One HTTP exchange on a Unix socket. Start at `exchange`.

Importing http.client takes longer than all of `infinity ls`, so most requests are written by hand. HTTP/1.0 keeps that
small: a response is never chunked, and ends when its connection does.
"""

import json
import socket
from collections.abc import Callable, Iterable, Iterator
from io import SEEK_END, BufferedReader
from typing import IO, Any, cast

from infinity_daemon import errors
from infinity_daemon.errors import InfinityError, Unavailable

DOWNLOAD_PIECE_BYTES = 2**16
UNKNOWN_LENGTH = -1
"""The length of a body that lasts until its connection ends. `read` takes it to mean the same."""
HOW_TO_START = "Start it with `infinity serve`, or as a service with `infinity service install`."


class NotRunning(Unavailable):
    """No daemon listens on the socket, so nothing was sent."""

    code = "not_running"


class Disconnected(InfinityError):
    """The daemon gave no whole response. It may or may not have carried out the request."""

    code = "disconnected"


def exchange(socket_path: str, request_line: str, body: object, timeout_seconds: float | None) -> bytes:
    """Make a request, such as "GET /v1/health", and return the response's body.

    `body` is sent as JSON, unless it is an open file. A refusal is raised as the error that it names.
    """
    with _connect(socket_path, timeout_seconds) as connection:
        try:
            _send_request(connection, request_line, body)
            with connection.makefile("rb") as response:
                length = _read_successful_head(response)
                return _read_body(response, length)
        except OSError as error:
            raise _as_disconnected(error) from error


def download(socket_path: str, request_line: str, timeout_seconds: float) -> Iterator[bytes]:
    """Yield a long response in pieces. This uses HTTP/1.1, whose chunks tell an end from a crash."""
    from http.client import HTTPConnection, HTTPException

    method, target = request_line.split()
    http = HTTPConnection("localhost")
    with _connect(socket_path, timeout_seconds) as connection:
        http.sock = connection
        try:
            http.request(method, target)
            with http.getresponse() as response:
                if response.status >= 300:
                    raise _as_refusal(response.status, response.read())
                while piece := response.read(DOWNLOAD_PIECE_BYTES):
                    yield piece
                if response.length:  # Some of what it announced has not come.
                    raise ConnectionResetError
        except (OSError, HTTPException) as error:
            raise _as_disconnected(error) from error


def stream_events(
    socket_path: str,
    request_line: str,
    last_event_id: int | None,
    timeout_seconds: float,
    on_connect: Callable[[socket.socket], object] | None = None,
) -> Iterator[tuple[str, Any]]:
    """Yield the name and data of each server-sent event, until the connection ends."""
    headers = []
    if last_event_id is not None:
        headers.append(f"Last-Event-ID: {last_event_id}")
    with _connect(socket_path, timeout_seconds) as connection:
        if on_connect:
            on_connect(connection)
        try:
            _send_request(connection, request_line, None, headers)
            with connection.makefile("rb") as response:
                _read_successful_head(response)
                connection.settimeout(None)  # A thread can be silent for months.
                yield from parse_events(response)
        except OSError as error:
            raise _as_disconnected(error) from error


def parse_events(lines: Iterable[bytes]) -> Iterator[tuple[str, Any]]:
    """Yield the events in a stream's lines. One that a crash has cut short lacks its blank line, and is dropped."""
    name = "message"
    data_lines: list[bytes] = []
    for line in lines:
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if field == b"event":
            name = value.strip().decode()
        elif field == b"data":
            data_lines.append(value)
        elif line in (b"\n", b"\r\n"):
            if data_lines:
                yield name, json.loads(b"\n".join(data_lines))
            name = "message"
            data_lines = []


def _connect(socket_path: str, timeout_seconds: float | None) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        # This comes before the timeout is set: with one, a full backlog is an error and not a wait.
        connection.connect(socket_path)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            message = f"The daemon is not running: nothing listens at {socket_path}. {HOW_TO_START}"
            raise NotRunning(message) from error
        message = f"Cannot open {socket_path}: {error.strerror}. Check INFINITY_HOME, and who owns that folder."
        raise InfinityError(message) from error
    connection.settimeout(timeout_seconds)
    return connection


def _send_request(connection: socket.socket, request_line: str, body: object, headers: Iterable[str] = ()) -> None:
    def head(length: int) -> bytes:
        lines = [
            f"{request_line} HTTP/1.0",
            "Host: localhost",
            "Content-Type: application/json",
            f"Content-Length: {length}",
            *headers,
        ]
        return "\r\n".join(lines).encode() + b"\r\n\r\n"

    try:
        if body is None:
            connection.sendall(head(0))
        elif hasattr(body, "seek"):
            file = cast(IO[bytes], body)
            connection.sendall(head(file.seek(0, SEEK_END)))
            file.seek(0)
            connection.sendfile(file)
        else:
            data = json.dumps(body).encode()
            connection.sendall(head(len(data)) + data)
    except ConnectionError:
        pass  # A body that is too large is refused before its end, and the response says so.


def _read_successful_head(response: BufferedReader) -> int:
    """Read a response up to its body, and return that body's length. Raises the error that a refusal names."""
    status_line = response.readline()
    length = UNKNOWN_LENGTH
    for line in response:
        if line == b"\r\n":
            break
        name, _, value = line.partition(b":")
        if name.lower() == b"content-length":
            length = int(value)
    else:
        raise ConnectionResetError
    status = int(status_line.split()[1])
    if status >= 300:
        raise _as_refusal(status, _read_body(response, length))
    return length


def _read_body(response: BufferedReader, length: int) -> bytes:
    body = response.read(length)
    if len(body) < length:
        raise ConnectionResetError
    return body


def _as_refusal(status: int, body: bytes) -> InfinityError:
    """Return the error that a response names, as an instance of the class that has its code."""
    try:
        problem = json.loads(body)["error"]
    except ValueError:
        # The HTTP server itself refuses a request that it cannot parse, in plain text.
        text = body[:200].decode(errors="replace")
        problem = {"code": "bad_input", "message": f"The daemon answered {status}: {text}"}
    classes_by_code = {
        member.code: member
        for member in vars(errors).values()
        if isinstance(member, type) and issubclass(member, InfinityError)
    }
    error_class = classes_by_code.get(problem["code"], InfinityError)
    error = error_class(problem["message"])
    error.code = problem["code"]
    error.status = status
    return error


def _as_disconnected(error: Exception) -> Disconnected:
    cure = "See `infinity status`, and try again."
    if isinstance(error, TimeoutError):
        return Disconnected(f"The daemon did not answer in time. {cure}")
    return Disconnected(f"The daemon went away before it had answered. {cure}")
