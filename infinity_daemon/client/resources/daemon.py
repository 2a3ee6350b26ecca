"""The requests about the daemon as a whole."""

from typing import Any, cast

from infinity_daemon.client.resources.base import Folder, Resource, absolute
from infinity_daemon.client.types import (
    Check,
    Console,
    DaemonStatus,
    Health,
    KeySet,
    Models,
    News,
    Session,
    SkillList,
    StoreReport,
    UsageReport,
)


class DaemonResource(Resource):
    def health(self) -> Health:
        """Return the daemon's version. This is the cheapest way to see that it runs."""
        return cast(Health, self._request("GET /v1/health"))

    def status(self) -> DaemonStatus:
        """Return the daemon's state, and where its files are."""
        return cast(DaemonStatus, self._request("GET /v1/status"))

    def shutdown(self) -> int:
        """Ask the daemon to exit, and return its process id."""
        return int(self._request("POST /v1/shutdown")["pid"])

    def models(self) -> Models:
        """Return the names of the models that are set up."""
        return cast(Models, self._request("GET /v1/models"))

    def skills(self, cwd: Folder | None = None) -> SkillList:
        """Return the user's skills, and with `cwd` that project's too."""
        return cast(SkillList, self._request("GET /v1/skills", query={"cwd": absolute(cwd)}))

    def usage(self, days: int | None = None) -> UsageReport:
        """Return the tokens and cost of the last `days`, by default 30."""
        return cast(UsageReport, self._request("GET /v1/usage", query={"days": days}))

    def check_stores(self) -> StoreReport:
        """Read every log, and return the faults."""
        return cast(StoreReport, self._request("GET /v1/stores", is_slow=True))

    def repair_stores(self) -> StoreReport:
        """Save what can be saved of damaged logs, and rebuild the index."""
        return cast(StoreReport, self._request("POST /v1/stores/repair", is_slow=True))

    def prune(self, days: float) -> int:
        """Delete the event threads that closed more than `days` ago, and return their count."""
        return int(self._request("POST /v1/prune", body={"days": days}, is_slow=True)["threads"])

    def doctor(self, cwd: Folder | None = None) -> list[Check]:
        """Return the checks of `infinity doctor`. With `cwd`, that project's tool servers are checked too."""
        response = self._request("GET /v1/doctor", query={"cwd": absolute(cwd)}, is_slow=True)
        return cast(list[Check], response["checks"])

    def metrics(self) -> str:
        """Return the metrics, in the text format of Prometheus."""
        return self._request_bytes("GET /v1/metrics").decode()

    def openapi(self) -> dict[str, Any]:
        """Return the API's OpenAPI document."""
        return cast(dict[str, Any], self._request("GET /v1/openapi.json"))

    def open_console(self) -> Console:
        """Have the daemon serve the web console, now and after restarts."""
        return cast(Console, self._request("PUT /v1/console"))

    def close_console(self) -> None:
        """Close the web console's port, and void its token."""
        self._request("DELETE /v1/console")

    def can_see(self, model: str) -> bool:
        """Return whether a model takes images."""
        return bool(self._request("GET /v1/model", query={"name": model})["images"])

    def set_key(self, provider: str, key: str) -> KeySet:
        """Store a provider's key, use it from now on, and let the threads that lacked it try again."""
        return cast(
            KeySet, self._request("PUT /v1/keys/{provider}", provider=provider, body={"key": key}, is_slow=True)
        )

    def recent_sessions(self, limit: int | None = None) -> list[Session]:
        """Return the sessions that were active last, latest first."""
        return cast(list[Session], self._request("GET /v1/recent", query={"limit": limit})["sessions"])

    def news(self, since: float = 0, limit: int | None = None) -> News:
        """Return the latest replies and runs since a time, in the sessions that were active last."""
        return cast(News, self._request("GET /v1/news", query={"since": since, "limit": limit}))
