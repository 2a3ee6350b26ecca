"""`openapi`: the OpenAPI document, made from the routes' own types."""

import re
from collections.abc import Sequence
from typing import Any, get_type_hints

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from infinity_daemon.daemon.api.schemas import Failure
from infinity_daemon.net.routes import Route
from infinity_daemon.version import __version__

References = dict[tuple[Any, JsonSchemaMode], dict[str, Any]]


def openapi(routes: Sequence[Route]) -> dict[str, Any]:
    references, definitions = models_json_schema(_models_of(routes), ref_template="#/components/schemas/{model}")
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, references)
    return {
        "openapi": "3.1.0",
        "info": {"title": "infinity", "version": __version__},
        "paths": paths,
        "components": {"schemas": definitions["$defs"]},
    }


def _models_of(routes: Sequence[Route]) -> list[tuple[type[BaseModel], JsonSchemaMode]]:
    used: list[tuple[Any, JsonSchemaMode]] = [(Failure, "serialization")]
    for route in routes:
        types = get_type_hints(route.handler)
        used += [(types.get("body"), "validation"), (types["return"], "serialization")]
    return [(model, mode) for model, mode in dict.fromkeys(used) if model and issubclass(model, BaseModel)]


def _operation(route: Route, references: References) -> dict[str, Any]:
    def content(model: Any, mode: JsonSchemaMode, media_type: str = "application/json") -> dict[str, Any]:
        return {media_type: {"schema": references.get((model, mode), {})}}

    types = get_type_hints(route.handler)
    answer = content(types["return"], "serialization", route.media_type)
    operation = {
        "operationId": route.handler.__name__,
        "parameters": _parameters(route.path, types.get("query")),
        "responses": {
            str(route.status): {"description": "Done.", "content": answer},
            "default": {"description": "An error.", "content": content(Failure, "serialization")},
        },
    }
    if "body" in types:
        operation["requestBody"] = {"required": True, "content": content(types["body"], "validation")}
    return operation


def _parameters(path: str, query: type[BaseModel] | None) -> list[dict[str, Any]]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", path)
    ]
    if query:
        for name, schema in query.model_json_schema()["properties"].items():
            parameters.append({"name": name, "in": "query", "schema": schema})
    return parameters
