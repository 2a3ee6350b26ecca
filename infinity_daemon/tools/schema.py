"""Tools' names and schemas, adapted so that every provider accepts them."""

import hashlib
import re
from typing import Any

Schema = dict[str, Any]
MAX_SCHEMA_NODES = 100_000
_COMBINERS = ("anyOf", "oneOf", "allOf")
_NOT_AT_ROOT = (*_COMBINERS, "$schema", "$ref", "enum", "not")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMAS = (*_COMBINERS, "items", "prefixItems", "additionalProperties", "not")
_ACCEPTED_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def alias(name: str) -> str:
    """Return the name itself if providers accept it, and otherwise a stable, readable one."""
    if _ACCEPTED_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_-]+|^(?=[0-9-])", "_", name)
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return f"{readable[:57]}_{digest[:6]}"


def expanded_size(schema: Schema) -> int:
    """Return how many parts a schema has with its references followed, which can double it at each step."""
    sizes: dict[str, int] = {}

    def size_of(node: Any) -> int:
        if isinstance(node, list):
            return 1 + sum(map(size_of, node))
        if not isinstance(node, dict):
            return 1
        size = 1 + sum(map(size_of, node.values()))
        reference = node.get("$ref")
        if isinstance(reference, str):
            if reference not in sizes:
                sizes[reference] = 1  # This is what a reference back to itself counts.
                if reference.startswith("#/"):
                    sizes[reference] = size_of(_followed(node, schema))
            size += sizes[reference]
        return size

    return size_of(schema)


def portable(schema: Schema) -> Schema:
    """Return a schema that is at least as lenient, with a plain object at its root and `items` in each array."""
    root = {key: value for key, value in schema.items() if key not in _NOT_AT_ROOT}
    properties = dict(root.get("properties", {}))
    required = set(root.get("required", []))
    variants: dict[str, list[Any]] = {}
    for branch, always_applies in _root_branches(schema):
        for name, variant in branch.get("properties", {}).items():
            if name not in properties and variant not in variants.setdefault(name, []):
                variants[name].append(variant)
        if always_applies:
            required.update(branch.get("required", []))
    for name, found in variants.items():
        properties[name] = found[0] if len(found) == 1 else {"anyOf": found}
    root |= {"type": "object", "properties": properties}
    if required:
        root["required"] = sorted(required)
    return dict(_with_items(root))


def _root_branches(schema: Schema) -> list[tuple[Schema, bool]]:
    """Return the schemas that the root refers to or combines, each with whether it applies to every call."""
    branches = []
    if "$ref" in schema:
        branches.append((_followed({"$ref": schema["$ref"]}, schema), True))
    for combiner in _COMBINERS:
        branches += [(_followed(branch, schema), combiner == "allOf") for branch in schema.get(combiner, [])]
    return branches


def _followed(node: Any, root: Schema) -> Schema:
    """Return what a reference within the schema points to, or the node itself if it is none."""
    if isinstance(node, dict) and node.get("$ref", "").startswith("#/"):
        keys = node["$ref"].split("/")[1:]
        node = root
        for key in keys:
            node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_items(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = schema | {key: _with_items(schema[key]) for key in _SUBSCHEMAS if key in schema}
    for key in _MAPS_OF_SCHEMAS:
        if isinstance(schema.get(key), dict):
            result[key] = {name: _with_items(item) for name, item in schema[key].items()}
    if "array" in schema.get("type", ()) and not isinstance(result.get("items"), dict):
        result["items"] = {}
    return result
