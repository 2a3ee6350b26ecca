"""Tools' names and schemas: checked as they were given, and adapted so that every provider accepts them."""

import hashlib
import re
from collections.abc import Callable
from itertools import islice
from typing import Any

from infinity_daemon.core.values import clip

MAX_SCHEMA_NODES = 100_000
_COMBINERS = ("anyOf", "oneOf", "allOf")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMAS = (*_COMBINERS, "items", "prefixItems", "additionalProperties", "not")


def alias(name: str) -> str:
    """The name itself if providers accept it, and otherwise a stable, readable one."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_-]+|^(?=[0-9-])", "_", name)
    return f"{readable[:57]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def checker(schema: dict[str, Any]) -> Callable[[Any], str | None]:
    """A function that says what is wrong with some arguments. Raises ValueError if the schema is invalid."""
    import jsonschema_rs  # Several megabytes, which an idle daemon can do without.

    if _expanded_size(schema, schema, {}) > MAX_SCHEMA_NODES:
        raise ValueError(f"its schema is too complex: it has over {MAX_SCHEMA_NODES:,} parts, references included")
    try:
        # Without `offline`, a reference in a schema would be fetched from the network or the disk.
        validator = jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"its schema is invalid: {clip(str(error).splitlines()[0], 300)}") from None

    def check(arguments: Any) -> str | None:
        if validator.is_valid(arguments):
            return None
        errors = islice(validator.iter_errors(arguments), 5)
        return "; ".join(
            f"{'.'.join(map(str, e.instance_path)) or 'arguments'}: {clip(e.message, 300)}" for e in errors
        )

    return check


def _expanded_size(node: Any, root: dict[str, Any], sizes: dict[str, int]) -> int:
    """References can double a schema's size at each step, and the validator's errors with it."""
    if not isinstance(node, dict | list):
        return 1
    size = 1 + sum(_expanded_size(item, root, sizes) for item in (node.values() if isinstance(node, dict) else node))
    if isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
        if reference not in sizes:
            sizes[reference] = 1  # For a reference back to itself.
            sizes[reference] = _expanded_size(_followed(node, root), root, sizes) if reference.startswith("#/") else 1
        size += sizes[reference]
    return size


def portable(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema that is at least as lenient, with a plain object at its root and `items` in each array."""
    root = {key: value for key, value in schema.items() if key not in (*_COMBINERS, "$schema", "$ref", "enum", "not")}
    properties, required = dict(root.get("properties", {})), list(root.get("required", []))
    variants: dict[str, list[Any]] = {}
    for key in ("$ref", *_COMBINERS):
        for branch in [{"$ref": schema[key]}] if key == "$ref" and key in schema else schema.get(key, []):
            branch = _followed(branch, schema)
            for name, offered in branch.get("properties", {}).items():
                if name not in root.get("properties", {}) and offered not in variants.setdefault(name, []):
                    variants[name].append(offered)
            required += branch.get("required", []) if key in ("$ref", "allOf") else []
    properties |= {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in variants.items()}
    root |= {"type": "object", "properties": properties} | ({"required": sorted(set(required))} if required else {})
    return dict(_with_items(root))


def _followed(branch: Any, root: dict[str, Any]) -> dict[str, Any]:
    if isinstance(branch, dict) and (path := branch.get("$ref", "")).startswith("#/"):
        branch = root
        for key in path.split("/")[1:]:
            branch = branch.get(key) if isinstance(branch, dict) else None
    return branch if isinstance(branch, dict) else {}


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
