"""`Dependencies`: all that a builder was given, for a system to run on."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from infinity_daemon.core.spend import Limits
from infinity_daemon.models.base import ModelSource
from infinity_daemon.stores.base import StateStore, StepStore
from infinity_daemon.stores.usage import UsageStore
from infinity_daemon.system.callback_address import CallbackAddress
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.features import Feature
from infinity_daemon.system.toolbox import Toolbox
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.config import ThreadConfig, ThreadConfigSource

KEPT_TOOLBOXES = 256
ChildModels = Callable[[str, str], Awaitable[str]]
"""Takes a parent's id and the model that it wants for a child, and returns that one's full name. Raises BadInput."""


@dataclass(slots=True, kw_only=True)
class Dependencies:
    conversations: StepStore
    states: StateStore
    usage: UsageStore | None
    model: ModelSource
    child_models: ChildModels | None = None
    config: ThreadConfigSource
    builtins: tuple[Tool, ...]
    """The tools that every thread has, whatever its configuration."""
    features: list[Feature]
    callbacks: CallbackAddress
    limits: Limits
    clock: Clock
    _toolboxes: dict[object, Toolbox] = field(default_factory=dict)

    @property
    def notice_takers(self) -> list[Feature]:
        return [feature for feature in self.features if feature.takes_notices]

    def toolbox(self, config: ThreadConfig, only: frozenset[str] | None = None) -> Toolbox:
        key = (config.system_prompt, config.extra_system_prompt, only, config.unlisted, *map(id, config.tools))
        toolbox = self._toolboxes.get(key)
        if toolbox is None:
            if len(self._toolboxes) >= KEPT_TOOLBOXES:
                oldest = next(iter(self._toolboxes))
                del self._toolboxes[oldest]
            toolbox = Toolbox([*self.builtins, *config.tools], config.whole_prompt, only, config.unlisted)
            self._toolboxes[key] = toolbox
        return toolbox
