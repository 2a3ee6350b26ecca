"""rap.json, as people write it or paste it from other tools, read into one kind of entry."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import pyjson5
from yarl import URL

from infinity_daemon.core.values import clean, clip
from infinity_daemon.daemon.user_files import paste_hint
from infinity_daemon.errors import BadInput
from infinity_daemon.tools.permissions import open_quote

Kind = Literal["rap_url", "rap_command", "mcp_command", "mcp_http", "mcp_sse"]
KINDS: dict[str, Kind] = {
    "toolsetserver": "rap_url",
    "toolsetcommand": "rap_command",
    **dict.fromkeys(("mcpserver", "stdio", "local"), "mcp_command"),
    **dict.fromkeys(("httpmcpserver", "http", "streamablehttp", "remote"), "mcp_http"),
    "sse": "mcp_sse",
}
MAX_SERVERS = 100
LONGEST_COMMAND = 4_000
"""As one string. Splitting takes quadratic time, and a project's file is read before anyone has trusted it."""
_VARIABLE = re.compile(r"\$\{((?:env|input):[^}:]+|\w+|/)(?::-([^}]{0,4000}))?\}")


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    kind: Kind
    command: tuple[str, ...] = ()
    """For "rap_command", one line for the shell."""
    url: str = ""
    env: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    keep_alive: bool = False

    def working_folder(self, session_folder: str) -> str:
        return self.cwd or (f"{session_folder}/.infinity" if self.kind == "rap_command" else session_folder)

    def describe(self) -> str:
        """All that decides what it runs or reaches."""
        what = self.url or (self.command[0] if self.kind == "rap_command" else shlex.join(self.command))
        more = {key: value for key in ("cwd", "env", "headers") if (value := getattr(self, key))}
        return f"{self.name}: {what}" + (f"  {json.dumps(more, ensure_ascii=False)}" if more else "")


@dataclass(frozen=True, slots=True)
class ServerList:
    entries: dict[str, Entry | None] = field(default_factory=dict)
    """By id. None is one that is disabled."""
    problems: tuple[str, ...] = ()


def digest(*entries: Entry | None) -> str:
    text = json.dumps([entry and asdict(entry) for entry in entries], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def parse_servers(text: str, path: str) -> ServerList:
    """Raises BadInput if the file as a whole is wrong. One bad entry is only a problem of its own."""
    entries, problems = dict[str, Entry | None](), []
    listed = list(_listed(_decode(text, path), path))
    if len(listed) > MAX_SERVERS:
        raise BadInput(f"{path} lists over {MAX_SERVERS} servers.")
    for number, (name, raw) in enumerate(listed, 1):
        try:
            key, entry = _entry(name, raw)
            if entries.setdefault(key, entry) != entry:
                raise ValueError("its name or id is taken")
        except ValueError as error:
            problems.append(f"{path}: server {clip(name or str(number), 200)} is left out: {error}.")
    return ServerList(entries, tuple(problems))


def _decode(text: str, path: str) -> Any:
    try:
        return clean(pyjson5.decode(text, maxdepth=32))
    except pyjson5.Json5EOF as error:
        if "No JSON data" in str(error.message):
            return {}
        offset, problem = len(text), "the file ends too soon. Close each bracket and quote"
    except ValueError:
        raise BadInput(f"{path} has a number with too many digits.") from None
    except pyjson5.Json5NestingTooDeep:
        raise BadInput(f"{path} is nested too deeply.") from None
    except pyjson5.Json5Exception as error:
        offset = int(near[1]) - 1 if (near := re.search(r"near (\d+)", str(error.message))) else 0
        problem = f"{text[offset : offset + 1]!r} is not expected here. Check commas, brackets and quotes"
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    raise BadInput(f"{path}, line {line}, column {column}: {problem}.{paste_hint(text)}")


def _listed(data: Any, path: str) -> Iterator[tuple[str | None, Any]]:
    if not isinstance(data, dict):
        raise BadInput(f'{path} must be an object with "tool_sets" or "mcpServers".')
    groups = [data[key] for key in ("tool_sets", "mcpServers", "servers", "context_servers") if key in data]
    if isinstance(inner := data.get("mcp"), dict):
        groups.append(inner.get("servers", inner))
    if not groups and data.keys() - {"$schema", "inputs"}:
        if not all(isinstance(raw, dict) and raw.keys() & {"command", "url"} for raw in data.values()):
            raise BadInput(f'{path} has neither "tool_sets" nor "mcpServers". List the servers under one of them.')
        groups = [data]
    for group in groups:
        if not isinstance(group, dict | list | None):
            raise BadInput(f'{path}: "tool_sets" must be a list, and "mcpServers" an object.')
        yield from group.items() if isinstance(group, dict) else ((None, raw) for raw in group or ())


def _entry(name: str | None, raw: Any) -> tuple[str, Entry | None]:
    if not isinstance(raw, dict):
        raise ValueError("it must be an object")
    url = str(raw.get("server_url") or raw.get("url") or raw.get("serverUrl") or raw.get("httpUrl") or "").strip()
    command, args = raw.get("command") or [], raw.get("args") or []
    if not isinstance(command, str | list) or not isinstance(args, list):
        raise ValueError("command must be a string or a list, and args a list")
    program = [command.strip()] if isinstance(command, str) else [*map(_text, command)]
    given = [*program, *map(_text, args)]
    name = clip(str(name or raw.get("name") or raw.get("id") or "").strip(), 200)
    key = str(raw.get("id") or name or url or given).strip()
    if _flag(raw, "disabled", False) or not _flag(raw, "enabled", True):
        return key, None
    kind = _kind(raw, name, url)
    if not (any(program[:1]) if kind.endswith("command") else url):
        raise ValueError("it has no command" if kind.endswith("command") else "it has no url")
    if isinstance(command, str) and len(command) > LONGEST_COMMAND:
        raise ValueError(f"its command has over {LONGEST_COMMAND:,} characters. Put it in a script")
    if kind.startswith("mcp") and not name:
        raise ValueError("it has no name")
    if kind == "rap_command":
        given = [f"{command} {shlex.join(given[1:])}".strip() if isinstance(command, str) else shlex.join(given)]
    elif isinstance(command, str) and not args and not (os.path.isabs(command) and os.path.exists(command)):
        given = shlex.split(command)
    return key, Entry(
        name=name or clip(re.sub(r"(?<=//)[^/]*@|[?#].*", "", url) or given[0], 200),
        kind=kind,
        command=tuple(given) if kind.endswith("command") else (),
        url="" if kind.endswith("command") else url,
        env=_table(raw.get("env") or raw.get("environment"), "env"),
        headers=_table(raw.get("headers"), "headers"),
        cwd=_text(raw["cwd"]) if raw.get("cwd") else None,
        keep_alive=_flag(raw, "keep_alive", False),
    )


def _kind(raw: dict[str, Any], name: str, url: str) -> Kind:
    if named := raw.get("type") or raw.get("transport") or raw.get("transportType"):
        if (kind := KINDS.get(re.sub("[^a-z]", "", str(named).lower()))) is None:
            raise ValueError("its type is unknown. Use toolset_server, toolset_command, stdio, http or sse")
        return kind
    if "server_url" in raw:
        return "rap_url"
    if url:
        return "mcp_sse" if url.partition("?")[0].rstrip("/").endswith("/sse") else "mcp_http"
    if raw.get("command") and not name:
        raise ValueError('it needs a type: "toolset_command", or "mcp_server" with a name')
    return "mcp_command"


def _flag(raw: dict[str, Any], key: str, default: bool) -> bool:
    if (word := "null" if key not in raw else _text(raw[key]).strip().lower()) not in ("true", "false", "null"):
        raise ValueError(f"{key} must be true or false")
    return default if word == "null" else word == "true"


def _text(value: Any) -> str:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("it has a NUL character")
    return value if isinstance(value, str) else json.dumps(value)


def _table(value: Any, what: str) -> dict[str, str]:
    if not isinstance(value, dict | None):
        raise ValueError(f"{what} must be an object")
    return {_text(key): _text(item) for key, item in (value or {}).items() if item is not None}


def expand(entry: Entry, folder: str, environment: Mapping[str, str]) -> Entry:
    """Fill in its variables for a session in that folder. Raises BadInput, naming one that is not set."""
    home, passed = os.path.expanduser("~"), dict[str, str]()
    known = {"workspaceFolder": folder, "workspaceRoot": folder, "workspaceFolderBasename": os.path.basename(folder)}
    values = {**environment, **known, "CLAUDE_PROJECT_DIR": folder, "userHome": home, "pathSeparator": "/", "/": "/"}

    def value(found: re.Match[str]) -> str:
        name, default = found[1].removeprefix("env:"), found[2]
        if default is None and name not in values:
            cure = "Write ${NAME} in its place" if ":" in name else "Set it where the daemon starts, and restart that"
            raise BadInput(f"{entry.name} is left out: the variable {name} is not set. {cure}.")
        return values.get(name) or default or ""

    def fill(text: str) -> str:
        return _VARIABLE.sub(value, re.sub("^~(?=/|$)", "${userHome}", text))

    def by_reference(found: re.Match[str]) -> str:
        """A value never becomes part of a shell line, where it could be split or run."""
        quote = open_quote(found.string[: found.start()])
        if quote == "\\" or (found[1].islower() and ":" not in found[1] and found[1] not in values):
            return found[0]  # It is escaped, or the line's own variable.
        passed[name := f"INFINITY_VALUE_{len(passed)}"] = value(found)
        return f'{quote}"${name}"{quote}'

    env = {key: fill(text) for key, text in entry.env.items()}
    values |= env  # The usual entry for mcp-remote names in its args a variable that its own env sets.
    shell = entry.kind == "rap_command"
    command = tuple(_VARIABLE.sub(by_reference, word) if shell else fill(word) for word in entry.command)
    url, headers = fill(entry.url), {key.strip(): fill(text).strip() for key, text in entry.headers.items()}
    if entry.url and not _is_url(url):
        raise BadInput(f"{entry.name} is left out: its url must start with http:// or https://, and a valid host.")
    for key, text in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", key, re.ASCII) or not text.isprintable():
            problem = f"its header {clip(key, 40)} has a character that cannot be sent. Type it again"
            raise BadInput(f"{entry.name} is left out: {problem}.")
    return replace(
        entry,
        command=command,
        url=url,
        env=env | passed,
        headers=headers,
        cwd=entry.cwd and os.path.join(folder, fill(entry.cwd)),
    )


def _is_url(text: str) -> bool:
    with suppress(ValueError):
        return (url := URL(text)).scheme in ("http", "https") and bool(url.host)
    return False
