"""The failures that another attempt can mend. Each certainly left its request undone."""

from collections.abc import Awaitable, Callable

from infinity_daemon.mcp.call import RunningCall
from infinity_daemon.processes.supervisor import BootFailed
from infinity_daemon.tools.base import ToolError


class NotUnderstood(BootFailed):
    """The greeting failed, perhaps because the server needs an older one."""


class NotDelivered(ToolError):
    """The connection is of no more use, but a new one may be."""


class SignInNeeded(ToolError):
    """The server wants OAuth. `sign_in` leads the user through that, with the prompts of a call."""

    def __init__(self, server: str, sign_in: Callable[[RunningCall], Awaitable[None]]) -> None:
        super().__init__(f"{server} needs the user to sign in.")
        self.sign_in = sign_in
