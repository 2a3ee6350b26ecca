"""`Exit`: the command's exit codes."""

from enum import IntEnum


class Exit(IntEnum):
    """An exit code. Scripts rely on the numbers, which docs/cli.md lists."""

    OK = 0
    ERROR = 1
    USAGE = 2
    NEEDS_INPUT = 3
    PAUSED = 4
    FAILED = 5
    PROVIDER_DOWN = 6
    STOPPED = 7
    INTERRUPTED = 130
    BROKEN_PIPE = 141
