"""The usage store as one JSON Lines file for each day."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from pydantic import ValidationError

from infinity_daemon.core.values import Usage
from infinity_daemon.errors import Unavailable
from infinity_daemon.stores.usage import Charge


class _Sums(NamedTuple):
    """What the first `size` bytes of a day's file add up to, by session and model."""

    size: int
    usage: dict[tuple[str, str], Usage]


class FileUsageStore:
    """It is not synced: each reply's usage is also in its thread's log, and a second sync would slow every round."""

    sharing_seconds = None

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._sums: dict[str, _Sums] = {}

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
        if not in_detail:
            return self._charges(day, 0, sys.maxsize)
        size = 0
        with self._reading():
            size = os.path.getsize(f"{self._folder}/{day}.jsonl")  # Here, no line is half written.
        return self._summed(day, size)

    def _summed(self, day: str, size: int) -> Iterator[Charge]:
        """Yield one charge for each session and model. Only what was added since the last time is parsed."""
        known = self._sums.get(day)
        start, sums = (known.size, dict(known.usage)) if known and known.size <= size else (0, {})
        for charge in self._charges(day, start, size):
            payer = (charge.session, charge.model)
            sums[payer] = sums[payer] + charge.usage if payer in sums else charge.usage
        if size:
            self._sums[day] = _Sums(size, sums)
        for (session, model), usage in sums.items():
            yield Charge(session=session, model=model, usage=usage)

    def _charges(self, day: str, start: int, end: int) -> Iterator[Charge]:
        with self._reading(), open(f"{self._folder}/{day}.jsonl", "rb") as file:
            position = file.seek(start)
            while position < end and (line := file.readline()):
                position += len(line)
                with suppress(ValidationError):
                    yield Charge.model_validate_json(line)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:  # To take that for an empty day would lift the budget.
            raise Unavailable(f"{self._folder} cannot be read: {error.strerror}.") from None
