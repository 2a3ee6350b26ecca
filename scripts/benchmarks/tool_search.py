"""What many real tools add to a request, and how well the search finds them."""

import json
import subprocess

from infinity_daemon.features.tool_search.ranking import rank
from infinity_daemon.features.tool_search.search import MOST_RESULTS, SearchTools
from infinity_daemon.features.tool_search.wording import describe_groups
from infinity_daemon.mcp.host import McpServer
from infinity_daemon.system.toolbox import prepare
from infinity_daemon.tools.calling import CallTool
from infinity_daemon.tools.groups import ToolGroup
from scripts.benchmarks.harness import ROOT, Bench
from scripts.benchmarks.tool_queries import QUERIES

SERVERS = ROOT / ".cache/servers"
FROM_NPM = (
    "@modelcontextprotocol/server-filesystem@2026.8.31",
    "@modelcontextprotocol/server-github@2025.4.8",
    "@modelcontextprotocol/server-google-maps@0.6.2",
    "@modelcontextprotocol/server-memory@2026.8.31",
    "@modelcontextprotocol/server-slack@2025.4.25",
    "@playwright/mcp@0.0.88",
)
PROGRAMS = {
    "time": "python/bin/mcp-server-time",
    "git": "python/bin/mcp-server-git",
    "everything": "node/node_modules/.bin/mcp-server-everything",
    "files": "many/node_modules/.bin/mcp-server-filesystem",
    "github": "many/node_modules/.bin/mcp-server-github",
    "maps": "many/node_modules/.bin/mcp-server-google-maps",
    "memory": "many/node_modules/.bin/mcp-server-memory",
    "slack": "many/node_modules/.bin/mcp-server-slack",
    "browser": "many/node_modules/.bin/playwright-mcp",
}
DUMMY_CREDENTIALS = {"SLACK_BOT_TOKEN": "dummy", "SLACK_TEAM_ID": "dummy", "GOOGLE_MAPS_API_KEY": "dummy"}


async def many_tools(bench: Bench) -> None:
    """The characters that nine real MCP servers add to a request, and 30 model-written searches of their tools."""
    _install_servers()
    groups = [await _list_tools(bench, name) for name in PROGRAMS]
    tools = [tool for group in groups for tool in group.tools]
    bench.report("tools", len(tools), "", (">=", 117))
    bench.report("characters if all were listed", sum(len(prepare(tool).text) for tool in tools), "")
    added = prepare(SearchTools(groups)).text + prepare(CallTool()).text + describe_groups(groups)
    bench.report("characters of the two front tools and the list of servers", len(added), "", ("<=", 4_000))

    missed = []
    for query, wanted in QUERIES.items():
        if wanted not in [tool.name for tool in rank(groups, query)[:MOST_RESULTS]]:
            missed.append(query)
    bench.report("queries of 30 with the right tool in the first five", len(QUERIES) - len(missed), "", (">=", 27))
    print(f"  Missed: {json.dumps(missed)}")


def _install_servers() -> None:
    subprocess.run([ROOT / "scripts/test-servers"], check=True)
    options = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline", "--save-exact"]
    subprocess.run(["npm", "install", *options, "--prefix", SERVERS / "many", *FROM_NPM], check=True)


async def _list_tools(bench: Bench, name: str) -> ToolGroup:
    command = [str(SERVERS / PROGRAMS[name])]
    environment = bench.environment(**DUMMY_CREDENTIALS)
    async with McpServer.command(name, command, cwd=str(bench.scratch), env=environment) as server:
        return ToolGroup(name, await server.load())
