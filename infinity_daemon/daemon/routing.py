"""Routes that say what they take and give, so that one description serves requests and the OpenAPI document."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar, get_type_hints

from aiohttp import web
from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from infinity_daemon import __version__
from infinity_daemon.core.values import as_bad_input, parse_json
from infinity_daemon.daemon.shapes import Failure
from infinity_daemon.errors import BadInput
from infinity_daemon.rap.http import read_body

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[BaseModel | web.StreamResponse]])


@dataclass(frozen=True)
class Route:
    """A handler's parameters are the path's, and any of `body` and `query`, which are models, and `request`."""

    method: str
    path: str
    status: int
    media_type: str
    handler: Callable[..., Awaitable[BaseModel | web.StreamResponse]]

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.handler)

    async def serve(self, owner: object, request: web.Request) -> web.StreamResponse:
        given: dict[str, Any] = dict(request.match_info)
        with as_bad_input("The request is not valid"):
            if shape := self.hints.get("query"):
                given["query"] = shape.model_validate(dict(request.query))
            if shape := self.hints.get("body"):
                given["body"] = shape.model_validate(await _json_body(request))
        if "request" in self.hints:
            given["request"] = request
        answer = await self.handler(owner, **given)
        if isinstance(answer, web.StreamResponse):
            return answer
        return web.Response(body=answer.model_dump_json().encode(), status=self.status, content_type=self.media_type)


class Routes(list[Route]):
    def __call__(
        self, route: str, status: int = 200, media_type: str = "application/json"
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            method, path = route.split()
            self.append(Route(method, path, status, media_type, handler))
            return handler

        return add

    def bind(self, owner: object, app: web.Application) -> None:
        for route in self:
            app.router.add_route(route.method, route.path, partial(route.serve, owner))


async def _json_body(request: web.Request) -> Any:
    try:
        return parse_json(await read_body(request) or b"{}")
    except ValueError as error:
        raise BadInput(f"The body is not JSON: {error}") from None


def openapi(routes: list[Route]) -> dict[str, Any]:
    modes: dict[str, JsonSchemaMode] = {"body": "validation", "return": "serialization"}
    used = [(route.hints.get(name), mode) for route in routes for name, mode in modes.items()]
    models = [
        (model, mode) for model, mode in [*used, (Failure, modes["return"])] if model and issubclass(model, BaseModel)
    ]
    references, schemas = models_json_schema(list(dict.fromkeys(models)), ref_template="#/components/schemas/{model}")

    def content(model: Any, mode: JsonSchemaMode, media_type: str = "application/json") -> dict[str, Any]:
        return {"content": {media_type: {"schema": references.get((model, mode), {})}}}

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        names, query = re.findall(r"\{(\w+)\}", route.path), route.hints.get("query")
        parameters = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]
        for name, schema in query.model_json_schema()["properties"].items() if query else ():
            parameters.append({"name": name, "in": "query", "schema": schema})
        operation = paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.handler.__name__,
            "parameters": parameters,
            "responses": {
                str(route.status): {
                    "description": "Done.",
                    **content(route.hints["return"], "serialization", route.media_type),
                },
                "default": {"description": "An error.", **content(Failure, "serialization")},
            },
        }
        if body := route.hints.get("body"):
            operation["requestBody"] = {"required": True, **content(body, "validation")}
    info = {"title": "infinity", "version": __version__}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas["$defs"]}}
