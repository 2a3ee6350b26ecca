"""The routes about the daemon as a whole."""

import asyncio
import os

from aiohttp import web

from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.daemon.api import schemas
from infinity_daemon.daemon.ops.health import DaemonStatus, Health
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.storage.repair import StoreReport
from infinity_daemon.net.routes import route
from infinity_daemon.system.finding import existing_folder
from infinity_daemon.system.ledger import UsageReport
from infinity_daemon.version import __version__


class DaemonRoutes:
    def __init__(self, services: Services, health: Health, stopping: asyncio.Event) -> None:
        self._services = services
        self._system = services.system
        self._health = health
        self._stopping = stopping

    @route("GET /v1/health")
    async def health(self) -> schemas.Health:
        return schemas.Health(version=__version__)

    @route("GET /v1/status")
    async def status(self) -> DaemonStatus:
        return self._health.status()

    @route("POST /v1/shutdown", 202)
    async def shutdown(self) -> schemas.Stopping:
        self._stopping.set()
        return schemas.Stopping(pid=os.getpid())

    @route("GET /v1/models")
    async def models(self) -> schemas.Models:
        names = self._services.models.names()
        return schemas.Models(default=next(iter(names), None), models=names)

    @route("GET /v1/model")
    async def describe_model(self, query: schemas.ModelQuery) -> schemas.ModelInfo:
        return schemas.ModelInfo(images=await self._services.models.can_see(query.name))

    @route("GET /v1/usage")
    async def usage(self, query: schemas.UsageQuery) -> UsageReport:
        return await self._system.usage(query.days)

    @route("GET /v1/stores")
    async def check_stores(self) -> StoreReport:
        return await self._services.backend.check(self._system, repair=False)

    @route("POST /v1/stores/repair")
    async def repair_stores(self) -> StoreReport:
        # A client that goes must not leave a repair half done.
        return await asyncio.shield(self._services.backend.check(self._system, repair=True))

    @route("GET /v1/doctor")
    async def doctor(self, query: schemas.FolderQuery) -> schemas.Checks:
        folder = existing_folder(query.cwd) if query.cwd else None
        return schemas.Checks(checks=await self._health.checks(folder))

    @route("GET /v1/metrics", media_type="text/plain")
    async def metrics(self) -> web.Response:
        return web.Response(body=self._health.metrics(), headers={"Content-Type": "text/plain; version=0.0.4"})

    @route("POST /v1/prune")
    async def prune(self, body: schemas.Prune) -> schemas.Pruned:
        before = self._system.clock.now() - body.days * DAY_SECONDS
        return schemas.Pruned(threads=await self._system.prune(before))
