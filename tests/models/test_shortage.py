"""A process that is short of descriptors or memory on a provider's first use, and then no longer."""

import asyncio
import errno
import importlib.metadata
import os
import sys

import pytest

from infinity_daemon.models.base import ProviderUnavailable
from infinity_daemon.models.shortage import load_in_thread

# This runs in a process of its own, in which no SDK has been imported yet.
FIRST_USE = """
import asyncio, errno, gc, os, resource, sys
gc.disable()  # The SDK is imported several times over, and that is quicker so.
from infinity_daemon.core.messages import ModelMessage
from infinity_daemon.core.values import Image
from infinity_daemon.models.base import ModelRequest, ProviderUnavailable, ResolvedModel
from infinity_daemon.models.factory import make_provider

api, base_url, trouble = sys.argv[1:]
GIF = Image(media_type="image/gif", data="R0lGODlhAQABAIAAAP8AAAAAACH5BAAAAAAALAAAAAABAAEAAAICRAEAOw==")
provider = make_provider(api, name="test", base_url=base_url, api_key="dummy")
model = ResolvedModel(provider, "gemini-2.5-flash", 100_000, images=True)
request = ModelRequest("thread", model, "", [ModelMessage("user", "hello", (GIF,))])
held, opened = [], 0

def take_every_descriptor():
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    try:
        while True:
            held.append(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        pass

def fail_now_and_then(event, arguments):
    global opened
    if event in ("open", "os.listdir") and arguments[0] != os.devnull:
        opened += 1
        # Several in a row, since Python reads a module's source if its compiled form will not open.
        if opened % (3 * 3**outages + 4) >= 3 * 3**outages:
            raise MemoryError if trouble == "memory" else OSError(errno.ENFILE, os.strerror(errno.ENFILE))

async def main():
    global outages, opened
    outages = 0
    if trouble == "no descriptors":
        take_every_descriptor()
    else:
        sys.addaudithook(fail_now_and_then)
    while True:
        try:
            reply = await provider.complete(request, lambda delta: None)
            break
        except ProviderUnavailable as error:
            assert "short of file descriptors or memory" in str(error), error
            outages, opened = outages + 1, 0
            if held:
                os.close(held.pop())
    await provider.aclose()
    assert outages >= 3 and reply.text == "ok" and reply.usage.cost > 0, (outages, reply)

asyncio.run(main())
gc.freeze()  # So is the exit.
"""


@pytest.mark.parametrize("trouble", ["no descriptors", "descriptors in mid-import", "memory"])
@pytest.mark.parametrize("api", ["openai", "bedrock"])
async def test_a_shortage_is_an_outage_and_leaves_nothing_broken(server, api, trouble):
    arguments = [api, server.base_url(api), trouble]
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", FIRST_USE, *arguments)
    assert await process.wait() == 0
    (request,) = server.requests
    assert request.turns[0].images == 1


async def test_a_package_whose_import_failed_halfway_is_whole_the_next_time(tmp_path, monkeypatch):
    package = tmp_path / "halfway"
    package.mkdir()
    (package / "early.py").write_text("VALUE = 1")
    (package / "__init__.py").write_text(
        "import os, halfway.early\nif os.getenv('IS_SHORT'): raise MemoryError\nVALUE = halfway.early.VALUE"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("IS_SHORT", "yes")
    with pytest.raises(ProviderUnavailable):
        await load_in_thread("Importing", lambda: importlib.import_module("halfway"))
    monkeypatch.delenv("IS_SHORT")
    assert (await load_in_thread("Importing", lambda: importlib.import_module("halfway"))).VALUE == 1


async def test_a_distribution_that_could_not_be_listed_is_found_the_next_time(tmp_path, monkeypatch):
    def no_descriptors(path):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    (tmp_path / "unlisted-1.0.dist-info").mkdir()
    (tmp_path / "unlisted-1.0.dist-info" / "METADATA").write_text("Name: unlisted\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", no_descriptors)
        with pytest.raises(importlib.metadata.PackageNotFoundError):
            await load_in_thread("Importing", lambda: importlib.metadata.version("unlisted"))
    assert importlib.metadata.version("unlisted") == "1.0"
