"""Files that go with a message. Start at `read_attachment`."""

import base64
import mimetypes
from collections.abc import Sequence
from typing import NamedTuple

from infinity_daemon.client.types import Image
from infinity_daemon.content.attachment import Attachment
from infinity_daemon.content.document_kinds import document_kind


class OutgoingMessage(NamedTuple):
    text: str
    images: list[Image]
    attachments: list[Attachment]

    @property
    def is_empty(self) -> bool:
        return not self.text and not self.images and not self.attachments


def read_attachment(path: str) -> Attachment:
    """Read an image, a document or a text. Raises BadInput for any other file, before a message is written for it."""
    attachment = Attachment.from_path(path)
    if not _image_type(attachment):
        attachment.plain_text()
    return attachment


def compose(text: str, files: Sequence[Attachment]) -> OutgoingMessage:
    """Return a message with these files, of which the images go apart from the others."""
    message = OutgoingMessage(text, [], [])
    for file in files:
        media_type = _image_type(file)
        if media_type:
            message.images.append(Image(media_type=media_type, data=base64.b64encode(file.data).decode()))
        else:
            message.attachments.append(file)
    return message


def _image_type(file: Attachment) -> str | None:
    """Return the media type of a file that has an image's name. SVG is sent as the text that it is."""
    if document_kind(file.data):
        return None
    if file.name.lower().endswith(".webp"):  # Python before 3.13 does not know it.
        return "image/webp"
    media_type, _ = mimetypes.guess_type(file.name)
    if media_type and media_type.startswith("image/") and media_type != "image/svg+xml":
        return media_type
    return None
