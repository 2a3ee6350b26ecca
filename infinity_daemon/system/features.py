"""`Feature`: the one seam through which anything is added to a system. docs/architecture.md shows how to write one."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from infinity_daemon.core.messages import Entry
from infinity_daemon.core.records import Notice
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import BadInput
from infinity_daemon.net.routes import Route, routes_of
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.config import ThreadConfig

LocalFacts = Mapping[str, Any]
"""What a feature has read on the machine that has a folder, as JSON data."""


class Check(Frozen):
    """One line of `infinity doctor`. If it is not `ok`, `detail` names the cause and the cure."""

    name: str
    ok: bool
    detail: str


def check_feature(feature: "Feature", others: Iterable["Feature"]) -> None:
    """Raise BadInput unless a feature can join the others."""
    name = getattr(feature, "name", None)
    if not isinstance(feature, Feature) or not isinstance(name, str):
        raise BadInput(f"{type(feature).__name__} is not a whole feature. Subclass Feature, and give it a name.")
    if any(other.name == name for other in others):
        raise BadInput(f"Two features are named {name}. Rename one.")


class Feature:
    """A part of a system. Subclass it, give it a `name`, and override the methods that it needs.

    In step mode nothing outlives a step, so only what threads get and what is owed to it apply.
    """

    name: ClassVar[str]
    _is_offered: Callable[[], bool] | None = None

    # What threads get

    def offered_while(self, condition: Callable[[], bool]) -> Self:
        """Have threads get nothing of this feature while the condition is false. The rest of it goes on."""
        self._is_offered = condition
        return self

    @property
    def is_offered(self) -> bool:
        return self._is_offered is None or self._is_offered()

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        """Return a session's tools. This is asked in each round: return the same objects while nothing changes."""
        return ()

    def prompt(self, session: SessionInfo) -> str:
        """Return a part of the system prompt. Any change to it costs the session its provider's cache."""
        return ""

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        """Return a thread's configuration, given what the features before this one have made of it.

        By default this adds `tools` and `prompt`. Override it to do more, or to wait for something.
        """
        return config.extended(self.tools(session), self.prompt(session))

    async def read_local(self, folder: str) -> LocalFacts:
        """Return what `configure` needs from this machine or from that folder of it. No secret belongs in it.

        Get it through `System.local_facts`, which gives the same on every node. This is asked often, so keep it cheap.
        """
        return {}

    # Life cycle

    async def run(self) -> None:
        """Do any work of its own. This is started once the system takes inputs, and is cancelled when that stops."""

    async def aclose(self) -> None:
        """Let go of all that it holds. No thread runs any longer."""

    async def session_added(self, session: SessionInfo) -> None:
        """Hear that a session has been made here: launched, forked or imported."""

    async def check_deletion(self, session_id: str) -> None:
        """Raise Conflict if a session must not be deleted yet, and say what to do first."""

    async def session_deleted(self, session_id: str) -> None:
        """Hear that a session has been deleted, here or on another node. Its values have gone with it."""

    async def needs_this_node(self, session: SessionInfo) -> bool:
        """Return whether any other node would offer less to this session, whose folder is here. It is then tied.

        That is for good, and takes all of its work from the other nodes. `read_local` and `Tool.is_local` take less.
        """
        return False

    def secret_variables(self) -> Iterable[str]:
        """Return the names of the environment variables that hold its secrets, which no child process may inherit."""
        return ()

    async def protected_paths(self, session_id: str) -> Collection[str]:
        """Return the files that it runs without consent, which a session must therefore ask to change."""
        return ()

    async def readable_paths(self, session_id: str) -> Collection[str]:
        """Return the real paths outside its folder that a session may read unasked, with all that lies below them.

        A link that leads out of them still needs consent, and so does a private or secret file in them.
        """
        return ()

    # What is owed to it. Each comes again after an exception or a crash, until a call has returned.

    @property
    def takes_notices(self) -> bool:
        """True while it wants `on_notice` to be called. With no such feature, a thread stores no notices."""
        return type(self).on_notice is not Feature.on_notice

    async def on_notice(self, thread_id: str | None, notice: Notice) -> None:
        """Take something that the user should be told, about a thread or about the whole system."""

    async def on_messages(self, thread_id: str, entries: Sequence[Entry]) -> None:
        """Take the next messages of a thread that has been told to `forward_to` this feature. None is ever missed."""

    # What people see

    def routes(self) -> Sequence[Route]:
        """Return its HTTP routes. By default, those are its methods that are marked with `@route`."""
        return routes_of(self)

    def warnings(self) -> Sequence[str]:
        """Return what is wrong with it just now, for every session's status."""
        return ()

    async def checks(self, folder: str | None) -> Sequence[Check]:
        """Return its lines for `infinity doctor`, which may have been asked about a project's folder."""
        return [Check(name=self.name, ok=False, detail=warning) for warning in self.warnings()]
