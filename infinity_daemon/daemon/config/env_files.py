"""`EnvFiles`: the files of variables that servers' entries name with `envFile`."""

import io
import os

from dotenv.parser import parse_stream

from infinity_daemon.errors import BadInput
from infinity_daemon.user_files.reading import UserFile


class EnvFiles:
    """The files that one session's servers have named. Each is read again when it changes."""

    def __init__(self) -> None:
        self._files: dict[str, UserFile[dict[str, str]]] = {}

    def read(self, server_name: str, path: str) -> dict[str, str]:
        """Return a file's variables. Raises BadInput if it is missing or malformed."""
        if path not in self._files:
            self._files[path] = UserFile(path, parse_env_file)
        file = self._files[path]
        variables = file.get()
        if not os.path.exists(path):
            raise BadInput(f"{server_name} is left out: its envFile {path} does not exist.")
        if file.problem:
            raise BadInput(f"{server_name} is left out: {file.problem}")
        return variables

    def state(self) -> object:
        """Return a value that changes whenever one of the files does."""
        return [(os.path.exists(path), file.get(), file.problem) for path, file in self._files.items()]


def parse_env_file(text: str, path: str) -> dict[str, str]:
    """Read lines of NAME=value, with quotes, comments and `export`. Variables in a value are not filled in."""
    variables = {}
    for binding in parse_stream(io.StringIO(text)):
        # The line is never quoted, since it may hold a secret.
        if binding.error or "\0" in binding.original.string:
            blank_lines = binding.original.string.removesuffix(binding.original.string.lstrip()).count("\n")
            raise BadInput(f"{path}, line {binding.original.line + blank_lines}: write this as NAME=value.")
        if binding.key and binding.value is not None:
            variables[binding.key] = binding.value
    return variables
