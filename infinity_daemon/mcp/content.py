"""What an MCP server returns, as the text and images of a result."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import Image, parse_json

Part = str | Image


def from_call(result: dict[str, Any]) -> ToolResult:
    parts = [_block(block) for block in result.get("content", ())]
    structured = result.get("structuredContent")
    if structured is not None and not _repeats(structured, [part for part in parts if isinstance(part, str)]):
        parts.append(json.dumps(structured, ensure_ascii=False))
    return _joined(parts, error=result.get("isError", False))


def from_resource(result: dict[str, Any]) -> ToolResult:
    contents = result["contents"]
    return _joined(_resource(one, named=len(contents) > 1) for one in contents)


def describe(resource: dict[str, Any]) -> str:
    """One line on a listed resource, a template or a link."""
    facts = (resource.get("title") or resource.get("name"), resource.get("mimeType"), resource.get("description"))
    return " | ".join(filter(None, (resource.get("uri") or resource.get("uriTemplate"), *facts)))


def _joined(parts: Iterable[Part], *, error: bool = False) -> ToolResult:
    parts = list(parts)
    text = "\n".join(part for part in parts if isinstance(part, str))
    if error and not text.startswith("Error"):  # Not every provider has a flag for it.
        text = f"Error: {text or 'The tool failed, and did not say why.'}"
    return ToolResult(text=text, error=error, images=tuple(part for part in parts if isinstance(part, Image)))


def _block(block: dict[str, Any]) -> Part:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "image":
            return Image(media_type=block["mimeType"], data=block["data"])
        case "resource":
            return _resource(block["resource"], named=True)
        case "resource_link":
            return f"[Link to a resource: {describe(block)}]"
        case other:
            return f"[Content of the type {block.get('mimeType', other)} is left out.]"


def _resource(resource: dict[str, Any], *, named: bool) -> Part:
    uri, kind, text = resource["uri"], resource.get("mimeType", ""), resource.get("text")
    if text is None:
        if kind.startswith("image/") and not kind.endswith("xml"):
            return Image(media_type=kind, data=resource["blob"])
        try:
            text = base64.b64decode(resource["blob"]).decode()
        except ValueError:
            return f"[{uri} is left out: it is {kind or 'binary'}, about {len(resource['blob']) * 3 // 4:,} bytes.]"
    return f"[{uri}]\n{text}" if named else str(text)


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Most servers give the same data as text too, some after wrapping it as {"result": ...} or splitting a list."""
    values = [_parsed(text) for text in texts]
    wrapped = list(structured.values()) if isinstance(structured, dict) and len(structured) == 1 else []
    return bool(texts) and any(data in (*texts, *values, texts, values) for data in (structured, *wrapped))


def _parsed(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return text
