"""`infinity doctor`'s look at the stores, with the daemon running or not."""

from contextlib import nullcontext

from infinity_daemon.core.inputs import InputMessage, Wake
from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import Damaged, NewerFormat, NotFound
from infinity_daemon.stores import repair
from infinity_daemon.stores.json_files import JsonStores
from infinity_daemon.system.local import LocalAgentSystem


class StoreReport(Frozen):
    threads: int
    faults: tuple[str, ...]
    repairs: tuple[str, ...]


async def check_stores(stores: JsonStores, system: LocalAgentSystem | None, *, mend: bool) -> StoreReport:
    """Read every log in full. With `mend`, salvage the damaged ones and rebuild the index and the checkpoints."""
    count, faults, repairs = 0, list[str](), list[str]()
    stores.conversations.forget_logs()
    async with nullcontext() if system else stores.conversations.claim():
        for session, ids in (await repair.threads_by_session(stores)).items():
            for id in ids:
                try:
                    try:
                        thread = await repair.fold(stores, id)
                    except Damaged as damage:
                        if not mend or isinstance(damage, NewerFormat):
                            raise
                        async with system.suspended(session) if system else nullcontext():
                            repairs.append(await repair.salvage(stores, id, ids))
                        thread = await repair.fold(stores, id)
                    if mend and await repair.rebuild(stores, thread) and system:
                        await system.send(InputMessage(thread_id=id, content=Wake(), id=None))
                    elif not mend and not await stores.conversations.is_indexed(thread):
                        faults.append(f"The index lacks thread {id}. `infinity doctor --repair` rebuilds it.")
                    count += 1
                except Damaged as damage:
                    faults.append(str(damage))
                except NotFound:
                    pass  # It is being made or deleted.
    return StoreReport(threads=count, faults=tuple(faults), repairs=tuple(repairs))
