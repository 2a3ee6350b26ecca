"""Tool schemas as each provider accepts them.

One schema that a provider refuses would fail every request. So what it might refuse is rewritten, or moved into the
description, where the model still reads it. Calls are checked against the tool's own schema either way.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from infinity_daemon.models.draft import Json
from infinity_daemon.models.encoding import to_json

MAX_INLINED = 200
"""References that are written out in one schema for Gemini. A few that nest can otherwise make millions."""

_ONE = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_SEVERAL = ("anyOf", "oneOf", "allOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_PLAIN_PATTERN = re.compile(r"\^(?!.*\(\?)[^\\]*\$")
_CLAUDE_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_GEMINI_KEYWORDS = {
    *("type", "description", "title", "nullable", "enum", "default", "anyOf", "properties", "required", "items"),
    *("minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern"),
}


def portable(schema: Json) -> Json:
    """Draft 2020-12, with no pattern that a server's own engine may fail on, and a plain object at the root."""
    return _into_words(_modern(schema), ["enum", "const", "not"])


def for_claude(schema: Json) -> Json:
    """Claude also refuses an argument with an unusual name."""
    schema = portable(schema)
    named = schema.get("properties", {})
    odd = {name: value for name, value in named.items() if not _CLAUDE_PROPERTY.fullmatch(name)}
    if not odd:
        return schema
    plain = {name: value for name, value in named.items() if name not in odd}
    schema |= {"properties": plain, "additionalProperties": True, "further properties": odd}
    return _into_words(schema, ["further properties"])


def for_gemini(schema: Json) -> Json:
    """The subset of OpenAPI that every Gemini model takes: no references, one type each, enums of strings."""
    root, inlined = portable(schema), 0

    def narrow(node: Any, within: tuple[str, ...]) -> Json:
        nonlocal inlined
        node = dict(node) if isinstance(node, dict) else {}
        if reference := node.pop("$ref", None):
            inlined += 1
            endless = reference in within or len(within) > 10 or inlined > MAX_INLINED
            return narrow(({"type": "object"} if endless else _resolve(root, reference)) | node, (*within, reference))
        if len(node.get("allOf", ())) == 1 and isinstance(node["allOf"][0], dict):
            return narrow(node.pop("allOf")[0] | node, within)
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if isinstance(types := node.get("type"), list):
            kinds = [kind for kind in node.pop("type") if kind != "null"] or ["string"]
            node |= {"type": kinds[0]} if len(kinds) == 1 else {"anyOf": [{"type": kind} for kind in kinds]}
            node |= {"nullable": True} if "null" in types else {}
        for name in ("$defs", "definitions", "additionalProperties"):
            node.pop(name, None)
        unknown = [name for name in node if name not in _GEMINI_KEYWORDS]
        if not all(isinstance(value, str) and value for value in node.get("enum", ())):
            unknown.append("enum")
        elif "enum" in node:
            node["type"] = "string"
        if node.get("type") == "array":
            node.setdefault("items", {})
        if "required" in node:
            node["required"] = [name for name in node["required"] if name in node.get("properties", ())]
        return _descend(_into_words(node, unknown), lambda child: narrow(child, within))

    return narrow(root, ("#",))


def _modern(node: Any) -> Any:
    if not isinstance(node, dict):
        return node if isinstance(node, bool) else {}
    node = {name: value for name, value in node.items() if name not in ("$schema", "$id", "id", "$comment")}
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", None) or {}
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    return _descend(_into_words(node, [name for name in node if not _well_formed(name, node[name])]), _modern)


def _well_formed(name: str, value: Any) -> bool:
    match name:
        case "type":
            return bool(value) and all(kind in _TYPES for kind in (value if isinstance(value, list) else [value]))
        case "pattern":
            return isinstance(value, str) and bool(_PLAIN_PATTERN.fullmatch(value))
        case "required":
            return isinstance(value, list) and all(isinstance(n, str) for n in value) and len({*value}) == len(value)
        case "$ref":
            return isinstance(value, str) and value.startswith("#")
        case "description" | "title" | "format":
            return isinstance(value, str)
        case _ if name in _SEVERAL or name == "enum":
            return isinstance(value, list) and bool(value)
    return name not in _NAMED or isinstance(value, dict)


def _descend(node: Json, change: Callable[[Any], Any]) -> Json:
    """Change each schema that this one holds."""
    for name, value in node.items():
        if name in _ONE:
            node[name] = change(value)
        elif name in _SEVERAL:
            node[name] = [change(child) for child in value]
        elif name in _NAMED:
            node[name] = {key: change(child) for key, child in value.items()}
    return node


def _into_words(node: Json, names: list[str]) -> Json:
    moved = {name: node.pop(name) for name in names if name in node}
    if notes := "; ".join(f"{name}: {to_json(value)}" for name, value in moved.items() if value is not None):
        node["description"] = f"{node.get('description', '')} ({notes})".lstrip()
    return node


def _resolve(root: Json, reference: str) -> Json:
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}
