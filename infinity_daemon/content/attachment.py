"""`Attachment`: a file that goes with a message. The command line imports this, so it imports little."""

import os
from typing import NamedTuple, Self

from infinity_daemon.content.document_kinds import document_kind, misnamed_document
from infinity_daemon.content.plain_text import decode_text
from infinity_daemon.errors import BadInput

MAX_ATTACHMENT_BYTES = 16 * 2**20
NOT_TEXT_CURE = "Save it as UTF-8, or name it in the message, for the agent to open with its tools."


class Attachment(NamedTuple):
    """A PDF, a Word, Excel or PowerPoint file, or UTF-8 text. Its content says which, and its name is only a label."""

    name: str
    data: bytes

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file. Raises BadInput if it cannot be read or is too large."""
        name = os.fsencode(path).decode(errors="replace")
        try:
            with open(path, "rb") as file:
                attachment = cls(name, file.read(MAX_ATTACHMENT_BYTES + 1))
        except OSError as error:
            raise BadInput(f"Cannot attach {name}: {error.strerror}. Name a file that you can read.") from None
        attachment._check_size()
        return attachment

    def plain_text(self) -> str | None:
        """Return its text, or None if it is a document. Raises BadInput if it is neither, or is too large."""
        self._check_size()
        if document_kind(self.data):
            return None
        file_name = os.path.basename(self.name)
        try:
            return decode_text(self.data, file_name, NOT_TEXT_CURE)
        except BadInput as error:
            raise BadInput(misnamed_document(file_name) or str(error)) from None

    def _check_size(self) -> None:
        if len(self.data) > MAX_ATTACHMENT_BYTES:
            raise BadInput(
                f"{self.name} is over {MAX_ATTACHMENT_BYTES // 2**20} MiB. "
                "Name it in the message, for the agent to open."
            )
