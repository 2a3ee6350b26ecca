"""`rank`: orders tools by how well they match a query, with SQLite's full-text search."""

import re
from collections.abc import Sequence
from contextlib import closing

from infinity_daemon.system.toolbox import prepare
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.groups import ToolGroup

MOST_QUERY_WORDS = 50
FILLER_WORDS = frozenset(
    re.findall(r"\w+", "a an and are can do does for how i in is it me my of on or our the this to what which with")
)
USUAL_WORDS = {
    "create": ("make", "new", "open", "add"),
    "delete": ("remove", "erase", "drop"),
    "update": ("change", "edit", "modify"),
    "get": ("fetch", "read", "see", "view"),
    "search": ("find", "look", "lookup"),
    "directory": ("folder",),
    "issue": ("bug", "ticket"),
}
"""Words that tools' names tend to use, each with what people say in its place."""
_CREATE = "CREATE VIRTUAL TABLE tools USING fts5(name, server, description, parameters, tokenize = porter)"
_SELECT = "SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 4, 1, 1, 0.3), rowid"


def rank(groups: Sequence[ToolGroup], query: str) -> list[Tool]:
    """Return the tools that share a word with the query, the best first. An exact name gives that tool alone."""
    tools = [tool for group in groups for tool in group.tools]
    named = _tools_named(tools, query.strip().strip("`'\""))
    if named:
        return named
    words = [word for word in _words_of(query) if word not in FILLER_WORDS][:MOST_QUERY_WORDS]
    if not words:
        return []
    words += [usual for usual, others in USUAL_WORDS.items() if usual not in words and set(others) & set(words)]

    import sqlite3

    rows = [_row_for(group, tool) for group in groups for tool in group.tools]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(_CREATE)
        database.executemany("INSERT INTO tools VALUES (?, ?, ?, ?)", rows)
        found = database.execute(_SELECT, [" OR ".join(f'"{word}"' for word in words)])
        return [tools[row_number - 1] for (row_number,) in found]


def _tools_named(tools: Sequence[Tool], name: str) -> list[Tool]:
    """Return the tool with this name. Without its server's prefix, a name counts if it is no plain word."""
    named = [tool for tool in tools if name in (tool.name, prepare(tool).spec.name)]
    if named or len(_words_of(name)) < 2:
        return named
    return [tool for tool in tools if tool.name.endswith(f"__{name}")]


def _row_for(group: ToolGroup, tool: Tool) -> list[str]:
    spec = prepare(tool).spec
    parameters = str(spec.parameters.get("properties", ""))
    return [" ".join(_words_of(text)) for text in (tool.name, group.name, spec.description, parameters)]


def _words_of(text: str) -> list[str]:
    """Return a text's words in lower case, with snake_case and camelCase taken apart."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text)
    return re.findall(r"[^\W_]+", spaced.lower())
