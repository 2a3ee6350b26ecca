"""The real daemon as a process of its own, which can be killed."""

import asyncio
import os
import sys
from contextlib import suppress
from subprocess import DEVNULL

import aiohttp

from tests.model_server import KEY
from tests.world import World, until


class ProcessWorld(World):
    def __init__(self, root, model):
        super().__init__(root, model)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "INFINITY_HOME": str(self.home)}
        self.env |= {"TEST_MODEL_KEY": KEY}

    async def __aenter__(self):
        connector = aiohttp.UnixConnector(self.paths.socket, force_close=True, limit=0)
        self.http = aiohttp.ClientSession("http://localhost", connector=connector)
        return self

    async def __aexit__(self, *_):
        await self.stop()
        await self.http.close()

    async def spawn(self, command="serve", stderr=DEVNULL):
        program = [sys.executable, "-m", "infinity_daemon", command]
        self.daemon = await asyncio.create_subprocess_exec(*program, env=self.env, stdin=DEVNULL, stderr=stderr)

    async def start(self):
        async def is_up():
            assert self.daemon.returncode is None, f"the daemon exited with status {self.daemon.returncode}"
            with suppress(aiohttp.ClientError):
                return await self.ok("GET", "/health")

        await self.spawn()
        await until(is_up, 100)

    async def stop(self):
        """With SIGKILL."""
        if daemon := self.daemon:
            with suppress(ProcessLookupError):
                daemon.kill()
            await daemon.wait()
            self.daemon = None
