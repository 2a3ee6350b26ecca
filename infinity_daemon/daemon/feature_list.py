"""The daemon's features. To add one, add a line to `daemon_features`."""

from collections.abc import Sequence

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.sessions.bundled import BundledWorkspace
from infinity_daemon.daemon.sessions.rap_manager import SessionRapManager
from infinity_daemon.daemon.sessions.upkeep import SessionUpkeep
from infinity_daemon.features.history.feature import HistorySearch
from infinity_daemon.features.instructions.feature import Instructions
from infinity_daemon.features.notifications.feature import Notifications
from infinity_daemon.features.titles.feature import Titles
from infinity_daemon.features.watches.feature import Watches
from infinity_daemon.features.webhooks.feature import Webhooks
from infinity_daemon.system.builder import BUILTIN_TOOLS
from infinity_daemon.system.features import Feature
from infinity_daemon.tools.base import Tool


def daemon_features(services: Services) -> list[Feature]:
    """Return the features, in the order in which the model is offered their tools."""
    system = services.system
    settings = services.settings
    tool_servers = SessionRapManager(services)

    def bundled(feature: Feature) -> Feature:
        return feature.offered_while(lambda: settings.get().tools.bundled)

    return [
        Titles(),
        HistorySearch(system),
        Notifications(system, lambda: settings.get().notify, services.supervisor),
        bundled(Watches(system, services.incidents, services.own_changes, services.paths.private)),
        bundled(_Schedules()),
        bundled(Webhooks(system, services.incidents, services.read_variable)),
        BundledWorkspace(services, tool_servers),
        Instructions(system),
        # These two stay last. An outside tool gives way to any other of its name, and the upkeep must see everything.
        tool_servers,
        SessionUpkeep(system),
    ]


class _Schedules(Feature):
    name = "schedules"

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        return [BUILTIN_TOOLS["schedule"]]
