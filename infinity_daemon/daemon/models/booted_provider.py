"""A provider with a `command`: its server is booted for a request, and stopped when it has been idle."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import aiohttp

from infinity_daemon.daemon.config.settings import ProviderSettings
from infinity_daemon.models.address import parse_address
from infinity_daemon.models.base import Delta, ModelInfo, ModelProvider, ModelRequest, Reply
from infinity_daemon.models.shortage import shortage_as_outage
from infinity_daemon.processes.on_demand import OnDemand, booted
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.system.tasks import Tasks

LOAD_SECONDS = 600


class BootedProvider:
    def __init__(
        self,
        name: str,
        settings: ProviderSettings,
        connect: Callable[[str, str | None], ModelProvider],
        supervisor: Supervisor,
        idle_seconds: Callable[[], float],
    ) -> None:
        self.name, self._settings, self._connect = name, settings, connect
        self._supervisor, self._idle_seconds = supervisor, idle_seconds
        self._server = OnDemand(self._boot)
        self._requests = 0
        self._idle: asyncio.TimerHandle | None = None
        self._tasks = Tasks()

    async def describe(self, model_id: str) -> ModelInfo | None:
        async with self._using() as provider:
            return await provider.describe(model_id)

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        async with self._using() as provider:
            return await provider.complete(request, on_delta)

    async def aclose(self) -> None:
        await self._server.close()

    @asynccontextmanager
    async def _using(self) -> AsyncIterator[ModelProvider]:
        self._requests += 1
        try:
            with shortage_as_outage(f"Booting the provider {self.name}"):
                provider = await self._server.get()
            yield provider
        finally:
            self._requests -= 1
            if self._idle:
                self._idle.cancel()
            loop = asyncio.get_running_loop()
            self._idle = loop.call_later(self._idle_seconds(), lambda: self._tasks.start(self._stop_if_idle()))

    async def _stop_if_idle(self) -> None:
        if not self._requests:
            await self._server.close()

    @asynccontextmanager
    async def _boot(self) -> AsyncIterator[tuple[ModelProvider, Callable[[], Awaitable[str]]]]:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        given = self._settings
        key = secrets.token_hex(24) if any("{key}" in value for value in given.env.values()) else None
        env = {name: value.replace("{key}", key or "").replace("{port}", port) for name, value in given.env.items()}
        url = (given.base_url or "").replace("{port}", port).rstrip("/")
        models_url = parse_address(url, self.name).url
        if given.api == "anthropic":
            models_url += "/v1"
        models_url += "/models"
        command = [word.replace("{port}", port) for word in given.command]
        async with self._supervisor.run(f"provider {self.name}", command, env=env) as child:
            await booted(child, _serving(models_url, key), LOAD_SECONDS)
            provider = self._connect(url, key)
            try:
                yield provider, child.ending
            finally:
                await provider.aclose()


async def _serving(url: str, key: str | None) -> None:
    """A server that is still loading its model answers 503. Any answer below 500 shows that it is up."""
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {key}"} if key else None) as http:
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with http.get(url, allow_redirects=False) as response:
                    if response.status < 500:
                        return
            await asyncio.sleep(0.1)
