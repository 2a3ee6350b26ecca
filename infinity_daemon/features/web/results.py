"""`result_of`: what the model is shown of a download."""

import base64

from infinity_daemon.content.reading import read_content
from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import Image, clip
from infinity_daemon.features.web.address import Address
from infinity_daemon.net.fetched import Fetched
from infinity_daemon.tools.base import ToolError
from infinity_daemon.tools.fencing import fenced_as_outside_data

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


async def result_of(fetched: Fetched, asked: Address) -> ToolResult:
    """Return all of the content, marked as outside data. The system shows a long one in parts. Raises BadInput."""
    # A redirect's target is a stranger's text too, so it goes inside the fence.
    heading = f"Redirected to {fetched.url}\n\n" if fetched.was_redirected else ""
    if fetched.media_type in IMAGE_TYPES:
        image = Image(media_type=fetched.media_type, data=base64.b64encode(fetched.body).decode())
        text = fenced_as_outside_data(f"{asked.host} has given an image.", f"{heading}(The attached image.)")
        return ToolResult(text=text, images=(image,))
    content = await read_content(fetched.body, fetched.media_type, fetched.charset, fetched.url)
    if content.kind == "binary":
        kind = clip(fetched.media_type.partition(" ")[0], 80) or "no stated type"
        raise ToolError(f"It gives {len(fetched.body):,} bytes of binary data ({kind}), which cannot be read as text.")
    introduction = f"Below is what {asked.host} has given."
    if content.kind == "page" and not content.text:
        introduction += " The page has no readable text, as happens when scripts build it."
    elif not content.text:
        introduction += " It is empty."
    return ToolResult(text=fenced_as_outside_data(introduction, heading + content.text))
