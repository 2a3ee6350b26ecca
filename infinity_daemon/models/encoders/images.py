"""Images as a model can take them: of a type that it accepts, or else replaced by a note.

`convert_images` does the slow work before a request is encoded, and `visible_content` gives the outcome to the encoder.
"""

import base64
import io
from functools import partial

from infinity_daemon.core.messages import ModelMessage
from infinity_daemon.core.values import Image
from infinity_daemon.models import catalog
from infinity_daemon.models.base import ModelRequest, ResolvedModel
from infinity_daemon.models.shortage import is_shortage, load_in_thread

NO_IMAGE = "[An image was here, which this model cannot see.]"
MAX_IMAGE_BYTES = 3_700_000  # 5 MB in base64

_CONVERSIONS = "converted images"
"""The key in `ModelMessage.encoded` of a dict from an image's data to its conversion, or to None if that failed."""


async def convert_images(request: ModelRequest) -> None:
    """Convert each image whose type the model does not accept, in a worker thread, and keep it on its message."""
    if not request.model.images:
        return
    accepted_types = catalog.image_types(request.model.model_id)
    for message in request.messages:
        for image in message.images:
            if image.media_type in accepted_types:
                continue
            conversions = message.encoded.setdefault(_CONVERSIONS, {})
            if image.data not in conversions:
                conversions[image.data] = await load_in_thread("Converting an image", partial(_convert, image))


def visible_content(message: ModelMessage, model: ResolvedModel) -> tuple[str, tuple[Image, ...]]:
    """Return the message's text and the images that the model takes. The text has a note for each other image."""
    text = message.text
    images = []
    for image in message.images:
        visible = _visible_image(image, message, model)
        if visible is None:
            text += f"\n{NO_IMAGE}"
        else:
            images.append(visible)
    return text, tuple(images)


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def _visible_image(image: Image, message: ModelMessage, model: ResolvedModel) -> Image | None:
    if not model.images:
        return None
    if image.media_type in catalog.image_types(model.model_id):
        return image
    conversions: dict[str, Image | None] = message.encoded.get(_CONVERSIONS, {})
    return conversions.get(image.data)


def _convert(image: Image) -> Image | None:
    """Return the image as a PNG, or as a JPEG if that would be too large. Return None if it cannot be read."""
    from PIL import Image as Pillow  # Most processes never need it.

    try:
        source = io.BytesIO(base64.b64decode(image.data))
        picture = Pillow.open(source, formats=["GIF", "WEBP", "PNG", "JPEG"]).convert("RGBA")
    except (OSError, ValueError, SyntaxError, EOFError, Pillow.DecompressionBombError) as error:
        if is_shortage(error):  # Pillow opens the files of its own plugins here, and the image may be sound.
            raise
        return None

    # JPEG has no transparency, and some servers would show it as black in a PNG.
    background = Pillow.new("RGBA", picture.size, "white")
    opaque = Pillow.alpha_composite(background, picture).convert("RGB")
    for image_format in ("png", "jpeg"):
        output = io.BytesIO()
        opaque.save(output, image_format, quality=85)
        if output.tell() <= MAX_IMAGE_BYTES:
            return Image(media_type=f"image/{image_format}", data=base64.b64encode(output.getvalue()).decode())
    return None
