"""The tables `[channels.telegram]` and `[channels.slack]` of config.toml."""

import re
from typing import Annotated, get_args

from pydantic import AfterValidator, BeforeValidator

from infinity_daemon.features.notifications.settings import Occasion
from infinity_daemon.user_files.toml import Section, Url, VariableName


def _check_folder(folder: str) -> str:
    if not f"{folder}/".startswith(("/", "~/")) or not folder or "\0" in folder:
        raise ValueError('give a whole path, such as "~/assistant"')
    return folder


def _id_as_text(what: str, pattern: str) -> BeforeValidator:
    def check(value: object) -> str:
        text = str(value).strip()
        if not re.fullmatch(pattern, text):
            raise ValueError(f"give {what}, and not a name. Or leave it out, and run `infinity pair`")
        return text

    return BeforeValidator(check)


class ChannelSettings(Section):
    """What every channel has."""

    folder: Annotated[str, AfterValidator(_check_folder)]
    users: tuple[str, ...] = ()
    on: frozenset[Occasion] = frozenset(get_args(Occasion))


class TelegramSettings(ChannelSettings):
    token_env: VariableName = "TELEGRAM_BOT_TOKEN"
    users: tuple[Annotated[str, _id_as_text("a user's number", r"[0-9]{1,20}")], ...] = ()
    base_url: Url = "https://api.telegram.org"


class SlackSettings(ChannelSettings):
    app_token_env: VariableName = "SLACK_APP_TOKEN"
    bot_token_env: VariableName = "SLACK_BOT_TOKEN"
    users: tuple[Annotated[str, _id_as_text("a member ID, such as U012AB3CD", r"[UW][A-Z0-9]{1,20}")], ...] = ()
    base_url: Url = "https://slack.com/api"


class ChannelsSettings(Section):
    telegram: TelegramSettings | None = None
    slack: SlackSettings | None = None

    @property
    def configured(self) -> dict[str, ChannelSettings]:
        return {name: settings for name, settings in self if settings is not None}

    @property
    def token_variables(self) -> list[str]:
        """The variables that may hold a token, whether or not their channel is on."""
        named = [value for table in self.configured.values() for key, value in table if key.endswith("_env")]
        return ["TELEGRAM_BOT_TOKEN", "SLACK_APP_TOKEN", "SLACK_BOT_TOKEN", *named]
