"""`start_group`: starts a program in a process group of its own, which cannot outlive this process."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from subprocess import Popen

# The launcher's standard input is a pipe that only we could write to, so it closes however we die, even by SIGKILL.
# A watchdog waits for that, and then ends the group. It is an orphan, so that a program which waits for all its
# children does not wait for it. It also keeps the group's id from being given to a stranger.
# The launcher enters the folder itself, since Popen would block on one that lies on a mount that hangs.
_LAUNCHER = """
(
    trap '' HUP INT TERM; exec 3<&0
    { read -r _ <&3; for signal in $1; do kill -s "$signal" 0; sleep 1; done; kill -s KILL 0; } &
) >/dev/null 2>&1
exec <"$2"
cd -P "$3" || exit 126
unset OLDPWD
shift 3
exec "$@"
"""


@cache
def _lifeline() -> int:
    """Return the reading end of a pipe whose writing end stays open, and unused, until this process dies."""
    reading_end, _ = os.pipe()
    return reading_end


def start_group(
    command: Sequence[str],
    *,
    folder: str,
    environment: Mapping[str, str],
    stdin: int | None = None,
    stdout: int,
    stderr: int | None,
    descriptors: Sequence[int] = (),
    polite_signals: Sequence[signal.Signals] = (),
) -> "Popen[bytes]":
    """Start a program with no terminal. Raises OSError or ValueError. The group must be ended with SIGKILL.

    `stdin` is the reading end of a pipe, and `descriptors` stay open in the program and in the watchdog. If this
    process dies, the group gets each of the `polite_signals`, a second apart, and then SIGKILL.
    """
    signal_names = " ".join(polite.name.removeprefix("SIG") for polite in polite_signals)
    input_path = os.devnull
    if stdin is not None:
        input_path = f"/dev/fd/{stdin}"
        descriptors = [*descriptors, stdin]
    # Not the event loop's own way: uvloop copies our whole address space, and leaks the pipes to the watchdog.
    return Popen(
        ["/bin/sh", "-c", _LAUNCHER, "sh", signal_names, input_path, os.path.abspath(folder), *command],
        stdin=_lifeline(),
        stdout=stdout,
        stderr=stderr,
        env=environment,
        pass_fds=descriptors,
        start_new_session=True,
    )


def signal_group(leader: "Popen[bytes]", signal_number: int) -> None:
    """Send a signal to all that is left of a group. Its watchdog ignores all but SIGKILL."""
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        os.killpg(leader.pid, signal_number)


def is_watchdog(command_line: Sequence[str]) -> bool:
    return _LAUNCHER in command_line
