"""Tool schemas as each provider accepts them: `portable`, `for_claude` and `for_gemini`.

One schema that a provider refuses would fail every request. So what it might refuse is rewritten, or moved into the
description, where the model still reads it. Calls are checked against the tool's own schema either way.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from infinity_daemon.models.json_text import JsonObject, to_json

MAX_INLINED_REFERENCES = 200
"""How many references are written out in one schema for Gemini. A few that nest can otherwise make millions."""
MAX_REFERENCE_DEPTH = 10

# The keywords that hold other schemas, by the shape of their value.
_SCHEMA_KEYWORDS = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_SCHEMA_LIST_KEYWORDS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")

_METADATA_KEYWORDS = ("$schema", "$id", "id", "$comment")
_TYPE_NAMES = ("object", "array", "string", "number", "integer", "boolean", "null")
_PORTABLE_PATTERN = re.compile(r"\^(?!.*\(\?)[^\\]*\$")
"""Matches a pattern that every engine takes: anchored at both ends, with no escapes and no lookarounds."""
_CLAUDE_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_GEMINI_KEYWORDS = {
    *("type", "description", "title", "nullable", "enum", "default", "anyOf", "properties", "required", "items"),
    *("minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern"),
}


def portable(schema: JsonObject) -> JsonObject:
    """Return the schema as draft 2020-12, with a plain object at its root and no pattern that a server may fail on."""
    root: JsonObject = _to_draft_2020(schema)
    _move_to_description(root, ["enum", "const", "not"])
    return root


def for_claude(schema: JsonObject) -> JsonObject:
    """Return the portable schema, less the arguments whose unusual names Claude refuses."""
    root = portable(schema)
    accepted = {}
    refused = {}
    for name, argument in root.get("properties", {}).items():
        if _CLAUDE_PROPERTY_NAME.fullmatch(name):
            accepted[name] = argument
        else:
            refused[name] = argument
    if refused:
        root["properties"] = accepted
        root["additionalProperties"] = True
        root["further properties"] = refused
        _move_to_description(root, ["further properties"])
    return root


def for_gemini(schema: JsonObject) -> JsonObject:
    """Return the subset of OpenAPI that every Gemini model takes: no references, one type each, enums of strings."""
    root = portable(schema)
    return _GeminiConverter(root).convert(root, open_references=("#",))


class _GeminiConverter:
    """Converts one schema for Gemini, and counts the references that it writes out."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._inlined_references = 0

    def convert(self, original: Any, open_references: tuple[str, ...]) -> JsonObject:
        """Convert a part of the schema. `open_references` are those that were followed to reach it."""
        if not isinstance(original, dict):  # Gemini has no boolean schemas.
            return {}
        schema = dict(original)
        reference = schema.pop("$ref", None)
        if reference:
            target = self._target_of(reference, open_references)
            return self.convert(target | schema, (*open_references, reference))
        match schema.get("allOf"):
            case [dict(only_part)]:
                del schema["allOf"]
                return self.convert(only_part | schema, open_references)

        _keep_to_gemini_keywords(schema)
        _replace_subschemas(schema, lambda subschema: self.convert(subschema, open_references))
        return schema

    def _target_of(self, reference: str, open_references: tuple[str, ...]) -> JsonObject:
        """Return what to write in place of a reference: any object, where following it might not end."""
        self._inlined_references += 1
        is_too_deep = reference in open_references or len(open_references) > MAX_REFERENCE_DEPTH
        if is_too_deep or self._inlined_references > MAX_INLINED_REFERENCES:
            return {"type": "object"}

        target: Any = self._root
        for escaped_name in unquote(reference).split("/")[1:]:
            target = target.get(escaped_name.replace("~1", "/").replace("~0", "~"))
            if not isinstance(target, dict):
                return {}
        return dict(target)


def _keep_to_gemini_keywords(schema: JsonObject) -> None:
    """Rewrite, in place, the keywords of one schema that Gemini lacks. Its subschemas are left as they are."""
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(schema.get("type"), list):
        _split_type_list(schema)
    for keyword in ("$defs", "definitions", "additionalProperties"):
        schema.pop(keyword, None)

    unsupported = [keyword for keyword in schema if keyword not in _GEMINI_KEYWORDS]
    if "enum" in schema:
        if all(isinstance(value, str) and value for value in schema["enum"]):
            schema["type"] = "string"
        else:
            unsupported.append("enum")
    if schema.get("type") == "array":
        schema.setdefault("items", {})
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name in schema.get("properties", ())]
    _move_to_description(schema, unsupported)


def _split_type_list(schema: JsonObject) -> None:
    """Replace a list of types by one type or an `anyOf`, and `nullable`."""
    listed_types = schema.pop("type")
    value_types = [name for name in listed_types if name != "null"] or ["string"]
    if len(value_types) == 1:
        schema["type"] = value_types[0]
    else:
        schema["anyOf"] = [{"type": name} for name in value_types]
    if "null" in listed_types:
        schema["nullable"] = True


def _to_draft_2020(original: Any) -> Any:
    """Return a copy of a schema of any draft as one of draft 2020-12."""
    if isinstance(original, bool):
        return original
    if not isinstance(original, dict):
        return {}
    schema = {keyword: value for keyword, value in original.items() if keyword not in _METADATA_KEYWORDS}

    # Up to draft 2019-09, a list of `items` describes a tuple.
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", None) or {}
    # In draft 4, an exclusive bound is a flag beside the bound.
    for exclusive_keyword, bound_keyword in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive_keyword), bool):
            is_exclusive = schema.pop(exclusive_keyword)
            if is_exclusive and bound_keyword in schema:
                schema[exclusive_keyword] = schema.pop(bound_keyword)

    _move_to_description(schema, [keyword for keyword, value in schema.items() if not _is_portable(keyword, value)])
    _replace_subschemas(schema, _to_draft_2020)
    return schema


def _is_portable(keyword: str, value: Any) -> bool:
    """Tell whether every provider takes this value for this keyword."""
    match keyword:
        case "type" if isinstance(value, list):
            return bool(value) and all(name in _TYPE_NAMES for name in value)
        case "type":
            return value in _TYPE_NAMES
        case "pattern":
            return isinstance(value, str) and bool(_PORTABLE_PATTERN.fullmatch(value))
        case "required":
            is_list_of_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
            return is_list_of_names and len(set(value)) == len(value)
        case "$ref":
            return isinstance(value, str) and value.startswith("#")
        case "description" | "title" | "format":
            return isinstance(value, str)
    if keyword in _SCHEMA_LIST_KEYWORDS or keyword == "enum":
        return isinstance(value, list) and bool(value)
    if keyword in _SCHEMA_MAP_KEYWORDS:
        return isinstance(value, dict)
    return True


def _replace_subschemas(schema: JsonObject, convert: Callable[[Any], Any]) -> None:
    """Replace, in place, each schema that this one holds by its conversion."""
    for keyword, value in schema.items():
        if keyword in _SCHEMA_KEYWORDS:
            schema[keyword] = convert(value)
        elif keyword in _SCHEMA_LIST_KEYWORDS:
            schema[keyword] = [convert(subschema) for subschema in value]
        elif keyword in _SCHEMA_MAP_KEYWORDS:
            schema[keyword] = {name: convert(subschema) for name, subschema in value.items()}


def _move_to_description(schema: JsonObject, keywords: list[str]) -> None:
    """Remove these keywords from the schema, and tell their values in its description."""
    notes = []
    for keyword in keywords:
        value = schema.pop(keyword, None)
        if value is not None:
            notes.append(f"{keyword}: {to_json(value)}")
    if notes:
        description = schema.get("description", "")
        schema["description"] = f"{description} ({'; '.join(notes)})".lstrip()
