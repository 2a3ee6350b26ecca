"""`BatchedQuery`: has the calls of many threads share one statement, and so one round trip and one sync."""

import asyncio
from typing import Any, NamedTuple, Self

from pydantic_core import to_json

from infinity_daemon.errors import Unavailable
from infinity_daemon.postgres.database import Database

MOST_ROWS = 500
MOST_BYTES = 4 * 2**20
"""A batch is full once it has this much. Its last row may take it beyond."""


class _Call(NamedTuple):
    thread_id: str
    row: bytes
    """The arguments, as a JSON object."""
    result: asyncio.Future[Any]


class BatchedQuery:
    """An SQL expression about one thread. The calls that come while a statement runs all go into the next."""

    def __init__(self, database: Database, expression: str, **parameter_types: str) -> None:
        """The expression can use `_id`, which is the thread's id, and the parameters that are named here."""
        self._database = database
        self._parameters = parameter_types.keys()
        columns = ", ".join(f"{name} {kind}" for name, kind in {"_id": "text", **parameter_types}.items())
        self._statement = f"select {expression} from json_to_recordset(%s::json) as given({columns})"
        self._waiting: list[_Call] = []
        self._is_running = False

    @classmethod
    def of_function(cls, database: Database, function: str, **parameter_types: str) -> Self:
        """Return the query that calls a function of the schema with `_id` and then these parameters."""
        arguments = ", ".join(["_id", *parameter_types])
        return cls(database, f"{function}({arguments})", **parameter_types)

    async def __call__(self, thread_id: str, **arguments: object) -> Any:
        """Return the expression's value for one thread. Raises Unavailable."""
        assert arguments.keys() == self._parameters  # The server would take a missing one for null.
        result = asyncio.get_running_loop().create_future()
        self._waiting.append(_Call(thread_id, to_json({"_id": thread_id, **arguments}), result))
        if not self._is_running:
            self._is_running = True
            self._database.tasks.start(self._run_batches())
        return await result

    async def _run_batches(self) -> None:
        batch: list[_Call] = []
        failure = Unavailable("The database has been closed.")
        try:
            while self._waiting:
                async with self._database.batch_slot():
                    batch = self._take_batch()
                    rows = b"[%b]" % b",".join(call.row for call in batch)
                    values = await self._database.column(self._statement, rows.decode())
                for call, value in zip(batch, values, strict=True):
                    if not call.result.done():  # Its caller may have been cancelled.
                        call.result.set_result(value)
        except Unavailable as error:
            failure = error
        finally:
            # The calls behind a failed batch fail too, or an input could overtake one that has to be sent again.
            for call in batch + self._waiting:
                if not call.result.done():
                    call.result.set_exception(failure)
            self._waiting = []
            self._is_running = False

    def _take_batch(self) -> list[_Call]:
        batch = []
        size = 0
        for call in self._waiting[:MOST_ROWS]:
            batch.append(call)
            size += len(call.row)
            if size >= MOST_BYTES:
                break
        del self._waiting[: len(batch)]
        # All statements lock their threads in this order, which avoids deadlocks. One thread's calls keep theirs.
        batch.sort(key=lambda call: call.thread_id)
        return batch
