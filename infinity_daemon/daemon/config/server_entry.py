"""`ServerEntry`: one tool server, however rap.json wrote it down."""

import hashlib
import json
import re
import shlex
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from infinity_daemon.mcp.oauth_client import OAuthClient

ServerKind = Literal["rap_url", "rap_command", "mcp_command", "mcp_http", "mcp_sse"]

# Hashes of entries are stored, in trust files and in sessions. So these names and their order must not change, and a
# field that is added may count in a hash only for the entries that set it.
_LAUNCH_FIELDS = ("name", "kind", "command", "url", "env", "headers", "cwd", "keep_alive")


def variables_in(text: str) -> list[str]:
    """Return the names of the variables that a text refers to."""
    return re.findall(r"\$\{(?:env:)?([^}:]+)", text)


@dataclass(frozen=True, slots=True)
class ServerEntry:
    name: str
    kind: ServerKind
    command: tuple[str, ...] = ()
    """The program and its arguments. For "rap_command", one line for the shell."""
    url: str = ""
    env: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    keep_alive: bool = False
    env_file: str | None = None
    """A file of further variables. `env` wins over it."""
    include_tools: tuple[str, ...] | None = None
    """The patterns of the only tools to offer. None offers all."""
    exclude_tools: tuple[str, ...] = ()
    """The patterns of tools never to offer, even if they are included."""
    oauth: OAuthClient | None = None
    private_folder: str | None = None
    """A folder of the daemon's, in which the server runs in place of the project's. No file can set this."""

    def working_folder(self, session_folder: str) -> str:
        """Return the folder in which the server's command runs."""
        if self.cwd:
            return self.cwd
        if self.private_folder:
            return self.private_folder
        if self.kind == "rap_command":
            return f"{session_folder}/.infinity"
        return session_folder

    def offers(self, tool_name: str) -> bool:
        """Return whether the entry's lists let a tool through. An MCP tool matches with or without its prefix."""
        own_name = tool_name.removeprefix(f"{self.name}__")

        def is_in(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(own_name, pattern) or fnmatchcase(tool_name, pattern) for pattern in patterns)

        if is_in(self.exclude_tools):
            return False
        if self.include_tools is None or is_in(self.include_tools):
            return True
        # Until the user has signed in, this stands in for the tools that are included.
        return bool(self.include_tools) and tool_name == f"{self.name}__sign_in"

    def describe(self) -> str:
        """Return one line with all that decides what the server runs, reaches or offers."""
        if self.url:
            target = self.url
        elif self.kind == "rap_command":
            target = self.command[0]
        else:
            target = shlex.join(self.command)
        details = {name: getattr(self, name) for name in ("cwd", "env", "headers") if getattr(self, name)}
        details |= self._optional_fields()
        if self.oauth and self.oauth.secret:  # Whoever trusts an entry must see which variables it sends out.
            details["oauth"]["secret"] = (
                " ".join(f"${{{name}}}" for name in variables_in(self.oauth.secret)) or "[secret]"
            )
        if not details:
            return f"{self.name}: {target}"
        return f"{self.name}: {target}  {json.dumps(details, ensure_ascii=False)}"

    def trusted_fields(self) -> dict[str, Any]:
        """Return the fields that a project's fingerprint covers."""
        return {name: getattr(self, name) for name in _LAUNCH_FIELDS} | self._optional_fields()

    def launch_key(self) -> str:
        """Return a key that changes when the server must be started anew. Sessions keep its definitions under it."""
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in _LAUNCH_FIELDS)
        if self.oauth:
            fields += f", oauth={asdict(self.oauth)!r}"
        text = f"(Entry({fields}),)"
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]

    def _optional_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if self.env_file:
            fields["env_file"] = self.env_file
        if self.oauth:
            fields["oauth"] = {name: value for name, value in asdict(self.oauth).items() if value}
        if self.include_tools is not None:
            fields["include_tools"] = self.include_tools
        if self.exclude_tools:
            fields["exclude_tools"] = self.exclude_tools
        return fields
