"""`Draft`: a message to which files are being attached."""

from collections.abc import Sequence

from infinity_daemon.content.attachment import Attachment
from infinity_daemon.content.documents import MAX_SCANS, read_pages
from infinity_daemon.content.plain_text import fenced
from infinity_daemon.content.readable import UnreadableContent
from infinity_daemon.core.session_info import ATTACHMENT_HEADING
from infinity_daemon.core.values import Image, clip
from infinity_daemon.errors import BadInput
from infinity_daemon.stores.base import BlobStore
from infinity_daemon.system.files import LONGEST_RESULT, MAX_IMAGES, SHOWN_CHARACTERS, way_to_read_on

MAX_ATTACHMENTS = 1_000
LONGEST_WHOLE_TEXT = 2**18
LONGEST_NAME = 1_000


def typed_part(message_text: str) -> str:
    """Return a message without its attachments, whose words are not the user's."""
    return f"\n\n{message_text}".partition(f"\n\n{ATTACHMENT_HEADING}")[0]


class Draft:
    """The message gets the text of each file. Of a long one it gets the start, and the session stores the rest."""

    def __init__(self, store: BlobStore, session_id: str, text: str, images: Sequence[Image]) -> None:
        self._store = store
        self._session_id = session_id
        self.text = text
        self.images = list(images)
        self.files: list[str] = []
        """The session's files in which the model can read on."""

    async def attach(self, attachments: Sequence[Attachment]) -> None:
        """Add these files. Raises BadInput, with the name of one that cannot be read and the cause."""
        if len(attachments) > MAX_ATTACHMENTS:
            raise BadInput(f"A message has at most {MAX_ATTACHMENTS:,} attachments. Name their folder instead.")
        paragraphs = [self.text] if self.text else []
        for given in attachments:
            attachment = Attachment(clip(given.name, LONGEST_NAME), given.data)
            text = attachment.plain_text()
            if text is None:
                shown = await self._start_of_document(attachment)
            else:
                shown = await self._start_of_text(text)
            paragraphs.append(f"{ATTACHMENT_HEADING}{attachment.name}:\n{shown}")
        self.text = "\n\n".join(paragraphs)

    async def _start_of_text(self, text: str) -> str:
        if len(text) <= LONGEST_WHOLE_TEXT:
            return fenced(text)
        way = way_to_read_on(await self._keep(text.encode()), SHOWN_CHARACTERS)
        last_line = f"[The first {SHOWN_CHARACTERS:,} of {len(text):,} characters. Read on with {way}.]"
        return f"{fenced(text[:SHOWN_CHARACTERS])}\n{last_line}"

    async def _start_of_document(self, attachment: Attachment) -> str:
        room_for_scans = min(max(MAX_IMAGES - len(self.images), 0), MAX_SCANS)
        try:
            excerpt = await read_pages(attachment.data, max_scans=room_for_scans)
            if len(excerpt.pages) > LONGEST_RESULT:  # One page has all that. Only a result can be cut within a page.
                excerpt = await read_pages(attachment.data, max_pages=0)
        except UnreadableContent as error:
            raise UnreadableContent(f"Cannot attach {attachment.name}. {error}") from None
        self.images += excerpt.images
        way = ""
        if excerpt.next_page:
            way = way_to_read_on(await self._keep(attachment.data), excerpt.next_page)
        return f"{fenced(excerpt.pages)}\n{excerpt.last_line(way)}"

    async def _keep(self, data: bytes) -> str:
        file = await self._store.put_file(self._session_id, data)
        self.files.append(file)
        return file
