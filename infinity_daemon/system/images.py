"""`fit_image`: makes an image one that every provider accepts."""

import base64
import io
import zlib

from infinity_daemon.processes.isolated import IsolatedFailure, run_isolated

MAX_IMAGE_SIDE = 2_000
MAX_IMAGE_BYTES = 3_700_000  # 5 MB in base64
MAX_IMAGE_PIXELS = 80_000_000
READABLE_FORMATS = ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF"]
SENDABLE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
MAX_PNG_CHUNKS = 10_000


async def fit_image(encoded: str) -> tuple[str, bytes]:
    """Return the true type and the bytes of an image in base64, scaled if need be. Raises ValueError with the cause."""
    try:
        return await run_isolated(_fit, encoded)
    except IsolatedFailure as failure:
        raise ValueError(str(failure)) from None


def _fit(encoded: str) -> tuple[str, bytes]:
    from PIL import Image, ImageOps

    try:
        data = _without_broken_extras(base64.b64decode(encoded))
        picture = Image.open(io.BytesIO(data), formats=READABLE_FORMATS)
        if picture.width * picture.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        picture.load()
    except (Image.DecompressionBombError, MemoryError):
        raise ValueError(f"it has over {MAX_IMAGE_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise ValueError("it is not a whole PNG, JPEG, GIF, WebP, BMP, TIFF or AVIF file") from None
    is_sendable = picture.format in SENDABLE_FORMATS and not getattr(picture, "is_animated", False)
    if is_sendable and max(picture.size) <= MAX_IMAGE_SIDE and len(data) <= MAX_IMAGE_BYTES:
        return f"image/{picture.format}".lower(), data
    picture.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    upright = ImageOps.exif_transpose(picture).convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    output = io.BytesIO()
    on_white.convert("RGB").save(output, "JPEG", quality=85)
    return "image/jpeg", output.getvalue()


def _without_broken_extras(data: bytes) -> bytes:
    """Return a PNG less its optional chunks with wrong checksums. Viewers skip those, and Pillow refuses the file."""
    if not data.startswith(b"\x89PNG"):
        return data
    kept = [data[:8]]
    start = 8
    while start < len(data) and len(kept) < MAX_PNG_CHUNKS:
        length = int.from_bytes(data[start : start + 4])
        chunk = data[start : start + 12 + length]
        is_optional = chunk[4:5].islower()
        if not is_optional or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept) + data[start:]
