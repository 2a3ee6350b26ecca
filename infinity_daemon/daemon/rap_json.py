"""rap.json, as people write it or paste it from other tools, read into one kind of entry."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import pyjson5

from infinity_daemon.core.values import clean, clip
from infinity_daemon.errors import BadInput

Kind = Literal["rap_url", "rap_command", "mcp_command", "mcp_http", "mcp_sse"]
KINDS: dict[str, Kind] = {
    "toolsetserver": "rap_url",
    "toolsetcommand": "rap_command",
    **dict.fromkeys(("mcpserver", "stdio", "local"), "mcp_command"),
    **dict.fromkeys(("httpmcpserver", "http", "streamablehttp", "remote"), "mcp_http"),
    "sse": "mcp_sse",
}
MAX_SERVERS = 100
_VARIABLE = re.compile(r"\$\{((?:env|input):[^}:]+|\w+|/)(?::-([^}]*))?\}")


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
            problems.append(f"{path}: server {name or number} is left out: {error}.")
    return ServerList(entries, tuple(problems))


def _decode(text: str, path: str) -> Any:
    try:
        return clean(pyjson5.decode(text, maxdepth=32))
    except pyjson5.Json5EOF as error:
        if "No JSON data" in str(error.message):
            return {}
        offset, problem = len(text), "the file ends too soon. Close each bracket and quote"
    except pyjson5.Json5NestingTooDeep:
        raise BadInput(f"{path} is nested too deeply.") from None
    except pyjson5.Json5Exception as error:
        offset = int(near[1]) - 1 if (near := re.search(r"near (\d+)", str(error.message))) else 0
        problem = f"{text[offset : offset + 1]!r} is not expected here. Check commas, brackets and straight quotes"
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    raise BadInput(f"{path}, line {line}, column {column}: {problem}.")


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
    given = [*([command] if isinstance(command, str) else map(_text, command)), *map(_text, args)]
    name = str(name or raw.get("name") or raw.get("id") or "")
    key = str(raw.get("id") or name or url or given)
    if raw.get("disabled") is True or raw.get("enabled") is False:
        return key, None
    kind = _kind(raw, name, url)
    if not (given if kind.endswith("command") else url):
        raise ValueError("it has no command" if kind.endswith("command") else "it has no url")
    if kind.startswith("mcp") and not name:
        raise ValueError("it has no name")
    if kind == "rap_command":
        given = [f"{command} {shlex.join(given[1:])}".strip() if isinstance(command, str) else shlex.join(given)]
    elif isinstance(command, str) and not args and not os.path.exists(command):
        given = shlex.split(command)
    return key, Entry(
        name=name or (re.sub(r"//[^/]*@|[?#].*", lambda m: "//" * m[0].startswith("//"), url) or clip(given[0], 200)),
        kind=kind,
        command=tuple(given) if kind.endswith("command") else (),
        url="" if kind.endswith("command") else url,
        env=_table(raw.get("env") or raw.get("environment"), "env"),
        headers=_table(raw.get("headers"), "headers"),
        cwd=_text(raw["cwd"]) if raw.get("cwd") else None,
        keep_alive=raw.get("keep_alive") is True,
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


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _table(value: Any, what: str) -> dict[str, str]:
    if not isinstance(value, dict | None):
        raise ValueError(f"{what} must be an object")
    return {key: _text(item) for key, item in (value or {}).items() if item is not None}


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
        if found[1].islower() and ":" not in found[1] and found[1] not in values:
            return found[0]  # The line's own variable.
        passed[name := f"INFINITY_VALUE_{len(passed)}"] = value(found)
        quote = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^'"]|(['"]).*""", r"\1", found.string[: found.start()])
        return f'{quote}"${name}"{quote}'

    shell = entry.kind == "rap_command"
    command = tuple(_VARIABLE.sub(by_reference, word) if shell else fill(word) for word in entry.command)
    if not re.match(r"https?://[^/\s]", url := fill(entry.url)) and entry.url:
        raise BadInput(f"{entry.name} is left out: its url must start with http:// or https://.")
    return replace(
        entry,
        command=command,
        url=url,
        env={key: fill(text) for key, text in entry.env.items()} | passed,
        headers={key: fill(text) for key, text in entry.headers.items()},
        cwd=entry.cwd and os.path.join(folder, fill(entry.cwd)),
    )
