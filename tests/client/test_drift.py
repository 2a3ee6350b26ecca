"""The client against the daemon's own OpenAPI document: its routes, their parameters, and each field of each type.

Nothing here lists a route or a type, so a new one is checked as soon as the daemon serves it.
"""

import asyncio
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal, NotRequired, TypedDict, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest
from aiohttp import web

from infinity_daemon.client import Attachment, Client, types
from infinity_daemon.client.resources.base import Resource
from infinity_daemon.core.values import Value
from infinity_daemon.errors import BadInput
from infinity_daemon.system.features import Check

JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


@dataclass
class Sent:
    """The first request that a method makes when it is given every argument."""

    method_name: str
    return_type: Any
    verb: str
    path: str
    query_names: set[str]
    body: Any


@pytest.fixture
async def document(world):
    await world.start()
    return await world.ok("GET", "/openapi.json")


@pytest.fixture
async def requests(world):
    """Calls each method of each resource, against a server that notes the request and refuses it."""
    noted = []

    async def note(request):
        body = await request.json() if request.content_length else None
        noted.append((request.method, request.path, set(request.query), body))
        return web.json_response({"error": {"code": "bad_input", "message": "Noted."}}, status=400)

    def call(method):
        arguments = {name: "x" for name in inspect.signature(method).parameters if not name.startswith("on_")}
        if "attachments" in arguments:
            arguments["attachments"] = [Attachment("x", b"x")]
        with suppress(BadInput):
            next(method(**arguments))  # A generator makes its request only now. Any other method has raised.

    runner = web.ServerRunner(web.Server(note))
    await runner.setup()
    client = Client(world.paths.under(world.project).socket)
    await web.UnixSite(runner, client.socket).start()
    requests = []
    for resource in Resource.__subclasses__():
        for name in vars(resource):
            if not name.startswith("_"):
                method = getattr(client, name)
                await asyncio.to_thread(call, method)
                requests.append(Sent(name, get_type_hints(method)["return"], *noted.pop()))
    await runner.cleanup()
    return requests


def operations(document):
    return {
        (verb.upper(), path): operation
        for path, operations_by_verb in document["paths"].items()
        for verb, operation in operations_by_verb.items()
    }


def by_route(document, requests):
    """Return the requests under the routes that they reach, or under their own paths if they reach none."""
    routes = {(verb, re.sub(r"\{\w+\}", "x", path)): (verb, path) for verb, path in operations(document)}
    found = {}
    for sent in requests:
        found.setdefault(routes.get((sent.verb, sent.path), (sent.verb, sent.path)), []).append(sent)
    return found


def resolve(schema, document):
    if "$ref" in schema:
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    return schema


def json_schema_of(part, document):
    """Return the schema of a request's or a response's JSON. It is empty if the document gives none."""
    return resolve(part.get("content", {}).get("application/json", {}).get("schema", {}), document)


# Both sides are described in the same plain form. The name of a field that may be left out ends in `?`.


def describe_type(hint):
    origin = get_origin(hint)
    arguments = get_args(hint)
    if hint is Any:
        return "any"
    if is_typeddict(hint):
        return {
            f"{name}?" if name in hint.__optional_keys__ else name: describe_type(field)
            for name, field in get_type_hints(hint).items()
        }
    if origin is Literal:
        return set(arguments)
    if origin in (Union, UnionType):
        return ("one of", sorted(map(describe_type, arguments), key=str))
    if origin is list:
        return ("list of", describe_type(arguments[0]))
    if origin is tuple:
        return ("tuple of", [describe_type(argument) for argument in arguments])
    if origin is dict:
        return ("map to", describe_type(arguments[1]))
    return JSON_TYPES[hint]


def describe_schema(schema, document):
    def describe(part):
        return describe_schema(part, document)

    schema = resolve({} if schema is True else schema, document)
    if "properties" in schema:
        return dict(describe_field(name, schema, document) for name in schema["properties"])
    if "enum" in schema or "const" in schema:
        return set(schema.get("enum") or [schema["const"]])
    if "anyOf" in schema:
        return ("one of", sorted(map(describe, schema["anyOf"]), key=str))
    if "prefixItems" in schema:
        return ("tuple of", [describe(item) for item in schema["prefixItems"]])
    if schema.get("type") == "array":
        return ("list of", describe(schema["items"]))
    if schema.get("type") == "object":
        return ("map to", describe(schema["additionalProperties"]))
    return schema.get("type", "any")


def describe_field(name, owner, document):
    field = owner["properties"][name]
    if name in owner.get("required", ()) or not leaves_out_defaults(owner):
        return name, describe_schema(field, document)
    if "anyOf" in field and field["default"] is None:  # So it is never sent as null.
        (field,) = [option for option in field["anyOf"] if option != {"type": "null"}]
    return f"{name}?", describe_schema(field, document)


def leaves_out_defaults(schema):
    """Return whether a schema is that of a `Value`. Any other model sends every field, which OpenAPI does not say."""
    classes = Value.__subclasses__()
    for value_class in classes:
        classes += value_class.__subclasses__()
        if value_class.__name__ == schema["title"] and value_class.model_fields.keys() == schema["properties"].keys():
            return True
    return False


def differences(client, daemon, place):
    """Yield a sentence for each field in which two descriptions differ."""
    match client, daemon:
        case dict(), dict():
            for name in client | daemon:
                yield from differences(client.get(name, "absent"), daemon.get(name, "absent"), f"{place}.{name}")
        case ("list of", client_item), ("list of", daemon_item):
            yield from differences(client_item, daemon_item, f"{place}[]")
        case _ if client != daemon:
            yield f"{place} is {client} in the client, and {daemon} in the daemon."


async def test_every_route_has_a_method_and_every_method_a_route(document, requests):
    assert by_route(document, requests).keys() == operations(document).keys()


async def test_the_methods_can_give_every_parameter_and_no_other(document, requests):
    for route, sent_requests in by_route(document, requests).items():
        operation = operations(document)[route]
        query_names = {parameter["name"] for parameter in operation["parameters"] if parameter["in"] == "query"}
        assert {name for sent in sent_requests for name in sent.query_names} == query_names, route

        body = json_schema_of(operation.get("requestBody", {}), document)
        if "properties" in body:
            assert {name for sent in sent_requests for name in sent.body} == body["properties"].keys(), route


async def test_each_method_is_typed_as_its_response_is(document, requests):
    compared = set()
    drift = []
    for route, sent_requests in by_route(document, requests).items():
        (success,) = [part for status, part in operations(document)[route]["responses"].items() if status != "default"]
        schema = json_schema_of(success, document)
        for sent in sent_requests:
            is_paging = get_origin(sent.return_type) is Iterator
            if not schema or is_paging or sent.return_type is NoneType:
                continue
            expected = describe_schema(schema, document)
            if not is_typeddict(sent.return_type):
                (expected,) = expected.values()  # The method unwraps a response of one field.
            drift += differences(describe_type(sent.return_type), expected, f"{sent.method_name}()")
            compared.add(sent.return_type)
    assert not drift, "\n".join(drift)
    assert {types.Session, types.DaemonStatus, list[types.Message]} <= compared


@pytest.mark.parametrize(
    "fields",
    [
        {"name": str, "ok": bool},
        {"name": str, "ok": bool, "detail": str, "more": str},
        {"name": str, "ok": int, "detail": str},
        {"name": str, "ok": bool, "detail": str | None},
        {"name": str, "ok": bool, "detail": NotRequired[str]},
        {"name": Literal["disk"], "ok": bool, "detail": str},
    ],
)
def test_the_comparison_notices_each_kind_of_drift(fields):
    schema = describe_schema(Check.model_json_schema(), document={})
    assert not list(differences(describe_type(types.Check), schema, "check"))
    assert list(differences(describe_type(TypedDict("Drifted", fields)), schema, "check"))
