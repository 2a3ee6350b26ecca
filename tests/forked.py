"""`ForkedDaemon`: a real `infinity serve` in a process of its own, which starts in milliseconds.

A new Python takes over a second to import the daemon and an SDK. Here one process imports them once, and each daemon is
forked from it. A test of starting or of imports should run the command itself.
"""

import asyncio
import multiprocessing
import os
import sys

from infinity_daemon.frontends.cli import main

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(
    [
        "infinity_daemon.frontends.cli.commands.daemon",
        "infinity_daemon.daemon.process",
        "genai_prices.data",
        "httpcore2",
        "openai",
    ]
)


class ForkedDaemon:
    """It has the attributes of an asyncio process that tests use. `env` is all of its environment."""

    def __init__(self, env, cwd, output=os.devnull, umask=0o022):
        self._process = _FORK_SERVER.Process(target=_serve, args=(env, cwd, output, umask), daemon=True)
        self._process.start()
        self.pid = self._process.pid
        self.kill = self._process.kill
        self.terminate = self._process.terminate

    @property
    def returncode(self):
        return self._process.exitcode

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.005)
        return self.returncode


def _serve(env, cwd, output, umask):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    os.umask(umask)
    with open(output, "ab") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    sys.argv = ["infinity", "serve"]
    sys.exit(main())
