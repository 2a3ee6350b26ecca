"""`CommandServer`: a RAP server that we boot. It prints its port, requires that boot's secret, and dies with us."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from infinity_daemon.core.inputs import CallLost
from infinity_daemon.core.values import parse_json
from infinity_daemon.errors import InfinityError
from infinity_daemon.processes.on_demand import OnDemand, WaitForDeath, booted
from infinity_daemon.processes.supervisor import BootFailed, Supervisor
from infinity_daemon.rap.client import Address, RapServer, RapTool, ToolsetLoader
from infinity_daemon.rap.protocol import SECRET_VARIABLE, Toolset
from infinity_daemon.tools.base import OutcomeUnknown, Tool, ToolContext
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.host import FreshDefinitions

LAST_RESULT_SECONDS = 0.1
ANY_ENDPOINT = "http://127.0.0.1/"
"""Stands for the endpoint in stored definitions, which would otherwise differ with the port of each boot."""


class CommandServer(RapServer):
    """A RAP server that is started from a command when it is needed."""

    durable = False

    def __init__(
        self,
        loader: ToolsetLoader,
        supervisor: Supervisor,
        name: str,
        command: Sequence[str],
        cwd: str,
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(loader, "", name=name)
        self._supervisor = supervisor
        self._command = command
        self._cwd = cwd
        self._env = env or {}
        self._process = OnDemand(self._boot, self._report_lost_calls)
        self._toolset: Toolset
        """What the server offered when it was last asked."""
        self._is_fetching = False
        self._contexts: dict[str, ToolContext] = {}
        """The context of each call that the running process has taken, by the call's id."""

    @property
    def is_up(self) -> bool:
        return self._process.is_up

    @property
    def address(self) -> Address | None:
        return self._process.current

    async def connect(self) -> Address:
        try:
            return await self._process.get()
        except BootFailed as error:
            self.boot_outcome = error
            raise

    async def fetch(self) -> Any:
        if self.address:
            self._toolset = await self.discover(self.address)
            return _definitions_of(self._toolset)
        self._is_fetching = True
        try:
            await self.connect()  # Booting asks for the toolset.
        finally:
            self._is_fetching = False
        return _definitions_of(self._toolset)

    def current_version(self, tool: RapTool) -> Tool | None:
        for definition in self._toolset.tools:
            if definition.name == tool.name:
                return RapTool(definition, self)
        return None

    async def stop(self) -> None:
        await self._process.close()

    def accepted(self, address: Address, call_id: str, context: ToolContext) -> None:
        if address is not self.address:
            raise OutcomeUnknown(f"{self.name} has exited.")
        if len(self._contexts) > 2 * len(self.calls):  # Most of them have ended.
            self._contexts = {id: context for id, context in self._contexts.items() if id in self.calls}
        self._contexts[call_id] = context

    async def resume(self, call_id: str, context: ToolContext) -> bool:
        """Boot the server, so that it can go on with the subscriptions that it has stored."""
        self.calls.add(call_id)
        self.accepted(await self.connect(), call_id, context)
        return True

    @asynccontextmanager
    async def _boot(self) -> AsyncIterator[tuple[Address, WaitForDeath]]:
        announced_port: asyncio.Future[int] = asyncio.get_running_loop().create_future()

        def take_port(line: bytes) -> bool:
            if announced_port.done():
                return False
            port = _port_in(line)
            if port is None:
                return False
            announced_port.set_result(port)
            return True

        secret = secrets.token_hex(24)
        env = {**self._env, "RAP_EMBEDDED": "1", SECRET_VARIABLE: secret}
        with suppress(OSError):  # The start then fails, and says why.
            await call_without_blocking(Path(self._cwd).mkdir, exist_ok=True)
        async with self._supervisor.run(self.name, self._command, cwd=self._cwd, env=env, on_line=take_port) as child:
            port = await booted(child, announced_port)
            address = Address(f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {secret}"})
            try:
                self._toolset = await self.discover(address)
            except BootFailed as error:
                raise BootFailed(f"{error}{child.last_words()}") from None
            address.endpoint = self._toolset.endpoint
            self.boot_outcome = FreshDefinitions(_definitions_of(self._toolset))
            if not self._is_fetching:  # It may be a newer version than the one that listed the tools.
                self.tools_changed = True
            yield address, child.ending

    async def _report_lost_calls(self, address: Address, cause: str) -> None:
        """Tell each thread that had a call with the process that it has died."""
        contexts = self._contexts
        self._contexts = {}
        await asyncio.sleep(LAST_RESULT_SECONDS)  # A result that it sent as it died gets in first.
        for call_id, context in contexts.items():
            with suppress(InfinityError):
                await context.send(CallLost(call=call_id, reason=f"Its server is gone: {cause}"))


def _definitions_of(toolset: Toolset) -> dict[str, Any]:
    return toolset.model_dump(mode="json") | {"endpoint": ANY_ENDPOINT}


def _port_in(line: bytes) -> int | None:
    """Return the port that a line of output announces as `{"port": N}`, if it does."""
    if b"port" not in line:
        return None
    try:
        port = int(parse_json(line)["port"])
    except (ValueError, LookupError, TypeError):
        return None
    return port if 0 < port < 65536 else None
