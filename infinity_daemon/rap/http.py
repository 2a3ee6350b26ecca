"""What the callback server and the socket API share: errors as JSON, and bodies within bounds."""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from aiohttp import web

from infinity_daemon.errors import InfinityError
from infinity_daemon.rap.protocol import MAX_BODY_BYTES

log = logging.getLogger(__name__)
LARGE_BODY_BYTES = 2**20
LARGE_BODIES_AT_ONCE = 2
READ_SECONDS = 60
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_LARGE = web.AppKey("large bodies", asyncio.Semaphore)
_EXITS = web.RequestKey("exits", AsyncExitStack)


class Forbidden(InfinityError):
    code = "forbidden"
    status = 403


class TooLarge(InfinityError):
    code = "too_large"
    status = 413


def json_app() -> web.Application:
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_json_errors])
    app[_LARGE] = asyncio.Semaphore(LARGE_BODIES_AT_ONCE)
    return app


@web.middleware
async def _json_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every error is `{"error": {"code", "message"}}`."""
    try:
        async with AsyncExitStack() as request[_EXITS]:
            return await handler(request)
    except InfinityError as error:
        status, code, message = error.status, error.code, str(error)
    except web.HTTPRequestEntityTooLarge:
        status, code, message = 413, "too_large", "A request's body has at most 32 MB."
    except web.HTTPClientError as error:
        status, code = error.status, error.reason.lower().replace(" ", "_")
        message = f"{error.reason}: {request.method} {request.path[:40]}"
    except (ConnectionError, TimeoutError, web.RequestPayloadError):
        status, code, message = 400, "bad_input", "The request's body was cut off, or is not encoded as it says."
    except Exception:
        log.exception("A request to %s failed", request.match_info.route.resource)
        status, code, message = 500, "error", "That is a bug in infinity. The daemon's log has the details."
    return web.json_response({"error": {"code": code, "message": message}}, status=status)


async def read_body(request: web.Request) -> bytes:
    """One that says it is too large is refused unread. Large ones take turns, until they have been answered."""
    size = request.content_length
    if size and size > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, size)
    if size is not None and size <= LARGE_BODY_BYTES and "Content-Encoding" not in request.headers:
        return await request.read()
    await request[_EXITS].enter_async_context(request.app[_LARGE])
    body = bytearray()
    async with asyncio.timeout(READ_SECONDS):
        async for chunk in request.content.iter_any():  # `read` would keep it for as long as the connection lasts.
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, len(body))
    return bytes(body)


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
