"""JSON as it is written to providers: `to_json`."""

import json
from typing import Any

JsonObject = dict[str, Any]

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)


def to_json(value: Any) -> str:
    """Return compact JSON. A value of another type, such as a date from config.toml, is written as text."""
    return _ENCODER.encode(value)
