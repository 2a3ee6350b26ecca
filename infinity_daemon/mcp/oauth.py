"""`Account`: the user's sign-in to one MCP server. The SDK discovers, registers, stores and refreshes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import httpx2
from aiohttp import web
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthStore,
    PreRegistrationRequiredError,
)

from infinity_daemon.core.inputs import Question
from infinity_daemon.mcp.call import RunningCall
from infinity_daemon.mcp.sign_ins import StoredSignIns
from infinity_daemon.mcp.transport import ProxyingTransport
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.stores.values import Values
from infinity_daemon.tools.base import ToolError, new_id

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Account:
    """The credentials for one server. `tokens` is where they are stored: in values, in a folder, or in memory."""

    def __init__(self, server_name: str, url: str, tokens: Values | str | None) -> None:
        def make_client() -> httpx2.AsyncClient:
            return httpx2.AsyncClient(transport=ProxyingTransport(trust_env=not is_loopback(url)))

        app = OAuthApp("infinity", store=_store_for(tokens), http_client_factory=make_client)
        self.auth = app.auth(url, user_id="local")
        self._server_name = server_name
        self._signing_in = asyncio.Lock()
        self._sign_in_count = 0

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

        async def new_link() -> str:
            redirect = f"{origin}/{{issuer_hash}}/callback"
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
            async with _serve_on_loopback(receive_browser) as origin:
                question = Question(kind="oauth", text=f"Sign in to {self._server_name}.", url=await new_link())
                failure = await call.prompt_until(question, outcome)
                if failure:
                    raise failure
        except PreRegistrationRequiredError:
            cure = "Give it a token in an Authorization header instead"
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
    return ToolError(f"The sign-in to {server_name} failed: {first_sentence}.")


@asynccontextmanager
async def _serve_on_loopback(handler: Handler) -> AsyncIterator[str]:
    """Serve on a free port, and yield its origin."""
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
