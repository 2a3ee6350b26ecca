"""The older server on HTTP: streamable at /mcp, with events at /sse, and optionally behind OAuth."""

import asyncio
import base64
import hashlib
import secrets
from contextlib import suppress

from aiohttp import web
from yarl import URL

from tests.mcp.older import Older, encode


class Site:
    def __init__(self):
        self.server, self.sessions, self.streams = Older(), set(), set()
        self.server.announce = lambda message: [stream.put_nowait(message) for stream in self.streams]
        self.port, self.expired_status, self.refusals, self.requests = 0, 404, [], []
        self.guarded, self.registers, self.denies = (), True, False
        """`guarded` has the methods that need a token."""
        self.client = None
        """The id and the secret that a registered client must give, as "id:secret"."""
        self.tokens, self.refresh_tokens, self.grants, self.codes = set(), set(), [], {}

    async def start(self):
        app = web.Application()
        app.router.add_route("*", "/mcp", self.streamable)
        app.router.add_get("/sse", self.events)
        app.router.add_post("/messages", self.messages)
        app.router.add_get("/.well-known/oauth-protected-resource", self.resource)
        app.router.add_get("/.well-known/oauth-authorization-server", self.issuer)
        app.router.add_post("/register", self.register)
        app.router.add_get("/authorize", self.authorize)
        app.router.add_post("/token", self.token)
        self._runner, self._tasks = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01), []
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]
        self.origin = f"http://127.0.0.1:{self.port}"

    async def stop(self):
        await self._runner.cleanup()
        for task in self._tasks:
            task.cancel()
        self.sessions.clear()
        self.server.subscribed.clear()

    def guard(self, request, method):
        self.requests.append(request)
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if method in self.guarded and token not in self.tokens:
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})

    async def streamable(self, request):
        message = await request.json() if request.method == "POST" else {}
        method, session = message.get("method"), request.headers.get("Mcp-Session-Id")
        self.guard(request, method)
        if method == "initialize":
            self.sessions.add(session := secrets.token_hex(8))
        elif session not in self.sessions:
            return web.Response(status=self.expired_status if session else 400, text="No valid session")
        if method == "tools/call" and self.refusals:
            return web.Response(status=self.refusals.pop(0))
        if request.method == "DELETE":
            self.sessions.remove(session)
            return web.Response()
        if request.method == "GET":
            return await self.events(request)
        if not (method and "id" in message):
            await self.server.take(message, None)
            return web.Response(status=202)
        queue = asyncio.Queue()
        self._tasks.append(asyncio.create_task(self.server.take(message, queue.put_nowait)))
        self._tasks[-1].add_done_callback(lambda _: queue.put_nowait(None))
        return await self.stream(request, queue, {"Mcp-Session-Id": session})

    async def events(self, request):
        self.guard(request, "GET")
        self.streams.add(queue := asyncio.Queue())
        try:
            return await self.stream(request, queue, {})
        finally:
            self.streams.remove(queue)

    async def messages(self, request):
        message = await request.json()
        if message.get("method") == "tools/call" and self.refusals:
            return web.Response(status=self.refusals.pop(0))
        self._tasks.append(asyncio.create_task(self.server.take(message, self.server.announce)))
        return web.Response(status=202)

    async def stream(self, request, queue, headers):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", **headers})
        with suppress(ConnectionError):
            await response.prepare(request)
            if request.path == "/sse":
                await response.write(b"event: endpoint\ndata: /messages\n\n")
            while message := await queue.get():
                await response.write(f"data: {encode(message)}\n\n".encode())
        return response

    async def resource(self, request):
        return web.json_response({"resource": self.origin, "authorization_servers": [self.origin]})

    async def issuer(self, request):
        paths = {"authorization": "authorize", "token": "token"} | (
            {"registration": "register"} if self.registers else {}
        )
        able = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
        endpoints = {f"{name}_endpoint": f"{self.origin}/{path}" for name, path in paths.items()}
        return web.json_response({"issuer": self.origin, **able, **endpoints})

    async def register(self, request):
        client = {"client_id": secrets.token_hex(4), "token_endpoint_auth_method": "none"}
        return web.json_response(await request.json() | client, status=201)

    async def authorize(self, request):
        self.codes[code := secrets.token_hex(8)] = request.query["code_challenge"]
        outcome = {"error": "access_denied"} if self.denies else {"code": code}
        raise web.HTTPFound(URL(request.query["redirect_uri"]).with_query(state=request.query["state"], **outcome))

    async def token(self, request):
        form = await request.post()
        basic = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if self.client and self.client not in (basic, f"{form.get('client_id')}:{form.get('client_secret')}"):
            return web.json_response({"error": "invalid_client"}, status=401)
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest()).rstrip(b"=")
        is_known = (
            form.get("refresh_token") in self.refresh_tokens or self.codes.get(form.get("code")) == proof.decode()
        )
        if not is_known and not (self.client and form["grant_type"] == "client_credentials"):
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.grants.append(form["grant_type"])
        access, refresh = secrets.token_hex(8), secrets.token_hex(8)
        self.tokens, self.refresh_tokens = {access}, {refresh}
        return web.json_response({"access_token": access, "refresh_token": refresh, "token_type": "Bearer"})
