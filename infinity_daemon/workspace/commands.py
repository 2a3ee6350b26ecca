"""`run_command`. A quick command is answered at once, and a long one becomes a subscription to its output."""

import asyncio
from contextlib import AsyncExitStack

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.tools.base import Arguments, Tool, ToolContext, ToolError
from infinity_daemon.workspace.access import MAX_OUTPUT_CHARACTERS
from infinity_daemon.workspace.policy import Boundary, find_program
from infinity_daemon.workspace.process import Output, running
from infinity_daemon.workspace.sandbox import Sandbox

QUICK_SECONDS = 5.0
FIRST_PAUSE_SECONDS = 10.0
LONGEST_PAUSE_SECONDS = 1800.0
MAX_BATCH_CHARACTERS = 4000
MAX_COMMAND_BYTES = 100_000


class RunCommand(Tool):
    """The daemon asks the user first where `policy.approval` says so."""

    name = "run_command"

    def __init__(self, boundary: Boundary, *, sandbox: bool) -> None:
        self.boundary, self.sandboxed = boundary, sandbox
        self.description = "Run a shell command. A long one reports back by itself. What it starts with & ends with it."
        if sandbox:
            self.description += " There is no network, and it can write only in the folder, but not in .git."
        self.parameters = {
            "type": "object",
            "properties": {"command": {"type": "string"}},
            "required": ["command"],
            "additionalProperties": False,
        }

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        command = args.get("command")
        if not isinstance(command, str) or "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
            raise ToolError(f"command must be text of at most {MAX_COMMAND_BYTES} bytes, with no NUL character.")
        shell = ["bash" if find_program("bash") else "sh", "-c", "--", command]
        sandbox = Sandbox(self.boundary)
        async with AsyncExitStack() as stack:
            try:
                if self.sandboxed:
                    await stack.enter_async_context(sandbox)
                started = running([*sandbox.prefix, *shell], self.boundary.folder, sandbox.descriptors)
                exited, output = await stack.enter_async_context(started)
            except OSError as error:
                raise ToolError(f"The command could not start: {error}") from None
            quick, _ = await asyncio.wait([exited], timeout=QUICK_SECONDS)
            if not quick:
                note = "[Still running. More output and the exit code will come as events.]"
                text = _lines(output.take(MAX_BATCH_CHARACTERS), note)
                await context.send_result(id, ToolResult(text=text, subscription=True))
                await _report(exited, output, id, context)
        status = exited.result()
        ending = f"[Exit code {status}]" if status >= 0 else f"[Ended by signal {-status}]"
        text = _lines(output.take(MAX_OUTPUT_CHARACTERS), *sandbox.notes, ending)
        if quick:
            await context.send_result(id, text)
        else:
            await context.send_event(id, text, associative=True, final=True)


async def _report(exited: "asyncio.Task[int]", output: Output, id: str, context: ToolContext) -> None:
    """Send batches until the exit. Each costs the model a round, so the pause after each is twice the last."""
    pause = FIRST_PAUSE_SECONDS
    while True:
        await asyncio.wait([exited], timeout=pause)
        printed = asyncio.create_task(output.waiting.wait())
        try:
            await asyncio.wait([exited, printed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            printed.cancel()
        await asyncio.wait([exited], timeout=FIRST_PAUSE_SECONDS / 10)  # A burst of lines belongs in one batch.
        if exited.done():
            return
        await context.send_event(id, output.take(MAX_BATCH_CHARACTERS), associative=True)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def _lines(*parts: str) -> str:
    return "\n".join(part.removesuffix("\n") for part in parts if part)
