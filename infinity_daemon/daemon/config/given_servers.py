"""The tool servers that an editor gives to one session. They may hold secrets, so they are a private value."""

from infinity_daemon.daemon.config.rap_json import ServerList, parse_servers
from infinity_daemon.errors import BadInput
from infinity_daemon.stores.values import Values
from infinity_daemon.system.base import System

KEY = "given"


def parse_given_servers(text: str) -> ServerList:
    """Read a list that is written as in rap.json. Raises BadInput if it is wrong as a whole."""
    return parse_servers(text, "The list of servers")


async def save_given_servers(system: System, session_id: str, content: bytes) -> None:
    await _values(system, session_id).set(KEY, content)


async def load_given_servers(system: System, session_id: str) -> ServerList:
    content = await _values(system, session_id).get(KEY) or b""
    try:
        return parse_given_servers(content.decode(errors="replace"))
    except BadInput:
        return ServerList(problems=("The servers that were given to this session cannot be read. Give them again.",))


def _values(system: System, session_id: str) -> Values:
    return system.values("servers", session_id, private=True)
