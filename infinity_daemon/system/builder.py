"""`AgentSystemBuilder`: puts a system together, in either mode."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self, cast

from infinity_daemon.core import builtins
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import BadInput
from infinity_daemon.models.base import ModelSource
from infinity_daemon.stores.base import ConversationStore, KeyValueStore, StateStore, StepStore
from infinity_daemon.stores.usage import UsageStore
from infinity_daemon.system.base import SystemPlan
from infinity_daemon.system.callback_address import CallbackAddress
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.dependencies import ChildModels, Dependencies
from infinity_daemon.system.events.observers import ThreadObserver
from infinity_daemon.system.features import Feature, check_feature
from infinity_daemon.system.files import read_result_tool
from infinity_daemon.system.local.system import LocalAgentSystem
from infinity_daemon.system.step_mode import AgentSystem
from infinity_daemon.system.toolbox import BuiltinTool, prepare
from infinity_daemon.tools.base import InputSender, StreamTool, Tool
from infinity_daemon.tools.config import EndingListener, ThreadConfig, ThreadConfigSource
from infinity_daemon.tools.function import FunctionTool
from infinity_daemon.tools.jobs import JobDesk, ScheduleTool

BUILTIN_TOOLS = {name: BuiltinTool(builtin) for name, builtin in builtins.BUILTINS.items()}


class AgentSystemBuilder:
    """Start with `new_local` or `new`. Each option returns the builder."""

    def __init__(
        self, conversations: StepStore, state: StateStore, model: ModelSource, sender: InputSender | None
    ) -> None:
        self._conversations = conversations
        self._state = state
        self._model = model
        self._child_models: ChildModels | None = None
        self._sender = sender
        self._usage: UsageStore | None = None
        self._config = ThreadConfig()
        self._config_source: ThreadConfigSource | None = None
        self._has_default_tools = True
        self._more_builtins: list[builtins.Builtin] = []
        self._has_schedule_tool = False
        self._features: list[Feature] = []
        self._observers: list[ThreadObserver] = []
        self._callback_url: str | None = None
        self._callback_key: str | None = None
        self._limits = Limits()
        self._clock = Clock()

    @classmethod
    def new_local(cls, conversations: ConversationStore, state: StateStore, model: ModelSource) -> Self:
        """Begin a system with its own queue and timers, for `build_local`."""
        return cls(conversations, state, model, None)

    @classmethod
    def new(cls, conversations: StepStore, state: StateStore, model: ModelSource, sender: InputSender) -> Self:
        """Begin a system whose steps you run on your own transport, for `build`."""
        return cls(conversations, state, model, sender)

    # What every thread gets

    def tool(self, tool: Tool) -> Self:
        return self.tools([tool])

    def tools(self, tools: Iterable[Tool]) -> Self:
        self._config = self._config.extended(tuple(tools))
        return self

    def system_prompt(self, text: str) -> Self:
        """Replace the default system prompt."""
        self._config = replace(self._config, system_prompt=text)
        return self

    def extra_system_prompt(self, text: str) -> Self:
        """Add a text after the system prompt."""
        self._config = replace(self._config, extra_system_prompt=text)
        return self

    def rap_notifier(self, notifier: EndingListener) -> Self:
        self._config = replace(self._config, rap_notifier=notifier)
        return self

    def allow(self, *rules: str) -> Self:
        """Name the calls that need no approval, such as `github__*` or `run_command(git status*)`."""
        self._config = replace(self._config, permissions=self._config.permissions.extended(allow=rules))
        return self

    def deny(self, *rules: str) -> Self:
        """Name the calls that never run, whatever is allowed or granted."""
        self._config = replace(self._config, permissions=self._config.permissions.extended(deny=rules))
        return self

    def thread_config(self, source: ThreadConfigSource) -> Self:
        """Give each thread its own tools, prompt, notifier and permissions, in place of the options above."""
        self._config_source = source
        return self

    def feature(self, feature: Feature) -> Self:
        """Add a feature. One that needs the system itself is added to that, with `add_feature`."""
        check_feature(feature, self._features)
        self._features.append(feature)
        return self

    def without_builtin_tools(self) -> Self:
        """Leave out the thread tools, `cancel_subscription`, `sleep_until_event_or_input` and `read_result`."""
        self._has_default_tools = False
        return self

    def with_sleep_tools(self) -> Self:
        """Add `sleep` and `sleep_until`."""
        self._more_builtins += builtins.SLEEP_TOOLS
        return self

    def with_schedule_tool(self) -> Self:
        """Add `schedule`, which makes jobs by the clock, and `update_notes` for their runs. `Jobs` does more."""
        self._has_schedule_tool = True
        return self

    # The system as a whole

    def callback_url(self, url: str, *, key: str | None = None) -> Self:
        """Set the address at which tool servers reach a `CallbackServer`. Each call's token is added to it.

        The tokens are made from `key`, a long secret. Without one, a key is made and kept in the store.
        """
        self._callback_url = url
        self._callback_key = key
        return self

    def limits(self, **limits: Any) -> Self:
        """Change some of the `Limits`."""
        with as_bad_input("Those limits cannot be used"):
            self._limits = Limits(**vars(self._limits) | limits)
        return self

    def child_models(self, check: ChildModels) -> Self:
        """Let `spawn_thread` take a `model`. It becomes the child's metadata `model`, for the `ModelSource` to read."""
        self._child_models = check
        return self

    def usage_store(self, store: UsageStore) -> Self:
        """Count what all sessions spend together, for `system.usage` and the limits on the whole system's day."""
        self._usage = store
        return self

    def clock(self, clock: Clock) -> Self:
        self._clock = clock
        return self

    def observer(self, observer: ThreadObserver) -> Self:
        """Add an observer to a local system. In step mode, each step is given its own."""
        self._observers.append(observer)
        return self

    # Building

    def build_local(self) -> LocalAgentSystem:
        return LocalAgentSystem(self.plan())

    def plan(self) -> SystemPlan:
        """Return what a system that is its own sender is made from."""
        if self._sender is not None:
            raise BadInput("A builder from new() makes a step-mode system, with build(). Use new_local() instead.")
        return SystemPlan(self._dependencies(), cast(ConversationStore, self._conversations), tuple(self._observers))

    def build(self) -> AgentSystem:
        if self._sender is None:
            raise BadInput("A builder from new_local() has no sender. Call build_local(), or start with new().")
        if self._observers:
            raise BadInput("In step mode, pass the observer to step().")
        if self._usage:
            raise BadInput("In step mode, nothing outlives a step to count usage. Count it with an observer.")
        for tool in self._config.tools:
            if isinstance(tool, StreamTool) or (isinstance(tool, FunctionTool) and tool.is_passive):
                raise BadInput(f"{tool.name} would have to outlive a step. Serve it over RAP, or use new_local().")
        return AgentSystem(self._dependencies(), self._sender)

    def _dependencies(self) -> Dependencies:
        builtin_tools = self._builtin_tools()
        names = Counter(prepare(tool).spec.name for tool in self._config.tools)
        names.update(tool.name for tool in builtin_tools)
        if taken_twice := sorted(name for name, count in names.items() if count > 1):
            raise BadInput(f"Two tools are named {', '.join(taken_twice)}. Rename one, with @tool(name=...).")
        values = self._conversations if isinstance(self._conversations, KeyValueStore) else None
        return Dependencies(
            conversations=self._conversations,
            states=self._state,
            usage=self._usage,
            model=self._model,
            child_models=self._child_models,
            config=self._config_source or self._config,
            builtins=builtin_tools,
            features=list(self._features),
            callbacks=CallbackAddress(values, self._callback_url, self._callback_key),
            limits=self._limits,
            clock=self._clock,
        )

    def _builtin_tools(self) -> tuple[Tool, ...]:
        defaults = builtins.DEFAULT_TOOLS if self._has_default_tools else ()
        names = dict.fromkeys(builtin.name for builtin in [*defaults, *self._more_builtins])
        tools: list[Tool] = [BUILTIN_TOOLS[name] for name in names]
        if self._has_default_tools:
            tools.append(read_result_tool(self._conversations))
        if self._has_schedule_tool:
            clock = self._clock
            tools += [ScheduleTool(JobDesk(), clock.now, lambda: clock.timezone), BUILTIN_TOOLS["update_notes"]]
        return tuple(tools)
