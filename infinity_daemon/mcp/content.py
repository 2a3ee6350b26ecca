"""What an MCP server returns, as the text and images of a result."""

import base64
import json
from typing import Any

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import Image, parse_json

Part = str | Image


def from_call(result: dict[str, Any]) -> ToolResult:
    """Convert the result of `tools/call`."""
    parts = [_block_as_part(block) for block in result.get("content", ())]
    structured = result.get("structuredContent")
    if structured is not None and not _is_also_in_texts(structured, _texts_in(parts)):
        parts.append(json.dumps(structured, ensure_ascii=False))
    return _join(parts, is_error=result.get("isError", False))


def from_resource(result: dict[str, Any]) -> ToolResult:
    """Convert the result of `resources/read`."""
    resources = result["contents"]
    return _join([_resource_as_part(resource, with_uri=len(resources) > 1) for resource in resources])


def describe_resource(resource: dict[str, Any]) -> str:
    """Return one line on a listed resource, a template or a link."""
    facts = (
        resource.get("uri") or resource.get("uriTemplate"),
        resource.get("title") or resource.get("name"),
        resource.get("mimeType"),
        resource.get("description"),
    )
    return " | ".join(filter(None, facts))


def _texts_in(parts: list[Part]) -> list[str]:
    return [part for part in parts if isinstance(part, str)]


def _join(parts: list[Part], *, is_error: bool = False) -> ToolResult:
    text = "\n".join(_texts_in(parts))
    if is_error and not text.startswith("Error"):  # Not every provider has a flag for it.
        text = f"Error: {text or 'The tool failed, and did not say why.'}"
    return ToolResult(text=text, error=is_error, images=tuple(part for part in parts if isinstance(part, Image)))


def _block_as_part(block: dict[str, Any]) -> Part:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "image":
            return Image(media_type=block["mimeType"], data=block["data"])
        case "resource":
            return _resource_as_part(block["resource"], with_uri=True)
        case "resource_link":
            return f"[Link to a resource: {describe_resource(block)}]"
        case other:
            return f"[Content of the type {block.get('mimeType', other)} is left out.]"


def _resource_as_part(resource: dict[str, Any], *, with_uri: bool) -> Part:
    uri = resource["uri"]
    media_type = resource.get("mimeType", "")
    text = resource.get("text")
    if text is None:
        blob = resource["blob"]
        if media_type.startswith("image/") and not media_type.endswith("xml"):  # A model reads an SVG as text.
            return Image(media_type=media_type, data=blob)
        try:
            text = base64.b64decode(blob).decode()
        except ValueError:
            return f"[{uri} is left out: it is {media_type or 'binary'}, about {len(blob) * 3 // 4:,} bytes.]"
    if with_uri:
        return f"[{uri}]\n{text}"
    return str(text)


def _is_also_in_texts(structured: Any, texts: list[str]) -> bool:
    """Whether the texts say the same as the structured content, as they do with most servers."""
    if not texts:
        return False
    values = [_parse_if_json(text) for text in texts]
    # Some servers split a list into one text for each item.
    said_in_texts = [*texts, *values, texts, values]
    if structured in said_in_texts:
        return True
    # Some wrap the value, as in {"result": ...}.
    is_wrapped = isinstance(structured, dict) and len(structured) == 1
    return is_wrapped and next(iter(structured.values())) in said_in_texts


def _parse_if_json(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return text
