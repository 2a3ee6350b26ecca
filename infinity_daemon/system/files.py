"""Images and long results: moved into a session's files where they enter, and read back when they are needed."""

import asyncio
import base64
import io
import zlib
from concurrent.futures import ThreadPoolExecutor

from infinity_daemon.core.context import Context
from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import CallEvent, CallResult, InputMessage, Later, ToolResult, UserMessage
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Image, shorten
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.stores.base import ConversationStore
from infinity_daemon.tools.base import Tool, ToolContext
from infinity_daemon.tools.function import tool

LONGEST_RESULT = 50_000
MAX_IMAGES = 20
MAX_IMAGE_SIDE = 2_000
MAX_IMAGE_BYTES = 3_700_000  # 5 MB in base64
MAX_IMAGE_PIXELS = 80_000_000
_decoder = ThreadPoolExecutor(1, "infinity-images")  # One at a time: a decoded image can take hundreds of megabytes.


async def move_to_files(store: ConversationStore, thread: Thread, message: InputMessage) -> InputMessage:
    """The same input, with what is too large for a log in files."""
    session, content = session_of(message.thread_id), message.content
    change: dict[str, object]
    match content:
        case _ if message.id in thread.seen:
            return message
        case CallResult() | CallEvent() if content.call not in thread.calls:
            return message
        case UserMessage(images=[_, *_]):
            images, problems = await _store_images(store, session, content.images)
            if problems:
                raise BadInput(f"An image cannot be used: {problems[0]}.")
            change = {"images": images}
        case CallResult(result=result) | CallEvent(result=result) if result.images or len(result.text) > LONGEST_RESULT:
            change = {"result": await _store_result(store, session, result)}
        case Later():
            change = {"message": await move_to_files(store, thread, content.message)}
        case _:
            return message
    return message.model_copy(update={"content": content.model_copy(update=change)})


async def _store_result(store: ConversationStore, session: str, result: ToolResult) -> ToolResult:
    images, problems = await _store_images(store, session, result.images)
    text, file = result.text, result.file
    if len(text) > LONGEST_RESULT:
        file = await store.put_file(session, text.encode())
        text = shorten(text, 24_000, f' To read on: read_result(file="{file}", offset=16000)')
    text += "".join(f"\n[An image is left out: {problem}.]" for problem in problems)
    return result.model_copy(update={"text": text, "file": file, "images": images})


async def _store_images(
    store: ConversationStore, session: str, images: tuple[Image, ...]
) -> tuple[tuple[Image, ...], list[str]]:
    stored, problems = [], [f"only {MAX_IMAGES} fit in one message"] if len(images) > MAX_IMAGES else []
    for image in images[:MAX_IMAGES]:
        try:
            if not image.file:
                media_type, data = await asyncio.get_running_loop().run_in_executor(_decoder, _fit, image.data)
                image = Image(media_type=media_type, file=await store.put_file(session, data))
            stored.append(image)
        except ValueError as error:
            problems.append(str(error))
    return tuple(stored), problems


def _fit(encoded: str) -> tuple[str, bytes]:
    """An image that every provider accepts, with its true type."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    try:
        data = _without_broken_extras(base64.b64decode(encoded))
        picture = Pillow.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF"])
        if picture.width * picture.height > MAX_IMAGE_PIXELS:
            raise Pillow.DecompressionBombError
        picture.load()
    except (Pillow.DecompressionBombError, MemoryError):
        raise ValueError(f"it has over {MAX_IMAGE_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise ValueError("it is not a whole PNG, JPEG, GIF, WebP, BMP, TIFF or AVIF file") from None
    plain = picture.format in ("PNG", "JPEG", "GIF", "WEBP") and not getattr(picture, "is_animated", False)
    if plain and max(picture.size) <= MAX_IMAGE_SIDE and len(data) <= MAX_IMAGE_BYTES:
        return f"image/{picture.format}".lower(), data
    picture.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    upright = ImageOps.exif_transpose(picture).convert("RGBA")
    flat = Pillow.alpha_composite(Pillow.new("RGBA", upright.size, "white"), upright).convert("RGB")
    flat.save(output := io.BytesIO(), "JPEG", quality=85)
    return "image/jpeg", output.getvalue()


def _without_broken_extras(data: bytes) -> bytes:
    """Viewers skip an optional PNG chunk with a wrong checksum, so such files are about. Pillow refuses them."""
    if not data.startswith(b"\x89PNG"):
        return data
    kept, start = [data[:8]], 8
    while start < len(data) and len(kept) < 10_000:
        chunk = data[start : start + 12 + int.from_bytes(data[start : start + 4])]
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept) + data[start:]


async def load_images(store: ConversationStore, thread_id: str, context: Context) -> None:
    async def loaded(image: Image) -> Image:
        data = await store.get_file(session_of(thread_id), image.file)
        return image.model_copy(update={"data": base64.b64encode(data).decode()})

    for message in context.unloaded.copy():
        try:
            message.images = tuple([await loaded(image) for image in message.images])
        except NotFound:
            message.images, message.text = (), f"{message.text}\n[Its images are no longer stored.]"
        context.unloaded = [other for other in context.unloaded if other is not message]


def read_result_tool(store: ConversationStore) -> Tool:
    @tool(read_only=True)
    async def read_result(file: str, offset: int, context: ToolContext) -> str:
        """Read on in a long result that was cut short, from that character offset."""
        text = (await store.get_file(context.thread_stack[0], file)).decode(errors="replace")
        start = max(offset, 0)
        end = start + 24_000
        return text[start:end] + (f"\n\n[Read on from offset {end} of {len(text)}.]" if end < len(text) else "")

    return read_result
