"""`parse_servers`: rap.json, as people write it or paste it from other tools, read into one kind of entry."""

import json
import os
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

import pyjson5

from infinity_daemon.core.values import clean, clip
from infinity_daemon.daemon.config.oauth_entry import parse_oauth, secret_variables_in
from infinity_daemon.daemon.config.server_entry import ServerEntry, ServerKind
from infinity_daemon.errors import BadInput
from infinity_daemon.user_files.reading import paste_hint

MAX_SERVERS = 100
MAX_NAME_CHARACTERS = 200
MAX_COMMAND_CHARACTERS = 4_000
"""For a command that is one string. Splitting takes quadratic time, and a project's file is read before any trust."""

KINDS_BY_TYPE: dict[str, ServerKind] = {
    "toolsetserver": "rap_url",
    "toolsetcommand": "rap_command",
    "mcpserver": "mcp_command",
    "stdio": "mcp_command",
    "local": "mcp_command",
    "httpmcpserver": "mcp_http",
    "http": "mcp_http",
    "streamablehttp": "mcp_http",
    "remote": "mcp_http",
    "sse": "mcp_sse",
}
"""By the letters of a `type`, in lower case."""

# The keys under which different programs write the same thing.
GROUP_KEYS = ("tool_sets", "mcpServers", "servers", "context_servers")
TYPE_KEYS = ("type", "transport", "transportType")
URL_KEYS = ("server_url", "url", "serverUrl", "httpUrl")
ENV_KEYS = ("env", "environment")
ENV_FILE_KEYS = ("envFile", "env_file")
OAUTH_KEYS = ("oauth", "auth")
INCLUDE_KEYS = ("includeTools", "include_tools", "enabledTools", "enabled_tools")
EXCLUDE_KEYS = ("excludeTools", "exclude_tools", "disabledTools", "disabled_tools")

RawEntry = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ServerList:
    """The content of one file."""

    entries: dict[str, ServerEntry | None] = field(default_factory=dict)
    """The entries by id. None stands for one that is disabled."""
    problems: tuple[str, ...] = ()
    """A sentence for each entry that had to be left out."""
    secret_variables: tuple[str, ...] = ()
    """The variables that hold OAuth clients' secrets, also for entries that are disabled or left out."""


def parse_servers(text: str, path: str) -> ServerList:
    """Read a file's text. Raises BadInput if the file as a whole is wrong; one bad entry is only left out."""
    document = _decode(text, path)
    listed = _list_entries(document, path)
    if len(listed) > MAX_SERVERS:
        raise BadInput(f"{path} lists over {MAX_SERVERS} servers.")
    entries: dict[str, ServerEntry | None] = {}
    problems = []
    for number, (listed_name, raw) in enumerate(listed, 1):
        try:
            entry_id, entry = _parse_entry(listed_name, raw, document)
            if entries.setdefault(entry_id, entry) != entry:
                raise ValueError("its name or id is taken")
        except ValueError as error:
            label = clip(listed_name or str(number), MAX_NAME_CHARACTERS)
            problems.append(f"{path}: server {label} is left out: {error}.")
    clients = [_first_of(raw, OAUTH_KEYS) for _, raw in listed if isinstance(raw, dict)]
    return ServerList(entries, tuple(problems), tuple(name for raw in clients for name in secret_variables_in(raw)))


# The file


def _decode(text: str, path: str) -> Any:
    try:
        return clean(pyjson5.decode(text, maxdepth=32))
    except pyjson5.Json5EOF as error:
        if "No JSON data" in str(error.message):
            return {}
        raise _syntax_error(text, path, len(text), "the file ends too soon. Close each bracket and quote") from None
    except ValueError:
        raise BadInput(f"{path} has a number with too many digits.") from None
    except pyjson5.Json5NestingTooDeep:
        raise BadInput(f"{path} is nested too deeply.") from None
    except pyjson5.Json5Exception as error:
        position = re.search(r"near (\d+)", str(error.message))
        offset = int(position[1]) - 1 if position else 0
        problem = f"{text[offset : offset + 1]!r} is not expected here. Check commas, brackets and quotes"
        raise _syntax_error(text, path, offset, problem) from None


def _syntax_error(text: str, path: str, offset: int, problem: str) -> BadInput:
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return BadInput(f"{path}, line {line}, column {column}: {problem}.{paste_hint(text)}")


def _list_entries(document: Any, path: str) -> list[tuple[str | None, Any]]:
    """Return each entry as it was written, with the name that it was listed under, if any."""
    listed: list[tuple[str | None, Any]] = []
    for group in _find_groups(document, path):
        if isinstance(group, dict):
            listed += group.items()
        elif isinstance(group, list):
            listed += [(None, raw) for raw in group]
        elif group is not None:
            raise BadInput(f'{path}: "tool_sets" must be a list, and "mcpServers" an object.')
    return listed


def _find_groups(document: Any, path: str) -> list[Any]:
    if not isinstance(document, dict):
        raise BadInput(f'{path} must be an object with "tool_sets" or "mcpServers".')
    groups = [document[key] for key in GROUP_KEYS if key in document]
    section = document.get("mcp")
    if isinstance(section, dict):
        groups.append(section.get("servers", section))
    if groups or document.keys() <= {"$schema", "inputs"}:
        return groups
    # What is left may be the inside of a group, pasted without its key.
    if all(isinstance(raw, dict) and raw.keys() & {"command", "url"} for raw in document.values()):
        return [document]
    raise BadInput(f'{path} has neither "tool_sets" nor "mcpServers". List the servers under one of them.')


# One entry. These functions raise ValueError, with the end of a sentence.


def _parse_entry(listed_name: str | None, raw: Any, document: dict[str, Any]) -> tuple[str, ServerEntry | None]:
    """Return the entry's id, and the entry, or None if it is disabled."""
    if not isinstance(raw, dict):
        raise ValueError("it must be an object")
    url = str(_first_of(raw, URL_KEYS) or "").strip()
    words = _words_as_written(raw)
    name = str(listed_name or raw.get("name") or raw.get("id") or "").strip()
    name = clip(name, MAX_NAME_CHARACTERS)
    entry_id = str(raw.get("id") or name or url or words).strip()
    if _flag(raw, "disabled", default=False) or not _flag(raw, "enabled", default=True):
        return entry_id, None

    kind = _kind(raw, name, url)
    command: tuple[str, ...] = ()
    if kind in ("rap_command", "mcp_command"):
        command = _command(raw, kind, words)
    elif not url:
        raise ValueError("it has no url")
    if kind.startswith("mcp") and not name:
        raise ValueError("it has no name")
    url_without_secrets = re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)
    entry = ServerEntry(
        name=name or clip(url_without_secrets or "".join(command), MAX_NAME_CHARACTERS),
        kind=kind,
        command=command,
        url="" if command else url,
        env=_table(_first_of(raw, ENV_KEYS), "env"),
        headers=_table(raw.get("headers"), "headers"),
        cwd=_optional_text(raw.get("cwd")),
        keep_alive=_flag(raw, "keep_alive", default=False),
        env_file=_optional_text(_first_of(raw, ENV_FILE_KEYS)),
        oauth=parse_oauth(_first_of(raw, OAUTH_KEYS)),
        include_tools=_included_tools(raw),
        # A list at the top of the file is for all its servers.
        exclude_tools=_tool_patterns(raw, EXCLUDE_KEYS) + _tool_patterns(document, EXCLUDE_KEYS),
    )
    return entry_id, entry


def _words_as_written(raw: RawEntry) -> list[str]:
    """Return `command` and `args` as one list. A command that is one string is not split yet."""
    command = raw.get("command") or []
    args = raw.get("args") or []
    if not isinstance(command, str | list) or not isinstance(args, list):
        raise ValueError("command must be a string or a list, and args a list")
    if isinstance(command, str):
        command = [command.strip()]
    return [_text(word) for word in [*command, *args]]


def _command(raw: RawEntry, kind: ServerKind, words: list[str]) -> tuple[str, ...]:
    command = raw.get("command")
    if not command or not words[0]:
        raise ValueError("it has no command")
    if isinstance(command, list):
        if kind == "rap_command":
            return (shlex.join(words),)
        return tuple(words)

    if len(command) > MAX_COMMAND_CHARACTERS:
        raise ValueError(f"its command has over {MAX_COMMAND_CHARACTERS:,} characters. Put it in a script")
    args = words[1:]
    if kind == "rap_command":
        return (f"{command} {shlex.join(args)}".strip(),)
    is_one_program = os.path.isabs(command) and os.path.exists(command)  # Its path may have spaces in it.
    if args or is_one_program:
        return tuple(words)
    return tuple(shlex.split(command))


def _kind(raw: RawEntry, name: str, url: str) -> ServerKind:
    written_type = _first_of(raw, TYPE_KEYS)
    if written_type:
        letters = re.sub("[^a-z]", "", str(written_type).lower())
        if letters not in KINDS_BY_TYPE:
            raise ValueError("its type is unknown. Use toolset_server, toolset_command, stdio, http or sse")
        return KINDS_BY_TYPE[letters]
    if "server_url" in raw:
        return "rap_url"
    if url.partition("?")[0].rstrip("/").endswith("/sse"):
        return "mcp_sse"
    if url:
        return "mcp_http"
    if raw.get("command") and not name:
        raise ValueError('it needs a type: "toolset_command", or "mcp_server" with a name')
    return "mcp_command"


def _included_tools(raw: RawEntry) -> tuple[str, ...] | None:
    if all(raw.get(key) is None for key in INCLUDE_KEYS):
        return None
    return _tool_patterns(raw, INCLUDE_KEYS)


def _tool_patterns(raw: RawEntry, keys: tuple[str, ...]) -> tuple[str, ...]:
    patterns = []
    for key in keys:
        names = raw.get(key)
        if names is None:
            continue
        # A list that cannot be read must not come to mean that every tool is offered.
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{key} must be a list of names")
        # Gemini CLI lets a name be followed by a note in brackets, which says nothing about the tool's arguments.
        patterns += [name.partition("(")[0].strip() for name in names]
    return tuple(patterns)


def _first_of(raw: RawEntry, keys: tuple[str, ...]) -> Any:
    """Return the first value under these keys that is not empty, or None."""
    for key in keys:
        if raw.get(key):
            return raw[key]
    return None


def _flag(raw: RawEntry, key: str, *, default: bool) -> bool:
    word = _text(raw.get(key)).strip().lower()
    if word == "null":
        return default
    if word not in ("true", "false"):
        raise ValueError(f"{key} must be true or false")
    return word == "true"


def _text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    if not isinstance(value, str):
        return json.dumps(value)
    if "\0" in value:
        raise ValueError("it has a NUL character")
    return value


def _optional_text(value: Any) -> str | None:
    if not value:
        return None
    return _text(value)


def _table(value: Any, key: str) -> dict[str, str]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{key} must be an object")
    return {_text(name): _text(item) for name, item in value.items() if item is not None}
