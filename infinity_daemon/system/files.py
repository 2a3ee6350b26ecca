"""Images and long results: moved into a session's files where they enter, and read back when they are needed."""

import base64

from infinity_daemon.content.documents import document_kind, pages_result, read_pages
from infinity_daemon.content.readable import UnreadableContent
from infinity_daemon.core.context import Context
from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import CallEvent, CallResult, Input, InputMessage, Later, ToolResult, UserMessage
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Image, shorten
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.stores.base import BlobStore
from infinity_daemon.system.images import fit_image
from infinity_daemon.tools.base import Tool, ToolContext, ToolError
from infinity_daemon.tools.fencing import part_of
from infinity_daemon.tools.function import tool

LONGEST_RESULT = 50_000
SHOWN_CHARACTERS = 24_000
MAX_IMAGES = 20


def may_need_files(content: Input) -> bool:
    """Return whether an input has something that is too large for a log."""
    match content:
        case UserMessage():
            return bool(content.images)
        case CallResult() | CallEvent():
            return bool(content.result.images) or len(content.result.text) > LONGEST_RESULT
        case Later():
            return may_need_files(content.message.content)
    return False


async def move_to_files(store: BlobStore, thread: Thread, message: InputMessage) -> InputMessage:
    """Return the same input, with what is too large for a log in files."""
    session_id = session_of(message.thread_id)
    content = message.content
    change: dict[str, object]
    if message.id in thread.seen:
        return message
    match content:
        case UserMessage():
            images, problems = await _store_images(store, session_id, content.images)
            if problems:
                raise BadInput(f"An image cannot be used: {problems[0]}.")
            change = {"images": images}
        case CallResult() | CallEvent() if content.call in thread.calls:
            change = {"result": await _store_result(store, session_id, content.result)}
        case Later():
            change = {"message": await move_to_files(store, thread, content.message)}
        case _:
            return message
    return message.model_copy(update={"content": content.model_copy(update=change)})


async def _store_result(store: BlobStore, session_id: str, result: ToolResult) -> ToolResult:
    images, problems = await _store_images(store, session_id, result.images)
    text = result.text
    file = result.file
    if len(text) > LONGEST_RESULT:
        file = await store.put_file(session_id, text.encode())
        end_of_start = SHOWN_CHARACTERS * 2 // 3
        text = shorten(text, SHOWN_CHARACTERS, f" To read on: {way_to_read_on(file, end_of_start)}")
    text += "".join(f"\n[An image is left out: {problem}.]" for problem in problems)
    return result.model_copy(update={"text": text, "file": file, "images": images})


async def _store_images(
    store: BlobStore, session_id: str, images: tuple[Image, ...]
) -> tuple[tuple[Image, ...], list[str]]:
    """Return the images as files, and what is wrong with those that are left out."""
    stored = []
    problems = []
    if len(images) > MAX_IMAGES:
        problems.append(f"only {MAX_IMAGES} fit in one message")
    for image in images[:MAX_IMAGES]:
        if image.file:
            stored.append(image)
            continue
        try:
            media_type, data = await fit_image(image.data)
        except ValueError as error:
            problems.append(str(error))
        else:
            stored.append(Image(media_type=media_type, file=await store.put_file(session_id, data)))
    return tuple(stored), problems


async def load_images(store: BlobStore, thread_id: str, context: Context) -> None:
    """Give the context's images their data."""

    async def with_data(image: Image) -> Image:
        data = await store.get_file(session_of(thread_id), image.file)
        return image.model_copy(update={"data": base64.b64encode(data).decode()})

    for message in context.unloaded.copy():
        try:
            message.images = tuple([await with_data(image) for image in message.images])
        except NotFound:
            message.images = ()
            message.text += "\n[Its images are no longer stored.]"
        context.unloaded = [other for other in context.unloaded if other is not message]


def way_to_read_on(file: str, offset: int | None) -> str:
    """Return the call that reads on in one of the session's files."""
    return f'read_result(file="{file}", offset={offset})'


def read_result_tool(store: BlobStore) -> Tool:
    @tool(read_only=True)
    async def read_result(file: str, offset: int, context: ToolContext) -> ToolResult:
        """Read on in a result or attachment that was cut short, from that character or page."""
        data = await store.get_file(session_of(context.thread_id), file)
        if not document_kind(data):
            return ToolResult(text=_part_of_text(data.decode(errors="replace"), max(offset, 0)))
        try:
            excerpt = await read_pages(data, first_page=max(offset, 1))
        except UnreadableContent as error:
            raise ToolError(str(error)) from None
        return pages_result(excerpt, way_to_read_on(file, excerpt.next_page))

    return read_result


def _part_of_text(text: str, start: int) -> str:
    end = start + SHOWN_CHARACTERS
    part = part_of(text, start, end)
    if end >= len(text):
        return part
    return f"{part}\n\n[Read on from offset {end} of {len(text)}.]"
