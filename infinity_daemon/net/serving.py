"""What every HTTP server here shares: serving a `Route`, errors as JSON, and bodies within bounds."""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from typing import Any, get_type_hints

from aiohttp import web

from infinity_daemon.core.values import as_bad_input, parse_json
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.net.routes import Route

logger = logging.getLogger(__name__)
MAX_BODY_BYTES = 32 * 2**20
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


def add_routes(app: web.Application, routes: Iterable[Route]) -> None:
    """Serve routes, such as a feature's, from an application that `json_app` has made."""
    for route in routes:
        app.router.add_route(route.method, route.path, _handler_of(route))


def _handler_of(route: Route) -> Handler:
    types = get_type_hints(route.handler)

    async def handle(request: web.Request) -> web.StreamResponse:
        arguments: dict[str, Any] = dict(request.match_info)
        with as_bad_input("The request is not valid"):
            if "query" in types:
                arguments["query"] = types["query"].model_validate(dict(request.query))
            if "body" in types:
                arguments["body"] = types["body"].model_validate(await _read_json(request))
        if "request" in types:
            arguments["request"] = request
        answer = await route.handler(**arguments)
        if isinstance(answer, web.StreamResponse):
            return answer
        return web.Response(body=answer.model_dump_json().encode(), status=route.status, content_type=route.media_type)

    return handle


async def _read_json(request: web.Request) -> Any:
    try:
        return parse_json(await read_body(request) or b"{}")
    except ValueError as error:
        raise BadInput(f"The body is not JSON: {error}") from None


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
        logger.exception("A request to %s failed", request.match_info.route.resource)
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
