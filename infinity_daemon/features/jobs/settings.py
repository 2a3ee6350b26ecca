"""The table `[jobs]` of config.toml."""

from typing import Annotated

from pydantic import Field

from infinity_daemon.user_files.toml import Section


class JobsSettings(Section):
    keep_runs_days: Annotated[float, Field(gt=0)] = 30
    """How long a run's own log is kept. Its summary stays for good."""
