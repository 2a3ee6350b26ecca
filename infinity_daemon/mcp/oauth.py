"""`Account`: the user's sign-in to one MCP server. The SDK discovers, registers, stores and refreshes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

import httpx2
from aiohttp import web
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthStore,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    client_credentials,
)
from yarl import URL

from infinity_daemon.core.inputs import Question
from infinity_daemon.mcp.call import RunningCall
from infinity_daemon.mcp.oauth_client import OAuthClient
from infinity_daemon.mcp.sign_ins import StoredSignIns
from infinity_daemon.mcp.transport import ProxyingTransport
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.stores.values import Values
from infinity_daemon.tools.base import ToolError, new_id

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Account:
    """The credentials for one server. `tokens` is where they are stored: in values, in a folder, or in memory."""

    def __init__(self, server_name: str, url: str, tokens: Values | str | None, client: OAuthClient | None) -> None:
        """With no `client`, infinity registers itself."""

        def make_client() -> httpx2.AsyncClient:
            return httpx2.AsyncClient(transport=ProxyingTransport(trust_env=not is_loopback(url)))

        self._store = _store_for(tokens)
        settings = self._settings if client else None
        app = OAuthApp("infinity", store=self._store, http_client_factory=make_client, server_settings=settings)
        self.auth = app.auth(url, user_id="local")
        unconfigured = OAuthApp("infinity", store=InMemoryOAuthStore(), http_client_factory=make_client)
        self._discover = unconfigured.auth(url, user_id="local").discover
        self._client = client
        self._issuer = client.issuer if client else None
        self._server_name = server_name
        self._signing_in = asyncio.Lock()
        self._sign_in_count = 0

    async def _settings(self, context: AuthContext) -> ServerSettings:
        client = self._client
        assert client
        self._issuer = self._issuer or await self._first_issuer(StoreKey(kind="issuer", context=context, id=client.id))
        registered = RegisteredClient(issuer=self._issuer, client_id=client.id, client_secret=client.secret)
        # A registered client has one issuer, so its redirect need not tell issuers apart.
        settings = ServerSettings(
            client=registered, resource=client.resource, scopes=client.scopes, allow_fixed_redirect_uri=True
        )
        if client.signs_in_alone:
            return replace(settings, grant=client_credentials, scopes=client.scopes or ())
        return settings

    async def _first_issuer(self, key: StoreKey) -> str:
        """Return the authorization server that the server named first. It cannot later have the secret go elsewhere."""
        if await self._store.get(key) is None:
            issuer = (await self._discover()).authorization_server.issuer
            await self._store.compare_and_set(key, None, issuer, None)
        return await self._store.get(key) or ""

    def sign_in_for(self, refusal: AuthorizationRequiredError) -> Callable[[RunningCall], Awaitable[None]]:
        """Return a function that signs in after this refusal. Calls that were refused together share one sign-in."""
        count_when_refused = self._sign_in_count

        async def sign_in(call: RunningCall) -> None:
            async with self._signing_in, call.asking:
                if self._sign_in_count == count_when_refused:
                    await self._sign_in(call, refusal.challenge)
                    self._sign_in_count += 1

        return sign_in

    async def _sign_in(self, call: RunningCall, challenge: Challenge | None) -> None:
        """Show the user a link, and wait until their browser has come back from it."""
        outcome: asyncio.Future[OAuthError | None] = asyncio.get_running_loop().create_future()
        session_id = new_id()
        expected_states: set[str] = set()
        fixed_uri = self._client.redirect_uri if self._client else None

        async def new_link() -> str:
            redirect = fixed_uri or (f"{origin}/callback" if self._client else f"{origin}/{{issuer_hash}}/callback")
            request = await self.auth.start_authorization(challenge, session_id=session_id, redirect_uri=redirect)
            expected_states.add(request.state)
            return request.url

        async def receive_browser(request: web.BaseRequest) -> web.Response:
            if request.query.get("state") not in expected_states or outcome.done():
                return web.Response(status=404, text="No sign-in is waiting for this.")
            failure = None
            try:
                await self.auth.finish_authorization(origin + request.raw_path, session_id=session_id)
            except OAuthError as error:
                # The SDK forgets an attempt within minutes, and a prompt may wait for days.
                if error.reason in ("expired", "unknown_state") and "code" in request.query:
                    return web.Response(status=302, headers={"Location": await new_link()})
                failure = error
            if not outcome.done():
                outcome.set_result(failure)
            if failure:
                return web.Response(text=str(sign_in_failure(self._server_name, failure)))
            return web.Response(text="Signed in. You can close this tab.")

        try:
            async with _serve_on_loopback(receive_browser, fixed_uri) as origin:
                question = Question(kind="oauth", text=f"Sign in to {self._server_name}.", url=await new_link())
                failure = await call.prompt_until(question, outcome)
                if failure:
                    raise failure
        except PreRegistrationRequiredError:
            cure = "Give its entry an oauth clientId, or a token in an Authorization header"
            raise ToolError(f"{self._server_name} lets only registered applications sign in. {cure}.") from None
        except OAuthError as error:
            raise sign_in_failure(self._server_name, error) from None


def _store_for(tokens: Values | str | None) -> OAuthStore:
    if isinstance(tokens, Values):
        return StoredSignIns(tokens)
    if tokens:
        return FileOAuthStore(tokens, encryption_key=None)
    return InMemoryOAuthStore()


def sign_in_failure(server_name: str, error: OAuthError) -> ToolError:
    """Word the SDK's error for the user."""
    first_sentence = str(error).partition(". ")[0]  # The rest is advice for programmers.
    cure = " If you trust it, set `resource` in its entry's oauth." if error.reason == "resource_mismatch" else ""
    return ToolError(f"The sign-in to {server_name} failed: {first_sentence}.{cure}")


@asynccontextmanager
async def _serve_on_loopback(handler: Handler, fixed_uri: str | None) -> AsyncIterator[str]:
    """Serve at that address, or else on a free port, and yield the origin."""
    address = URL(fixed_uri or "http://127.0.0.1:0")
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            raise ToolError(f"The sign-in needs {address.origin()}, which cannot be used: {error.strerror}.") from None
        yield str(address.with_port(runner.addresses[0][1]).origin())
    finally:
        await runner.cleanup()
