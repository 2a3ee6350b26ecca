"""What an editor gives, as the socket API takes it: a prompt's blocks, and its MCP servers."""

import base64
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from infinity_daemon.client.types import Image
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.wording import fenced

MAX_CHECKED_CHARACTERS = 16 * 2**20

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
Server = schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer | schema.McpServerStdio


def message_of(blocks: Sequence[Block]) -> tuple[str, list[Image]]:
    """Return a prompt's text and images. A resource is named where it stands, and its text follows the message."""
    words = ""
    files: list[str] = []
    images: list[Image] = []
    for block in blocks:
        piece = ""
        match block:
            case schema.TextContentBlock():
                piece = block.text
            case schema.ImageContentBlock():
                images.append(Image(media_type=block.mime_type, data=block.data))
            case schema.ResourceContentBlock():
                piece = _place(block.uri)
            case schema.EmbeddedResourceContentBlock(resource=resource):
                piece = _place(resource.uri)
                media_type = resource.mime_type or ""
                if isinstance(resource, schema.TextResourceContents):
                    _check_decoded_whole(resource)
                    files.append(f"Contents of {piece}:\n{fenced(resource.text)}")
                elif media_type.startswith("image/"):
                    images.append(Image(media_type=media_type, data=resource.blob))
                elif media_type.startswith("text/"):
                    files.append(f"Contents of {piece}:\n{fenced(_decode_blob(resource.blob, piece))}")
                elif not resource.uri.startswith("file:"):
                    raise BadInput(f"{piece} is neither UTF-8 text nor an image. Save it, and name the file instead.")
            case _:
                raise BadInput("Audio cannot be sent. Send text, images or files.")
        if words[-1:].strip() and piece[:1].strip():
            words += " "  # Neither side of the join has white space.
        words += piece
    return "\n\n".join(filter(None, [words, *files])), images


def _check_decoded_whole(resource: schema.TextResourceContents) -> None:
    """Raise BadInput if the editor has read a file of another encoding as UTF-8, and so has lost characters."""
    if "\ufffd" not in resource.text or not resource.uri.startswith("file:///"):
        return
    path = unquote(urlsplit(resource.uri).path)
    if not os.path.isfile(path):
        return
    # The file itself may have that character, or the text may not have been saved yet.
    with suppress(OSError), open(path, encoding="utf-8") as file:
        try:
            file.read(MAX_CHECKED_CHARACTERS)
        except UnicodeDecodeError:
            raise _not_utf8(path) from None


def _decode_blob(blob: str, name: str) -> str:
    try:
        text = base64.b64decode(blob).decode("utf-8-sig")
    except ValueError:
        raise _not_utf8(name) from None
    if "\0" in text:  # UTF-16 without a byte order mark can pass for UTF-8.
        raise _not_utf8(name)
    return text


def _not_utf8(name: str) -> BadInput:
    return BadInput(f"{name} is not UTF-8 text. Save it as UTF-8, and attach it again.")


def _place(uri: str) -> str:
    """Return the name of a resource. A local file goes by its path, which is what tools take."""
    if not uri.startswith("file:///"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def server_list(servers: Sequence[Server]) -> dict[str, Any]:
    """Return the editor's MCP servers as rap.json would list them."""
    return {"tool_sets": [{"name": server.name, **_server_fields(server)} for server in servers]}


def _server_fields(server: Server) -> dict[str, Any]:
    match server:
        case schema.McpServerStdio():
            command = [_literal(word) for word in (server.command, *server.args)]
            return {"type": "stdio", "command": command, "env": {v.name: _literal(v.value) for v in server.env}}
        case schema.HttpMcpServer() | schema.SseMcpServer():
            headers = {header.name: _literal(header.value) for header in server.headers}
            return {"type": server.type, "url": _literal(server.url), "headers": headers}
    raise BadInput(f"The MCP server {server.name} cannot be reached through the editor. Give its command or URL.")


def _literal(text: str) -> str:
    """Return a text written so that rap.json does not expand it."""
    # Expansion happens once. So each `${` and a leading `~` becomes the default of `=`, which no variable is named.
    return re.sub(r"^~|\$(?=\{)", r"${env:=:-\g<0>}", text)
