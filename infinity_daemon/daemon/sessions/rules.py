"""`UserRules`: what every thread starts with, before the features add to it."""

from functools import lru_cache

from infinity_daemon.daemon.config.settings import Settings
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.permissions import Permissions
from infinity_daemon.user_files.reading import UserFile


class UserRules:
    """A `ThreadConfigSource` with the rules of `[permissions]`, as they are now."""

    def __init__(self, settings: UserFile[Settings]) -> None:
        self._settings = settings

    async def resolve(self, thread_id: str) -> ThreadConfig:
        return _config_with(self._settings.get().permissions.allow)


@lru_cache(1)
def _config_with(allow: tuple[str, ...]) -> ThreadConfig:
    return ThreadConfig(permissions=Permissions(allow))
