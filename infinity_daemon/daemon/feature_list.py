"""The daemon's features. To add one, add a line to `daemon_features`."""

from infinity_daemon.daemon.config.trust import TrustedSkillFiles
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.sessions.bundled import BundledWorkspace
from infinity_daemon.daemon.sessions.rap_manager import SessionRapManager
from infinity_daemon.daemon.sessions.rules import FolderRules
from infinity_daemon.daemon.sessions.upkeep import SessionUpkeep
from infinity_daemon.features.channels.feature import Channels
from infinity_daemon.features.channels.host import ChannelHost
from infinity_daemon.features.history.feature import HistorySearch
from infinity_daemon.features.instructions.feature import Instructions
from infinity_daemon.features.jobs.checks.observing import Observer
from infinity_daemon.features.jobs.feature import Jobs
from infinity_daemon.features.memory.feature import Memory
from infinity_daemon.features.notifications.feature import Notifications
from infinity_daemon.features.skills.feature import Skills
from infinity_daemon.features.skills.shelf import user_shelves
from infinity_daemon.features.titles.feature import Titles
from infinity_daemon.features.tool_search.feature import ToolSearch
from infinity_daemon.features.watches.feature import Watches
from infinity_daemon.features.web.feature import Web
from infinity_daemon.features.webhooks.feature import Webhooks
from infinity_daemon.system.features import Feature


def daemon_features(services: Services) -> list[Feature]:
    """Return the features, in the order in which the model is offered their tools."""
    system = services.system
    settings = services.settings
    tool_servers = SessionRapManager(services)
    jobs = Jobs(
        system,
        None if services.is_worker else services.paths.jobs,
        settings=lambda: settings.get().jobs,
        check_model=services.models.check_for_job,
        observer=Observer(lambda: system.without_secrets(services.supervisor.child_environment())),
        offers_tools=lambda: settings.get().tools.bundled,
    )

    def link_to(thread_id: str) -> str | None:
        return settings.get().console.link_to(thread_id)

    host = ChannelHost(
        read_variable=services.read_variable,
        models=services.models,
        jobs=jobs.steering,
        link_to=link_to,
        connects=not services.is_worker,
    )
    channels = Channels(system, lambda: settings.get().channels, host)
    settings.on_change(channels.follow_settings)

    def bundled(feature: Feature) -> Feature:
        return feature.offered_while(lambda: settings.get().tools.bundled)

    return [
        FolderRules(system, settings),
        Titles(),
        HistorySearch(system),
        Notifications(system, lambda: settings.get().notify, services.supervisor, link_to),
        channels,
        bundled(Watches(system, jobs.desk, services.own_changes, services.paths.private)),
        jobs,
        bundled(Webhooks(system, jobs.desk, services.read_variable)),
        BundledWorkspace(services, tool_servers),
        bundled(Web(system, services.paths.instructions)),
        Instructions(system, services.paths.instructions),
        Memory(system, services.paths.memory),
        Skills(system, *user_shelves(services.paths.skills), trusted=TrustedSkillFiles(services.paths).digests),
        # These three stay last. An outside tool gives way to any other of its name, and the upkeep must see everything.
        tool_servers,
        ToolSearch(),
        SessionUpkeep(system),
    ]
