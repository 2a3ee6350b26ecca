"""`Observer`: runs a check's command or fetches its URL, and reads what comes back."""

import asyncio
import hashlib
import os
from collections.abc import Callable, Mapping
from importlib import import_module

from infinity_daemon.content.readable import UnreadableContent
from infinity_daemon.content.reading import read_content
from infinity_daemon.core.job_values import JobCheck
from infinity_daemon.features.jobs.checks.command import output_of
from infinity_daemon.features.jobs.checks.observation import CheckFailed, Observation, observation_of
from infinity_daemon.net.address_policy import ANY_ADDRESS
from infinity_daemon.net.fetched import FetchFailed


class Observer:
    def __init__(self, environment: Callable[[], Mapping[str, str]] = os.environ.copy) -> None:
        """`environment` returns the variables that a command inherits."""
        self._environment = environment

    async def observe(self, check: JobCheck, folder: str | None, previous: Observation | None) -> Observation:
        """Return the check's output now. `previous` is the latest one before it. Raises CheckFailed."""
        try:
            if check.url:
                return await _observe_url(check.url, previous)
            assert check.command
            output = await output_of(check.command, folder or os.getcwd(), self._environment())
            return await _read(output, previous, media_type="text/plain")
        except (FetchFailed, UnreadableContent) as error:
            raise CheckFailed(str(error)) from None


async def _observe_url(url: str, previous: Observation | None) -> Observation:
    await asyncio.to_thread(import_module, "infinity_daemon.net.fetching")  # The HTTP client is slow to load.
    from infinity_daemon.net.fetching import fetch

    fetched = await fetch(url, ANY_ADDRESS, previous.validators if previous else None)
    if fetched is None:
        assert previous
        return previous
    seen = await _read(fetched.body, previous, fetched.media_type, fetched.charset, fetched.url)
    return seen.model_copy(update={"validators": fetched.validators})


async def _read(
    data: bytes, previous: Observation | None, media_type: str, charset: str | None = None, url: str = ""
) -> Observation:
    digest = hashlib.sha256(data).hexdigest()
    if previous and previous.digest == digest:
        return previous
    return observation_of(await read_content(data, media_type, charset, url), digest, previous)
