"""The table `[notify]` of config.toml."""

from typing import Literal, get_args

from infinity_daemon.user_files.toml import Command, Section, Url

Occasion = Literal["finished", "failed", "paused", "needs_input"]


class NotifySettings(Section):
    command: Command = ()
    url: Url | None = None
    format: Literal["json", "text", "slack"] | None = None
    headers: dict[str, str] = {}
    on: frozenset[Occasion] = frozenset(get_args(Occasion))

    @property
    def ways(self) -> list[str]:
        """The ways of sending that are set up."""
        return [name for name in ("command", "url") if getattr(self, name)]
