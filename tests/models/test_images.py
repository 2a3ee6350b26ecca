"""Each model gets only the types of image that it accepts."""

import base64
import io
import json
import random
import re
import threading

import pytest
from PIL import Image as Pillow

from infinity_daemon.core.values import Image
from infinity_daemon.models.encoders.images import NO_IMAGE
from tests.model_server import Call

RED = (255, 0, 0)


def image_of(image_format, picture=None):
    output = io.BytesIO()
    (picture or Pillow.new("RGB", (8, 8), RED)).save(output, image_format, lossless=True)
    return Image(media_type=f"image/{image_format}", data=base64.b64encode(output.getvalue()).decode())


def images_in(request):
    """Each image of a request, once its bytes have been found to be of the type that it claims."""
    pictures = []
    for claimed, data in re.findall(r'image/(\w+)(?:;base64,|", "data": ")([\w+/=]+)', json.dumps(request.body)):
        pictures.append(Pillow.open(io.BytesIO(base64.b64decode(data))))
        assert pictures[-1].format.lower() == claimed
    return pictures


@pytest.mark.parametrize(
    ("model_id", "formats"),
    [
        ("gemini-3.8-flash", ["PNG", "WEBP", "JPEG"]),
        ("gemma3:4b", ["PNG", "PNG", "JPEG"]),
        ("global.anthropic.claude-sonnet-5-6", ["GIF", "WEBP", "JPEG"]),
        ("gpt-6.2-sol", ["GIF", "WEBP", "JPEG"]),
    ],
)
async def test_an_image_of_a_type_that_the_model_refuses_is_converted(server, talk_to, api, model_id, formats):
    await talk_to(api, model_id, images=True).ask("look", tuple(map(image_of, ["gif", "webp", "jpeg"])))
    pictures = images_in(server.requests[0])
    assert [picture.format for picture in pictures] == formats
    assert pictures[0].convert("RGB").getpixel((0, 0)) == RED


async def test_an_image_is_converted_once_and_off_the_event_loop(server, talk_to, monkeypatch):
    threads = []
    open_image = Pillow.open

    def watched_open(*arguments, **options):
        threads.append(threading.current_thread())
        return open_image(*arguments, **options)

    talk = talk_to("openai", images=True)
    server.queue(Call("echo"))
    await talk.turn(images=(image_of("gif"),))
    with monkeypatch.context() as patch:
        patch.setattr(Pillow, "open", watched_open)
        for talk.prefix in ("first", "second", "third", "fourth"):
            await talk.ask(None)
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()
    assert [picture.format for picture in images_in(server.requests[-1])] == ["PNG"]


async def test_an_image_that_would_be_too_large_as_a_png_becomes_a_jpeg(server, talk_to):
    noise = Pillow.frombytes("RGB", (1200, 1200), random.Random(0).randbytes(3 * 1200**2))
    await talk_to("openai", images=True).ask("look", (image_of("webp", noise),))
    assert [picture.format for picture in images_in(server.requests[0])] == ["JPEG"]


async def test_an_image_that_cannot_be_converted_leaves_a_note(server, talk_to, api):
    unreadable = Image(media_type="image/gif", data="bm8gcGljdHVyZQ==")
    await talk_to(api, images=True).ask("look", (unreadable, image_of("png")))
    (turn,) = server.requests[0].turns
    assert (turn.text, turn.images) == (f"look\n{NO_IMAGE}", 1)
