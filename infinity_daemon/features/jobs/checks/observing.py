"""`Observer` runs a check, and `difference` compares two of its outputs."""

import asyncio
import difflib
import os
from collections.abc import Callable, Mapping

from infinity_daemon.core.job_values import JobCheck
from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import InfinityError


class CheckFailed(InfinityError):
    """A check gave no output. The message is whole sentences that name the cause."""

    code = "check_failed"
    status = 409


class Observation(Frozen):
    """One output of a check, as it is stored."""

    text: str

    def describe(self) -> str:
        """Return the text of an event for a run that was started by hand, when nothing has changed."""
        return f"The check has found no change. Its output is:\n{self.text}"


class Observer:
    def __init__(self, environment: Callable[[], Mapping[str, str]] = os.environ.copy) -> None:
        """`environment` returns the variables that a command inherits."""
        self._environment = environment

    async def observe(self, check: JobCheck, folder: str | None, previous: Observation | None) -> Observation:
        """Return the check's output now. Raises CheckFailed."""
        process = await asyncio.create_subprocess_shell(check.command or "", cwd=folder, stdout=-1)
        output, _ = await process.communicate()
        if process.returncode:
            raise CheckFailed(f"Its command ended with exit code {process.returncode}.")
        return Observation(text=output.decode())

    async def aclose(self) -> None:
        pass


def difference(before: Observation, after: Observation) -> str | None:
    """Return the text of an event that tells what has changed, or None if nothing has that matters."""
    lines = difflib.unified_diff(before.text.splitlines(), after.text.splitlines(), lineterm="")
    return "\n".join(lines) or None
