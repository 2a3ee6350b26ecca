"""`Services`: the daemon's lasting parts, which its features and routes are made from."""

import os
from dataclasses import dataclass, field

from infinity_daemon.daemon.config.last_good import LastGoodFile
from infinity_daemon.daemon.config.rap_json import ServerList
from infinity_daemon.daemon.config.settings import Settings
from infinity_daemon.daemon.models.selection import SelectedModels
from infinity_daemon.daemon.storage.backend import Backend
from infinity_daemon.paths import Paths
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.system.base import System
from infinity_daemon.workspace.own_changes import OwnChanges


@dataclass(frozen=True, slots=True, kw_only=True)
class Services:
    paths: Paths
    settings: LastGoodFile[Settings]
    user_servers: LastGoodFile[ServerList]
    """The user's own rap.json."""
    variables: LastGoodFile[dict[str, str]]
    """environment.toml."""
    supervisor: Supervisor
    backend: Backend
    models: SelectedModels
    system: System
    is_worker: bool
    own_changes: OwnChanges = field(default_factory=OwnChanges)

    def read_variable(self, name: str) -> str | None:
        """Return a variable as environment.toml has it now, so that a new or changed secret needs no restart."""
        return self.variables.get().get(name) or os.environ.get(name)
