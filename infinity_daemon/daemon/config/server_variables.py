"""`expand`: fill in the variables of a server's entry, such as `${TOKEN}` and `${workspaceFolder}`."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from yarl import URL

from infinity_daemon.core.values import clip
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.errors import BadInput
from infinity_daemon.mcp.oauth_client import OAuthClient

_VARIABLE = re.compile(r"\$\{(?P<name>(?:env|input):[^}:]+|\w+|/)(?::-(?P<default>[^}]{0,4000}))?\}")
_WITH_QUOTES_CLOSED = re.compile(r"""(?:[^'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*+")*+""", re.DOTALL)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def expand(
    entry: ServerEntry,
    folder: str,
    environment: Mapping[str, str],
    file_variables: Mapping[str, str] | None = None,
) -> ServerEntry:
    """Return the entry as a session in that folder runs it. `file_variables` are those of its `env_file`.

    Raises BadInput for a variable that is not set, and for a URL or a header that cannot be sent.
    """
    file_variables = file_variables or {}
    variables = _Variables(entry.name, folder, {**file_variables, **environment})
    env_file = env_file_path(entry, folder, environment)
    env = {name: variables.fill(value) for name, value in entry.env.items()}
    variables.values |= env  # The usual entry for mcp-remote names in its args a variable that its own env sets.

    if entry.kind == "rap_command":
        command = tuple(variables.fill_shell_line(line) for line in entry.command)
    else:
        command = tuple(variables.fill(word) for word in entry.command)
    url = variables.fill(entry.url)
    headers = {name.strip(): variables.fill(value).strip() for name, value in entry.headers.items()}
    if entry.url and not _is_web_address(url):
        raise BadInput(f"{entry.name} is left out: its url must start with http:// or https://, and a valid host.")
    _check_headers(entry.name, headers)
    return replace(
        entry,
        oauth=entry.oauth and _expand_client(entry.name, entry.oauth, variables),
        command=command,
        url=url,
        env={**file_variables, **env, **variables.passed_to_shell},
        headers=headers,
        cwd=variables.fill_path(entry.cwd),
        env_file=env_file,
    )


def _expand_client(server_name: str, client: OAuthClient, variables: "_Variables") -> OAuthClient:
    def filled(text: str | None) -> str | None:
        return text and variables.fill(text).strip()

    issuer = filled(client.issuer)
    if issuer and not _is_web_address(issuer):
        raise BadInput(f"{server_name} is left out: its oauth issuer must start with https://, and a valid host.")
    client = replace(client, issuer=issuer, secret=filled(client.secret), resource=filled(client.resource))
    return replace(client, id=variables.fill(client.id).strip())


def env_file_path(entry: ServerEntry, folder: str, environment: Mapping[str, str]) -> str | None:
    """Return the absolute path of the entry's `env_file` for a session in that folder, if it has one."""
    return _Variables(entry.name, folder, environment).fill_path(entry.env_file)


class _Variables:
    """The values that one entry can name."""

    def __init__(self, server_name: str, folder: str, environment: Mapping[str, str]) -> None:
        self._server_name = server_name
        self._folder = folder
        self.values = {
            **environment,
            "workspaceFolder": folder,
            "workspaceRoot": folder,
            "workspaceFolderBasename": os.path.basename(folder),
            "CLAUDE_PROJECT_DIR": folder,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": "/",
            "/": "/",
        }
        self.passed_to_shell: dict[str, str] = {}
        """The variables that the lines from `fill_shell_line` refer to."""

    def fill(self, text: str) -> str:
        """Return the text with its variables, and a `~` at its start, replaced by their values."""
        text = re.sub("^~(?=/|$)", "${userHome}", text)
        return _VARIABLE.sub(self._value_of, text)

    def fill_path(self, path: str | None) -> str | None:
        """Fill in a path, and take it as relative to the session's folder."""
        if not path:
            return None
        return os.path.join(self._folder, self.fill(path))

    def fill_shell_line(self, line: str) -> str:
        """Return the line with references in place of values, which the shell could otherwise split or run."""
        return _VARIABLE.sub(self._reference_to, line)

    def _value_of(self, variable: re.Match[str]) -> str:
        name = variable["name"].removeprefix("env:")
        if name in self.values or variable["default"] is not None:
            return self.values.get(name) or variable["default"] or ""
        cure = "Set it where the daemon starts, and restart that"
        if name.startswith("input:"):
            cure = "Write ${NAME} in its place"
        raise BadInput(f"{self._server_name} is left out: the variable {name} is not set. {cure}.")

    def _reference_to(self, variable: re.Match[str]) -> str:
        name = variable["name"]
        quote = _open_quote(variable.string[: variable.start()])
        is_escaped = quote == "\\"
        is_the_lines_own = name.islower() and ":" not in name and name not in self.values
        if is_escaped or is_the_lines_own:
            return variable[0]
        shell_name = f"INFINITY_VALUE_{len(self.passed_to_shell)}"
        self.passed_to_shell[shell_name] = self._value_of(variable)
        # Any open quote is closed before the reference, and opened again after it.
        return f'{quote}"${shell_name}"{quote}'


def _open_quote(line: str) -> str:
    """Return the quote that is open at the end of a shell line, or a backslash if the next character is escaped."""
    closed_part = _WITH_QUOTES_CLOSED.match(line)
    assert closed_part  # The expression also matches nothing at all.
    rest = line[closed_part.end() :]
    if rest.startswith("'"):
        return "'"  # A backslash means nothing in single quotes.
    trailing_backslashes = len(rest) - len(rest.rstrip("\\"))
    if trailing_backslashes % 2 == 1:
        return "\\"
    return rest[:1]


def _is_web_address(text: str) -> bool:
    try:
        url = URL(text)
        return url.scheme in ("http", "https") and bool(url.host)
    except ValueError:
        return False


def _check_headers(server_name: str, headers: dict[str, str]) -> None:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or not value.isprintable():
            raise BadInput(
                f"{server_name} is left out: its header {clip(name, 40)} has a character that cannot be sent. "
                "Type it again."
            )
