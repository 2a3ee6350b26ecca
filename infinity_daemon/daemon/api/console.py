"""The web console's port: the page's files, and the API for those who have the token.

Port and token are kept, so that an open page outlives a restart. Meanwhile a stranger could take the port, so the page
never sends the token. It has the listener prove that it knows it, and sends a key that dies with that listener.
"""

import asyncio
import hmac
import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from aiohttp import web

from infinity_daemon.core.values import Frozen
from infinity_daemon.daemon.api import schemas
from infinity_daemon.errors import InfinityError, NotFound, Unavailable
from infinity_daemon.net.serving import Forbidden, Handler, json_app, same_secret
from infinity_daemon.stores.files.disk import Disk

log = logging.getLogger(__name__)
_silent = logging.Logger("console", logging.CRITICAL)  # Anyone can send it a malformed request.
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
    """Entering it listens again if it was on. `add_api` adds the API's routes to an application."""

    def __init__(self, folder: str, add_api: Callable[[web.Application], None]) -> None:
        self._kept, self._launcher = f"{folder}/console.json", f"{folder}/console.html"
        self._folder, self._add_api, self._disk, self._lock = folder, add_api, Disk(), asyncio.Lock()
        self._site: _Site | None = None

    async def __aenter__(self) -> Self:
        if self._disk.exists(self._kept):
            try:
                address = Address.model_validate_json(self._disk.read(self._kept))
                await self._serve(address, socket.create_server((HOST, address.port)))
            except (OSError, ValueError, OverflowError) as error:
                cause = error.strerror if isinstance(error, OSError) else f"{self._kept} is damaged"
                log.warning("The console is off, and its token void: %s. `infinity web` opens a new one.", cause)
                with suppress(Unavailable):
                    await self.close()
        return self

    async def __aexit__(self, *_: object) -> None:
        site, self._site = self._site, None
        if site:
            await site.stop()

    async def open(self) -> schemas.Console:
        async with self._lock:
            site = self._site or await self._open_anew()
            return schemas.Console(url=site.address.url, launcher=self._launcher)

    async def close(self) -> None:
        def forget() -> None:
            self._disk.remove(self._kept)
            self._disk.remove(self._launcher)
            self._disk.sync_folder(self._folder)

        async with self._lock:
            await self.__aexit__()
            await self._store(forget)

    async def _open_anew(self) -> "_Site":
        def keep() -> None:
            page = f'<!doctype html><title>infinity</title><meta http-equiv="refresh" content="0;url={address.url}">'
            self._disk.replace(self._launcher, page.encode())
            self._disk.replace(self._kept, address.model_dump_json().encode())

        with socket.create_server((HOST, 0)) as listener:
            address = Address(port=listener.getsockname()[1], token=secrets.token_urlsafe(32))
            await self._store(keep)
            return await self._serve(address, listener.dup())

    async def _store(self, change: Callable[[], None]) -> None:
        try:
            await self._disk.run(self._kept, change)
        except OSError as error:
            raise Unavailable(f"{self._kept} cannot be changed: {error.strerror}.") from None

    async def _serve(self, address: Address, listener: socket.socket) -> "_Site":
        site = _Site(address)
        await site.start(listener, self._add_api)
        self._site = site
        return site


class _Site:
    def __init__(self, address: Address) -> None:
        self.address, self._boot = address, secrets.token_hex(16)
        self._secrets = address.token, address.sign(f"key {self._boot}")
        self._hosts = (f"{HOST}:{address.port}",)  # Not "localhost": a stranger could hold this port on [::1].
        self._files = {f"/{file.relative_to(PAGE)}": file for file in PAGE.rglob("*") if file.suffix in MEDIA_TYPES}
        self._files["/"] = PAGE / "index.html"

    async def start(self, listener: socket.socket, add_api: Callable[[web.Application], None]) -> None:
        app = json_app()
        app.middlewares.append(self._guard)
        app.on_response_prepare.append(_add_headers)
        add_api(app)
        self._runner = web.AppRunner(
            app, access_log=None, logger=_silent, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        self._server = await asyncio.get_running_loop().create_server(self._accept, sock=listener)

    async def stop(self) -> None:
        self._secrets = secrets.token_hex(), secrets.token_hex()  # Before anyone else can have the port.
        self._server.close()
        await self._runner.cleanup()

    def _accept(self) -> web.RequestHandler:
        server = self._runner.server
        assert server
        for oldest in server.connections[:-MAX_CONNECTIONS]:
            oldest.force_close()
        return server()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """All that is not the page itself or its greeting needs the token."""
        host = request.headers.get("Host")
        if host not in self._hosts or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise Forbidden(f"The console answers only its own page, at http://{self._hosts[0]}.")
        if request.method == "GET" and (file := self._files.get(request.path)):
            return web.Response(body=file.read_bytes(), content_type=MEDIA_TYPES[file.suffix], charset="utf-8")
        if request.method == "GET" and request.path == "/hello":
            proof = self.address.sign(f"proof {self._boot} {request.query.get('challenge', '')}")
            return web.json_response({"boot": self._boot, "proof": proof})
        if not request.path.startswith("/v1/"):
            raise NotFound("The console has no such page.")
        given = request.headers.get("Authorization", "")
        if not any(same_secret(given, f"Bearer {secret}") for secret in self._secrets):
            raise Unauthorized("This needs the console's token. `infinity web` opens the console with it.")
        return await handler(request)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
