"""`run_command`. A quick command is answered at once, and a long one becomes a subscription to its output."""

import asyncio
from contextlib import AsyncExitStack

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import clean, clip
from infinity_daemon.tools.base import Arguments, Tool, ToolContext, ToolError
from infinity_daemon.workspace.output import MAX_OUTPUT_CHARACTERS
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.process import ProcessGroup, running
from infinity_daemon.workspace.programs import find_program
from infinity_daemon.workspace.sandbox import Sandbox
from infinity_daemon.workspace.unattended import unattended_environment

QUICK_SECONDS = 5.0
FIRST_PAUSE_SECONDS = 10.0
LONGEST_PAUSE_SECONDS = 1800.0
MAX_BATCH_CHARACTERS = 4000
MAX_COMMAND_BYTES = 100_000
MAX_LEFTOVERS_NAMED = 5
STILL_RUNNING = "[Still running. More output and the exit code will come as events.]"


class RunCommand(Tool):
    """The tool that runs a shell command. It relies on its caller to have asked the user: see `approvals`."""

    name = "run_command"
    parameters = {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
        "additionalProperties": False,
    }

    def __init__(self, boundary: Boundary, *, sandbox: bool) -> None:
        self._boundary = boundary
        self._is_sandboxed = sandbox
        self.description = "Run a shell command. A long one reports back by itself. What it starts with & ends with it."
        if sandbox:
            self.description += " There is no network, and it can write only in the folder, but not in .git."

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        program = _shell_program(args.get("command"))
        sandbox = Sandbox(self._boundary)
        async with AsyncExitStack() as stack:
            try:
                if self._is_sandboxed:
                    await stack.enter_async_context(sandbox)
                    program = [*sandbox.command_prefix, *program]
                group = await stack.enter_async_context(
                    running(program, self._boundary.folder, unattended_environment(), sandbox.descriptors)
                )
            except OSError as error:
                raise ToolError(f"The command could not start: {error}") from None
            await asyncio.wait([group.exit_status], timeout=QUICK_SECONDS)
            was_quick = group.exit_status.done()
            if not was_quick:
                text = _join_lines(group.output.take(MAX_BATCH_CHARACTERS), STILL_RUNNING)
                await context.send_result(id, ToolResult(text=text, subscription=True))
                await _send_batches_until_exit(group, id, context)
        text = _join_lines(
            group.output.take(MAX_OUTPUT_CHARACTERS),
            _describe_leftovers(group.leftovers),
            *sandbox.notes,
            _describe_exit(group.exit_status.result()),
        )
        if was_quick:
            await context.send_result(id, text)
        else:
            await context.send_event(id, text, associative=True, final=True)


def _shell_program(command: object) -> list[str]:
    if not isinstance(command, str) or "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
        raise ToolError(f"command must be text of at most {MAX_COMMAND_BYTES} bytes, with no NUL character.")
    shell = "bash" if find_program("bash") else "sh"
    return [shell, "-c", "--", command]


async def _send_batches_until_exit(group: ProcessGroup, id: str, context: ToolContext) -> None:
    """Send the output as events. Each costs the model a round, so the pause after each is twice the last."""
    pause_seconds = FIRST_PAUSE_SECONDS
    while True:
        await asyncio.wait([group.exit_status], timeout=pause_seconds)
        printed = asyncio.create_task(group.output.has_text.wait())
        try:
            await asyncio.wait([group.exit_status, printed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            printed.cancel()
        # A burst of lines belongs in one batch.
        await asyncio.wait([group.exit_status], timeout=FIRST_PAUSE_SECONDS / 10)
        if group.exit_status.done():
            return
        await context.send_event(id, group.output.take(MAX_BATCH_CHARACTERS), associative=True)
        pause_seconds = min(2 * pause_seconds, LONGEST_PAUSE_SECONDS)


def _describe_leftovers(command_lines: list[str]) -> str:
    if not command_lines:
        return ""
    names = [f"`{clip(clean(line), 200)}`" for line in command_lines[:MAX_LEFTOVERS_NAMED]]
    if len(command_lines) > MAX_LEFTOVERS_NAMED:
        names.append(f"{len(command_lines) - MAX_LEFTOVERS_NAMED} more")
    return (
        f"[Still running in the background, and so ended with the command: {', '.join(names)}. "
        "To keep a program running, give it a call of its own, without & or nohup.]"
    )


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"[Ended by signal {-status}]"
    return f"[Exit code {status}]"


def _join_lines(*parts: str) -> str:
    return "\n".join(part.removesuffix("\n") for part in parts if part)
