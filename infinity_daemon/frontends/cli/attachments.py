"""Files that go with a message. Start at `Attachment.read`."""

import base64
import mimetypes
import os
from collections.abc import Sequence
from typing import NamedTuple

from infinity_daemon.client.types import Image
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.asking import argument_text
from infinity_daemon.frontends.cli.words import fenced

MAX_FILE_BYTES = 16 * 2**20


class Attachment(NamedTuple):
    name: str
    content: str | Image

    @classmethod
    def read(cls, path: str) -> "Attachment":
        """Its name says whether a file is an image. Any other must be text."""
        name = argument_text(path)
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise BadInput(f"Cannot attach {name}: {error.strerror}. Name a file that you can read.") from None
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(f"{name} is over {MAX_FILE_BYTES >> 20} MiB. Name it in the message, for the agent to open.")
        media_type = mimetypes.guess_type(name)[0] or ("image/webp" if name.lower().endswith(".webp") else "")
        if media_type.startswith("image/") and media_type != "image/svg+xml":
            return cls(name, Image(media_type=media_type, data=base64.b64encode(data).decode()))
        return cls(name, _decode_text(data, os.path.basename(name)))


def _decode_text(data: bytes, name: str) -> str:
    """Return a file's text. Raises BadInput unless it is UTF-8: another encoding is never guessed."""
    if b"\0" in data:
        raise BadInput(
            f"{name} is neither an image nor UTF-8 text, so it cannot be attached. "
            "Name it in the message, for the agent to open with its tools."
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: this is not UTF-8. Save it as UTF-8, and attach it again.") from None


def compose(text: str, attachments: Sequence[Attachment]) -> tuple[str, list[Image]]:
    """The message's text, with the text files after it, and its images."""
    files = [f"Attached file {name}:\n{fenced(content)}" for name, content in attachments if isinstance(content, str)]
    images = [content for _, content in attachments if not isinstance(content, str)]
    return "\n\n".join(filter(None, [text, *files])), images
