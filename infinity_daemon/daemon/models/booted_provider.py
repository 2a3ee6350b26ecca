"""`BootedProvider`: a provider whose server is booted for a request, and stopped when it has been idle."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import aiohttp

from infinity_daemon.daemon.config.settings import ProviderSettings
from infinity_daemon.models.address import parse_address
from infinity_daemon.models.base import Delta, ModelInfo, ModelProvider, ModelRequest, Reply
from infinity_daemon.models.shortage import shortage_as_outage
from infinity_daemon.processes.on_demand import OnDemand, WaitForDeath, booted
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.system.tasks import Tasks

LOAD_SECONDS = 600
POLL_SECONDS = 0.1

Connect = Callable[[str, str | None], ModelProvider]
"""Makes the provider for a server that is up, from its address and the key that was made for it, if any."""


class BootedProvider:
    """A provider with a `command`. `idle_seconds` returns how long its server may stay up with no request."""

    def __init__(
        self,
        name: str,
        settings: ProviderSettings,
        connect: Connect,
        supervisor: Supervisor,
        idle_seconds: Callable[[], float],
    ) -> None:
        self.name = name
        self._settings = settings
        self._connect = connect
        self._supervisor = supervisor
        self._idle_seconds = idle_seconds
        self._server = OnDemand(self._boot)
        self._open_requests = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._tasks = Tasks()

    async def describe(self, model_id: str) -> ModelInfo | None:
        async with self._using_server() as provider:
            return await provider.describe(model_id)

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        async with self._using_server() as provider:
            return await provider.complete(request, on_delta)

    async def aclose(self) -> None:
        await self._server.close()

    @asynccontextmanager
    async def _using_server(self) -> AsyncIterator[ModelProvider]:
        self._open_requests += 1
        try:
            with shortage_as_outage(f"Booting the provider {self.name}"):
                provider = await self._server.get()
            yield provider
        finally:
            self._open_requests -= 1
            self._restart_idle_timer()

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        loop = asyncio.get_running_loop()
        self._idle_timer = loop.call_later(self._idle_seconds(), lambda: self._tasks.start(self._stop_if_idle()))

    async def _stop_if_idle(self) -> None:
        if not self._open_requests:
            await self._server.close()

    @asynccontextmanager
    async def _boot(self) -> AsyncIterator[tuple[ModelProvider, WaitForDeath]]:
        settings = self._settings
        port = str(_free_port())
        command = [word.replace("{port}", port) for word in settings.command]
        url = (settings.base_url or "").replace("{port}", port).rstrip("/")
        env = {name: value.replace("{port}", port) for name, value in settings.env.items()}
        # The key goes only into the environment, since any local user can read a command line.
        key = None
        if any("{key}" in value for value in env.values()):
            key = secrets.token_hex(24)
            env = {name: value.replace("{key}", key) for name, value in env.items()}
        models_url = self._models_url(url)

        async with self._supervisor.run(f"provider {self.name}", command, env=env) as child:
            await booted(child, _wait_until_serving(models_url, key), LOAD_SECONDS)
            provider = self._connect(url, key)
            try:
                yield provider, child.ending
            finally:
                await provider.aclose()

    def _models_url(self, base_url: str) -> str:
        url = parse_address(base_url, self.name).url
        if self._settings.api == "anthropic":
            return f"{url}/v1/models"
        return f"{url}/models"


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


async def _wait_until_serving(url: str, key: str | None) -> None:
    """Return at the first answer below 500. A server that is still loading its model answers 503."""
    headers = {}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    async with aiohttp.ClientSession(headers=headers) as http:
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with http.get(url, allow_redirects=False) as response:
                    if response.status < 500:
                        return
            await asyncio.sleep(POLL_SECONDS)
