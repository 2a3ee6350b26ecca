"""A connection over the standard input and output of a child, which our supervisor runs rather than the SDK."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

from mcp import types
from mcp.shared.message import SessionMessage

from infinity_daemon.core.values import clean, explain
from infinity_daemon.hosts.output import LONGEST_LINE_BYTES
from infinity_daemon.hosts.supervisor import Child, Supervisor
from infinity_daemon.mcp.connection import Connection
from infinity_daemon.system.tasks import Tasks


class StdioConnection(Connection):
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
        self._process = supervisor.run(name, command, cwd=cwd, env=env, on_line=self._take)
        self._child: Child | None = None

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        async def mourn(child: Child) -> None:
            self.end(await child.ending())

        async with self._process as self._child:
            (watcher := Tasks()).start(mourn(self._child))
            try:
                yield self._inbox, _Input(self._child)
            finally:
                await watcher.cancel()

    def _last_words(self) -> str:
        return self._child.last_words() if self._child else ""

    def _take(self, line: bytes) -> bool:
        """Whether it is a message. Any other line, such as a banner, goes to the log."""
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
            problem = types.ErrorData(code=types.PARSE_ERROR, message=f"it is not valid MCP: {explain(error)}")
            message = types.JSONRPCError(jsonrpc="2.0", id=data["id"], error=problem)  # Or its call would never end.
        if not self.cause:
            self._received.send_nowait(SessionMessage(message))
        return True


class _Input:
    """The SDK's write stream."""

    def __init__(self, child: Child) -> None:
        self._child = child

    async def send(self, item: SessionMessage) -> None:
        self._child.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None: ...
