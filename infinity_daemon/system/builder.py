"""`AgentSystemBuilder`: puts a system together, in either mode."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

from infinity_daemon.core import builtins
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import BadInput
from infinity_daemon.models.base import ModelSource
from infinity_daemon.stores.base import ConversationStore, StateStore
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.dependencies import Dependencies, NoticeSink
from infinity_daemon.system.files import read_result_tool
from infinity_daemon.system.local import LocalAgentSystem
from infinity_daemon.system.observers import ThreadObserver
from infinity_daemon.system.step_mode import AgentSystem
from infinity_daemon.system.toolbox import BuiltinTool, prepare
from infinity_daemon.tools.base import InputSender, StreamTool, Tool
from infinity_daemon.tools.config import Notifier, ThreadConfig, ThreadConfigSource
from infinity_daemon.tools.function import FunctionTool
from infinity_daemon.tools.permissions import Permissions

BUILTIN_TOOLS = {name: BuiltinTool(builtin) for name, builtin in builtins.BUILTINS.items()}


class AgentSystemBuilder:
    def __init__(self, parts: Dependencies, sender: InputSender | None) -> None:
        self._parts, self._sender = parts, sender
        self._static = ThreadConfig()
        self._source: ThreadConfigSource | None = None
        self._observers: list[ThreadObserver] = []
        self._defaults = True
        self._timed: list[builtins.Builtin] = []

    @classmethod
    def new_local(cls, conversations: ConversationStore, state: StateStore, model: ModelSource) -> Self:
        """For `build_local`: a system with its own queue and timers."""
        return cls(Dependencies(conversations, state, model), None)

    @classmethod
    def new(cls, conversations: ConversationStore, state: StateStore, model: ModelSource, sender: InputSender) -> Self:
        """For `build`: a system whose steps you run, on your own transport."""
        return cls(Dependencies(conversations, state, model), sender)

    def tool(self, tool: Tool) -> Self:
        return self.tools([tool])

    def tools(self, tools: Iterable[Tool]) -> Self:
        self._static = replace(self._static, tools=(*self._static.tools, *tools))
        return self

    def extra_system_prompt(self, text: str) -> Self:
        self._static = replace(self._static, extra_system_prompt=text)
        return self

    def rap_notifier(self, notifier: Notifier) -> Self:
        self._static = replace(self._static, rap_notifier=notifier)
        return self

    def allow(self, *rules: str) -> Self:
        """The calls that need no approval, such as `github__*` or `run_command(git status*)`."""
        self._static = replace(self._static, permissions=Permissions(rules))
        return self

    def thread_config(self, source: ThreadConfigSource) -> Self:
        """Give each thread its own tools, prompt, notifier and permissions, in place of the four options above."""
        self._source = source
        return self

    def callback_url(self, url: str) -> Self:
        """The address at which tool servers reach a `CallbackServer`. Each call's token is added to it."""
        self._parts.callback_url = url
        return self

    def without_builtin_tools(self) -> Self:
        """Leave out the thread tools, `cancel_subscription`, `sleep_until_event_or_input` and `read_result`."""
        self._defaults = False
        return self

    def with_sleep_tools(self) -> Self:
        """Add `sleep` and `sleep_until`."""
        self._timed += builtins.SLEEP_TOOLS
        return self

    def with_schedule_tool(self) -> Self:
        """Add `schedule`, a subscription to a cron schedule."""
        self._timed.append(builtins.schedule)
        return self

    def limits(self, **limits: Any) -> Self:
        """Change some of the `Limits`."""
        with as_bad_input("Those limits cannot be used"):
            self._parts.limits = Limits(**vars(self._parts.limits) | limits)
        return self

    def notices(self, sink: NoticeSink) -> Self:
        self._parts.notices = sink
        return self

    def clock(self, clock: Clock) -> Self:
        self._parts.clock = clock
        return self

    def observer(self, observer: ThreadObserver) -> Self:
        """For a local system. In step mode, each step is given its observer."""
        self._observers.append(observer)
        return self

    def build_local(self) -> LocalAgentSystem:
        return LocalAgentSystem(*self.own_parts())

    def own_parts(self) -> tuple[Dependencies, list[ThreadObserver]]:
        """For a system that is its own sender."""
        if self._sender is not None:
            raise BadInput("A builder from new() makes a step-mode system, with build(). Use new_local() instead.")
        return self._finish(), self._observers

    def build(self) -> AgentSystem:
        if self._sender is None:
            raise BadInput("A builder from new_local() has no sender. Call build_local(), or start with new().")
        if self._observers:
            raise BadInput("In step mode, pass the observer to step().")
        for tool in self._static.tools:
            if isinstance(tool, StreamTool) or (isinstance(tool, FunctionTool) and tool.is_passive):
                raise BadInput(f"{tool.name} would have to outlive a step. Serve it over RAP, or use new_local().")
        return AgentSystem(self._finish(), self._sender)

    def _finish(self) -> Dependencies:
        chosen = dict.fromkeys(b.name for b in [*(builtins.DEFAULT_TOOLS if self._defaults else ()), *self._timed])
        own: list[Tool] = [BUILTIN_TOOLS[name] for name in chosen]
        own += [read_result_tool(self._parts.conversations)] if self._defaults else []
        names = [*(tool.name for tool in own), *(prepare(tool).spec.name for tool in self._static.tools)]
        if twice := {name for name in names if names.count(name) > 1}:
            raise BadInput(f"Two tools are named {', '.join(sorted(twice))}. Rename one, with @tool(name=...).")
        return replace(self._parts, config=self._source or self._static, builtins=tuple(own), _toolboxes={})
