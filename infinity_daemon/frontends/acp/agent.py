"""The protocol's methods. `serve` answers them on standard input and output until the editor leaves."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any, cast

import acp
from acp import RequestError, schema

from infinity_daemon.client import Client
from infinity_daemon.client.types import Session
from infinity_daemon.errors import BadInput, InfinityError, NotFound
from infinity_daemon.frontends.acp.daemon import DaemonClient
from infinity_daemon.frontends.acp.inputs import Block, Server, message_of, server_list
from infinity_daemon.frontends.acp.narrator import Options, model_options
from infinity_daemon.frontends.acp.open_session import OpenSession
from infinity_daemon.paths import Paths
from infinity_daemon.version import __version__

LISTED_SESSIONS = 100
ERROR_CODES = {BadInput.code: -32602, NotFound.code: -32002}
INTERNAL_ERROR_CODE = -32603


async def serve() -> None:
    agent = Agent(DaemonClient(Paths.find()))
    await acp.run_agent(cast(acp.Agent, agent))  # A method that it lacks is answered as not found.


@asynccontextmanager
async def _errors_for_the_editor() -> AsyncIterator[None]:
    """Turn our errors into the protocol's, whose messages editors show."""
    try:
        yield
    except InfinityError as error:
        raise RequestError(ERROR_CODES.get(error.code, INTERNAL_ERROR_CODE), str(error)) from None


class Agent:
    """Our side of the protocol, for one editor."""

    def __init__(self, daemon: DaemonClient) -> None:
        self._daemon = daemon
        self._open_sessions: dict[str, OpenSession] = {}
        self._editor_has_forms = False

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        if client_capabilities and client_capabilities.elicitation:
            self._editor_has_forms = client_capabilities.elicitation.form is not None
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="infinity", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    @_errors_for_the_editor()
    async def new_session(self, cwd: str, mcp_servers: Sequence[Server], **_: Any) -> schema.NewSessionResponse:
        if not os.path.isabs(cwd):
            raise BadInput(f"The session's folder must be an absolute path, which '{cwd}' is not.")
        session = await self._daemon.request(lambda client: client.create_session(cwd))
        try:
            options = await self._open(session, mcp_servers)
        except InfinityError:
            with suppress(InfinityError):
                await self._daemon.request(lambda client: client.delete_session(session["id"]))
            raise
        self._open_sessions[session["id"]].follow()
        return schema.NewSessionResponse(session_id=session["id"], config_options=options)

    @_errors_for_the_editor()
    async def load_session(
        self, session_id: str, mcp_servers: Sequence[Server], **_: Any
    ) -> schema.LoadSessionResponse:
        session = await self._daemon.request(lambda client: client.session(session_id))
        if session["id"] != session_id:
            raise BadInput(f"Name the session by its whole id: {session['id']}.")
        options = await self._open(session, mcp_servers)
        await self._open_sessions[session_id].replay()
        return schema.LoadSessionResponse(config_options=options)

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        """Cancel the editor's turn, if one is under way, and stop watching the session, which goes on by itself."""
        open_session = self._open_sessions.pop(session_id, None)
        if open_session:
            await open_session.end_turn()
            open_session.close("The session was closed in the editor.")
        return schema.CloseSessionResponse()

    @_errors_for_the_editor()
    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        page = await self._daemon.request(lambda client: client.sessions(LISTED_SESSIONS, cursor, cwd=cwd))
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

    @_errors_for_the_editor()
    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        if config_id != "model" or not isinstance(value, str):
            raise BadInput("The only option is `model`, and its value is a model's name.")
        await self._daemon.request(lambda client: client.set_model(session_id, value))
        session = await self._daemon.request(lambda client: client.session(session_id))
        models = (await self._daemon.request(Client.models))["models"]
        return schema.SetSessionConfigOptionResponse(config_options=model_options(session["model"], models))

    @_errors_for_the_editor()
    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        open_session = self._open_sessions.get(session_id)
        if open_session is None:
            raise NotFound(f"Session {session_id} is not open in this editor. Load it first.")
        return schema.PromptResponse(stop_reason=await open_session.run_turn(message_of(prompt)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        open_session = self._open_sessions.get(session_id)
        if open_session:
            with suppress(InfinityError):  # A notification has no answer to carry one.
                await open_session.cancel()

    async def _open(self, session: Session, servers: Sequence[Server]) -> Options:
        """Give the session the editor's MCP servers, and open it here. Returns the options that the editor offers."""
        session_id = session["id"]
        await self._daemon.request(lambda client: client.give_servers(session_id, server_list(servers)))
        models = (await self._daemon.request(Client.models))["models"]
        if session_id in self._open_sessions:
            self._open_sessions[session_id].close("The session was loaded again, and carries on there.")
        self._open_sessions[session_id] = OpenSession(
            self._editor, self._daemon, session, models, editor_has_forms=self._editor_has_forms
        )
        return model_options(session["model"], models)
