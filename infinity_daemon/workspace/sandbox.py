"""`Sandbox`: the bubblewrap command line for one command, and the look at the folder that follows it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from infinity_daemon.tools.base import ToolError, new_id
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.access import HANDLE_ONLY, parent_of
from infinity_daemon.workspace.policy import (
    ISOLATION,
    OWN_DEVICES_AND_PROCESSES,
    PROTECTED_NAMES,
    Boundary,
    find_program,
    folded,
    sandbox_works,
    within,
)

SCRATCH = ("/run", "/var/run", "/tmp", "/var/tmp")
"""Where other programs keep their sockets. Each command gets empty ones."""


class Sandbox:
    """Once entered, a program that is run after `prefix`, with `descriptors` open, is confined.

    A mount can guard only what exists. So a protected path that has appeared by the time of leaving is renamed to
    one that means nothing to any program, and `notes` says so.
    """

    def __init__(self, boundary: Boundary) -> None:
        self.prefix: list[str] = []
        self.descriptors: list[int] = []
        self.notes: list[str] = []
        self._boundary, self._folder = boundary, boundary.folder
        self._open = ExitStack()

    async def __aenter__(self) -> Self:
        if not await call_without_blocking(sandbox_works):
            raise ToolError("The sandbox does not work here. The user must install bubblewrap, or turn it off.")
        self._before: dict[str, str | None] = await call_without_blocking(self._protected_paths)
        with self._open:
            self._prepare()
            self._open = self._open.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._open.close()
        await call_without_blocking(self._set_aside_new_paths)

    def _is_inside(self, path: str) -> bool:
        return within(path, self._folder) and not any(within(path, hidden) for hidden in self._boundary.hidden_inside)

    def _protected_paths(self) -> dict[str, str | None]:
        """Those that exist in the folder, and where each leads if it is a link."""
        found = set(self._search())
        for path in map(Path, self._boundary.protected):
            steps = (os.path.join(os.path.realpath(step.parent), step.name) for step in (path, *path.parents))
            found |= {os.path.realpath(path), *filter(os.path.islink, steps)}
        links = {path: os.path.realpath(path) for path in found if os.path.islink(path)}
        return {p: links.get(p) for p in {*found, *links.values()} if self._is_inside(p) and os.path.lexists(p)}

    def _search(self) -> Iterator[str]:
        """The paths with protected names, and the folders that cannot be searched for them."""
        folders = [self._folder]
        while folders:
            folder = folders.pop()
            try:
                os.stat(f"{folder}/.")  # Fails if it can be listed but not entered.
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if folded(entry.name) in PROTECTED_NAMES:
                            yield entry.path
                        elif entry.is_dir(follow_symlinks=False) and self._is_inside(entry.path):
                            folders.append(entry.path)
            except PermissionError:
                yield folder
            except OSError:
                continue  # Removed in the meantime, or too deep for any program to name.

    def _prepare(self) -> None:
        folder = self._folder
        scratch = {os.path.realpath(path) for path in SCRATCH} - {folder}
        covers = [path for path in {*scratch, *self._boundary.hidden} if os.path.exists(path)]
        inner = _outermost(path for path in covers if within(path, folder))
        outer = _outermost(path for path in covers if not within(path, folder))
        read_only = _outermost(path for path, link in self._before.items() if link is None)
        # A mount point cannot be renamed. So the folders above are mounted too, or all could be moved out of the way.
        above = {str(parent) for path in (*read_only, *inner) for parent in Path(path).parents}
        pinned = [p for p in sorted(above | {folder}) if within(p, folder) and not any(within(p, r) for r in read_only)]
        frozen = any(within(folder, os.path.realpath(path)) for path in self._boundary.protected)
        self.prefix = [str(find_program("bwrap")), *ISOLATION]
        self._cover(outer)
        self._mount("--ro-bind-fd" if frozen else "--bind-fd", pinned)
        self._mount("--ro-bind-fd", read_only)
        self._cover(inner)
        for path in (*outer, *inner):
            if path not in scratch and os.path.isdir(path):
                self.prefix += ["--remount-ro", path]
        self.prefix += [*OWN_DEVICES_AND_PROCESSES, "--setenv", "TMPDIR", "/tmp", "--chdir", folder, "--"]

    def _cover(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.prefix += ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path]

    def _mount(self, option: str, paths: Iterable[str]) -> None:
        # By descriptor, since another command could swap a path for a link before bubblewrap looks it up.
        for path in paths:
            with parent_of(path) as (parent, name):
                descriptor = os.open(name, HANDLE_ONLY, dir_fd=parent)
            self._open.callback(os.close, descriptor)
            self.descriptors.append(descriptor)
            self.prefix += [option, str(descriptor), path]

    def _set_aside_new_paths(self) -> None:
        for path, link in sorted(self._protected_paths().items()):
            if (path, link) in self._before.items() or path == self._folder:
                continue
            shown, suffix = os.path.relpath(path, self._folder), f".blocked-{new_id()[:6]}"
            try:
                with parent_of(path) as (parent, name):
                    with suppress(OSError):  # The command may have made its folder read-only.
                        os.chmod(f"/proc/self/fd/{parent}", os.fstat(parent).st_mode | 0o700)
                    os.rename(name, name + suffix, src_dir_fd=parent, dst_dir_fd=parent)
                self.notes.append(f"[The sandbox may not create {shown}, so it is now {shown}{suffix}.]")
            except FileNotFoundError:
                continue
            except OSError as error:
                self.notes.append(f"[{shown} appeared and cannot be renamed: {error.strerror}. Tell the user.]")


def _outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(paths):
        if not any(within(path, outer) for outer in kept):
            kept.append(path)
    return kept
