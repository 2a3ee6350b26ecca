"""`PostgresUsageStore`: spending as one row for each day, session and model."""

from collections.abc import Iterable, Sequence

from pydantic_core import to_json

from infinity_daemon.core.values import Usage
from infinity_daemon.postgres.database import Database
from infinity_daemon.stores.usage import Charge

COUNTS = list(Usage.model_fields)
SUMS = ", ".join(f"sum({name})" for name in COUNTS)
INCREMENTS = ", ".join(f"{name} = usage.{name} + excluded.{name}" for name in COUNTS)
# What has no price is kept in a row apart, since a sum with null is null. The order keeps nodes from deadlocking.
ADD = f"""
    insert into usage
    select day, session, model, cost is not null, {SUMS} from json_populate_recordset(null::usage, %s::json)
    group by 1, 2, 3, 4 order by 1, 2, 3, 4
    on conflict (day, session, model, priced) do update set {INCREMENTS}"""
READ_DETAIL = f"select session, model, {SUMS} from usage where day = %s group by session, model, priced"
READ_TOTALS = f"select '', '', {SUMS} from usage where day = %s group by priced"


class PostgresUsageStore:
    sharing_seconds = 1

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, charges: Sequence[tuple[str, Charge]]) -> None:
        rows = [
            {"day": day, "session": charge.session, "model": charge.model, **vars(charge.usage)}
            for day, charge in charges
        ]
        await self._database.rows(ADD, to_json(rows).decode())

    async def read(self, day: str, *, in_detail: bool) -> Iterable[Charge]:
        rows = await self._database.rows(READ_DETAIL if in_detail else READ_TOTALS, day)
        return (_charge(*row) for row in rows)


def _charge(session: str, model: str, *counts: object) -> Charge:
    usage = Usage.model_validate(dict(zip(COUNTS, counts, strict=True)))
    return Charge(session=session, model=model, usage=usage)
