"""`files_named_by`: the files in a project that configured commands may run, and that the agent must ask to write."""

import os
from collections.abc import Iterable, Iterator

from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.tools.shell import read_line
from infinity_daemon.workspace.command_files import files_meant_by
from infinity_daemon.workspace.policy import within


def files_named_by(entries: Iterable[ServerEntry], folder: str) -> Iterator[str]:
    """Yield the files in the folder that these expanded entries may run or load, whether or not they exist yet."""
    for entry in entries:
        for path in _files_of(entry, folder):
            path = os.path.normpath(path)
            if within(path, folder):
                yield path


def _files_of(entry: ServerEntry, folder: str) -> Iterator[str]:
    if entry.env_file:
        yield entry.env_file
    # A command may change to the project's folder before it names a file.
    start_folders = {entry.working_folder(folder), folder}
    for word in [*words_of(entry), *entry.env.values()]:
        name = word.rpartition("=")[2]
        for start_folder in start_folders:
            yield from files_meant_by(name, start_folder)


def words_of(entry: ServerEntry) -> list[str]:
    if entry.kind != "rap_command":
        return list(entry.command)
    line = entry.command[0]
    # `expand` has left references in the line. A NUL stands in for a value's spaces, so that it stays one word.
    for name, value in entry.env.items():
        line = line.replace(f'"${name}"', value.replace(" ", "\0"))
    words = [word for command in read_line(line).commands for word in command.words_and_targets]
    return [word.text.replace("\0", " ") for word in words]
