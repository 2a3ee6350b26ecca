"""`infinity doctor`'s look at the stores, with the daemon running or not."""

import os
import time
from contextlib import nullcontext

from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.inputs import wake_up
from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import Damaged, NewerFormat, NotFound
from infinity_daemon.stores import repair
from infinity_daemon.stores.json_files import JsonStores
from infinity_daemon.system.base import System


class StoreReport(Frozen):
    threads: int
    faults: tuple[str, ...]
    repairs: tuple[str, ...]


async def check_stores(stores: JsonStores, system: System | None, *, mend: bool) -> StoreReport:
    """Read every log in full. With `mend`, salvage the damaged ones and rebuild the index and the checkpoints."""
    check = _Check(stores, system, mend)
    stores.conversations.forget_logs()
    for path in repair.damaged_small_files(stores.folder):
        if mend:
            check.repairs.append(repair.set_aside(stores.folder, path))
        else:
            check.faults.append(f"{path} is damaged. `infinity doctor --repair` sets it aside.")
    try:
        async with nullcontext() if system else stores.conversations.claim():
            for session in await stores.folder.run(None, stores.folder.sessions):
                for id, children in (await repair.threads(stores, session)).items():
                    await check.thread(id, children)
    except Damaged as damage:  # The folder as a whole cannot be opened.
        check.faults = check.faults or [str(damage)]
    return StoreReport(threads=check.count, faults=tuple(check.faults), repairs=tuple(check.repairs))


class _Check:
    def __init__(self, stores: JsonStores, system: System | None, mend: bool) -> None:
        self.stores, self.system, self.mend = stores, system, mend
        self.count, self.faults, self.repairs = 0, list[str](), list[str]()

    async def thread(self, id: str, children: list[str]) -> None:
        try:
            await self._check(id, children)
        except Damaged as damage:
            self.faults.append(str(damage))
        except NotFound:
            return  # It is being made or deleted.
        self.count += 1

    async def _check(self, id: str, children: list[str]) -> None:
        stores, system, rewritten = self.stores, self.system, False
        try:
            thread = await repair.examine(stores, id, children)
        except Damaged as damage:
            if not self.mend or isinstance(damage, NewerFormat):
                raise
            await self._rewrite(id, children)
            thread, rewritten = await repair.examine(stores, id, children), True
        indexed = await stores.conversations.audit.is_indexed(thread)
        if self.mend:
            await repair.rebuild(stores, thread)
            if not indexed and not rewritten:
                self.repairs.append(f"Put thread {id} back in the index.")
            if system and (rewritten or not indexed):
                await system.send(wake_up(id))
        elif not indexed:
            self.faults.append(f"The index lacks thread {id}. `infinity doctor --repair` rebuilds it.")

    async def _rewrite(self, id: str, children: list[str]) -> None:
        """A session that has lost the name of its folder gets an empty one, which puts none of the user's at risk."""
        now = self.system.parts.clock.now() if self.system else time.time()
        spare = f"{os.path.dirname(self.stores.folder.path)}/recovered/{id}"
        async with self.system.suspended(session_of(id)) if self.system else nullcontext():
            done, metadata = await repair.rewrite(
                self.stores, id, children, {} if parent_of(id) else {"cwd": spare}, now
            )
            if metadata.get("cwd") == spare and not os.path.isdir(spare):
                os.makedirs(spare, mode=0o700)
                done += f" The name of the session's folder is lost, so it now works in {spare}."
        self.repairs.append(done)
