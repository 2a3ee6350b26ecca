"""Elicitation: a server's form or link, put to the user one prompt at a time. Start at `elicit`."""

import json
from typing import Any, NamedTuple

from infinity_daemon.core.inputs import Question
from infinity_daemon.core.values import clip, parse_json
from infinity_daemon.mcp.call import RunningCall
from infinity_daemon.tools.arguments import ArgumentChecker

MAX_FIELDS = 50
MAX_CHOICES = 200
LONGEST_TEXT = 4_000
LONGEST_CHOICE = 200
TYPE_HINTS = {"integer": "a whole number", "number": "a number", "array": "a list, with commas between the items"}
Field = dict[str, Any]
"""The JSON schema of one field of a form."""


class _Refused(Exception):
    """The form gets no answer. The message is MCP's word for why: "decline" by the user, or else "cancel"."""


class _Option(NamedTuple):
    label: str
    value: Any


async def elicit(call: RunningCall, server: str, request: dict[str, Any]) -> dict[str, Any]:
    """Return the result of an `elicitation/create`. Raises ValueError for a form that cannot be asked."""
    # The server's name comes first, so that it cannot pass its question off as one of ours.
    heading = f"{server} asks: {clip(request['message'], LONGEST_TEXT)}"
    url = request.get("url")
    if url and (not url.startswith(("https://", "http://")) or len(url) > LONGEST_TEXT):
        raise ValueError("its link is not a web address")
    try:
        async with call.asking:
            if url:
                await _choose(call, f"{heading}\nIf you agree, open {url}", ["Done"])
                return {"action": "accept"}
            return {"action": "accept", "content": await _fill_in(call, heading, request["requestedSchema"])}
    except _Refused as refusal:
        return {"action": str(refusal)}


async def _fill_in(call: RunningCall, heading: str, schema: dict[str, Any]) -> dict[str, Any]:
    ArgumentChecker(schema)  # It raises ValueError if the schema is invalid.
    fields = schema.get("properties", {})
    if len(fields) > MAX_FIELDS:
        raise ValueError(f"it has over {MAX_FIELDS} fields")
    while True:
        given = {}
        for name, field in fields.items():
            label = ": ".join(filter(None, (field.get("title", name), field.get("description"))))
            text = f"{heading}\n{clip(label, LONGEST_TEXT)}"
            given[name] = await _ask_field(call, text, field, is_required=name in schema.get("required", ()))
        # A single answer needs no review. A default does, since dismissing a prompt for text gives that too.
        if len(given) == 1 and None not in given.values():
            return given

        values = {name: fields[name].get("default") if value is None else value for name, value in given.items()}
        values = {name: value for name, value in values.items() if value is not None}
        review = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in values.items()]
        choices = ["Send", "Start again"] if fields else ["Accept"]
        if await _choose(call, "\n".join([heading, *review]), choices) == 0:
            return values


async def _ask_field(call: RunningCall, text: str, field: Field, *, is_required: bool) -> Any:
    """Return the value that the user gave, or None if they left it to its default or skipped it."""
    if 0 < len(_options_of(field)) <= MAX_CHOICES:
        return await _ask_to_pick(call, text, field, is_required=is_required)
    return await _ask_to_type(call, text, field, is_required=is_required)


def _options_of(field: Field) -> list[_Option]:
    if field.get("type") == "boolean":
        return [_Option("Yes", True), _Option("No", False)]
    titled = field.get("oneOf") or field.get("anyOf")
    if titled:
        return [_Option(str(one.get("title", one["const"])), one["const"]) for one in titled if "const" in one]
    values = field.get("enum", ())
    labels = field.get("enumNames") or values
    return [_Option(str(label), value) for label, value in zip(labels, values, strict=False)]


async def _choose(call: RunningCall, text: str, choices: list[str]) -> int:
    """Return the index of the user's choice. Raises _Refused if they decline."""
    shown = (*(clip(choice, LONGEST_CHOICE) for choice in choices), "Decline")
    decline = len(choices)
    # Dismissing a prompt takes its default, so that is always to decline.
    selected = await call.ask(Question(kind="choice", text=text, choices=shown, default=decline))
    if selected is None:
        raise _Refused("cancel")
    if not isinstance(selected, int) or selected == decline:
        raise _Refused("decline")
    return selected


async def _ask_to_pick(call: RunningCall, text: str, field: Field, *, is_required: bool) -> Any:
    options = []
    for option in _options_of(field):
        if option.value == field.get("default"):
            options.append(_Option(f"{option.label} (suggested)", option.value))
        else:
            options.append(option)
    if not is_required:
        options.append(_Option("Skip", None))
    selected = await _choose(call, text, [option.label for option in options])
    return options[selected].value


async def _ask_to_type(call: RunningCall, text: str, field: Field, *, is_required: bool) -> Any:
    find_problem = ArgumentChecker(field).problem
    text += clip(f"\n{_typing_instructions(field, is_required=is_required)}", LONGEST_TEXT)
    complaint = ""
    while True:
        typed = await call.ask(Question(kind="input", text=text + complaint))
        if not isinstance(typed, str):
            raise _Refused("cancel")
        if not typed.strip():
            if is_required and field.get("default") is None:
                raise _Refused("decline")
            return None
        value = _parse_typed(typed, field.get("type"))
        problem = find_problem(value)
        if problem is None:
            return value
        complaint = f"\nThat will not do: {problem.removeprefix('arguments: ')}."


def _typing_instructions(field: Field, *, is_required: bool) -> str:
    wanted = field.get("format") or TYPE_HINTS.get(str(field.get("type")), "text")
    items = [str(option.value) for option in _options_of(field.get("items", {}))]
    if items:
        wanted = f"{wanted}: {', '.join(items)}"
    if field.get("default") is not None:
        return f"Type {wanted}. Leave it empty for {json.dumps(field['default'])}."
    if is_required:
        return f"Type {wanted}. Leave it empty to decline."
    return f"Type {wanted}. Leave it empty to skip."


def _parse_typed(typed: str, json_type: Any) -> Any:
    if json_type == "array":
        return [item.strip() for item in typed.split(",") if item.strip()]
    if json_type not in ("integer", "number"):
        return typed
    try:
        return parse_json(typed)
    except ValueError:
        return typed  # The check then says what is wrong with it.
