"""A RAP server that we boot: it prints its port, serves whoever has that boot's secret, and dies with us."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from infinity_daemon.core.inputs import CallLost
from infinity_daemon.core.values import parse_json
from infinity_daemon.errors import InfinityError
from infinity_daemon.hosts.on_demand import OnDemand, booted
from infinity_daemon.hosts.supervisor import BootFailed, Supervisor
from infinity_daemon.rap.client import Address, RapServer, ToolsetLoader
from infinity_daemon.rap.protocol import SECRET_VARIABLE, Toolset
from infinity_daemon.tools.base import OutcomeUnknown, ToolContext


class CommandServer(RapServer):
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
        self._supervisor, self._command, self._cwd, self._env = supervisor, command, cwd, env or {}
        self._process = OnDemand(self._boot, self._settle_calls)
        self._toolset: Toolset
        self._taken: dict[str, ToolContext] = {}

    @property
    def is_up(self) -> bool:
        return self._process.is_up

    @property
    def address(self) -> Address | None:
        return self._process.current

    async def connect(self) -> Address:
        return await self._process.get()

    async def fetch(self) -> Any:
        if self.address:
            return await super().fetch()
        await self.connect()
        return self._toolset.model_dump(mode="json")

    async def stop(self) -> None:
        await self._process.close()

    def accepted(self, address: Address, call_id: str, context: ToolContext) -> None:
        if address is not self.address:
            raise OutcomeUnknown(f"{self.name} has exited.")
        if len(self._taken) > 2 * len(self.calls):
            self._taken = {id: context for id, context in self._taken.items() if id in self.calls}
        self._taken[call_id] = context

    async def resume(self, call_id: str, context: ToolContext) -> bool:
        """A RAP server stores its subscriptions, so booting it is enough."""
        self.calls.add(call_id)
        self.accepted(await self.connect(), call_id, context)
        return True

    @asynccontextmanager
    async def _boot(self) -> AsyncIterator[tuple[Address, Callable[[], Awaitable[str]]]]:
        port: asyncio.Future[int] = asyncio.get_running_loop().create_future()

        def take_port(line: bytes) -> bool:
            if port.done() or b"port" not in line:
                return False
            with suppress(ValueError, LookupError, TypeError):
                if 0 < (number := int(parse_json(line)["port"])) < 65536:
                    port.set_result(number)
                    return True
            return False

        secret = secrets.token_hex(24)
        env = {**self._env, "RAP_EMBEDDED": "1", SECRET_VARIABLE: secret}
        with suppress(OSError):  # The start then fails, and says why.
            Path(self._cwd).mkdir(exist_ok=True)
        async with self._supervisor.run(self.name, self._command, cwd=self._cwd, env=env, on_line=take_port) as child:
            address = Address(
                f"http://127.0.0.1:{await booted(child, port)}", "", {"Authorization": f"Bearer {secret}"}
            )
            try:
                self._toolset = await self.discover(address)
            except BootFailed as error:
                raise BootFailed(f"{error}{child.last_words()}") from None
            address.endpoint = self._toolset.endpoint
            yield address, child.ending

    async def _settle_calls(self, address: Address, cause: str) -> None:
        taken, self._taken = self._taken, {}
        await asyncio.sleep(0.1)  # A result that it sent as it died gets in first.
        for call_id, context in taken.items():
            with suppress(InfinityError):
                await context.send(CallLost(call=call_id, reason=f"Its server is gone: {cause}"))
