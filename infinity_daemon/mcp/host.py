"""`McpServer`: one MCP server, the two ways to reach it, and its tools."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from infinity_daemon.core.values import clip
from infinity_daemon.errors import BadInput
from infinity_daemon.mcp.failures import SignInNeeded
from infinity_daemon.mcp.link import Connector, Greeting, ServerLink
from infinity_daemon.mcp.oauth_client import OAuthClient
from infinity_daemon.mcp.restarts import LastConnections
from infinity_daemon.mcp.tools import ListResources, McpTool, ReadResource, SignIn, SubscribeResource
from infinity_daemon.processes.supervisor import BootFailed, Supervisor
from infinity_daemon.stores.values import Values
from infinity_daemon.system.toolbox import prepare
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.host import FreshDefinitions

if TYPE_CHECKING:  # This is no cycle. These modules import the SDK, which is slow.
    from infinity_daemon.mcp.connection import Connection
    from infinity_daemon.mcp.oauth import Account

MAX_PROBLEMS = 20


class McpServer(ServerLink):
    """An MCP server. Make one with `command` or `url`. `root` is the folder that it is told it may work in."""

    @classmethod
    def command(
        cls,
        name: str,
        command: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        supervisor: Supervisor | None = None,
        root: str | None = None,
        last_connections: LastConnections | None = None,
    ) -> Self:
        """Make a server of a program that speaks MCP on its standard input and output. `root` defaults to `cwd`."""
        if isinstance(command, str) or not command:
            raise BadInput(f'The command of {name} must be a list of words, such as ["uvx", "mcp-server-time"].')

        def make_connection(greeting: Greeting) -> "Connection":
            from infinity_daemon.mcp.stdio import StdioConnection

            return StdioConnection(name, supervisor or Supervisor(), command, cwd, env, probe=greeting == "probe")

        return cls(name, Connector(make_connection, ("probe", "initialize")), root or cwd, last_connections)

    @classmethod
    def url(
        cls,
        name: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        sse: bool = False,
        tokens: Values | str | None = None,
        client: OAuthClient | None = None,
        root: str | None = None,
        last_connections: LastConnections | None = None,
    ) -> Self:
        """Make a server on HTTP. Its OAuth tokens are kept in `tokens`, a system's values or a folder, or in memory."""
        own_headers = dict(headers or {})

        @cache
        def account() -> "Account | None":
            from infinity_daemon.mcp.oauth import Account

            has_credentials = "authorization" in map(str.lower, own_headers) or urlsplit(url).username
            if has_credentials:
                return None
            return Account(name, url, tokens, client)

        def make_connection(greeting: Greeting) -> "Connection":
            from infinity_daemon.mcp.http import HttpConnection

            try:
                parts = urlsplit(url)
                if parts.scheme in ("http", "https") and parts.hostname:
                    return HttpConnection(
                        name, url, own_headers, account(), sse=greeting == "sse", probe=greeting == "probe"
                    )
            except Exception as error:  # Its message may quote the URL or a header, and so a secret.
                raise BootFailed(f"The URL or a header of {name} cannot be used: {type(error).__name__}.") from None
            raise BootFailed(f"The URL of {name} must start with https:// or http:// and a host.")

        greetings: tuple[Greeting, ...] = ("probe", "initialize", "sse")
        if sse:
            greetings = ("sse", "probe", "initialize")
        return cls(name, Connector(make_connection, greetings), root, last_connections)

    async def fetch(self) -> Any:
        self._is_fetching = True
        try:
            return await self.use(self.list_definitions)
        except SignInNeeded:
            self.boot_outcome = FreshDefinitions({"sign_in": True})
            return {"sign_in": True}
        finally:
            self._is_fetching = False

    def tools(self, definitions: Any) -> list[Tool]:
        self.instructions = definitions.get("instructions", "")
        if definitions.get("sign_in"):
            self.problems = [f"{self.name} needs you to sign in. Ask the agent to call {self.name}__sign_in."]
            return [SignIn(self)]
        if definitions["greeting"] in self._connector.greetings:
            self._greeting = definitions["greeting"]

        tools: list[Tool] = []
        problems = []
        for definition in definitions["tools"]:
            try:
                own_tool = McpTool(self, definition)
                prepare(own_tool)
            except (ValueError, BadInput) as error:
                problems.append(f"A tool of {self.name} is left out. {clip(str(error), 500)}.")
            else:
                tools.append(own_tool)
        self.problems = problems[:MAX_PROBLEMS]
        if definitions["resources"]:
            tools += [ListResources(self), ReadResource(self)]
        if definitions["subscribe"]:
            tools.append(SubscribeResource(self))

        first_by_name: dict[str, Tool] = {}
        for tool in tools:
            first_by_name.setdefault(tool.name, tool)
        return list(first_by_name.values())
