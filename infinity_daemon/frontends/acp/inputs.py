"""What an editor gives, as the socket API takes it: a prompt's blocks, and its MCP servers."""

import base64
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from acp import schema

from infinity_daemon.client.types import Image
from infinity_daemon.content.attachment import Attachment
from infinity_daemon.content.document_kinds import document_kind
from infinity_daemon.errors import BadInput

MAX_CHECKED_CHARACTERS = 16 * 2**20

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
Server = schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer | schema.McpServerStdio


class EditorMessage(NamedTuple):
    text: str
    images: list[Image]
    attachments: list[Attachment]


def message_of(blocks: Sequence[Block]) -> EditorMessage:
    """Return a prompt as a message. A resource is named where it stands, and is attached if it has come along."""
    words = ""
    attachments: list[Attachment] = []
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
                    attachments.append(Attachment(piece, resource.text.encode(errors="replace")))
                elif media_type.startswith("image/"):
                    images.append(Image(media_type=media_type, data=resource.blob))
                else:
                    attachments += _attachments_in(resource, piece)
            case _:
                raise BadInput("Audio cannot be sent. Send text, images or files.")
        if words[-1:].strip() and piece[:1].strip():
            words += " "  # Neither side of the join has white space.
        words += piece
    return EditorMessage(words, images, attachments)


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
            raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8, and attach it again.") from None


def _attachments_in(resource: schema.BlobResourceContents, name: str) -> list[Attachment]:
    """Return a document or a text as an attachment. Any other local file goes only by its path."""
    try:
        data = base64.b64decode(resource.blob)
    except ValueError:
        raise BadInput(f"The editor has sent {name} in broken base64. Attach it again.") from None
    if document_kind(data) or (resource.mime_type or "").startswith("text/"):
        return [Attachment(name, data)]
    if not resource.uri.startswith("file:"):
        raise BadInput(f"{name} is not UTF-8 text, a document or an image. Save it, and name the file instead.")
    return []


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
