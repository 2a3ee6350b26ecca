"""`check_stores`: the doctor's look at a data folder, with the daemon running or not."""

import os
import re
import time
from contextlib import nullcontext

from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.inputs import wake_up
from infinity_daemon.core.session_info import SessionInfo, session_metadata
from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import Damaged, NewerFormat, NotFound
from infinity_daemon.rap.callbacks import PORTS
from infinity_daemon.stores.files import repair as file_repair
from infinity_daemon.stores.files.stores import JsonStores
from infinity_daemon.system.base import System


class StoreReport(Frozen):
    threads: int
    faults: tuple[str, ...]
    repairs: tuple[str, ...]


async def check_stores(stores: JsonStores, system: System | None, *, repair: bool) -> StoreReport:
    """Read every log in full. With `repair`, salvage the damaged ones and rebuild the index and the checkpoints.

    `system` is the one that runs on these stores, if any does.
    """
    return await _StoreCheck(stores, system, repair).run()


def _is_callback_key(value: bytes) -> bool:
    return re.fullmatch(rb"[0-9a-f]{64}", value) is not None


def _is_callback_port(value: bytes) -> bool:
    return re.fullmatch(rb"\d{1,5}", value) is not None and int(value) in PORTS


class _StoreCheck:
    def __init__(self, stores: JsonStores, system: System | None, repair: bool) -> None:
        self._stores = stores
        self._system = system
        self._repair = repair
        self._thread_count = 0
        self._faults: list[str] = []
        self._repairs: list[str] = []

    async def run(self) -> StoreReport:
        stores = self._stores
        stores.conversations.forget_logs()
        self._check_small_files()
        try:
            # With no system here, the claim keeps one from starting meanwhile.
            async with nullcontext() if self._system else stores.conversations.claim():
                for session_id in await stores.folder.run(None, stores.folder.sessions):
                    await self._check_session(session_id)
        except Damaged as damage:  # The folder as a whole cannot be opened, most likely for a fault that is listed.
            if not self._faults:
                self._faults.append(str(damage))
        return StoreReport(threads=self._thread_count, faults=tuple(self._faults), repairs=tuple(self._repairs))

    def _check_small_files(self) -> None:
        folder = self._stores.folder
        value_checks = {"callback-key": _is_callback_key, "callback-port": _is_callback_port}
        for path in file_repair.damaged_small_files(folder, value_checks):
            if self._repair:
                self._repairs.append(file_repair.set_aside(folder, path))
            else:
                self._faults.append(f"{path} is damaged. `infinity doctor --repair` sets it aside.")

    async def _check_session(self, session_id: str) -> None:
        family = await file_repair.children_by_thread(self._stores, session_id)
        for thread_id, children in family.items():
            try:
                if self._repair:
                    await self._repair_thread(thread_id, children)
                else:
                    await self._check_thread(thread_id, children)
            except Damaged as damage:
                self._faults.append(str(damage))
            except NotFound:
                continue  # It is being made or deleted.
            self._thread_count += 1

    async def _check_thread(self, thread_id: str, children: list[str]) -> None:
        thread = await file_repair.examine(self._stores, thread_id, children)
        if not await self._stores.conversations.audit.is_indexed(thread):
            self._faults.append(f"The index lacks thread {thread_id}. `infinity doctor --repair` rebuilds it.")

    async def _repair_thread(self, thread_id: str, children: list[str]) -> None:
        was_damaged = False
        try:
            thread = await file_repair.examine(self._stores, thread_id, children)
        except NewerFormat:
            raise
        except Damaged:
            was_damaged = True
            await self._rewrite(thread_id, children)
            thread = await file_repair.examine(self._stores, thread_id, children)
        was_indexed = await self._stores.conversations.audit.is_indexed(thread)
        await file_repair.rebuild(self._stores, thread)
        if not was_indexed and not was_damaged:
            self._repairs.append(f"Put thread {thread_id} back in the index.")
        if self._system and (was_damaged or not was_indexed):
            await self._system.send(wake_up(thread_id))

    async def _rewrite(self, thread_id: str, children: list[str]) -> None:
        system = self._system
        now = system.clock.now() if system else time.time()
        # A session that has lost the name of its folder gets an empty one, which puts none of the user's at risk.
        spare_folder = f"{os.path.dirname(self._stores.folder.path)}/recovered/{thread_id}"
        defaults = {} if parent_of(thread_id) else session_metadata(folder=spare_folder)
        async with system.suspended(session_of(thread_id)) if system else nullcontext():
            report, metadata = await file_repair.rewrite(self._stores, thread_id, children, defaults, now)
            if SessionInfo.of(thread_id, metadata).folder == spare_folder and not os.path.isdir(spare_folder):
                os.makedirs(spare_folder, mode=0o700)
                report += f" The name of the session's folder is lost, so it now works in {spare_folder}."
        self._repairs.append(report)
