"""The protocol's methods. `serve` answers them on standard input and output until the editor leaves."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any, cast

import acp
from acp import RequestError, schema

from infinity_daemon import __version__
from infinity_daemon.acp.daemon import Daemon, Ways
from infinity_daemon.acp.inputs import Block, Server, message_of, server_list
from infinity_daemon.acp.link import Link
from infinity_daemon.acp.narrator import Options, model_options
from infinity_daemon.client import Client
from infinity_daemon.client.types import Session
from infinity_daemon.errors import BadInput, InfinityError, NotFound

LISTED_SESSIONS = 100
_CODES = {BadInput.code: -32602, NotFound.code: -32002}
_INTERNAL_ERROR = -32603


async def serve(ways: Ways) -> None:
    await acp.run_agent(cast(acp.Agent, Agent(Daemon(ways))))  # A method that it lacks is answered as not found.


@asynccontextmanager
async def _reported() -> AsyncIterator[None]:
    """Editors show an error's message."""
    try:
        yield
    except InfinityError as error:
        raise RequestError(_CODES.get(error.code, _INTERNAL_ERROR), str(error)) from None


class Agent:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._links: dict[str, Link] = {}

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="infinity", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(list=schema.SessionListCapabilities()),
            ),
        )

    @_reported()
    async def new_session(self, cwd: str, mcp_servers: Sequence[Server], **_: Any) -> schema.NewSessionResponse:
        if not os.path.isabs(cwd):
            raise BadInput(f"The session's folder must be an absolute path, which '{cwd}' is not.")
        session = await self._daemon.ask(lambda client: client.create_session(cwd))
        try:
            options = await self._open(session, mcp_servers)
        except InfinityError:
            with suppress(InfinityError):
                await self._daemon.ask(lambda client: client.delete_session(session["id"]))
            raise
        self._links[session["id"]].follow()
        return schema.NewSessionResponse(session_id=session["id"], config_options=options)

    @_reported()
    async def load_session(
        self, session_id: str, mcp_servers: Sequence[Server], **_: Any
    ) -> schema.LoadSessionResponse:
        session = await self._daemon.ask(lambda client: client.session(session_id))
        if session["id"] != session_id:
            raise BadInput(f"Name the session by its whole id: {session['id']}.")
        options = await self._open(session, mcp_servers)
        await self._links[session_id].replay()
        return schema.LoadSessionResponse(config_options=options)

    @_reported()
    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        page = await self._daemon.ask(lambda client: client.sessions(LISTED_SESSIONS, cursor, cwd=cwd))
        sessions = [
            schema.SessionInfo(
                session_id=session["id"],
                cwd=session["cwd"],
                title=session["title"] or None,
                updated_at=datetime.fromtimestamp(session["updated"], UTC).isoformat(),
            )
            for session in page["sessions"]
        ]
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=page["next"])

    @_reported()
    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        if config_id != "model" or not isinstance(value, str):
            raise BadInput("The only option is `model`, and its value is a model's name.")
        await self._daemon.ask(lambda client: client.set_model(session_id, value))
        session = await self._daemon.ask(lambda client: client.session(session_id))
        models = (await self._daemon.ask(Client.models))["models"]
        return schema.SetSessionConfigOptionResponse(config_options=model_options(session["model"], models))

    @_reported()
    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        if (link := self._links.get(session_id)) is None:
            raise NotFound(f"Session {session_id} is not open in this editor. Load it first.")
        return schema.PromptResponse(stop_reason=await link.turn(*message_of(prompt, self._daemon.ways.fenced)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if link := self._links.get(session_id):
            with suppress(InfinityError):  # A notification has no answer to carry one.
                await link.cancel()

    async def _open(self, session: Session, servers: Sequence[Server]) -> Options:
        await self._daemon.ask(lambda client: client.give_servers(session["id"], server_list(servers)))
        models = (await self._daemon.ask(Client.models))["models"]
        if earlier := self._links.get(session["id"]):
            earlier.close()
        self._links[session["id"]] = Link(self._editor, self._daemon, session, models)
        return model_options(session["model"], models)
