"""`run_command`. A quick command is answered at once, and a long one becomes a subscription to its output."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import CallEvent, CallResult, ToolResult
from infinity_daemon.errors import Damaged, LimitExceeded, NotFound, Unavailable
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import Arguments, Tool, ToolContext, ToolError, describe_failure, new_id
from infinity_daemon.workspace.output import MAX_OUTPUT_CHARACTERS
from infinity_daemon.workspace.process import ProcessGroup
from infinity_daemon.workspace.work_folder import WorkFolder

QUICK_SECONDS = 5.0
FIRST_PAUSE_SECONDS = 10.0
LONGEST_PAUSE_SECONDS = 1800.0
ENDING_SECONDS = 5
FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 10
MAX_BATCH_CHARACTERS = 4000
MAX_COMMAND_BYTES = 100_000
STILL_RUNNING = "[Still running. More output and the exit code will come as events.]"

OUTSIDE_SANDBOX = "outside_sandbox"
"""The argument with which a command asks to run as if there were no sandbox."""
RUNS_OUTSIDE = "It runs outside the sandbox, with the network, your keys and all your files."
IN_SANDBOX = (
    "It runs in a sandbox: no network, keys such as .env are empty, ~ has only toolchains, "
    "and it can write only in the folder, but not in .git."
)
WAY_OUT = f"If it needs more, as git commit does, set {OUTSIDE_SANDBOX}, which asks the user."
FAILED_IN_SANDBOX = f"[If the sandbox caused this, run it again with {OUTSIDE_SANDBOX}.]"


class CallKey(NamedTuple):
    thread_id: str
    call_id: str


class RunningCommands:
    """The owner of the commands' tasks, which outlast the steps that start them."""

    def __init__(self) -> None:
        self._tasks = Tasks()
        self._by_call: dict[CallKey, tuple[Tool, asyncio.Task[None]]] = {}

    def start(self, call: CallKey, tool: Tool, work: Coroutine[Any, Any, None]) -> None:
        task = self._tasks.start(work)
        self._by_call[call] = (tool, task)
        task.add_done_callback(lambda _: self._by_call.pop(call, None))

    def tool_of(self, call: CallKey) -> Tool | None:
        """Return the tool that has started this call's command, while that runs."""
        if call not in self._by_call:
            return None
        tool, _ = self._by_call[call]
        return tool

    async def end(self, *calls: CallKey) -> None:
        """End these calls' commands, and give them a moment to clean up."""
        tasks = [task for call, (_, task) in self._by_call.items() if call in calls]
        for task in tasks:
            if not task.cancelling():  # A second cancellation would cut that moment short.
                task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=ENDING_SECONDS)

    async def end_session(self, session_id: str) -> None:
        await self.end(*(call for call in self._by_call if session_of(call.thread_id) == session_id))

    async def aclose(self) -> None:
        await self.end(*self._by_call)
        await self._tasks.cancel()


class RunCommand(Tool):
    """The tool that runs a shell command. It relies on its caller to have asked the user: see `approvals`."""

    name = "run_command"
    parameters = {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
        "additionalProperties": False,
    }

    def __init__(self, folder: WorkFolder, commands: RunningCommands, *, may_leave_sandbox: bool = False) -> None:
        """`may_leave_sandbox` is for a caller that has the user asked about `outside_sandbox`."""
        self._folder = folder
        self._commands = commands
        self.description = "Run a shell command. A long one reports back by itself. What it starts with & ends with it."
        if folder.is_sandboxed:
            self.description += f" {IN_SANDBOX}"
        self._offers_way_out = folder.is_sandboxed and may_leave_sandbox
        if self._offers_way_out:
            self.description += f" {WAY_OUT}"
            properties = {"command": {"type": "string"}, OUTSIDE_SANDBOX: {"type": "boolean"}}
            self.parameters = self.parameters | {"properties": properties}

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        command = args.get("command")
        if not isinstance(command, str) or "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
            raise ToolError(f"command must be text of at most {MAX_COMMAND_BYTES} bytes, with no NUL character.")
        is_outside = self._offers_way_out and args.get(OUTSIDE_SANDBOX) is True
        work = self._run(command, is_outside, _Reporter(id, context))
        self._commands.start(CallKey(context.thread_id, id), self, work)

    async def cancel(self, id: str, context: ToolContext) -> None:
        await self._commands.end(CallKey(context.thread_id, id))

    async def _run(self, command: str, is_outside: bool, reporter: "_Reporter") -> None:
        with suppress(NotFound):  # Its session has been deleted.
            try:
                async with self._folder.running(reporter.thread_id, command, outside_sandbox=is_outside) as group:
                    await _follow_until_exit(group, reporter)
                status = group.exit_status.result()
                if status != 0 and self._offers_way_out and not is_outside:
                    group.notes.append(FAILED_IN_SANDBOX)
                ending = describe_exit(status)
                text = _join_lines(group.output.take(MAX_OUTPUT_CHARACTERS), *group.notes, ending)
                last = ToolResult(text=text, error=status != 0)
            except Exception as error:
                last = ToolResult.failure(describe_failure(self.name, error))
            await reporter.finish(last)


class _Reporter:
    """Sends one call's result and events, however long the store takes to accept them."""

    def __init__(self, call_id: str, context: ToolContext) -> None:
        self.thread_id = context.thread_id
        self._call_id = call_id
        self._context = context
        self._is_subscription = False

    async def begin_subscription(self, text: str) -> None:
        await self._send(CallResult(call=self._call_id, result=ToolResult(text=text, subscription=True)))
        self._is_subscription = True

    async def send_batch(self, text: str) -> None:
        with suppress(LimitExceeded):  # The thread's queue is full. That costs this batch, and not the command.
            await self._send(CallEvent(call=self._call_id, result=ToolResult(text=text), associative=True))

    async def finish(self, last: ToolResult) -> None:
        if self._is_subscription:
            await self._send(CallEvent(call=self._call_id, result=last, associative=True, final=True))
        else:
            await self._send(CallResult(call=self._call_id, result=last))

    async def _send(self, content: CallResult | CallEvent) -> None:
        input_id = new_id()
        pause_seconds = FIRST_RETRY_SECONDS
        while True:
            with suppress(Unavailable, Damaged):
                return await self._context.send(content, id=input_id)
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, LONGEST_RETRY_SECONDS)


async def _follow_until_exit(group: ProcessGroup, reporter: _Reporter) -> None:
    """Send a long command's output as events. Each costs the model a round, so each pause is twice the last."""
    await asyncio.wait([group.exit_status], timeout=QUICK_SECONDS)
    if group.exit_status.done():
        return
    await reporter.begin_subscription(_join_lines(group.output.take(MAX_BATCH_CHARACTERS), STILL_RUNNING))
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
        await reporter.send_batch(group.output.take(MAX_BATCH_CHARACTERS))
        pause_seconds = min(2 * pause_seconds, LONGEST_PAUSE_SECONDS)


def describe_exit(status: int) -> str:
    if status < 0:
        return f"[Ended by signal {-status}]"
    return f"[Exit code {status}]"


def _join_lines(*parts: str) -> str:
    return "\n".join(part.removesuffix("\n") for part in parts if part)
