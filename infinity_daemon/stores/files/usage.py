"""The usage store as one JSON Lines file for each day."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter

from pydantic import ValidationError

from infinity_daemon.errors import Unavailable
from infinity_daemon.stores.usage import Charge


class FileUsageStore:
    """It is not synced: each reply's usage is also in its thread's log, and a second sync would slow every round."""

    sharing_seconds = None

    def __init__(self, folder: str) -> None:
        self._folder = folder

    async def add(self, charges: Sequence[tuple[str, Charge]]) -> None:
        try:
            with suppress(FileExistsError):
                os.mkdir(self._folder, 0o700)
            for day, of_that_day in groupby(charges, key=itemgetter(0)):
                # The newline comes first, so that a torn line spoils no other.
                self._append(day, b"".join(b"\n" + charge.model_dump_json().encode() for _, charge in of_that_day))
        except OSError as error:
            raise Unavailable(f"{self._folder} cannot be written: {error.strerror}.") from None

    def _append(self, day: str, lines: bytes) -> None:
        with open(f"{self._folder}/{day}.jsonl", "ab", buffering=0) as file:
            size = file.tell()
            if file.write(lines) != len(lines):
                file.truncate(size)  # They will be added again, and must not count twice.
                raise OSError(0, "there is no room")

    async def read(self, day: str, *, in_detail: bool) -> Iterable[Charge]:
        return self._charges(day)

    def _charges(self, day: str) -> Iterator[Charge]:
        try:
            with open(f"{self._folder}/{day}.jsonl", "rb") as file:
                for line in file:
                    with suppress(ValidationError):
                        yield Charge.model_validate_json(line)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:  # To take that for an empty day would lift the budget.
            raise Unavailable(f"{self._folder} cannot be read: {error.strerror}.") from None
