"""Files that go with a message. Start at `read_attachment`."""

import base64
import mimetypes
import os
from collections.abc import Sequence
from typing import NamedTuple

from infinity_daemon.client.types import Image
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.text_input import decode_text
from infinity_daemon.frontends.wording import fenced

MAX_FILE_BYTES = 16 * 2**20
NOT_TEXT_CURE = "Save it as UTF-8, or name it in the message, for the agent to open with its tools."


class Attachment(NamedTuple):
    name: str
    content: str | Image


class OutgoingMessage(NamedTuple):
    text: str
    images: list[Image]

    @property
    def is_empty(self) -> bool:
        return not self.text and not self.images


def read_attachment(path: str) -> Attachment:
    """Read a file to attach. Its name says whether it is an image, and any other must be text. Raises BadInput."""
    name = os.fsencode(path).decode(errors="replace")  # The name is only a label, so any bytes will do.
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot attach {name}: {error.strerror}. Name a file that you can read.") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{name} is over {MAX_FILE_BYTES // 2**20} MiB. Name it in the message, for the agent to open.")
    media_type = _image_type(name)
    if media_type:
        return Attachment(name, Image(media_type=media_type, data=base64.b64encode(data).decode()))
    return Attachment(name, decode_text(data, os.path.basename(name), NOT_TEXT_CURE))


def compose(text: str, attachments: Sequence[Attachment]) -> OutgoingMessage:
    """Return a message with the attached images, and with the attached texts after its own."""
    paragraphs = [text] if text else []
    images = []
    for name, content in attachments:
        if isinstance(content, str):
            paragraphs.append(f"Attached file {name}:\n{fenced(content)}")
        else:
            images.append(content)
    return OutgoingMessage("\n\n".join(paragraphs), images)


def _image_type(name: str) -> str | None:
    """Return the media type of an image's name. SVG is sent as the text that it is."""
    if name.lower().endswith(".webp"):  # Python before 3.13 does not know it.
        return "image/webp"
    media_type, _ = mimetypes.guess_type(name)
    if media_type and media_type.startswith("image/") and media_type != "image/svg+xml":
        return media_type
    return None
