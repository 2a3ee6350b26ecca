"""`StdioConnection`: a connection over the standard input and output of a child process."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

from mcp import types
from mcp.shared.message import SessionMessage

from infinity_daemon.core.values import clean, explain
from infinity_daemon.mcp.connection import Connection
from infinity_daemon.processes.output import LONGEST_LINE_BYTES
from infinity_daemon.processes.supervisor import Child, Supervisor
from infinity_daemon.system.tasks import Tasks


class StdioConnection(Connection):
    """A connection to a server that our supervisor runs, and not the SDK, so that it is ended like any other child."""

    def __init__(
        self,
        name: str,
        supervisor: Supervisor,
        command: Sequence[str],
        cwd: str | None,
        env: Mapping[str, str] | None,
        *,
        probe: bool,
    ) -> None:
        super().__init__(name, probe=probe)
        self._process = supervisor.run(name, command, cwd=cwd, env=env, on_line=self._take_line)
        self._child: Child | None = None

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        async def end_with(child: Child) -> None:
            self.end(await child.ending())

        tasks = Tasks()
        async with self._process as child:
            self._child = child
            tasks.start(end_with(child))
            try:
                yield self._read_stream, _WriteStream(child)
            finally:
                await tasks.cancel()

    def _last_words(self) -> str:
        if self._child is None:
            return ""
        return self._child.last_words()

    def _take_line(self, line: bytes) -> bool:
        """Hand a line to the SDK, and return True, if it is a message. Any other, such as a banner, is logged."""
        if len(line) > LONGEST_LINE_BYTES:
            self.end(f"{self.name} was stopped: it sent a message of over {LONGEST_LINE_BYTES // 2**20} MB.")
        try:
            data = json.loads(line.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            return False
        if not isinstance(data, dict) or "jsonrpc" not in data:
            return False
        try:
            message = types.jsonrpc_message_adapter.validate_python(clean(data), by_name=False)
        except ValueError as error:
            if "method" in data or type(data.get("id")) not in (int, str):
                return False
            # It is the answer to a request, which would never end if this were dropped.
            problem = types.ErrorData(code=types.PARSE_ERROR, message=f"it is not valid MCP: {explain(error)}")
            message = types.JSONRPCError(jsonrpc="2.0", id=data["id"], error=problem)
        if not self.end_reason:
            self._to_read_stream.send_nowait(SessionMessage(message))
        return True


class _WriteStream:
    """The child's standard input, in the form of the SDK's write stream."""

    def __init__(self, child: Child) -> None:
        self._child = child

    async def send(self, item: SessionMessage) -> None:
        self._child.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None: ...
