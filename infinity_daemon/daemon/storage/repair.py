"""`infinity doctor`'s look at the stores, with the daemon running or not."""

import os
import time
from contextlib import nullcontext

from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.inputs import wake_up
from infinity_daemon.core.session_info import SessionInfo, session_metadata
from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import Damaged, NewerFormat, NotFound
from infinity_daemon.stores.files import repair as file_repair
from infinity_daemon.stores.files.stores import JsonStores
from infinity_daemon.system.base import System


class StoreReport(Frozen):
    threads: int
    faults: tuple[str, ...]
    repairs: tuple[str, ...]


async def check_stores(stores: JsonStores, system: System | None, *, repair: bool) -> StoreReport:
    """Read every log in full. With `repair`, salvage the damaged ones and rebuild the index and the checkpoints."""
    check = _Check(stores, system, repair)
    stores.conversations.forget_logs()
    for path in file_repair.damaged_small_files(stores.folder):
        if repair:
            check.repairs.append(file_repair.set_aside(stores.folder, path))
        else:
            check.faults.append(f"{path} is damaged. `infinity doctor --repair` sets it aside.")
    try:
        async with nullcontext() if system else stores.conversations.claim():
            for session in await stores.folder.run(None, stores.folder.sessions):
                for id, children in (await file_repair.threads(stores, session)).items():
                    await check.thread(id, children)
    except Damaged as damage:  # The folder as a whole cannot be opened.
        check.faults = check.faults or [str(damage)]
    return StoreReport(threads=check.count, faults=tuple(check.faults), repairs=tuple(check.repairs))


class _Check:
    def __init__(self, stores: JsonStores, system: System | None, repair: bool) -> None:
        self.stores, self.system, self.repair = stores, system, repair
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
            thread = await file_repair.examine(stores, id, children)
        except Damaged as damage:
            if not self.repair or isinstance(damage, NewerFormat):
                raise
            await self._rewrite(id, children)
            thread, rewritten = await file_repair.examine(stores, id, children), True
        indexed = await stores.conversations.audit.is_indexed(thread)
        if self.repair:
            await file_repair.rebuild(stores, thread)
            if not indexed and not rewritten:
                self.repairs.append(f"Put thread {id} back in the index.")
            if system and (rewritten or not indexed):
                await system.send(wake_up(id))
        elif not indexed:
            self.faults.append(f"The index lacks thread {id}. `infinity doctor --repair` rebuilds it.")

    async def _rewrite(self, id: str, children: list[str]) -> None:
        """A session that has lost the name of its folder gets an empty one, which puts none of the user's at risk."""
        now = self.system.clock.now() if self.system else time.time()
        spare = f"{os.path.dirname(self.stores.folder.path)}/recovered/{id}"
        async with self.system.suspended(session_of(id)) if self.system else nullcontext():
            done, metadata = await file_repair.rewrite(
                self.stores, id, children, {} if parent_of(id) else session_metadata(folder=spare), now
            )
            if SessionInfo.of(id, metadata).folder == spare and not os.path.isdir(spare):
                os.makedirs(spare, mode=0o700)
                done += f" The name of the session's folder is lost, so it now works in {spare}."
        self.repairs.append(done)
