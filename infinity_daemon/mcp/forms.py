"""Elicitation: a server's form or link, put to the user one prompt at a time."""

import json
from typing import Any

from infinity_daemon.core.inputs import Question
from infinity_daemon.core.values import clip, parse_json
from infinity_daemon.mcp.call import Call
from infinity_daemon.tools.arguments import ArgumentChecker

MAX_FIELDS = 50
MAX_CHOICES = 200
LONGEST_TEXT = 4_000
_HINTS = {"integer": "a whole number", "number": "a number", "array": "a list, with commas between the items"}


class _Refused(Exception):
    """With MCP's word for how: "decline" by the user, or "cancel" when no answer came."""


async def elicit(call: Call, server: str, request: dict[str, Any]) -> dict[str, Any]:
    """The result of an `elicitation/create`. Raises ValueError for a form that cannot be asked."""
    # The server's name comes first, so that it cannot pass its question off as one of ours.
    heading = f"{server} asks: {clip(request['message'], LONGEST_TEXT)}"
    try:
        async with call.asking:
            if url := request.get("url"):
                if not url.startswith(("https://", "http://")) or len(url) > LONGEST_TEXT:
                    raise ValueError("its link is not a web address")
                await _choose(call, f"{heading}\nIf you agree, open {url}", ["Done"])
                return {"action": "accept"}
            return {"action": "accept", "content": await _fill_in(call, heading, request["requestedSchema"])}
    except _Refused as refusal:
        return {"action": str(refusal)}


async def _fill_in(call: Call, heading: str, schema: dict[str, Any]) -> dict[str, Any]:
    ArgumentChecker(schema)
    fields, required = schema.get("properties", {}), schema.get("required", ())
    if len(fields) > MAX_FIELDS:
        raise ValueError(f"it has over {MAX_FIELDS} fields")
    while True:
        values = {}
        for name, field in fields.items():
            label = ": ".join(filter(None, (field.get("title", name), field.get("description"))))
            text = f"{heading}\n{clip(label, LONGEST_TEXT)}"
            ask = _pick if 0 < len(_options(field)) <= MAX_CHOICES else _type_in
            if (value := await ask(call, text, field, required=name in required)) is not None:
                values[name] = value
        if len(fields) == 1 and values:
            return values
        review = "".join(f"\n{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
        if await _choose(call, heading + review, ["Send", "Start again"] if fields else ["Accept"]) == 0:
            return values


def _options(field: dict[str, Any]) -> list[tuple[str, Any]]:
    if field.get("type") == "boolean":
        return [("Yes", True), ("No", False)]
    if titled := field.get("oneOf") or field.get("anyOf"):
        return [(str(one.get("title", one["const"])), one["const"]) for one in titled if "const" in one]
    values = field.get("enum", ())
    return [(str(name), value) for name, value in zip(field.get("enumNames") or values, values, strict=False)]


async def _choose(call: Call, text: str, choices: list[str]) -> int:
    """Dismissing a prompt takes its default, so that is always to decline."""
    shown = (*(clip(choice, 200) for choice in choices), "Decline")
    selected = await call.ask(Question(kind="choice", text=text, choices=shown, default=len(choices)))
    if not isinstance(selected, int) or selected == len(choices):
        raise _Refused("cancel" if selected is None else "decline")
    return selected


async def _pick(call: Call, text: str, field: dict[str, Any], *, required: bool) -> Any:
    default = field.get("default")
    options = [(f"{name} (suggested)" if value == default else name, value) for name, value in _options(field)]
    options += [] if required else [("Skip", default)]
    return options[await _choose(call, text, [name for name, _ in options])][1]


async def _type_in(call: Call, text: str, field: dict[str, Any], *, required: bool) -> Any:
    kind, default, check = field.get("type"), field.get("default"), ArgumentChecker(field).problem
    items = [str(value) for _, value in _options(field.get("items", {}))]
    hint = field.get("format") or _HINTS.get(str(kind), "text")
    blank = f"for {json.dumps(default)}" if default is not None else "to decline" if required else "to skip"
    text += clip(f"\nType {hint}{': ' if items else ''}{', '.join(items)}. Leave it empty {blank}.", LONGEST_TEXT)
    complaint = ""
    while isinstance(typed := await call.ask(Question(kind="input", text=text + complaint)), str):
        if not typed.strip():
            if required and default is None:
                raise _Refused("decline")
            return default
        value = _read(typed, kind)
        if (problem := check(value)) is None:
            return value
        complaint = f"\nThat will not do: {problem.removeprefix('arguments: ')}."
    raise _Refused("cancel")


def _read(typed: str, kind: Any) -> Any:
    if kind == "array":
        return [item.strip() for item in typed.split(",") if item.strip()]
    try:
        return parse_json(typed) if kind in ("integer", "number") else typed
    except ValueError:
        return typed
