"""`Health`: how the running daemon is, as warnings, a status, the doctor's checks and metrics."""

import asyncio
import os
import time

from infinity_daemon.core.values import Frozen
from infinity_daemon.daemon.ops.metrics import machine_readings
from infinity_daemon.daemon.ops.telemetry import Telemetry
from infinity_daemon.daemon.services import Services
from infinity_daemon.rap.callbacks import CallbackServer
from infinity_daemon.system.features import Check
from infinity_daemon.version import __version__


class Process(Frozen):
    name: str
    pid: int


class DaemonStatus(Frozen):
    version: str
    pid: int
    started: float
    socket: str
    settings: str
    data: str
    log: str
    store: str
    node: str | None
    default_model: str | None
    keys: list[str]
    running_threads: int
    processes: list[Process]
    warnings: list[str]


class Health:
    def __init__(self, services: Services, callbacks: CallbackServer, telemetry: Telemetry) -> None:
        self._services = services
        self._callbacks = callbacks
        self._telemetry = telemetry
        self._started = time.time()
        self._store_settings = services.settings.get().store
        """The settings of the store as they were at the start, which hold until the next."""

    def warnings(self) -> list[str]:
        """Return the warnings that concern every session."""
        settings = self._services.settings
        system = self._services.system
        warnings = []
        has_other_store = settings.get().store != self._store_settings
        if settings.problem:
            warnings.append(f"{settings.problem} The last good settings stay in use.")
        if has_other_store:
            warnings.append("The changes to [store] count once the daemon restarts.")
        if self._callbacks.error:
            warnings.append(self._callbacks.error)
        return warnings + system.warnings()

    def _all_warnings(self) -> list[str]:
        services = self._services
        return [
            *self.warnings(),
            *services.user_servers.get().problems,
            *filter(None, [services.user_servers.problem, services.variables.problem]),
            *filter(None, [self._telemetry.error, services.backend.warning]),
        ]

    def status(self) -> DaemonStatus:
        services = self._services
        return DaemonStatus(
            version=__version__,
            pid=os.getpid(),
            started=self._started,
            socket=services.paths.socket,
            settings=services.paths.settings,
            data=services.paths.data,
            log=services.paths.log,
            store=services.backend.name,
            node=services.system.node,
            default_model=next(iter(services.models.names()), None),
            keys=[name for name in services.models.key_variables() if os.environ.get(name)],
            running_threads=services.system.running_threads,
            processes=[Process(name=child.name, pid=child.pid) for child in services.supervisor.children],
            warnings=self._all_warnings(),
        )

    def metrics(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        from infinity_daemon.daemon.ops.exposition import Scrape  # prometheus-client would slow every start.

        readings = {
            "infinity_running_threads": self._services.system.running_threads,
            "infinity_child_processes": len(self._services.supervisor.children),
            "infinity_warnings": len(self._all_warnings()),
            "process_start_time_seconds": self._started,
        }
        return Scrape(self._telemetry.metrics, readings | machine_readings(self._services.paths.data)).as_text()

    async def checks(self, folder: str | None) -> list[Check]:
        """Return the doctor's checks, with those of a project's folder if one is given."""
        from infinity_daemon.daemon.ops.doctor import check_files  # Few runs of a daemon need these.
        from infinity_daemon.daemon.ops.probes import check_providers

        services = self._services
        files, providers, *by_feature = await asyncio.gather(
            check_files(services.paths, lambda: services.backend, services.system),
            check_providers(services),
            *(feature.checks(folder) for feature in services.system.features),
        )
        checks = [*files, *providers]
        for of_feature in by_feature:
            # A mistake in the user's rap.json is among the warnings of every project too.
            checks += [check for check in of_feature if not any(told.detail.startswith(check.detail) for told in files)]
        checks.append(self._check_callback_port())
        errors = {"node": services.system.error, "spans": self._telemetry.error}
        return checks + [Check(name=name, ok=False, detail=error) for name, error in errors.items() if error]

    def _check_callback_port(self) -> Check:
        callbacks = self._callbacks
        listening = f"Listening on {callbacks.host}, port {callbacks.port}."
        return Check(name="callback port", ok=not callbacks.error, detail=callbacks.error or listening)
