"""What a shell command says that it will move away or delete, as far as that can be read from its words."""

import glob
import os
from collections.abc import Iterator
from itertools import islice

from infinity_daemon.tools.shell import plain_commands
from infinity_daemon.workspace.changes.ignoring import find_uncovered
from infinity_daemon.workspace.policy import Boundary, within

MOVING_PROGRAMS = ("mv",)
DELETING_PROGRAMS = ("rm", "unlink", "trash")
MAX_MATCHES = 10_000


def paths_removed_by(command: str, *, with_moves: bool = True) -> Iterator[str]:
    """Yield the files and folders that a command names, with any wildcards. One that is not plain gives nothing."""
    folder = ""
    for words in (part.arguments for part in plain_commands(command) if part.arguments):
        if words[0] == "git":
            words = words[1:] or words
        program = os.path.basename(words[0])
        operands = [os.path.expanduser(word) for word in words[1:] if word and not word.startswith("-")]
        if program == "cd":
            folder = os.path.join(folder, operands[0] if operands else os.path.expanduser("~"))
        elif program in DELETING_PROGRAMS:
            yield from (os.path.join(folder, operand) for operand in operands)
        elif program in MOVING_PROGRAMS and with_moves:
            sources = operands[1:] if words[1:2] == ["-t"] else operands[:-1]
            yield from (os.path.join(folder, source) for source in sources)


def first_loss_by(command: str, boundary: Boundary) -> tuple[str, str] | None:
    """Return a path that a command would delete and no undo could bring back, with the reason. This blocks."""
    for name in paths_removed_by(command, with_moves=False):
        for match in (name, *islice(glob.iglob(name, root_dir=boundary.folder), MAX_MATCHES)):
            path = os.path.normpath(os.path.join(boundary.folder, match))
            if within(path, boundary.folder) and (loss := find_uncovered(boundary.folder, path)):
                return loss
    return None
