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
_LARGE_BODY_TURNS = web.AppKey("large bodies", asyncio.Semaphore)
_CLEAN_UP = web.RequestKey("clean-up", AsyncExitStack)
"""What a request holds until its handler has returned."""


class Forbidden(InfinityError):
    code = "forbidden"
    status = 403


class TooLarge(InfinityError):
    code = "too_large"
    status = 413


def json_app() -> web.Application:
    """Make an application whose errors are `{"error": {"code", "message"}}`, and whose handlers may use `read_body`."""
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_json_errors])
    app[_LARGE_BODY_TURNS] = asyncio.Semaphore(LARGE_BODIES_AT_ONCE)
    return app


@web.middleware
async def _json_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        async with AsyncExitStack() as clean_up:
            request[_CLEAN_UP] = clean_up
            return await handler(request)
    except InfinityError as error:
        return _error_response(error.status, error.code, str(error))
    except web.HTTPRequestEntityTooLarge:
        return _error_response(413, "too_large", "A request's body has at most 32 MB.")
    except web.HTTPClientError as error:
        code = error.reason.lower().replace(" ", "_")
        return _error_response(error.status, code, f"{error.reason}: {request.method} {request.path[:40]}")
    except (ConnectionError, TimeoutError, web.RequestPayloadError):
        return _error_response(400, "bad_input", "The request's body was cut off, or is not encoded as it says.")
    except Exception:
        # The route, and not the path, which may hold a token.
        log.exception("A request to %s failed", request.match_info.route.resource)
        return _error_response(500, "error", "That is a bug in infinity. The daemon's log has the details.")


def _error_response(status: int, code: str, message: str) -> web.Response:
    return web.json_response({"error": {"code": code, "message": message}}, status=status)


async def read_body(request: web.Request) -> bytes:
    """Return a request's body, or refuse it if it is too large.

    Requests whose bodies may be large take turns, each until it has been answered, which bounds their memory.
    """
    stated_size = request.content_length
    if stated_size and stated_size > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, stated_size)
    is_compressed = "Content-Encoding" in request.headers
    if stated_size is not None and stated_size <= LARGE_BODY_BYTES and not is_compressed:
        return await request.read()

    await request[_CLEAN_UP].enter_async_context(request.app[_LARGE_BODY_TURNS])
    body = bytearray()
    async with asyncio.timeout(READ_SECONDS):
        async for chunk in request.content.iter_any():  # `read` would keep it for as long as the connection lasts.
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, len(body))
    return bytes(body)


def same_secret(given: str, expected: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
