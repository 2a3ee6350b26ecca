"""`Api`: all routes in one application, for the socket. The console's port serves the same ones."""

import asyncio

from aiohttp import web

from infinity_daemon.daemon.api import schemas
from infinity_daemon.daemon.api.changes import Changes
from infinity_daemon.daemon.api.console import Console
from infinity_daemon.daemon.api.daemon_routes import DaemonRoutes
from infinity_daemon.daemon.api.key_routes import KeyRoutes
from infinity_daemon.daemon.api.news import NewsRoutes
from infinity_daemon.daemon.api.openapi import openapi
from infinity_daemon.daemon.api.session_routes import SessionRoutes
from infinity_daemon.daemon.api.thread_routes import ThreadRoutes
from infinity_daemon.daemon.api.transfer_routes import TransferRoutes
from infinity_daemon.daemon.ops.health import Health
from infinity_daemon.daemon.services import Services
from infinity_daemon.net.routes import Done, route, routes_of
from infinity_daemon.net.serving import add_routes, json_app


class Api:
    def __init__(self, services: Services, health: Health, stopping: asyncio.Event) -> None:
        """`stopping` is set when a client asks the daemon to stop."""
        system = services.system
        self.changes = Changes(system, health.warnings)
        self.console = Console(
            system,
            services.paths.data,
            lambda: services.settings.get().console,
            lambda app: add_routes(app, self._routes),
        )
        owners = [
            DaemonRoutes(services, health, stopping),
            self,
            self.changes,
            NewsRoutes(system, health.warnings),
            KeyRoutes(services),
            TransferRoutes(system, health.warnings),
            SessionRoutes(system, services.models, health.warnings),
            ThreadRoutes(system, services.models, health.warnings),
        ]
        self._routes = [found for owner in owners for found in routes_of(owner)]
        for feature in system.features:
            self._routes += [found for found in feature.routes() if found.server == "api"]
        self.app = json_app()
        add_routes(self.app, self._routes)

    @route("GET /v1/openapi.json")
    async def describe_api(self) -> web.Response:
        return web.json_response(openapi(self._routes))

    @route("PUT /v1/console")
    async def open_console(self) -> schemas.Console:
        return await asyncio.shield(self.console.open())  # A client that goes must not leave it half open.

    @route("DELETE /v1/console")
    async def close_console(self) -> Done:
        await asyncio.shield(self.console.close())  # This cancels the console's own requests, perhaps this one.
        return Done()
