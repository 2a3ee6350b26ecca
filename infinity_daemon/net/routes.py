"""`Route` and `@route`: HTTP routes that say what they take and give, for serving them and for describing them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from infinity_daemon.core.values import Frozen

Handler = Callable[..., Awaitable[Any]]
Method = TypeVar("Method", bound=Handler)
Server = Literal["api", "callbacks"]
"""Who serves a route: the user's private API, or the `CallbackServer`, which anyone may reach."""


class Done(Frozen):
    """The answer of a route that has nothing to tell."""


@dataclass(frozen=True, slots=True)
class Route:
    """One HTTP route.

    The handler's parameters are those of the path, and any of `body` and `query`, whose types are pydantic models,
    and `request`. It returns a pydantic model, or an aiohttp response.
    """

    method: str
    path: str
    handler: Handler
    status: int = 200
    media_type: str = "application/json"
    server: Server = "api"


def route(
    request_line: str, status: int = 200, media_type: str = "application/json", *, server: Server = "api"
) -> Callable[[Method], Method]:
    """Mark a method as the handler of a route, such as "GET /v1/jobs/{id}"."""

    def mark(handler: Method) -> Method:
        method, path = request_line.split()
        vars(handler)["route"] = Route(method, path, handler, status, media_type, server)
        return handler

    return mark


def routes_of(owner: object) -> list[Route]:
    """Return the routes of an object's marked methods, in the order in which they are written."""
    members = {name: member for cls in reversed(type(owner).__mro__) for name, member in vars(cls).items()}
    marks = {name: getattr(member, "route", None) for name, member in members.items()}
    return [replace(mark, handler=getattr(owner, name)) for name, mark in marks.items() if isinstance(mark, Route)]
