"""The program behind `run_isolated`. It takes calls from its standard output, a socket, until that closes."""

import os
import pickle
import resource
import socket
import sys
from io import BufferedReader


def main() -> None:
    memory_bytes = int(sys.argv[1])
    descriptor = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # What a parser prints must not be taken for a reply.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        _limit_memory(memory_bytes)
    with socket.socket(fileno=descriptor) as parent, parent.makefile("rb") as requests:
        parent.setblocking(True)
        while requests.peek(1):
            parent.sendall(pickle.dumps(_call(requests)))


def _limit_memory(memory_bytes: int) -> None:
    inherited, _ = resource.getrlimit(resource.RLIMIT_DATA)
    if inherited == resource.RLIM_INFINITY or inherited > memory_bytes:
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))


def _call(requests: BufferedReader) -> tuple[object, Exception | None]:
    """Make the next call, and return its result and its exception."""
    function, args = pickle.load(requests)
    try:
        return function(*args), None
    except Exception as error:
        return None, error


if __name__ == "__main__":
    main()
