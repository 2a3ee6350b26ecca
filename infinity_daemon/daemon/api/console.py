"""`Console`: the web console's port, with the page's files, and the API for those who have the token.

Port and token are stored, so that an open page outlives a restart. Meanwhile a stranger could take the port, so the
page never sends the token. It has the listener prove that it knows it, and sends a key that dies with that listener.
"""

import asyncio
import hmac
import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from aiohttp import web
from pydantic import ValidationError

from infinity_daemon.core.values import Frozen
from infinity_daemon.daemon.api import schemas
from infinity_daemon.daemon.config.settings import ConsoleSettings
from infinity_daemon.daemon.storage.console_address import StoredConsoleAddress
from infinity_daemon.errors import Conflict, InfinityError, NotFound, Unavailable
from infinity_daemon.net.serving import Forbidden, Handler, json_app, same_secret
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.system.base import System

logger = logging.getLogger(__name__)
_SILENT_LOGGER = logging.Logger("console", logging.CRITICAL)  # Anyone could fill the log with malformed requests.
HOST = "127.0.0.1"
MAX_CONNECTIONS = 256
PAGE = Path(__file__).parents[2] / "frontends" / "web"
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types dompurify",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Unauthorized(InfinityError):
    code = "unauthorized"
    status = 401


class Address(Frozen):
    port: int
    token: str

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/#token={self.token}"

    def sign(self, text: str) -> str:
        return hmac.new(self.token.encode(), text.encode(errors="replace"), "sha256").hexdigest()


class Console:
    """The console, which is on or off. Entering it listens again if it was on when the daemon stopped."""

    def __init__(
        self,
        system: System,
        data_folder: str,
        settings: Callable[[], ConsoleSettings],
        add_api: Callable[[web.Application], None],
    ) -> None:
        """`add_api` adds the API's routes to an application."""
        self._settings = settings
        self._stored_address = StoredConsoleAddress(system)
        self._launcher = f"{data_folder}/console.html"
        """A private page that leads to the console. A browser is given this, so no command line shows the token."""
        self._add_api = add_api
        self._disk = Disk()
        self._lock = asyncio.Lock()
        self._site: _Site | None = None

    async def __aenter__(self) -> Self:
        try:
            await self._listen_again()
        except OSError as error:
            await self._give_up(str(error.strerror))
        except (ValidationError, OverflowError):
            await self._give_up("its stored address is damaged")
        except Unavailable as error:
            await self._give_up(str(error).rstrip("."))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop_listening()

    async def open(self) -> schemas.Console:
        """Turn the console on, unless it is, and return its address."""
        async with self._lock:
            settings = self._settings()
            site = self._site
            if site is None or settings.port not in (None, site.address.port):
                site = await self._open_anew(settings.port or 0)
            public_url = settings.public_url and f"{settings.public_url}/#token={site.address.token}"
            return schemas.Console(url=site.address.url, public_url=public_url, launcher=self._launcher)

    async def close(self) -> None:
        """Turn the console off, and void its token."""
        async with self._lock:
            await self._stop_listening()
            await self._stored_address.remove()
            await self._change_launcher(self._remove_launcher)

    async def _listen_again(self) -> None:
        stored = await self._stored_address.load()
        if stored is not None:
            address = Address.model_validate_json(stored)
            await self._listen(address, socket.create_server((HOST, address.port)))

    async def _give_up(self, cause: str) -> None:
        logger.warning("The console is off, and its token void: %s. `infinity web` opens a new one.", cause)
        with suppress(Unavailable):
            await self.close()

    async def _open_anew(self, port: int) -> "_Site":
        try:
            listener = socket.create_server((HOST, port))
        except OSError as error:
            raise Conflict(f"The console cannot use port {port}: {error.strerror}. Change console.port.") from None
        with listener:
            await self._stop_listening()
            address = Address(port=listener.getsockname()[1], token=secrets.token_urlsafe(32))
            page = f'<!doctype html><title>infinity</title><meta http-equiv="refresh" content="0;url={address.url}">'
            await self._change_launcher(lambda: self._disk.replace(self._launcher, page.encode()))
            await self._stored_address.save(address.model_dump_json().encode())
            return await self._listen(address, listener.dup())

    async def _listen(self, address: Address, listener: socket.socket) -> "_Site":
        site = _Site(address, self._settings, self._add_api)
        await site.start(listener)
        self._site = site
        return site

    async def _stop_listening(self) -> None:
        site = self._site
        self._site = None
        if site:
            await site.stop()

    async def _change_launcher(self, change: Callable[[], None]) -> None:
        try:
            await self._disk.run(self._launcher, change)
        except OSError as error:
            raise Unavailable(f"{self._launcher} cannot be changed: {error.strerror}.") from None

    def _remove_launcher(self) -> None:
        self._disk.remove(self._launcher)
        self._disk.sync_folder(os.path.dirname(self._launcher))


class _Site:
    """One listener on the console's port."""

    def __init__(
        self, address: Address, settings: Callable[[], ConsoleSettings], add_api: Callable[[web.Application], None]
    ) -> None:
        self._settings = settings
        self.address = address
        self._boot = secrets.token_hex(16)
        """This listener's name, from which the page works out its key."""
        self._credentials = [address.token, address.sign(f"key {self._boot}")]
        self._host = f"{HOST}:{address.port}"  # Not "localhost": a stranger could hold this port on [::1].
        self._files = {f"/{file.relative_to(PAGE)}": file for file in PAGE.rglob("*") if file.suffix in MEDIA_TYPES}
        self._files["/"] = PAGE / "index.html"

        app = json_app()
        app.middlewares.append(self._guard)
        app.on_response_prepare.append(_add_headers)
        add_api(app)
        self._runner = web.AppRunner(
            app, access_log=None, logger=_SILENT_LOGGER, handler_cancellation=True, shutdown_timeout=0.1
        )
        self._server: asyncio.Server | None = None

    async def start(self, listener: socket.socket) -> None:
        await self._runner.setup()
        self._server = await asyncio.get_running_loop().create_server(self._accept, sock=listener)

    async def stop(self) -> None:
        # Once the port is free a stranger could take it, be sent the key, and use that on a connection that lingers.
        self._credentials = []
        if self._server:
            self._server.close()
        await self._runner.cleanup()

    def _accept(self) -> web.RequestHandler:
        """Make the handler of a new connection. Anyone can connect, so the oldest connections make way."""
        server = self._runner.server
        assert server
        for oldest in server.connections[:-MAX_CONNECTIONS]:
            oldest.force_close()
        return server()

    def _check_origin(self, request: web.Request) -> None:
        """Refuse another site's page. A proxy may pass on the public host, or put ours in its place."""
        own = f"http://{self._host}"
        origins = [own, *filter(None, [self._settings().public_url])]
        hosts = [origin.partition("://")[2] for origin in origins]
        if request.headers.get("Host") not in hosts or request.headers.get("Origin", own) not in origins:
            raise Forbidden(f"The console answers only its own page, at {own}. Behind a proxy, set console.public_url.")

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Serve the page's files and the proof to anyone, and the API only to those with the token or the key."""
        self._check_origin(request)
        if request.method == "GET" and request.path in self._files:
            file = self._files[request.path]
            return web.Response(body=file.read_bytes(), content_type=MEDIA_TYPES[file.suffix], charset="utf-8")
        if request.method == "GET" and request.path == "/hello":
            proof = self.address.sign(f"proof {self._boot} {request.query.get('challenge', '')}")
            return web.json_response({"boot": self._boot, "proof": proof})
        if not request.path.startswith("/v1/"):
            raise NotFound("The console has no such page.")
        given = request.headers.get("Authorization", "")
        if not any(same_secret(given, f"Bearer {credential}") for credential in self._credentials):
            raise Unauthorized("This needs the console's token. `infinity web` opens the console with it.")
        return await handler(request)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
