"""`Account`: the user's sign-in to one MCP server. The SDK discovers, registers, stores and refreshes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import httpx2
from aiohttp import web
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
)

from infinity_daemon.core.inputs import Question
from infinity_daemon.mcp.call import Call
from infinity_daemon.rap.client import is_loopback
from infinity_daemon.tools.base import ToolError, new_id

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Account:
    def __init__(self, name: str, url: str, tokens: str | None) -> None:
        store = FileOAuthStore(tokens, encryption_key=None) if tokens else InMemoryOAuthStore()
        http = partial(httpx2.AsyncClient, trust_env=not is_loopback(url))
        self.auth = OAuthApp("infinity", store=store, http_client_factory=http).auth(url, user_id="local")
        self._name, self._lock, self._sign_ins = name, asyncio.Lock(), 0

    def sign_in_for(self, refusal: AuthorizationRequiredError) -> Callable[[Call], Awaitable[None]]:
        """Calls that were refused together share one sign-in."""
        before = self._sign_ins

        async def sign_in(call: Call) -> None:
            async with self._lock, call.asking:
                if self._sign_ins == before:
                    await self._sign_in(call, refusal.challenge)
                    self._sign_ins += 1

        return sign_in

    async def _sign_in(self, call: Call, challenge: Challenge | None) -> None:
        outcome: asyncio.Future[OAuthError | None] = asyncio.get_running_loop().create_future()
        session, states = new_id(), set[str]()

        async def start() -> str:
            redirect = f"{origin}/{{issuer_hash}}/callback"
            request = await self.auth.start_authorization(challenge, session_id=session, redirect_uri=redirect)
            states.add(request.state)
            return request.url

        async def come_back(request: web.BaseRequest) -> web.Response:
            if request.query.get("state") not in states or outcome.done():
                return web.Response(status=404, text="No sign-in is waiting for this.")
            failure = None
            try:
                await self.auth.finish_authorization(origin + request.raw_path, session_id=session)
            except OAuthError as error:
                # The SDK forgets an attempt within minutes, and a prompt may wait for days.
                if error.reason in ("expired", "unknown_state") and "code" in request.query:
                    return web.Response(status=302, headers={"Location": await start()})
                failure = error
            if not outcome.done():
                outcome.set_result(failure)
            words = sign_in_failure(self._name, failure) if failure else "Signed in. You can close this tab."
            return web.Response(text=str(words))

        try:
            async with _listening(come_back) as origin:
                question = Question(kind="oauth", text=f"Sign in to {self._name}.", url=await start())
                if failure := await call.prompt_until(question, outcome):
                    raise failure
        except PreRegistrationRequiredError:
            cure = "Give it a token in an Authorization header instead"
            raise ToolError(f"{self._name} lets only registered applications sign in. {cure}.") from None
        except OAuthError as error:
            raise sign_in_failure(self._name, error) from None


def sign_in_failure(server: str, error: OAuthError) -> ToolError:
    """After its first sentence, the SDK gives advice for programmers."""
    return ToolError(f"The sign-in to {server} failed: {str(error).partition('. ')[0]}.")


@asynccontextmanager
async def _listening(handler: Handler) -> AsyncIterator[str]:
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
